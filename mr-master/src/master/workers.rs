//! Workers' calls, and the orders that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use proto::worker::{Event, Order, Orders, POLL_WAIT, Poll, Register, Report, Session};
use proto::{Error, Result};
use tokio::sync::Notify;

use super::{Master, State};

/// Orders in one reply.
const ORDERS_PER_REPLY: usize = 1000;

/// A session's orders, each kept until a call shows that it arrived. A worker that stops calling loses its
/// session within the silence limit, which bounds this.
#[derive(Default)]
pub struct Outbox {
    /// The number of the first of `orders`.
    first: u64,
    orders: VecDeque<Order>,
    changed: Arc<Notify>,
    /// A report is being answered, and will take new orders with it.
    answering: bool,
}

impl Outbox {
    pub fn push(&mut self, order: Order) {
        self.orders.push_back(order);
        if !self.answering || self.orders.len() > ORDERS_PER_REPLY {
            self.changed.notify_waiters();
        }
    }

    fn acknowledge(&mut self, received: u64) {
        while self.first < received && self.orders.pop_front().is_some() {
            self.first += 1;
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.changed.notify_waiters();
    }
}

/// Loses the worker if its poll is dropped unanswered, which is how a closed connection shows.
struct OpenPoll<'a> {
    master: &'a Arc<Master>,
    session: Option<Session>,
}

impl Drop for OpenPoll<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.session.filter(|_| !self.master.term_over.is_cancelled()) {
            tracing::info!(session = session.id, "a worker has hung up");
            self.master.update(|state| state.scheduler.disconnected(session));
        }
    }
}

impl Master {
    pub fn register(self: &Arc<Self>, register: Register) -> Result<Session> {
        let node = register.worker.node.clone();
        let session = self.update(|state| state.scheduler.register(register))?;
        tracing::info!(%node, session = session.id, "a worker has registered");
        Ok(session)
    }

    pub fn retire(&self, node: &str) -> bool {
        self.state.lock().scheduler.retire(node)
    }

    pub fn report(self: &Arc<Self>, Report { session, received, events }: Report) -> Result<Orders> {
        self.update(|state| state.hear(session, received, events).map(|outbox| outbox.answering = true))?;
        self.orders_for(session)
    }

    pub async fn poll(self: &Arc<Self>, Poll { session, received }: Poll) -> Result<Orders> {
        let changed = self.update(|state| {
            let outbox = state.hear(session, received, Vec::new())?;
            Ok::<_, Error>(outbox.orders.is_empty().then(|| outbox.changed.clone().notified_owned()))
        })?;
        if let Some(changed) = changed {
            let mut open = OpenPoll { master: self, session: Some(session) };
            self.wait(POLL_WAIT, changed).await?;
            open.session = None;
        }
        self.orders_for(session)
    }

    fn orders_for(&self, session: Session) -> Result<Orders> {
        let mut state = self.state.lock();
        let outbox = state.outboxes.get_mut(&session.id).ok_or(Error::WorkerSessionEnded)?;
        outbox.answering = false;
        Ok(Orders {
            first: outbox.first,
            orders: outbox.orders.iter().take(ORDERS_PER_REPLY).cloned().collect(),
        })
    }
}

impl State {
    fn hear(&mut self, session: Session, received: u64, events: Vec<Event>) -> Result<&mut Outbox> {
        for event in &events {
            if let Event::Fault(Some(cause)) = event {
                tracing::warn!(session = session.id, cause, "a worker cannot run tasks");
            }
        }
        self.scheduler.report(session, events)?;
        let outbox = self.outboxes.entry(session.id).or_default();
        outbox.acknowledge(received);
        Ok(outbox)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use proto::job::JobId;

    use super::*;

    #[test]
    fn replies_that_overlap_or_cross_give_each_order_once_and_in_sequence() {
        let order = |serial| Order::EndJob(JobId { seconds: 0, serial });
        let received = AtomicU64::new(0);
        let obeyed = [0..2, 0..1, 1..4, 0..3, 4..4, 2..5].into_iter().flat_map(|numbers| {
            Orders { first: numbers.start.into(), orders: numbers.map(order).collect() }.unseen(&received)
        });
        assert_eq!(Vec::from_iter(obeyed), Vec::from_iter((0..5).map(order)));
    }
}
