//! Calls between mr-master and workers, and from reducers and clients to workers.
//!
//! A worker [`Register`]s with all that it holds, and then keeps one [`Poll`] for orders open while it
//! sends a [`Report`] whenever something has happened. Orders that follow from a report come back in its
//! reply, so a finished task and its successor cost one call. There is one way to recover, whatever went wrong:
//! after any failed call the worker finds the active master and registers again, its tasks still running.
//! The master then orders what it has no use for to be dropped. A poll whose connection closes, or
//! silence for [`SILENCE_LIMIT`], means that the worker is lost.
//!
//! # The shuffle
//!
//! For each job a worker keeps a list of the map outputs that it was told to [`Order::Serve`], which only
//! grows. A reduce learns of every such [`Source`], and reads down each list with [`FetchSegments`]. It takes
//! the first sound segment of each map, and has all its input once it has one from every map.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::auth::Token;
use crate::job::{AttemptId, ContentHash, JobId};
use crate::task::{Assignment, Digest, JobContext, Outcome, Progress};
use crate::{Address, NodeName, call, download};

/// The longest that a [`Poll`] or a [`FetchSegments`] is held open with nothing to say.
pub const POLL_WAIT: Duration = Duration::from_secs(2);
/// Three missed polls, and a margin for a busy machine.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// Unique, and the same as that of the machine's chunkserver.
    pub node: NodeName,
    pub rack: String,
    pub address: Address,
    /// Random, drawn when the process starts.
    pub incarnation: u64,
    pub slots: u32,
    /// It is meant to keep users' tasks apart and lacks the privilege to, so it runs only administrators'.
    pub admins_only: bool,
}

/// Answers with a [`Session`], which replaces any earlier one of this node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Register {
    pub worker: WorkerInfo,
    /// The highest epoch that the worker has seen. An older master refuses the call.
    pub epoch: u64,
    /// Every job that it has not been told to end.
    pub jobs: Vec<JobId>,
    pub running: Vec<AttemptId>,
    /// Every success of those jobs that it has not been told to drop, and failures not yet reported.
    pub finished: Vec<Finished>,
    /// The cache keys under which it holds map output.
    pub cached: Vec<ContentHash>,
}
call!(Register => Session, "/worker/register", Server, Duration::from_secs(3));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Rises with each master that takes over.
    pub epoch: u64,
    pub id: u64,
}

/// Answers as soon as there is an order past `received`, or with none after [`POLL_WAIT`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub session: Session,
    /// Orders received so far in this session.
    pub received: u64,
}
call!(Poll => Orders, "/worker/poll", Server, Duration::from_secs(4));

/// A session's orders, from the first that is not known to have arrived. They are carried out in sequence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orders {
    pub first: u64,
    pub orders: Vec<Order>,
}

impl Orders {
    /// Those that no other reply has brought already, which it counts as `received`.
    pub fn unseen(self, received: &AtomicU64) -> impl Iterator<Item = Order> + use<> {
        let seen = received.fetch_max(self.first + self.orders.len() as u64, Ordering::Relaxed);
        self.orders.into_iter().skip(seen.saturating_sub(self.first) as usize)
    }
}

/// Every order is safe to repeat, and one that names something unknown does nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Comes before the job's first `Launch` in a session. The token has the submitter's rights and
    /// names the job; a repeat brings a fresh one.
    StartJob { context: Box<JobContext>, token: Token },
    /// The master counts the slots; one is free again as soon as it has sent a `Drop`.
    Launch(Assignment),
    /// This map attempt has won: add its output to the job's list.
    Serve(AttemptId),
    /// For the job's reduces here, running now or later.
    Sources { job: JobId, changes: Vec<SourceChange> },
    /// Kill the attempt if it runs, and forget its result and its map output, cached or not if `damaged`.
    /// Nothing is reported.
    Drop { attempt: AttemptId, damaged: bool },
    /// Kill the job's processes, and remove all but its logs and cached outputs.
    EndJob(JobId),
}

/// Sent at once for a finished attempt, one call at a time; progress alone, about every 250 ms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub session: Session,
    /// As in a [`Poll`].
    pub received: u64,
    pub events: Vec<Event>,
}
call!(Report => Orders, "/worker/report", Server, Duration::from_secs(5));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Progress(AttemptId, Progress),
    Finished(Box<Finished>),
    /// Passed on from this reduce attempt.
    FetchFailed(AttemptId, FetchFailure),
    /// These cache keys are no longer held.
    Evicted(Vec<ContentHash>),
    /// Why the worker cannot run tasks, or `None` now that it can. A session starts with none.
    Fault(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub attempt: AttemptId,
    pub outcome: Outcome,
    /// How long it ran.
    pub elapsed_ms: u64,
}

/// A worker's list of one job's map outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    /// The worker's incarnation. A cursor is good for as long as this stays the same.
    pub id: u64,
    pub address: Address,
}

/// Adding a known source or removing an unknown one does nothing. A removed source may be added again, and
/// is then read from cursor 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceChange {
    Added(Source),
    /// Abandon any fetch from it, and keep what was fetched whole.
    Removed(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FetchFailure {
    /// A fetch from this source failed or stalled. Sent about once a second while that lasts.
    Unreachable { source: u64 },
    /// The segment failed its checksum, or the worker could not read it.
    Damaged { map: AttemptId },
}

/// From a reduce to a worker, with the job's token. The reply is a stream: for each output in the list from
/// `cursor` on, a [`SegmentHeader`] and then the bytes. It ends with the list, and if there is nothing yet,
/// the worker first waits up to [`POLL_WAIT`]. Dropped outputs are passed over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchSegments {
    pub job: JobId,
    /// The [`Source::id`]; another incarnation refuses the call.
    pub source: u64,
    pub partition: u32,
    pub cursor: u32,
    /// For a reduce on this very worker. Each header is then followed only by the segment's offset, as a
    /// little-endian `u64`, in the file `MAP_ATTEMPT` beside [`crate::task::TaskSpace::map_output`].
    pub in_place: bool,
}
download!(FetchSegments, "/shuffle/fetch", User, Duration::from_secs(5));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentHeader {
    /// The cursor that follows this segment.
    pub next_cursor: u32,
    pub map: u32,
    /// The [`AttemptId::number`] that made it.
    pub attempt: u32,
    pub checksum: u32,
    /// Bytes that follow, or [`SegmentHeader::UNREADABLE`].
    pub length: u64,
    /// Of the map's whole output.
    pub digest: Digest,
}

impl SegmentHeader {
    pub const SIZE: usize = 32;
    /// In place of a length: the worker could not read the output, and no bytes follow.
    pub const UNREADABLE: u64 = u64::MAX;

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let mut rest = &mut bytes[..];
        for word in [self.next_cursor, self.map, self.attempt, self.checksum] {
            rest.put_u32_le(word);
        }
        rest.put_u64_le(self.length);
        rest.put_u64_le(self.digest.0);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        let mut rest = &bytes[..];
        Self {
            next_cursor: rest.get_u32_le(),
            map: rest.get_u32_le(),
            attempt: rest.get_u32_le(),
            checksum: rest.get_u32_le(),
            length: rest.get_u64_le(),
            digest: Digest(rest.get_u64_le()),
        }
    }
}

/// From the job's owner to the worker that ran the attempt. Answers with a [`LogPiece`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLog {
    pub attempt: AttemptId,
    pub offset: u64,
    /// While the attempt runs and there is nothing past `offset`, wait up to [`POLL_WAIT`].
    pub wait: bool,
}
call!(ReadLog => LogPiece, "/task/log", User);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogPiece {
    pub bytes: Bytes,
    pub next_offset: u64,
    /// The attempt has ended, and this piece reaches the end of its log.
    pub complete: bool,
}
