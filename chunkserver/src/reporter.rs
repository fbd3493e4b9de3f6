//! What one master has yet to hear from this server. It does no I/O, so simulations run it too.
//!
//! A beat gives each replica's state as it is when the beat is made, and nothing is crossed off until the beat is
//! answered. So beats may be lost or repeated, and the master still ends up with the truth.

use std::collections::BTreeSet;
use std::iter;

use proto::heartbeat::{Heartbeat, HeartbeatReply, MAX_REPORTED, Slice};
use proto::{ChunkId, Server};

use crate::store::Store;

/// Changed replicas in one beat, and finished orders.
const MAX_CHANGES: usize = 5_000;
/// Changes kept for a master that is away. Past this it gets a full report instead.
const MAX_BACKLOG: usize = 1_000_000;

pub struct Reporter {
    server: Server,
    incarnation: u64,
    sequence: u64,
    attempt: u64,
    changed: BTreeSet<ChunkId>,
    finished: BTreeSet<ChunkId>,
    full_report: Option<Progress>,
    unanswered: Sent,
}

/// How far a full report has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    after: Option<ChunkId>,
}

#[derive(Default)]
struct Sent {
    changed: Vec<ChunkId>,
    finished: Vec<ChunkId>,
    /// What is left of the full report once this beat is answered.
    full_report: Option<Progress>,
}

impl Reporter {
    /// Starts with a full report.
    pub fn new(server: Server, incarnation: u64) -> Self {
        let (changed, finished, unanswered) = Default::default();
        Self {
            server,
            incarnation,
            sequence: 0,
            attempt: 0,
            changed,
            finished,
            full_report: Some(Progress::default()),
            unanswered,
        }
    }

    /// Notes chunks whose state has changed, as [`Store::take_changes`] gives them.
    pub fn note(&mut self, chunks: &[ChunkId]) {
        self.changed.extend(chunks);
        if self.changed.len() > MAX_BACKLOG {
            self.changed.clear();
            self.full_report = Some(Progress::default());
            self.unanswered.full_report = self.full_report;
        }
    }

    /// Notes chunks whose copy or verification has ended.
    pub fn note_finished(&mut self, chunks: &[ChunkId]) {
        self.finished.extend(chunks);
    }

    /// Whether more is waiting than an ordinary beat's worth of changes.
    pub fn has_backlog(&self) -> bool {
        self.changed.len() >= MAX_CHANGES
            || !self.finished.is_empty()
            || self.full_report.is_some_and(|report| report.after.is_some())
    }

    pub fn owes_full_report(&self) -> bool {
        self.full_report.is_some()
    }

    pub fn beat(&mut self, store: &Store, load: u32) -> Heartbeat {
        self.changed.extend(&self.unanswered.changed);
        self.finished.extend(&self.unanswered.finished);
        let take =
            |from: &mut BTreeSet<_>| Vec::from_iter(iter::from_fn(|| from.pop_first()).take(MAX_CHANGES));
        let (changed, finished) = (take(&mut self.changed), take(&mut self.finished));
        let named = BTreeSet::from_iter(changed.iter().chain(&finished));
        let mut replicas: Vec<_> = named.into_iter().map(|chunk| (*chunk, store.state(*chunk))).collect();

        let (mut slice, mut full_report) = (None, None);
        if let Some(Progress { after }) = self.full_report {
            let listed = store.replicas_after(after, MAX_REPORTED);
            let last = listed.len() < MAX_REPORTED;
            slice = Some(Slice { first: after.is_none(), last });
            full_report = listed.last().filter(|_| !last).map(|(chunk, _)| Progress { after: Some(*chunk) });
            replicas.extend(listed);
        }
        self.unanswered = Sent { changed, finished: finished.clone(), full_report };
        self.attempt += 1;
        Heartbeat {
            server: self.server.clone(),
            seen: store.authority(),
            incarnation: self.incarnation,
            sequence: self.sequence,
            attempt: self.attempt,
            space: store.space(),
            failed_disks: store.failed_disks(),
            load,
            slice,
            replicas,
            finished,
            leaving: false,
        }
    }

    /// Takes the answer to the last beat. Any authority in it must have been obeyed first.
    pub fn answered(&mut self, reply: &HeartbeatReply) {
        self.sequence += 1;
        let under_way = std::mem::take(&mut self.unanswered).full_report;
        self.full_report = under_way.or(reply.wants_full_report.then(Progress::default));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use proto::frame::Frame;
    use proto::heartbeat::ReplicaState;

    use super::*;
    use crate::store::{Limits, MemoryDisk, SmallChunk};

    #[test]
    fn a_master_learns_the_truth_though_beats_and_replies_are_lost() {
        let store = Store::open(vec![Arc::new(MemoryDisk::new("d", 1 << 30))], Limits::default()).unwrap();
        let small =
            |id| SmallChunk { chunk: ChunkId(id), version: 1, frame: Frame::new(0, vec!["x".into()]) };
        store.write_small(&Vec::from_iter((0..MAX_REPORTED as u64 + 500).map(small)));
        store.take_changes();
        let server = Server { node: "n1".into(), rack: "r1".into(), address: "127.0.0.1:1".parse().unwrap() };
        let reply =
            HeartbeatReply { authority: None, masters: vec![], wants_full_report: false, orders: vec![] };
        let (mut reporter, mut known) = (Reporter::new(server, 1), BTreeMap::new());

        for round in 0..12 {
            if round < 9 {
                store.delete(&[ChunkId(round)]);
                store.write_small(&[small(100_000 + round)]);
            }
            reporter.note(&store.take_changes());
            let beat = reporter.beat(&store, 0);
            assert!(beat.replicas.len() <= MAX_REPORTED + 2 * 9);
            assert_eq!(beat.sequence, round / 3);
            if round % 3 >= 1 {
                known.extend(beat.replicas);
            }
            if round % 3 == 2 {
                reporter.answered(&reply);
            }
        }
        known.retain(|_, state| *state != ReplicaState::Gone);
        assert_eq!(Vec::from_iter(known), store.replicas());
        assert!(!reporter.owes_full_report());
    }
}
