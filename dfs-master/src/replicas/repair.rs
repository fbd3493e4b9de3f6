//! Keeping every chunk at its replication.
//!
//! A chunk is examined when something happens to it, and all chunks are when something happens to a server.
//! One that needs work waits in a queue, fewest copies first, and is assessed afresh when its turn comes, so
//! the queue holds no decision that could go stale. Draining, spreading over racks and rebalancing are all
//! one more copy, after which the ordinary trimming removes the replica that is least wanted.

use std::collections::{BTreeSet, VecDeque};

use proto::ChunkId;
use proto::chunk::Extent;
use proto::heartbeat::Order;
use proto::units::{MIB, Millis};

use super::chunkserver::Chunkserver;
use super::holders::Condition;
use super::standing::{Need, Standing};
use super::{Replicas, SILENT_AFTER, Slot};
use crate::fs::{Chunk, Event, FileSystem};

/// Copies under way to one server. These two bound the rate of repair, and so its cost to other traffic.
const MAX_COPIES: usize = 256;
const MAX_COPY_BYTES: u64 = 256 * MIB;
/// After this a copy is taken to have failed.
const COPY_TIMEOUT: Millis = 120_000;
/// How long repair waits for a server's full report.
const REPORT_PATIENCE: Millis = 120_000;
/// The pause before a failed copy is tried again.
const RETRY_PAUSE: Millis = 1_000;
/// The same for a copy from damaged replicas, which fails for good if they are damaged in the same block.
const MEND_PAUSE: Millis = 10 * 60 * 1000;
/// Chunks that one step of a pass looks at, and that one round of planning does: about a millisecond's work.
pub(super) const STEP: usize = 2_000;
const PLAN_STEP: usize = 256;
/// Chunks that planning passes over, for want of an idle server, before it gives up for now.
const MAX_SKIPPED: usize = 16;

/// What only the leader keeps.
#[derive(Default)]
pub struct Work {
    /// Chunks to attend to, by their count of good copies.
    queue: BTreeSet<(u8, ChunkId)>,
    /// The last round of planning stopped only because it had done its share.
    can_go_on: bool,
    /// Chunks to examine again, by when.
    later: BTreeSet<(Millis, ChunkId)>,
    pub(super) to_seal: BTreeSet<ChunkId>,
    /// Replicas and lengths that writers have claimed, by when their servers should have reported them.
    pub(super) claims: VecDeque<(Millis, ChunkId, Slot, u32)>,
    /// How many servers had been away for too long at the last look.
    overdue: usize,
    /// How many are expected back that this master has never heard from.
    pub(super) unheard: usize,
    /// Where each chunk is being copied to. A server may have dropped the order since.
    targets: BTreeSet<(ChunkId, Slot)>,
    /// The second in which copies were last checked for being late.
    reviewed: u64,
    pub(super) rebalance: Option<ChunkId>,
    pub(super) verify: Option<ChunkId>,
    /// Found since the last verification began.
    pub(super) damaged: BTreeSet<ChunkId>,
    last_deletion: Millis,
}

impl Replicas {
    /// Does a bounded step of background work. Returns chunks that must be sealed before they are copied.
    pub fn step(&mut self, fs: &FileSystem, now: Millis) -> Vec<ChunkId> {
        self.review(fs, now);
        self.check_claims(now);
        self.continue_pass(fs, now);
        self.plan(fs, now);
        self.continue_verify(fs);
        self.continue_rebalance(fs, now);
        let Some(work) = &mut self.work else { return Vec::new() };
        std::iter::from_fn(|| work.to_seal.pop_first()).take(STEP).collect()
    }

    /// Whether another step would get on at once.
    pub fn has_work(&self, now: Millis) -> bool {
        self.can_pass(now)
            || self.work.as_ref().is_some_and(|work| work.can_go_on || !work.to_seal.is_empty())
    }

    /// While reports are coming in, a pass would find every chunk short of copies.
    fn can_pass(&self, now: Millis) -> bool {
        (self.wants_pass || self.pass.is_some()) && !self.awaits_reports(now)
    }

    /// Not for ever, since a server may never finish its report.
    fn awaits_reports(&self, now: Millis) -> bool {
        self.servers.iter().any(|server| server.is_awaited() && now < server.report_asked + REPORT_PATIENCE)
    }

    pub fn copying(&self) -> usize {
        self.servers.iter().map(|server| server.incoming.len()).sum()
    }

    /// Whether deletions are so recent that the space which they free may not have been reported yet.
    pub fn is_freeing_space(&self, now: Millis) -> bool {
        self.work.as_ref().is_some_and(|work| now < work.last_deletion + SILENT_AFTER)
    }

    pub(super) fn order_deletion(&mut self, slot: Slot, chunk: ChunkId, now: Millis) {
        let server = &mut self.servers[usize::from(slot)];
        if let Some(work) = self.work.as_mut().filter(|_| server.alive) {
            server.outbox.push_back(Order::Delete(chunk));
            work.last_deletion = now;
        }
    }

    pub(super) fn examine(&mut self, fs: &FileSystem, id: ChunkId, now: Millis) {
        let Some(chunk) = fs.chunk(id).filter(|chunk| chunk.references > 0 && self.work.is_some()) else {
            return;
        };
        let standing = self.standing(id, chunk, now);
        if self.need(&standing, chunk).is_some() {
            self.work.iter_mut().for_each(|work| _ = work.queue.insert((standing.readable() as u8, id)));
        }
    }

    pub(super) fn note_finished(&mut self, fs: &FileSystem, slot: Slot, chunk: ChunkId, now: Millis) {
        let server = &mut self.servers[usize::from(slot)];
        server.verifying.remove(&chunk);
        if !server.end_copy(chunk) {
            return;
        }
        let committed = fs.chunk(chunk).map_or(0, |chunk| chunk.length);
        if self.replicas_of(chunk).any(|(replica, _)| replica.slot == slot && replica.holds(committed)) {
            self.examine(fs, chunk, now);
        } else {
            let has_source = self.replicas_of(chunk).any(|(replica, _)| replica.holds(committed));
            let pause = if has_source { RETRY_PAUSE } else { MEND_PAUSE };
            self.work.iter_mut().for_each(|work| _ = work.later.insert((now + pause, chunk)));
        }
    }

    /// Attends to the queue, as far as servers are free.
    pub(super) fn plan(&mut self, fs: &FileSystem, now: Millis) {
        self.work.iter_mut().for_each(|work| work.can_go_on = false);
        if self.work.as_ref().is_none_or(|work| work.queue.is_empty()) || self.awaits_reports(now) {
            return;
        }
        let candidates = self.with_room();
        let idle: Vec<_> =
            candidates.iter().copied().filter(|slot| has_capacity(self.server(*slot))).collect();
        let mut skipped = Vec::new();
        for _ in 0..PLAN_STEP {
            let Some(next) = self.work.as_mut().and_then(|work| work.queue.pop_first()) else { break };
            if !self.attend(fs, next.1, &candidates, &idle, now) {
                skipped.push(next);
            }
            if skipped.len() == MAX_SKIPPED {
                break;
            }
        }
        if let Some(work) = &mut self.work {
            work.can_go_on = skipped.is_empty() && !work.queue.is_empty();
            work.queue.extend(skipped);
        }
    }

    /// Returns false if the chunk has to wait for a server to become free.
    fn attend(
        &mut self,
        fs: &FileSystem,
        id: ChunkId,
        candidates: &[Slot],
        idle: &[Slot],
        now: Millis,
    ) -> bool {
        let Some(chunk) = fs.chunk(id) else { return true };
        let standing = self.standing(id, chunk, now);
        let targets = self.work.iter().flat_map(|work| work.targets.range((id, 0)..=(id, Slot::MAX)));
        let copying =
            targets.map(|(_, slot)| *slot).filter(|slot| self.server(*slot).incoming.contains_key(&id));
        let mut taken: Vec<_> = standing.kept.iter().copied().chain(copying).collect();
        let (goal, elsewhere) = match self.need(&standing, chunk) {
            None => return true,
            Some(Need::Trim) => {
                self.trim(id, chunk, standing, now);
                return true;
            }
            Some(Need::Copies(lacking)) => (standing.kept.len() + lacking, false),
            Some(Need::AnotherRack) => (standing.kept.len() + 1, true),
        };
        while taken.len() < goal {
            let fits = |_, server: &Chunkserver| !server.condemned.contains_key(&id);
            let Some(ideal) = self.choose(candidates, &taken, fits) else { return true };
            let crowding = self.crowding(ideal, &taken);
            if elsewhere && crowding > 0 {
                return true;
            }
            if !chunk.sealed {
                self.work.iter_mut().for_each(|work| _ = work.to_seal.insert(id));
                return true;
            }
            let idle = self.choose(idle, &taken, |slot, server| fits(slot, server) && has_capacity(server));
            let Some(target) = idle.filter(|slot| self.crowding(*slot, &taken) <= crowding) else {
                return false;
            };
            self.order_copy(target, id, chunk, &standing, now);
            taken.push(target);
        }
        true
    }

    pub(super) fn order_copy(
        &mut self,
        target: Slot,
        id: ChunkId,
        chunk: &Chunk,
        standing: &Standing,
        now: Millis,
    ) {
        let mut good = [&standing.kept[..], &standing.leaving].concat();
        self.random.shuffle(&mut good);
        good.sort_by_key(|source| self.on_rack_of(target, &[*source]) == 0);
        let sources =
            good.iter().chain(&standing.damaged).map(|slot| self.server(*slot).server.clone()).collect();
        let server = &mut self.servers[usize::from(target)];
        // The grant is signed when the order is sent.
        let extent = Extent { chunk: id, length: chunk.length.into(), grant: Default::default() };
        server.outbox.push_back(Order::Copy { extent, sources });
        server.incoming.insert(id, (chunk.length, now + COPY_TIMEOUT));
        server.incoming_bytes += u64::from(chunk.length);
        self.work.iter_mut().for_each(|work| _ = work.targets.insert((id, target)));
    }

    /// Deletes what is surplus, provided that the replicas which stay have each been reported in this term.
    fn trim(&mut self, id: ChunkId, chunk: &Chunk, standing: Standing, now: Millis) {
        let Standing { mut kept, leaving, spoilt, .. } = standing;
        let mut surplus = [&leaving[..], &spoilt].concat();
        while kept.len() > chunk.replication.into() {
            let least_wanted = |at: &usize| {
                let server = self.server(kept[*at]);
                let fullness = server.bytes() as f64 / server.space.capacity.max(1) as f64;
                let alone_on_rack = self.on_rack_of(kept[*at], &kept) == 1;
                (!alone_on_rack, fullness.to_bits())
            };
            surplus.extend((0..kept.len()).max_by_key(least_wanted).map(|at| kept.swap_remove(at)));
        }
        let mut staying = self.replicas_of(id).filter(|(replica, _)| kept.contains(&replica.slot));
        if !staying.all(|(replica, server)| server.has_reported() && replica.condition == Condition::Reported)
        {
            return;
        }
        drop(staying);
        // A writer may be lengthening it through a replica that would go.
        if !chunk.sealed {
            return self.work.iter_mut().for_each(|work| _ = work.to_seal.insert(id));
        }
        for slot in surplus {
            if !self.server(slot).incoming.contains_key(&id) {
                self.servers[usize::from(slot)].condemn(id, chunk.length);
                self.order_deletion(slot, id, now);
            }
        }
    }

    /// Acts on the passing of time.
    fn review(&mut self, fs: &FileSystem, now: Millis) {
        let overdue =
            self.members().filter(|server| !server.alive && !self.is_expected_back(server, now)).count();
        let mut racks = self.members().filter(|server| server.in_service()).map(|server| &server.server.rack);
        let several_racks = racks.next().is_some_and(|first| racks.any(|rack| rack != first));
        drop(racks);
        self.wants_pass |= std::mem::replace(&mut self.several_racks, several_racks) != several_racks;

        let unheard =
            |server: &&Chunkserver| server.incarnation.is_none() && self.is_expected_back(server, now);
        let unheard = self.members().filter(unheard).count();

        let Some(work) = &mut self.work else { return };
        self.wants_pass |= std::mem::replace(&mut work.overdue, overdue) != overdue;
        self.wants_pass |= std::mem::replace(&mut work.unheard, unheard) != unheard;
        let not_yet = work.later.split_off(&(now, ChunkId(u64::MAX)));
        let mut due: Vec<_> =
            std::mem::replace(&mut work.later, not_yet).into_iter().map(|(_, id)| id).collect();
        if std::mem::replace(&mut work.reviewed, now / 1000) != now / 1000 {
            for server in &mut self.servers {
                let late = server.incoming.iter().filter(|(_, (_, deadline))| *deadline <= now);
                let late: Vec<_> = late.map(|(id, _)| *id).collect();
                due.extend(late.into_iter().filter(|id| server.end_copy(*id)));
            }
            work.targets.retain(|(id, slot)| self.servers[usize::from(*slot)].incoming.contains_key(id));
        }
        due.into_iter().for_each(|id| self.examine(fs, id, now));
    }

    /// Examines the next few of all chunks, and clears out their void replicas.
    fn continue_pass(&mut self, fs: &FileSystem, now: Millis) {
        if !self.can_pass(now) {
            return;
        }
        self.wants_pass &= self.pass.is_some();
        let first = self.pass.unwrap_or(ChunkId(0));
        let mut ids: Vec<_> = self.holders.from(first.0).take(STEP + 1).map(|(id, _)| ChunkId(id)).collect();
        self.pass = if ids.len() > STEP { ids.pop() } else { None };
        for id in ids {
            let void =
                self.holders[id.0].iter().filter(|replica| !self.server(replica.slot).vouches(replica));
            for replica in void.collect::<Vec<_>>() {
                self.set_replica(replica.slot, id, None);
            }
            if fs.is_freed(id) {
                self.follow(fs, Event::Freed(id), now);
            }
            self.examine(fs, id, now);
        }
    }
}

pub(super) fn has_capacity(server: &Chunkserver) -> bool {
    server.incoming.len() < MAX_COPIES && server.incoming_bytes < MAX_COPY_BYTES.min(server.space.available)
}
