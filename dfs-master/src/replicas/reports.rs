//! Heartbeats: what chunkservers say they hold, and their silence.

use std::sync::Arc;

use proto::heartbeat::{Heartbeat, Order, ReplicaState};
use proto::units::Millis;
use proto::{ChunkId, Error, Result};

use super::chunkserver::Report;
use super::holders::{Condition, Holders, Replica};
use super::repair::Work;
use super::{Replicas, SILENT_AFTER, Slot};
use crate::fs::FileSystem;

/// Orders in one reply.
const MAX_ORDERS: usize = 20_000;
/// How often the leader has everything reported again, to correct any drift.
const REPORT_INTERVAL: Millis = 6 * 60 * 60 * 1000;
/// Replicas whose rows are fetched before any is changed: few enough to stay in the nearest cache.
const FETCHED_TOGETHER: usize = 128;

/// What to tell the chunkserver.
pub struct Answer {
    pub wants_full_report: bool,
    pub orders: Vec<Order>,
}

impl Replicas {
    pub fn heartbeat(&mut self, fs: &FileSystem, beat: &Heartbeat, now: Millis) -> Result<Answer> {
        let slot = self.slot_for(&beat.server, now);
        let slot = slot.ok_or_else(|| Error::over_limit("the number of chunkservers", Slot::MAX))?;
        let server = &mut self.servers[usize::from(slot)];
        let restarted = server.incarnation != Some(beat.incarnation);
        if server.alive && server.previous_incarnation == Some(beat.incarnation) {
            let reason = format!("the chunkserver at {} has it too", server.server.address);
            return Err(Error::invalid(format!("node name `{}'", beat.server.node), reason));
        }
        if !restarted && beat.attempt <= server.attempt {
            return Err(Error::invalid("heartbeat", "a later one has overtaken it"));
        }
        let repeated = !restarted && beat.sequence == server.sequence;
        if restarted {
            server.previous_incarnation = server.incarnation.replace(beat.incarnation);
            server.server = Arc::new(beat.server.clone());
            if beat.sequence == 0 || server.previous_incarnation.is_some() {
                server.intact_from = Some(fs.history.next_chunk());
            }
            server.drop_orders();
            server.ask_for_report(now);
            // A new process has carried out no earlier leader's orders, so its first report will do. But if
            // another has been heard from, this beat could be a late one from a process that is gone.
            if beat.sequence == 0 && server.previous_incarnation.is_none() {
                server.report = Report::Asked;
            }
        } else if !server.alive {
            // Commits that named it during its silence could not be checked, so its report must void them too.
            server.ask_for_report(now);
        }
        let had_room = server.space.available >= self.chunk_size;
        self.wants_pass |= !server.alive || (!had_room && beat.space.available >= self.chunk_size);
        (server.alive, server.expected, server.heard) = (true, false, now);
        (server.sequence, server.attempt) = (beat.sequence, beat.attempt);
        (server.space, server.load, server.placed) = (beat.space, beat.load, server.placed / 2);
        server.failed_disks.clone_from(&beat.failed_disks);
        if server.report == Report::Asked && beat.slice.is_some_and(|slice| slice.first) {
            server.report = Report::Arriving;
        }

        // Until the report begins, a beat may be a late one that this master's last life has seen overtaken.
        let believed = matches!(server.report, Report::Arriving | Report::Whole);
        for group in beat.replicas.chunks(FETCHED_TOGETHER) {
            if believed {
                let ids = group.iter().map(|(chunk, _)| chunk.0);
                fs.chunk_table().prefetch(ids.clone());
                self.holders.prefetch(ids);
            }
            for &(chunk, state) in group.iter().filter(|(_, state)| believed || *state == ReplicaState::Gone)
            {
                self.note_report(fs, slot, chunk, state, now);
            }
        }
        for &chunk in &beat.finished {
            self.note_finished(fs, slot, chunk, now);
        }

        let server = &mut self.servers[usize::from(slot)];
        if server.report == Report::Arriving && beat.slice.is_some_and(|slice| slice.last) {
            server.finish_report();
            self.wants_pass = true;
        }
        if beat.leaving {
            server.fall_silent(now);
            self.wants_pass = true;
            return Ok(Answer { wants_full_report: false, orders: Vec::new() });
        }
        self.plan(fs, now);

        let server = &mut self.servers[usize::from(slot)];
        // A repeated beat was put together before this reply, so it cannot be the report that is asked for.
        if server.report == Report::Needed && !repeated {
            server.report = Report::Asked;
        }
        if !repeated {
            server.unconfirmed.clear();
        }
        let room = MAX_ORDERS.saturating_sub(server.unconfirmed.len()).min(server.outbox.len());
        server.unconfirmed.extend(server.outbox.drain(..room));
        let wants_full_report = matches!(server.report, Report::Needed | Report::Asked);
        Ok(Answer { wants_full_report, orders: server.unconfirmed.clone() })
    }

    /// Notices silence. After a pause of this master's own, nobody is to blame for it.
    pub fn watch(&mut self, now: Millis, paused: bool) {
        for server in self.servers.iter_mut().filter(|server| server.alive || server.expected) {
            if paused {
                server.heard = now;
            } else if now.saturating_sub(server.heard) > SILENT_AFTER {
                server.fall_silent(now);
                self.wants_pass = true;
            } else if server.has_reported() && now.saturating_sub(server.report_asked) > REPORT_INTERVAL {
                server.ask_for_report(now);
            }
        }
    }

    fn note_report(&mut self, fs: &FileSystem, slot: Slot, chunk: ChunkId, state: ReplicaState, now: Millis) {
        let (server, known) = (&mut self.servers[usize::from(slot)], fs.chunk(chunk));
        let (length, condition) = match state {
            ReplicaState::Gone => {
                server.end_deletion(chunk);
                if known.is_some_and(|chunk| chunk.references == 0) {
                    server.intact_from = Some(fs.history.next_chunk());
                }
                self.set_replica(slot, chunk, None);
                return self.examine(fs, chunk, now);
            }
            _ if known.is_none() && fs.is_freed(chunk) => return self.order_deletion(slot, chunk, now),
            // A late write or copy can bring a replica back before its deletion has been reported.
            _ if server.condemned.contains_key(&chunk) => return self.order_deletion(slot, chunk, now),
            ReplicaState::Stored { length } => {
                (u32::try_from(length).unwrap_or(u32::MAX), Condition::Reported)
            }
            ReplicaState::Damaged => (u32::MAX, Condition::Damaged),
        };
        let old = self.holders.get(chunk.0).and_then(|holders| holders.get(slot));
        let old = old.filter(|old| old.epoch == server.epoch);
        // A report may have set out before a commit that arrived first.
        if old.is_some_and(|old| old.condition == Condition::Claimed && old.length > length) {
            return;
        }
        let committed = known.map(|chunk| chunk.length);
        server.tally.unknown += u64::from(committed.is_none() && old.is_none() && self.work.is_some());
        let length = if condition == Condition::Damaged { committed.unwrap_or(0) } else { length };
        let arriving = server.report == Report::Arriving;
        self.set_replica(slot, chunk, Some((length, condition)));
        if condition == Condition::Damaged {
            self.note_damage(chunk);
        }
        // A pass over all chunks follows a full report.
        if !arriving {
            self.examine(fs, chunk, now);
        }
    }

    pub(super) fn note_commit(&mut self, slot: Slot, chunk: ChunkId, length: u32, now: Millis) {
        let epoch = self.server(slot).epoch;
        let old =
            self.holders.get(chunk.0).and_then(|holders| holders.get(slot)).filter(|old| old.epoch == epoch);
        if old.is_none_or(|old| old.length < length && old.condition != Condition::Damaged) {
            self.set_replica(slot, chunk, Some((length, Condition::Claimed)));
            self.work
                .iter_mut()
                .for_each(|work| work.claims.push_back((now + SILENT_AFTER, chunk, slot, length)));
        }
    }

    /// Asks after replicas that their servers have not confirmed. One may have been lost before its commit.
    pub(super) fn check_claims(&mut self, now: Millis) {
        let due = |work: &mut Work| work.claims.pop_front_if(|(deadline, ..)| *deadline <= now);
        while let Some((_, chunk, slot, length)) = self.work.as_mut().and_then(due) {
            let replica = self.holders.get(chunk.0).and_then(|holders| holders.get(slot));
            if replica
                .is_some_and(|replica| replica.condition == Condition::Claimed && replica.length == length)
            {
                self.order_verify(slot, chunk);
            }
        }
    }

    pub(super) fn set_replica(&mut self, slot: Slot, chunk: ChunkId, state: Option<(u32, Condition)>) {
        let server = &mut self.servers[usize::from(slot)];
        let new = state.map(|(length, condition)| Replica { slot, length, epoch: server.epoch, condition });
        let holders = self.holders.get_or_insert(chunk.0, Holders::default);
        if let Some(old) = holders.exchange(slot, new) {
            server.untally(&old);
        }
        match new {
            Some(new) => server.tally(&new),
            None if holders.iter().next().is_none() => drop(self.holders.remove(chunk.0)),
            None => {}
        }
    }
}
