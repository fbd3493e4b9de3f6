//! Carrying out the leader's orders.
//!
//! Deletes run in the order given and before any later order starts, so none can undo a copy that was ordered after
//! it. Copies and verifications run alongside, and each is reported as finished however it ends.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use proto::ChunkId;
use proto::chunk::SMALL_CHUNK;
use proto::heartbeat::{Authority, Order};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::node::Node;
use crate::repair::{Copy, Repairer};
use crate::scrub;

/// Replies whose orders may wait. Past this, the master is made to send them again later.
pub const MAX_QUEUED: usize = 64;
/// The longest gap between compactions. Small chunks also leave their packs by growing or being replaced.
const COMPACT_EVERY: Duration = Duration::from_secs(600);

/// The orders in one reply, and who gave them.
pub type Orders = (Authority, Vec<Order>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Work {
    Copy(ChunkId),
    Verify(ChunkId),
}

struct Foreman {
    node: Arc<Node>,
    repairer: Arc<Repairer>,
    /// Verifications take turns, to leave the disks to readers and writers.
    verifier: Arc<Semaphore>,
    has_deleted: Arc<Notify>,
    /// An order that is repeated while it is under way is answered by the first.
    under_way: HashSet<Work>,
    tasks: JoinSet<Vec<Work>>,
}

pub async fn carry_out(node: Arc<Node>, mut queue: mpsc::Receiver<Orders>, repair_rate: u64) {
    let (has_deleted, under_way, tasks) = Default::default();
    let (repairer, verifier) =
        (Arc::new(Repairer::new(node.clone(), repair_rate)), Arc::new(Semaphore::new(1)));
    let mut foreman = Foreman { node, repairer, verifier, has_deleted, under_way, tasks };
    foreman.tasks.spawn(compact(foreman.node.clone(), foreman.has_deleted.clone()));
    loop {
        tokio::select! {
            biased;
            Some(Ok(done)) = foreman.tasks.join_next() => foreman.finish(done),
            Some(orders) = queue.recv() => foreman.start(orders).await,
            else => return,
        }
    }
}

impl Foreman {
    async fn start(&mut self, (master, orders): Orders) {
        let (mut doomed, mut copies, mut suspects) = (Vec::new(), Vec::new(), Vec::new());
        for order in orders {
            match order {
                Order::Delete(chunk) => doomed.push(chunk),
                Order::Copy { extent, sources } if self.under_way.insert(Work::Copy(extent.chunk)) => {
                    copies.push(Copy { extent, sources });
                }
                Order::Verify(chunk) if self.under_way.insert(Work::Verify(chunk)) => suspects.push(chunk),
                Order::Copy { .. } | Order::Verify(_) => {}
            }
        }
        if !doomed.is_empty() {
            self.node.on_disk(move |store| store.delete_for(master, &doomed)).await;
            self.node.reports.announce(&[]);
            self.has_deleted.notify_one();
        }

        let (small, large): (Vec<_>, Vec<_>) =
            copies.into_iter().partition(|copy| copy.extent.length <= SMALL_CHUNK);
        for copy in large {
            let repairer = self.repairer.clone();
            self.spawn(vec![Work::Copy(copy.extent.chunk)], async move { repairer.copy_large(copy).await });
        }
        let (repairer, work) =
            (self.repairer.clone(), small.iter().map(|copy| Work::Copy(copy.extent.chunk)));
        self.spawn(work.collect(), async move { repairer.copy_small(small).await });
        let (node, verifier) = (self.node.clone(), self.verifier.clone());
        self.spawn(suspects.iter().copied().map(Work::Verify).collect(), async move {
            let _turn = verifier.acquire().await;
            scrub::verify(&node, suspects).await;
        });
    }

    fn spawn(&mut self, work: Vec<Work>, task: impl Future<Output = ()> + Send + 'static) {
        if !work.is_empty() {
            self.tasks.spawn(async move {
                task.await;
                work
            });
        }
    }

    fn finish(&mut self, done: Vec<Work>) {
        self.under_way.retain(|work| !done.contains(work));
        let chunks = done.into_iter().map(|(Work::Copy(chunk) | Work::Verify(chunk))| chunk);
        self.node.reports.announce(&Vec::from_iter(chunks));
    }
}

/// Compacts at the start, for what an earlier run left, and then after each round of deletes.
async fn compact(node: Arc<Node>, has_deleted: Arc<Notify>) -> Vec<Work> {
    loop {
        if let Err(error) = node.on_disk(|store| store.compact()).await {
            tracing::warn!(%error, "cannot give back the space of deleted small chunks");
        }
        node.reports.announce(&[]);
        drop(timeout(COMPACT_EVERY, has_deleted.notified()).await);
    }
}
