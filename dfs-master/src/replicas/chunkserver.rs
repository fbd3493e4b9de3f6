//! What a master knows of one chunkserver.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use proto::admin::Mode;
use proto::heartbeat::Order;
use proto::master::Space;
use proto::units::Millis;
use proto::{ChunkId, Server};

use super::holders::Replica;

pub struct Chunkserver {
    pub server: Arc<Server>,
    pub mode: Mode,
    pub alive: bool,
    /// Named in the log, and not yet heard from or given up on.
    pub expected: bool,
    pub heard: Millis,
    pub incarnation: Option<u64>,
    pub previous_incarnation: Option<u64>,
    /// The next chunk id when it last restarted or lost an unpublished chunk. It may have lost any earlier one.
    pub intact_from: Option<ChunkId>,
    pub sequence: u64,
    pub attempt: u64,
    pub space: Space,
    pub failed_disks: Vec<String>,
    pub load: u32,
    /// Chunks placed on it lately, which its load and space do not show yet.
    pub placed: u32,

    pub report: Report,
    pub report_asked: Millis,
    /// Rises with each full report. Replicas from before the last whole one are void, which spares a search.
    pub epoch: u8,
    oldest_valid_epoch: Option<u8>,
    /// Totals over the replicas of this epoch.
    pub tally: Tally,
    /// Those of the epoch before, to show while a report is under way.
    pub last_tally: Tally,

    pub outbox: VecDeque<Order>,
    /// The orders in the last reply, in case it was lost.
    pub unconfirmed: Vec<Order>,
    /// Replicas of live chunks that it has been told to delete, with their lengths. They no longer count.
    pub condemned: BTreeMap<ChunkId, u32>,
    condemned_bytes: u64,
    /// Copies to it that are under way, with their length and deadline.
    pub incoming: BTreeMap<ChunkId, (u32, Millis)>,
    pub incoming_bytes: u64,
    pub verifying: BTreeSet<ChunkId>,
}

/// How far the latest full report has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// Any slice that is on its way was listed too early to count.
    Needed,
    Asked,
    Arriving,
    Whole,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub replicas: u64,
    pub bytes: u64,
    /// Chunks whose ids this file system never handed out.
    pub unknown: u64,
}

impl Chunkserver {
    pub fn new(server: Server, now: Millis) -> Self {
        Self {
            server: Arc::new(server),
            mode: Mode::InService,
            alive: false,
            expected: true,
            heard: now,
            incarnation: None,
            previous_incarnation: None,
            intact_from: None,
            sequence: 0,
            attempt: 0,
            space: Space::default(),
            failed_disks: Vec::new(),
            load: 0,
            placed: 0,
            report: Report::Needed,
            report_asked: now,
            epoch: 0,
            oldest_valid_epoch: Some(0),
            tally: Tally::default(),
            last_tally: Tally::default(),
            outbox: VecDeque::new(),
            unconfirmed: Vec::new(),
            condemned: BTreeMap::new(),
            condemned_bytes: 0,
            incoming: BTreeMap::new(),
            incoming_bytes: 0,
            verifying: BTreeSet::new(),
        }
    }

    pub fn in_service(&self) -> bool {
        self.alive && self.mode == Mode::InService
    }

    pub fn has_reported(&self) -> bool {
        self.report == Report::Whole
    }

    pub fn is_awaited(&self) -> bool {
        self.expected || (self.alive && !self.has_reported())
    }

    /// The bytes that it will hold once it has carried out its orders.
    pub fn bytes(&self) -> u64 {
        (self.tally.bytes + self.incoming_bytes).saturating_sub(self.condemned_bytes)
    }

    pub fn vouches(&self, replica: &Replica) -> bool {
        let age = |epoch: u8| self.epoch.wrapping_sub(epoch);
        self.oldest_valid_epoch.is_some_and(|oldest| age(replica.epoch) <= age(oldest))
    }

    pub fn ask_for_report(&mut self, now: Millis) {
        if self.has_reported() {
            self.last_tally = self.tally;
        }
        self.epoch = self.epoch.wrapping_add(1);
        self.tally = Tally::default();
        (self.report, self.report_asked) = (Report::Needed, now);
    }

    pub fn finish_report(&mut self) {
        (self.report, self.oldest_valid_epoch) = (Report::Whole, Some(self.epoch));
    }

    pub fn tally(&mut self, replica: &Replica) {
        self.tally.replicas += 1;
        self.tally.bytes += u64::from(replica.length);
    }

    pub fn untally(&mut self, replica: &Replica) {
        if replica.epoch == self.epoch {
            self.tally.replicas = self.tally.replicas.saturating_sub(1);
            self.tally.bytes = self.tally.bytes.saturating_sub(replica.length.into());
        }
    }

    pub fn condemn(&mut self, chunk: ChunkId, length: u32) {
        self.end_deletion(chunk);
        self.condemned.insert(chunk, length);
        self.condemned_bytes += u64::from(length);
    }

    pub fn end_deletion(&mut self, chunk: ChunkId) {
        self.condemned_bytes -= self.condemned.remove(&chunk).map_or(0, u64::from);
    }

    pub fn end_copy(&mut self, chunk: ChunkId) -> bool {
        self.incoming.remove(&chunk).map(|(length, _)| self.incoming_bytes -= u64::from(length)).is_some()
    }

    /// An order that is carried out late may rest on facts that no longer hold.
    pub fn drop_orders(&mut self) {
        self.outbox.clear();
        self.unconfirmed.clear();
        self.condemned.clear();
        self.condemned_bytes = 0;
        self.incoming.clear();
        self.incoming_bytes = 0;
        self.verifying.clear();
    }

    pub fn fall_silent(&mut self, now: Millis) {
        (self.alive, self.expected) = (false, false);
        self.drop_orders();
        self.ask_for_report(now);
    }

    pub fn forget(&mut self) {
        self.fall_silent(0);
        self.oldest_valid_epoch = None;
    }
}
