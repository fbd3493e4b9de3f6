//! Chunkservers that hold no bytes: they remember chunk ids, beat, and carry out copies at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::chunk::{Writable, Written};
use proto::heartbeat::{HEARTBEAT_INTERVAL, Heartbeat, MAX_REPORTED, Order, ReplicaState, Slice};
use proto::master::Space;
use proto::{ChunkId, Host, NodeName, Server};

const LENGTH: u64 = 4096;
const RACKS: usize = 40;
const SPACE: Space = Space { capacity: 1 << 44, used: 0, available: 1 << 44 };

pub struct Fleet(BTreeMap<NodeName, Arc<Mutex<Holdings>>>);

#[derive(Default)]
struct Holdings {
    rack: usize,
    chunks: Vec<ChunkId>,
    copies: usize,
    lost: bool,
}

impl Fleet {
    pub fn start(host: &Host, count: usize) -> Self {
        let start = |number: usize| {
            let rack = number % RACKS;
            // Nothing ever connects to a simulated server.
            let server =
                Server { node: format!("n{number}").into(), rack: format!("r{rack}"), ..host.server.clone() };
            let (node, holdings) =
                (server.node.clone(), Arc::new(Mutex::new(Holdings { rack, ..Holdings::default() })));
            tokio::spawn(keep_beating(host.clone(), server, holdings.clone()));
            (node, holdings)
        };
        Self((0..count).map(start).collect())
    }

    pub fn write(&self, target: &Writable) -> Written {
        target.chain.iter().for_each(|server| self.0[&server.node].lock().chunks.push(target.chunk));
        target.written(LENGTH)
    }

    /// Silences one rack, and returns how many replicas it held.
    pub fn lose_rack(&self) -> usize {
        let on_rack = self.0.values().map(|holdings| holdings.lock()).filter(|holdings| holdings.rack == 0);
        let lose = |mut holdings: parking_lot::MutexGuard<Holdings>| {
            holdings.lost = true;
            holdings.chunks.len()
        };
        on_rack.map(lose).sum()
    }

    pub fn copies(&self) -> usize {
        self.0.values().map(|holdings| holdings.lock().copies).sum()
    }

    pub fn alive(&self) -> usize {
        self.0.values().filter(|holdings| !holdings.lock().lost).count()
    }
}

async fn keep_beating(host: Host, server: Server, holdings: Arc<Mutex<Holdings>>) {
    let (mut sequence, mut reported, mut in_full, mut finished) = (0, 0, true, Vec::new());
    tokio::time::sleep(Duration::from_secs_f64(fastrand::f64())).await;
    for attempt in (0..).take_while(|_| !holdings.lock().lost) {
        let stored = |chunk: &ChunkId| (*chunk, ReplicaState::Stored { length: LENGTH });
        let replicas: Vec<_> =
            holdings.lock().chunks[reported..].iter().take(MAX_REPORTED).map(stored).collect();
        let (count, more) = (replicas.len(), replicas.len() == MAX_REPORTED);
        let beat = Heartbeat {
            server: server.clone(),
            seen: None,
            incarnation: 1,
            sequence,
            attempt,
            space: SPACE,
            failed_disks: Vec::new(),
            load: 0,
            slice: in_full.then_some(Slice { first: reported == 0, last: !more }),
            replicas,
            finished: finished.clone(),
            leaving: false,
        };
        if let Ok(reply) = host.transport.call(&host.server.address, &beat).await {
            (sequence, reported, in_full) = (sequence + 1, reported + count, in_full && more);
            if reply.wants_full_report && !in_full {
                (reported, in_full) = (0, true);
            }
            let copied =
                |order: Order| if let Order::Copy { extent, .. } = order { Some(extent.chunk) } else { None };
            finished = reply.orders.into_iter().filter_map(copied).collect();
            let mut holdings = holdings.lock();
            holdings.chunks.extend(&finished);
            holdings.copies += finished.len();
            if more || in_full || !finished.is_empty() {
                continue;
            }
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
