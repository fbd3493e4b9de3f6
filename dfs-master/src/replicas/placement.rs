//! Choosing chunkservers for new replicas: apart by rack first, then by free space and load.

use std::sync::Arc;

use proto::{Error, NodeName, Result, Server};

use super::chunkserver::Chunkserver;
use super::{Replicas, Slot};

/// Servers compared for each replica in a large cluster. A few random ones spread load as well as all would.
const SAMPLE: usize = 8;

/// A writer's wishes for new chunks.
pub struct Wanted<'a> {
    pub replication: u8,
    /// The fewest copies with which the write may go ahead.
    pub least: u8,
    pub near: Option<&'a NodeName>,
    pub avoid: &'a [NodeName],
}

impl Replicas {
    /// How many copies a new chunk would get.
    pub fn copies_for(&self, wanted: &Wanted) -> Result<usize> {
        self.candidates(wanted).map(|candidates| candidates.len().min(wanted.replication.into()))
    }

    /// A chain for each of `count` new chunks.
    pub fn place(&mut self, wanted: &Wanted, count: u32) -> Result<Vec<Vec<Arc<Server>>>> {
        let candidates = self.candidates(wanted)?;
        let near = wanted
            .near
            .and_then(|node| self.slots.get(node))
            .filter(|slot| candidates.contains(slot))
            .copied();
        let mut place_one = |_| {
            let mut chain = Vec::from_iter(near);
            while chain.len() < wanted.replication.into()
                && let Some(next) = self.choose(&candidates, &chain, |_, _| true)
            {
                chain.push(next);
            }
            chain.iter().for_each(|slot| self.servers[usize::from(*slot)].placed += 1);
            chain.into_iter().map(|slot| self.server(slot).server.clone()).collect()
        };
        Ok((0..count).map(&mut place_one).collect())
    }

    fn candidates(&self, wanted: &Wanted) -> Result<Vec<Slot>> {
        let mut slots = self.with_room();
        let with_room = slots.len();
        slots.retain(|slot| !wanted.avoid.contains(&self.server(*slot).server.node));
        let least = usize::from(wanted.least);
        if slots.len() >= least {
            Ok(slots)
        } else if with_room < least && self.members().filter(|server| server.in_service()).count() >= least {
            Err(Error::ClusterFull)
        } else {
            Err(Error::TooFewServers { needed: wanted.least, available: slots.len() as u8 })
        }
    }

    /// The servers that can take another chunk.
    pub(super) fn with_room(&self) -> Vec<Slot> {
        let has_room =
            |server: &Chunkserver| server.in_service() && server.space.available >= self.chunk_size;
        self.slots.values().copied().filter(|slot| has_room(self.server(*slot))).collect()
    }

    /// The best of the `candidates` that `fit` to join the replicas on `taken`.
    pub(super) fn choose(
        &mut self,
        candidates: &[Slot],
        taken: &[Slot],
        fit: impl Fn(Slot, &Chunkserver) -> bool,
    ) -> Option<Slot> {
        let start = self.random.usize(..candidates.len().max(1));
        let sample: Vec<_> = match candidates.len() {
            0..=SAMPLE => Vec::new(),
            all => (0..SAMPLE).map(|_| candidates[self.random.usize(..all)]).collect(),
        };
        let rate = |slot: &Slot| {
            let server = self.server(*slot);
            let busy = f64::from(server.load + server.placed + 1) + server.incoming.len() as f64;
            // Positive floats sort as their bits do.
            let pressure = (busy / server.space.available.max(1) as f64).to_bits();
            (!taken.contains(slot) && fit(*slot, server))
                .then(|| (self.crowding(*slot, taken), pressure, *slot))
        };
        let key = |&(crowding, pressure, _): &(usize, u64, Slot)| (crowding, pressure);
        let sampled = sample.iter().filter_map(rate).min_by_key(key).filter(|(crowding, ..)| *crowding == 0);
        let (before, after) = candidates.split_at(start);
        sampled.or_else(|| after.iter().chain(before).filter_map(rate).min_by_key(key)).map(|(.., slot)| slot)
    }

    /// Zero if `slot` keeps the replicas well spread: over two racks, and with no more than two on one.
    pub(super) fn crowding(&self, slot: Slot, taken: &[Slot]) -> usize {
        let neighbours = self.on_rack_of(slot, taken);
        if neighbours == taken.len() { neighbours } else { neighbours.saturating_sub(1) }
    }

    pub(super) fn on_rack_of(&self, slot: Slot, others: &[Slot]) -> usize {
        let rack = &self.server(slot).server.rack;
        others.iter().filter(|other| self.server(**other).server.rack == *rack).count()
    }
}
