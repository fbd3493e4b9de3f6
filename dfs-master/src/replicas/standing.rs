//! How one chunk stands, and what it therefore needs.

use proto::ChunkId;
use proto::admin::Mode;
use proto::units::Millis;
use smallvec::SmallVec;

use super::chunkserver::Chunkserver;
use super::holders::Condition;
use super::{Replicas, Slot};
use crate::fs::Chunk;

type Slots = SmallVec<[Slot; 8]>;

/// Where one chunk stands. Replicas that are being deleted are left out.
#[derive(Default)]
pub(super) struct Standing {
    /// Current, on live servers that are to keep them.
    pub kept: Slots,
    /// Current, on live servers that are being drained.
    pub leaving: Slots,
    /// Damaged or short, on live servers.
    pub spoilt: Slots,
    /// Those of them that failed their checksums. Their other blocks can still be read.
    pub damaged: Slots,
    /// Current, on servers that are expected back.
    away: usize,
}

pub(super) enum Need {
    Copies(usize),
    AnotherRack,
    Trim,
}

impl Standing {
    pub fn readable(&self) -> usize {
        self.kept.len() + self.leaving.len()
    }
}

impl Replicas {
    pub(super) fn standing(&self, id: ChunkId, chunk: &Chunk, now: Millis) -> Standing {
        let mut standing = Standing::default();
        for (replica, server) in
            self.replicas_of(id).filter(|(_, server)| !server.condemned.contains_key(&id))
        {
            standing
                .damaged
                .extend((server.alive && replica.condition == Condition::Damaged).then_some(replica.slot));
            match (server.alive, replica.holds(chunk.length)) {
                (true, true) if server.mode == Mode::Draining => standing.leaving.push(replica.slot),
                (true, true) => standing.kept.push(replica.slot),
                (true, false) => standing.spoilt.push(replica.slot),
                (false, true) => standing.away += usize::from(self.is_expected_back(server, now)),
                (false, false) => {}
            }
        }
        standing
    }

    pub(super) fn is_expected_back(&self, server: &Chunkserver, now: Millis) -> bool {
        match server.mode {
            Mode::InService => now.saturating_sub(server.heard) < self.repair_after,
            Mode::Maintenance => true,
            Mode::Draining => false,
        }
    }

    pub(super) fn need(&self, standing: &Standing, chunk: &Chunk) -> Option<Need> {
        let Standing { kept, leaving, spoilt, away, .. } = standing;
        let wanted = usize::from(chunk.replication);
        if standing.readable() == 0 {
            // Between them, damaged replicas may still hold every block.
            (standing.damaged.len() > 1).then_some(Need::Copies(1))
        } else if kept.len() < wanted {
            // A server that this master has never heard from may hold the copies that seem to be lacking.
            let away = away + self.work.as_ref().filter(|_| spoilt.is_empty()).map_or(0, |work| work.unheard);
            let urgent = wanted.min(2).saturating_sub(standing.readable());
            Some(wanted.saturating_sub(kept.len() + away).max(urgent))
                .filter(|lacking| *lacking > 0)
                .map(Need::Copies)
        } else if kept.len() > wanted || !spoilt.is_empty() || !leaving.is_empty() {
            Some(Need::Trim)
        } else {
            let one_rack = wanted > 1 && self.on_rack_of(kept[0], kept) == wanted;
            (one_rack && self.several_racks).then_some(Need::AnotherRack)
        }
    }
}
