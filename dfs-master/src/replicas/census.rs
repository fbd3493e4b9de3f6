//! Telling operators how replicas stand, and having them verified.

use std::collections::BTreeMap;
use std::time::Duration;

use proto::admin::{self, Ailment, Health, Mode};
use proto::heartbeat::Order;
use proto::units::Millis;
use proto::{ChunkId, NodeName};

use super::chunkserver::Chunkserver;
use super::repair::STEP;
use super::{Replicas, Slot};
use crate::fs::FileSystem;

/// Verifications under way on one server.
const MAX_VERIFYING: usize = 1024;
/// Ailing chunks that are remembered by id.
const MAX_AILING: usize = 1_000_000;

/// A count of all chunks, taken a step at a time.
pub struct Census {
    pub health: Health,
    pub ailing: BTreeMap<ChunkId, Ailment>,
    next: Option<ChunkId>,
    verified: bool,
}

impl Census {
    /// If `verified`, a chunk counts as corrupt if the last verification found it so.
    pub fn new(verified: bool) -> Self {
        Self { health: Health::default(), ailing: BTreeMap::new(), next: Some(ChunkId(0)), verified }
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }
}

impl Replicas {
    pub fn continue_census(&self, fs: &FileSystem, mut census: Census, now: Millis) -> Census {
        let Some(first) = census.next else { return census };
        let mut chunks = fs.chunks_from(first);
        for (id, chunk) in chunks.by_ref().take(STEP) {
            let standing = self.standing(id, chunk, now);
            let was_damaged =
                census.verified && self.work.as_ref().is_some_and(|work| work.damaged.contains(&id));
            let (readable, health) = (standing.readable(), &mut census.health);
            let findings = [
                (readable == 0, &mut health.missing, Ailment::Missing),
                (!standing.damaged.is_empty() || was_damaged, &mut health.corrupt, Ailment::Corrupt),
                (
                    (1..chunk.replication.into()).contains(&readable),
                    &mut health.under_replicated,
                    Ailment::UnderReplicated,
                ),
            ];
            for (_, count, ailment) in findings.into_iter().filter(|(found, ..)| *found) {
                *count += 1;
                if census.ailing.len() < MAX_AILING || ailment == Ailment::Missing {
                    census.ailing.entry(id).or_insert(ailment);
                }
            }
            health.chunks += 1;
        }
        Census { next: chunks.next().map(|(id, _)| id), ..census }
    }

    pub fn describe(&self, fs: &FileSystem, now: Millis) -> Vec<admin::Chunkserver> {
        let spare = self.spare_on_draining(fs);
        let replicas = |server: &Chunkserver| match server.has_reported() {
            true => {
                server.tally.replicas.saturating_sub(spare.get(&server.server.node).copied().unwrap_or(0))
            }
            false => server.last_tally.replicas,
        };
        let describe = |server: &Chunkserver| admin::Chunkserver {
            server: (*server.server).clone(),
            mode: server.mode,
            alive: server.alive,
            silent_for: Duration::from_millis(now.saturating_sub(server.heard)),
            space: server.space,
            replicas: replicas(server),
            failed_disks: server.failed_disks.clone(),
        };
        self.members().map(describe).collect()
    }

    /// How many replicas each draining server holds that it need not stay for.
    ///
    /// An unpublished chunk cannot be moved, and stays so until a long write ends or a dead writer's session
    /// expires. With two copies elsewhere it is as safe as any write has to be, and is repaired once it is published.
    fn spare_on_draining(&self, fs: &FileSystem) -> BTreeMap<&NodeName, u64> {
        let mut spare = BTreeMap::new();
        if !self.members().any(|server| server.mode == Mode::Draining) {
            return spare;
        }
        for id in fs.unpublished_chunks() {
            for (leaving, server) in self.replicas_of(id).filter(|(_, server)| server.mode == Mode::Draining)
            {
                let others = self
                    .replicas_of(id)
                    .filter(|(other, server)| server.in_service() && other.holds(leaving.length));
                *spare.entry(&server.server.node).or_default() += u64::from(others.count() >= 2);
            }
        }
        spare
    }

    pub fn problems(&self, now: Millis) -> Vec<String> {
        let mut problems = Vec::new();
        for server in self.members() {
            let node = &server.server.node;
            if !server.alive && !server.expected && server.mode == Mode::InService {
                let seconds = now.saturating_sub(server.heard) / 1000;
                problems.push(format!(
                    "chunkserver {node} has been silent for {seconds} s; start it, or run `dfs admin remove {node}`"
                ));
            }
            for disk in &server.failed_disks {
                problems.push(format!("a disk of chunkserver {node} has failed: {disk}; replace it"));
            }
            if server.in_service() && server.space.available < self.chunk_size {
                problems
                    .push(format!("chunkserver {node} is full; remove files, or run `dfs admin rebalance`"));
            }
            if server.tally.unknown > 0 {
                let count = server.tally.unknown;
                problems.push(format!(
                    "chunkserver {node} holds {count} chunks that this metadata never had; they are kept, \
                     in case a later backup is restored"
                ));
            }
        }
        problems
    }

    pub fn start_verify(&mut self) {
        if let Some(work) = &mut self.work {
            work.verify = Some(ChunkId(0));
            work.damaged.clear();
        }
    }

    pub fn is_verifying(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.verify.is_some())
            || self.servers.iter().any(|server| !server.verifying.is_empty())
    }

    /// Has one replica checked, on a reader's word.
    pub fn suspect(&mut self, chunk: ChunkId, node: &str) {
        let holder = self.replicas_of(chunk).find(|(_, server)| &*server.server.node == node);
        if let Some(slot) = holder.map(|(replica, _)| replica.slot) {
            self.order_verify(slot, chunk);
        }
    }

    pub(super) fn note_damage(&mut self, chunk: ChunkId) {
        if let Some(work) = self.work.as_mut().filter(|work| work.damaged.len() < MAX_AILING) {
            work.damaged.insert(chunk);
        }
    }

    pub(super) fn continue_verify(&mut self, fs: &FileSystem) {
        let Some(first) = self.work.as_ref().and_then(|work| work.verify).filter(|_| !self.is_settling())
        else {
            return;
        };
        let mut resume = None;
        for (count, (id, _)) in fs.chunks_from(first).enumerate() {
            let slots: Vec<_> = self.replicas_of(id).map(|(replica, _)| replica.slot).collect();
            if count == STEP || slots.iter().any(|slot| self.server(*slot).verifying.len() >= MAX_VERIFYING) {
                resume = Some(id);
                break;
            }
            slots.into_iter().for_each(|slot| self.order_verify(slot, id));
        }
        self.work.iter_mut().for_each(|work| work.verify = resume);
    }

    pub(super) fn order_verify(&mut self, slot: Slot, chunk: ChunkId) {
        let server = &mut self.servers[usize::from(slot)];
        // Its end would be taken for that of the copy.
        let free =
            server.alive && server.verifying.len() < MAX_VERIFYING && !server.incoming.contains_key(&chunk);
        if free && server.verifying.insert(chunk) {
            server.outbox.push_back(Order::Verify(chunk));
        }
    }
}
