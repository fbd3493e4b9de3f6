//! Where replicas are, and what to do about it.
//!
//! None of this is logged. Every master builds it from chunkservers' reports and from the commits that it
//! applies, and so a new leader can serve reads at once. Only the leader acts on it, and it asks every
//! chunkserver for a full report first, so that it deletes only on what it has been told in its own term.

mod census;
mod chunkserver;
mod holders;
mod placement;
mod rebalance;
mod repair;
mod reports;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::admin::Mode;
use proto::chunk::Written;
use proto::master::Space;
use proto::units::Millis;
use proto::{ChunkId, NodeName, Server};

pub use self::census::Census;
use self::chunkserver::Chunkserver;
use self::holders::{Condition, Holders, Replica};
pub use self::placement::Wanted;
use self::repair::Work;
use crate::fs::{Event, FileSystem, Piece};
use crate::table::IdMap;

/// Silence after which a chunkserver gets no more traffic: five missed heartbeats.
pub const SILENT_AFTER: Millis = 5_000;

/// A chunkserver's place in [`Replicas::servers`].
type Slot = u16;

pub struct Replicas {
    servers: Vec<Chunkserver>,
    slots: BTreeMap<NodeName, Slot>,
    holders: IdMap<Holders>,
    /// `None` unless this master leads.
    work: Option<Work>,
    /// Where the pass over all chunks stands, if one is under way.
    pass: Option<ChunkId>,
    /// Something has changed that the pass under way may have missed.
    wants_pass: bool,
    several_racks: bool,
    repair_after: Millis,
    chunk_size: u64,
    random: fastrand::Rng,
}

impl Replicas {
    pub fn new(repair_after: Millis, chunk_size: u64, seed: u64) -> Self {
        Self {
            servers: Vec::new(),
            slots: BTreeMap::new(),
            holders: IdMap::default(),
            work: None,
            pass: None,
            wants_pass: false,
            several_racks: false,
            repair_after,
            chunk_size,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn set_leading(&mut self, leading: bool, now: Millis) {
        self.work = leading.then(Work::default);
        self.wants_pass = true;
        for server in &mut self.servers {
            server.drop_orders();
            if leading {
                server.ask_for_report(now);
            }
        }
    }

    /// Takes in what a command did.
    pub fn follow(&mut self, fs: &FileSystem, event: Event, now: Millis) {
        match event {
            Event::Written(written) => {
                for node in &written.replicas {
                    if let Some(&slot) = self.slots.get(node) {
                        self.note_commit(slot, written.chunk, written.length as u32, now);
                    }
                }
                self.examine(fs, written.chunk, now);
            }
            Event::Freed(chunk) => {
                for replica in self.holders.remove(chunk.0).iter().flat_map(Holders::iter) {
                    self.servers[usize::from(replica.slot)].untally(&replica);
                    self.order_deletion(replica.slot, chunk, now);
                }
            }
            Event::Changed(chunk) => self.examine(fs, chunk, now),
            Event::Chunkserver(node) => {
                match (fs.chunkservers.get(&node), self.slots.get(&node)) {
                    (Some((server, mode)), _) => {
                        if let Some(slot) = self.slot_for(server, now) {
                            self.servers[usize::from(slot)].mode = *mode;
                        }
                    }
                    (None, Some(&slot)) => {
                        self.servers[usize::from(slot)].forget();
                        self.slots.remove(&node);
                    }
                    (None, None) => {}
                }
                self.wants_pass = true;
            }
        }
    }

    /// Brings the list of chunkservers in line with a state that came from a snapshot.
    pub fn adopt(&mut self, fs: &FileSystem, now: Millis) {
        if self.holders.is_empty() {
            // Reports name chunks in no order, and pages that grow all at once leave the heap full of holes.
            self.holders = fs.chunk_table().blank();
        }
        for node in fs.chunkservers.keys().chain(self.slots.keys()).cloned().collect::<Vec<_>>() {
            self.follow(fs, Event::Chunkserver(node), now);
        }
    }

    /// The servers to read a piece from. With no good copy on a live server, any copy is worth a try.
    pub fn locate(&self, piece: Piece) -> Vec<Arc<Server>> {
        let whole = || self.replicas_of(piece.chunk).filter(|(replica, _)| replica.length >= piece.length);
        let good =
            whole().filter(|(replica, server)| server.alive && replica.condition != Condition::Damaged);
        let found: Vec<_> = good.map(|(_, server)| server.server.clone()).collect();
        if found.is_empty() && !self.is_settling() {
            whole().map(|(_, server)| server.server.clone()).collect()
        } else {
            found
        }
    }

    /// Whether no live server that took a write can be trusted to hold it still.
    ///
    /// A writer is quicker than a heartbeat, so its word is taken for a replica that has not been reported, unless
    /// the server may have lost that since. Then only a report will do.
    pub fn has_lost(&self, fs: &FileSystem, written: &Written) -> bool {
        let may_hold = |&slot: &Slot| {
            let server = self.server(slot);
            let reported = self.holders.get(written.chunk.0).and_then(|holders| holders.get(slot));
            let is_intact = server.intact_from.is_none_or(|first| !fs.history.precedes(written.chunk, first));
            server.alive
                && match reported.filter(|replica| replica.epoch == server.epoch) {
                    Some(replica) if replica.condition == Condition::Damaged => false,
                    Some(replica) if u64::from(replica.length) >= written.length => true,
                    _ => is_intact,
                }
        };
        !written.replicas.is_empty()
            && !written.replicas.iter().filter_map(|node| self.slots.get(node)).any(may_hold)
    }

    /// The chain through which a chunk can be lengthened, if enough replicas end exactly where it does.
    pub fn chain_to_reopen(&self, piece: Piece, replication: u8) -> Option<Vec<Arc<Server>>> {
        let fit = self.replicas_of(piece.chunk).filter(|(replica, server)| {
            replica.holds(piece.length)
                && replica.length == piece.length
                && server.in_service()
                && !server.condemned.contains_key(&piece.chunk)
        });
        let chain: Vec<_> = fit.map(|(_, server)| server.server.clone()).collect();
        (chain.len() >= replication.into()).then_some(chain)
    }

    /// Whether a chunkserver is likely to be heard from, or to finish its report, in a moment.
    pub fn is_settling(&self) -> bool {
        self.members().any(Chunkserver::is_awaited)
    }

    pub fn expects_servers(&self) -> bool {
        self.members().any(|server| server.expected)
    }

    pub fn ready_servers(&self) -> usize {
        self.members().filter(|server| server.alive && server.has_reported()).count()
    }

    pub fn is_alive(&self, node: &str) -> bool {
        self.slots.get(node).is_some_and(|slot| self.server(*slot).alive)
    }

    pub fn live_servers(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.members()
            .filter(|server| server.alive && server.mode != Mode::Maintenance)
            .map(|server| &server.server)
    }

    pub fn space(&self) -> Space {
        self.members().filter(|server| server.alive).fold(Space::default(), |sum, server| Space {
            capacity: sum.capacity.saturating_add(server.space.capacity),
            used: sum.used.saturating_add(server.space.used),
            available: sum.available.saturating_add(server.space.available),
        })
    }

    fn members(&self) -> impl Iterator<Item = &Chunkserver> {
        self.slots.values().map(|slot| self.server(*slot))
    }

    fn server(&self, slot: Slot) -> &Chunkserver {
        &self.servers[usize::from(slot)]
    }

    /// The replicas of a chunk that no later full report has left out.
    fn replicas_of(&self, chunk: ChunkId) -> impl Iterator<Item = (Replica, &Chunkserver)> {
        let replicas = self.holders.get(chunk.0).into_iter().flat_map(Holders::iter);
        replicas
            .map(|replica| (replica, self.server(replica.slot)))
            .filter(|(replica, server)| server.vouches(replica))
    }

    /// `None` if there is no room for another chunkserver.
    fn slot_for(&mut self, server: &Server, now: Millis) -> Option<Slot> {
        if let Some(slot) = self.slots.get(&server.node) {
            return Some(*slot);
        }
        let slot = Slot::try_from(self.servers.len()).ok()?;
        self.servers.push(Chunkserver::new(server.clone(), now));
        self.slots.insert(server.node.clone(), slot);
        Some(slot)
    }
}
