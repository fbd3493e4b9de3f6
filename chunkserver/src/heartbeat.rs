//! Beating to every master, and taking orders from the one that leads, if it is fit to give them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use proto::heartbeat::{HEARTBEAT_INTERVAL, Heartbeat, HeartbeatReply};
use proto::{Address, ChunkId, Error, Result};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::Reporter;
use crate::node::Node;
use crate::orders::Orders;

/// The pause between beats starts here while a master is starting or electing, so that serving begins promptly.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
/// How long saying goodbye may hold up a stop.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(300);

/// What each master has yet to hear.
#[derive(Default)]
pub struct Reports {
    reporters: Mutex<HashMap<Address, Reporter>>,
    news: Notify,
    /// The group's members, as its leader last named them.
    members: watch::Sender<Vec<Address>>,
}

impl Reports {
    /// Tells the masters without waiting for the next beat.
    pub fn announce(&self, finished: &[ChunkId]) {
        self.reporters.lock().values_mut().for_each(|reporter| reporter.note_finished(finished));
        self.news.notify_waiters();
    }

    pub fn members(&self) -> Vec<Address> {
        self.members.borrow().clone()
    }

    fn with<T>(&self, master: &Address, work: impl FnOnce(&mut Reporter) -> T) -> Result<T> {
        self.reporters.lock().get_mut(master).map(work).ok_or(Error::NotLeader { leader: None })
    }
}

/// Keeps one task beating to each master. Returns once the server is stopping and has said so.
pub async fn run(node: Arc<Node>, orders: mpsc::Sender<Orders>) {
    let (host, incarnation) = (&node.host, fastrand::u64(..));
    let mut members = node.reports.members.subscribe();
    let mut tasks = HashMap::new();
    loop {
        let masters = [&host.master().addresses()[..], &members.borrow_and_update()].concat();
        tasks.retain(|master, _| masters.contains(master));
        node.reports.reporters.lock().retain(|master, _| masters.contains(master));
        for master in masters {
            tasks.entry(master).or_insert_with_key(|master| {
                node.reports
                    .reporters
                    .lock()
                    .insert(master.clone(), Reporter::new(host.server.clone(), incarnation));
                AbortOnDropHandle::new(tokio::spawn(beat_to(node.clone(), master.clone(), orders.clone())))
            });
        }
        // The host may learn of masters by other means, which matters when no known one is left.
        let changed = timeout(HEARTBEAT_INTERVAL, members.changed());
        if host.shutdown.run_until_cancelled(changed).await.is_none() {
            break;
        }
    }
    let masters = Vec::from_iter(tasks.into_keys());
    let goodbyes = masters.iter().map(|master| async {
        host.transport.call(master, &Heartbeat { leaving: true, ..next_beat(&node, master).await? }).await
    });
    drop(timeout(GOODBYE_TIMEOUT, join_all(goodbyes)).await);
}

/// What the last beat to a master came to.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Leader,
    Follower,
    Absent,
    Refused,
}

async fn beat_to(node: Arc<Node>, master: Address, orders: mpsc::Sender<Orders>) {
    let (mut standing, mut pause) = (None, FIRST_PAUSE);
    loop {
        // News that comes during the beat counts too.
        let news = node.reports.news.notified();
        let outcome = beat(&node, &master, &orders).await;
        let now = match &outcome {
            Ok(standing) => *standing,
            Err(error) if error.is_transient() => Standing::Absent,
            Err(_) => Standing::Refused,
        };
        let is_new = standing.replace(now) != Some(now);
        pause = if is_new { FIRST_PAUSE } else { HEARTBEAT_INTERVAL.min(pause * 2) };
        if is_new && let Err(error) = &outcome {
            tracing::warn!(%master, %error, "taking no orders from this master");
        }

        let owed =
            node.reports.with(&master, |reporter| (reporter.has_backlog(), reporter.owes_full_report()));
        let (has_backlog, owes_full_report) = owed.unwrap_or_default();
        if has_backlog && outcome.is_ok() {
            continue;
        }
        let is_settled = now == Standing::Leader && !owes_full_report;
        tokio::select! {
            biased;
            () = sleep(if is_settled { HEARTBEAT_INTERVAL } else { pause }) => {}
            () = news, if outcome.is_ok() => {}
        }
    }
}

async fn beat(node: &Arc<Node>, master: &Address, orders: &mpsc::Sender<Orders>) -> Result<Standing> {
    let mut reply: HeartbeatReply = node.host.transport.call(master, &next_beat(node, master).await?).await?;
    if let Some(authority) = reply.authority {
        if node.store.authority() != Some(authority) {
            node.on_disk(move |store| store.obey(authority)).await?;
        }
        if node.reports.members() != reply.masters {
            node.reports.members.send_replace(reply.masters.clone());
        }
        if !reply.orders.is_empty() {
            // Unless the beat counts as answered, the master sends these again.
            let behind = |_| Error::Busy { reason: "too many orders are waiting".to_owned() };
            orders.try_send((authority, std::mem::take(&mut reply.orders))).map_err(behind)?;
        }
    }
    node.reports.with(master, |reporter| reporter.answered(&reply))?;
    Ok(if reply.authority.is_some() { Standing::Leader } else { Standing::Follower })
}

async fn next_beat(node: &Arc<Node>, master: &Address) -> Result<Heartbeat> {
    let (sender, master) = (node.clone(), master.clone());
    node.on_disk(move |store| {
        let changes = store.take_changes();
        sender.reports.reporters.lock().values_mut().for_each(|reporter| reporter.note(&changes));
        sender.reports.with(&master, |reporter| reporter.beat(store, sender.load()))
    })
    .await
}
