//! Evening out how full chunkservers are. Each move is one more copy, and trimming then takes the fullest's.

use proto::ChunkId;
use proto::units::Millis;

use super::chunkserver::Chunkserver;
use super::repair::{STEP, has_capacity};
use super::{Replicas, Slot};
use crate::fs::FileSystem;

/// How far above its share a server may be before rebalancing relieves it.
const BALANCE_TOLERANCE: f64 = 1.05;

impl Replicas {
    pub fn start_rebalance(&mut self) {
        self.work.iter_mut().for_each(|work| work.rebalance = Some(ChunkId(0)));
    }

    pub fn is_rebalancing(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.rebalance.is_some())
    }

    /// Copies chunks from servers above their share of all bytes to those below it.
    pub(super) fn continue_rebalance(&mut self, fs: &FileSystem, now: Millis) {
        let Some(first) = self.work.as_ref().and_then(|work| work.rebalance) else { return };
        if self.is_settling() {
            return;
        }
        let (bytes, capacity) =
            self.members().filter(|server| server.in_service()).fold((0.0, 0.0), |sum, server| {
                (sum.0 + server.tally.bytes as f64, sum.1 + server.space.capacity as f64)
            });
        let share = |server: &Chunkserver| bytes * server.space.capacity as f64 / capacity;
        let candidates = self.with_room();
        let mut chunks = fs.chunks_from(first);
        let mut resume = None;
        for (id, chunk) in chunks.by_ref().take(STEP) {
            let standing = self.standing(id, chunk, now);
            let overfull = |slot: &Slot| {
                let server = self.server(*slot);
                server.bytes() as f64 > share(server) * BALANCE_TOLERANCE
            };
            if !standing.kept.iter().any(overfull) || self.need(&standing, chunk).is_some() {
                continue;
            }
            let fits = |_, server: &Chunkserver| {
                (server.bytes() + u64::from(chunk.length)) as f64 <= share(server)
                    && !server.condemned.contains_key(&id)
            };
            let Some(target) = self.choose(&candidates, &standing.kept, fits) else { continue };
            if !chunk.sealed {
                self.work.iter_mut().for_each(|work| _ = work.to_seal.insert(id));
                resume = resume.or(Some(id));
            } else if resume.is_some() || !has_capacity(self.server(target)) {
                resume = resume.or(Some(id));
                break;
            } else {
                self.order_copy(target, id, chunk, &standing, now);
            }
        }
        let resume = resume.or_else(|| chunks.next().map(|(id, _)| id));
        self.work.iter_mut().for_each(|work| work.rebalance = resume);
    }
}
