//! Which leaders this log has had, and which chunk ids they handed out.
//!
//! This is what keeps wrong metadata from destroying anything. Only an id that was handed out here, and is
//! no longer in the chunk table, is known to be freed. And a chunkserver that has obeyed a leader or an entry
//! that this log lacks proves the log to be outdated.

use std::collections::BTreeMap;

use proto::heartbeat::Authority;
use proto::units::Millis;
use proto::{ChunkId, ClusterId, Error, Result};
use serde::{Deserialize, Serialize};

use super::Position;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    cluster: u64,
    restores: u64,
    reigns: BTreeMap<u32, Reign>,
    current: u32,
    /// The count of restores seen by a chunkserver that proved this log outdated.
    outdated: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Reign {
    allocated: u32,
    /// The index at which the next began.
    ended: Option<u64>,
}

impl History {
    pub(super) fn new(cluster: ClusterId) -> Self {
        Self { cluster: cluster.0, ..Self::default() }
    }

    pub fn cluster(&self) -> ClusterId {
        ClusterId(self.cluster)
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated.is_some()
    }

    pub fn authority(&self, at: Position) -> Authority {
        let Position { term, index } = at;
        Authority { cluster: self.cluster(), restores: self.restores, reign: self.current, term, index }
    }

    /// Whether this log, up to `index`, includes all that `seen` stands for, or has been excused from it.
    pub fn covers(&self, seen: &Authority, index: u64) -> bool {
        let included =
            self.reigns.get(&seen.reign).is_some_and(|reign| seen.index < reign.ended.unwrap_or(index + 1));
        seen.restores < self.restores || (seen.restores == self.restores && included)
    }

    pub fn has_allocated(&self, chunk: ChunkId) -> bool {
        self.reigns.get(&((chunk.0 >> 32) as u32)).is_some_and(|reign| (chunk.0 as u32) < reign.allocated)
    }

    /// The id that is to be handed out next.
    pub fn next_chunk(&self) -> ChunkId {
        let allocated = self.reigns.get(&self.current).map_or(0, |reign| reign.allocated);
        ChunkId(u64::from(self.current) << 32 | u64::from(allocated))
    }

    /// Whether `chunk` was handed out before `other`. Their prefixes are random, and say nothing of that.
    pub fn precedes(&self, chunk: ChunkId, other: ChunkId) -> bool {
        let age = |id: ChunkId| {
            (
                self.reigns.get(&((id.0 >> 32) as u32)).map(|reign| reign.ended.unwrap_or(u64::MAX)),
                id.0 as u32,
            )
        };
        age(chunk) < age(other)
    }

    /// Whether the leader should draw a new prefix, well before this one's ids run out.
    pub fn is_running_out(&self) -> bool {
        self.reigns.get(&self.current).is_some_and(|reign| reign.allocated > u32::MAX / 2)
    }

    pub(super) fn begin_reign(&mut self, mut reign: u32, at: Position) {
        self.reigns.entry(self.current).and_modify(|last| last.ended = Some(at.index));
        while self.reigns.contains_key(&reign) {
            reign = reign.wrapping_add(1);
        }
        self.reigns.insert(reign, Reign::default());
        self.current = reign;
    }

    /// The first of `count` new ids. They stay used even if the batch fails.
    pub(super) fn allocate(&mut self, count: u32) -> Result<ChunkId> {
        let used_up = || Error::Busy { reason: "the leader is drawing new chunk ids".to_owned() };
        let first = self.next_chunk();
        let reign = self.reigns.get_mut(&self.current).ok_or_else(used_up)?;
        reign.allocated = reign.allocated.checked_add(count).ok_or_else(used_up)?;
        Ok(first)
    }

    pub(super) fn doubt(&mut self, seen: &Authority, at: Position) {
        if !self.covers(seen, at.index - 1) {
            self.outdated = self.outdated.max(Some(seen.restores));
        }
    }

    /// Counts by the clock, so that a second restore from one backup outranks the first.
    pub(super) fn declare_restore(&mut self, now: Millis) {
        self.restores = now.max(self.restores.max(self.outdated.take().unwrap_or(0)) + 1);
    }
}
