//! Workers' calls, and the orders that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use proto::worker::{Order, POLL_WAIT, Poll, Register, Report, Session};
use proto::{Error, Result};
use tokio::sync::Notify;

use super::Master;

/// Orders in one reply.
const ORDERS_PER_POLL: usize = 1000;

/// A session's orders, each kept until a poll shows that it arrived. A worker that stops polling loses its
/// session within the silence limit, which bounds this.
#[derive(Default)]
pub struct Outbox {
    /// The number of the first of `orders`.
    first: u64,
    orders: VecDeque<Order>,
    changed: Arc<Notify>,
}

impl Outbox {
    pub fn push(&mut self, order: Order) {
        self.orders.push_back(order);
        self.changed.notify_waiters();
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

    pub fn report(self: &Arc<Self>, Report { session, events }: Report) -> Result<()> {
        self.update(|state| state.scheduler.report(session, events))
    }

    pub async fn poll(self: &Arc<Self>, Poll { session, received }: Poll) -> Result<Vec<Order>> {
        let changed = self.update(|state| {
            state.scheduler.report(session, Vec::new())?;
            let outbox = state.outboxes.entry(session.id).or_default();
            outbox.acknowledge(received);
            Ok::<_, Error>(outbox.orders.is_empty().then(|| outbox.changed.clone().notified_owned()))
        })?;
        if let Some(changed) = changed {
            let mut open = OpenPoll { master: self, session: Some(session) };
            self.wait(POLL_WAIT, changed).await?;
            open.session = None;
        }
        let state = self.state.lock();
        let outbox = state.outboxes.get(&session.id).ok_or(Error::WorkerSessionEnded)?;
        Ok(outbox.orders.iter().take(ORDERS_PER_POLL).cloned().collect())
    }
}
