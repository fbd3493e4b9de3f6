//! The production store under power cuts and damage, against a model of what it should hold.

mod damage;
mod format;
mod migration;
mod power_cuts;
mod simulated;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::vote::RaftLeaderId;
use proto::{Result, rpc};

use self::simulated::SimulatedDisk;
use super::{Reader, Record, Writer};
use crate::raft::{Encoded, Entry, LogId, Member, MemberId, Membership, SnapshotMeta, Vote};

const DIR: &str = "/master";
const ME: MemberId = 12_345_678_901_234_567_890;
/// A few batches, so that a short history spans many segments.
const SEGMENT_BYTES: usize = 700;

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// Encoded, by index.
    entries: BTreeMap<u64, Vec<u8>>,
}

impl Model {
    fn after<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut model = Self::default();
        for record in records {
            match record {
                Record::Entry(entry) => drop(model.entries.insert(entry.log_id.index, rpc::encode(entry))),
                Record::Vote(vote) => model.vote = Some(*vote),
                Record::Truncate(from) => model.entries.retain(|index, _| index < from),
                Record::Purge(through) => {
                    model.entries.retain(|index, _| *index > through.index);
                    model.purged = Some(*through);
                }
            }
        }
        model
    }

    fn read(log: &Reader) -> Result<Self> {
        let entries = log.entries(0..u64::MAX, usize::MAX)?;
        let entries = entries.iter().map(|entry| (entry.log_id.index, rpc::encode(entry))).collect();
        Ok(Self { vote: log.vote(), purged: log.purged(), entries })
    }
}

fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(Vote::new_committed(term, ME).leader_id.to_committed(), index)
}

fn entry(term: u64, index: u64, length: usize) -> Record {
    let mut payload = vec![0; length];
    fastrand::Rng::with_seed(term << 32 | index).fill(&mut payload);
    Record::Entry(Entry {
        log_id: log_id(term, index),
        payload: EntryPayload::Normal(Encoded(payload.into())),
    })
}

/// Commits such as Raft makes. The first is a vote, and the last holds entries.
fn history(seed: u64, commits: usize) -> Vec<Vec<Record>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut term, mut first, mut next) = (1, 0, 0);
    let mut history = vec![vec![Record::Vote(Vote::new_committed(term, ME))]];
    while history.len() < commits {
        let mut commit = Vec::new();
        match random.u8(..8) {
            0 => {
                (term, next) = (term + 1, random.u64(first..=next));
                commit.extend([Record::Vote(Vote::new_committed(term, ME)), Record::Truncate(next)]);
            }
            1 => {
                // A snapshot from the leader may reach past the end of the log.
                first = random.u64(first..=next + 1) + 1;
                next = next.max(first);
                commit.push(Record::Purge(log_id(term, first - 1)));
            }
            _ => {}
        }
        for _ in 0..random.u8(1..=3) {
            let longest = if random.u8(..12) == 0 { 2 * SEGMENT_BYTES } else { 90 };
            commit.push(entry(term, next, random.usize(..longest)));
            next += 1;
        }
        history.push(commit);
    }
    history
}

/// Later than any purge.
fn snapshot() -> SnapshotMeta {
    let members = BTreeMap::from([(ME, Member::default())]);
    SnapshotMeta {
        last_log_id: Some(log_id(u64::MAX, 0)),
        last_membership: Membership::new(None, members.into()),
    }
}

/// A master has a snapshot from its first vote on.
fn open(disk: &SimulatedDisk, dir: impl AsRef<Path>, has_voted: bool) -> Result<(MemberId, Writer)> {
    super::open_on(Arc::new(disk.clone()), dir.as_ref(), SEGMENT_BYTES, has_voted.then(snapshot).as_ref())
}

/// A store that has acknowledged all of `history`, and whose checkpoint has not been synced since.
fn written(history: &[Vec<Record>]) -> (SimulatedDisk, MemberId, Writer) {
    let disk = SimulatedDisk::default();
    let (id, mut writer) = open(&disk, DIR, false).unwrap();
    for commit in history {
        writer.commit(commit).unwrap();
    }
    (disk, id, writer)
}
