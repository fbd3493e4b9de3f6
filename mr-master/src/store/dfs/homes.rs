//! Where each split's bytes are.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use client::Client;
use proto::chunk::Extent;
use proto::job::{JobSpec, Split};
use proto::{ChunkId, Result, Server};

/// Chunks in one question to dfs-master, so that a huge job does not hold up its other callers.
const CHUNKS_PER_CALL: usize = 5000;
/// Homes of a split whose chunks are scattered. Any that tie with the best are kept as well.
const HOMES: usize = 3;

type Replicas = HashMap<ChunkId, Vec<Arc<Server>>>;

pub async fn find(client: &Client, spec: &JobSpec) -> Result<Vec<Vec<Arc<Server>>>> {
    let mut replicas = Replicas::new();
    // One copy of each server, however many replies name it.
    let mut servers = HashMap::new();
    for extents in spec.pinned.chunks(CHUNKS_PER_CALL).map(<[Extent]>::to_vec) {
        for located in client.locate(extents).await?.into_iter().flatten() {
            let share = |server: Arc<Server>| servers.entry(server.node.clone()).or_insert(server).clone();
            replicas.insert(located.extent.chunk, located.replicas.into_iter().map(share).collect());
        }
    }
    Ok(spec.splits.iter().map(|split| best(split, &replicas)).collect())
}

/// The servers with the most of the split, down to half of what the best one has.
fn best(split: &Split, replicas: &Replicas) -> Vec<Arc<Server>> {
    let mut shares: HashMap<&Arc<Server>, u64> = HashMap::new();
    for (chunk, bytes) in &split.chunks {
        for server in replicas.get(chunk).into_iter().flatten() {
            *shares.entry(server).or_default() += bytes;
        }
    }
    let mut shares: Vec<_> = shares.into_iter().collect();
    shares.sort_by_key(|&(server, bytes)| (Reverse(bytes), &server.node));
    let most = shares.first().map_or(0, |&(_, bytes)| bytes);
    let good = |&(rank, (_, bytes)): &(usize, (_, u64))| bytes == most || (rank < HOMES && bytes >= most / 2);
    shares.into_iter().enumerate().filter(good).map(|(_, (server, _))| server.clone()).collect()
}
