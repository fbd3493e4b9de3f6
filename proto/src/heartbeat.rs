//! What a chunkserver and the masters tell each other.
//!
//! A chunkserver beats to every master, so that a new leader already knows where replicas are. Each beat
//! carries what changed since that master last acknowledged one. A master that has missed something asks for
//! a full report, which comes in slices. Only the leader gives orders.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::chunk::Extent;
use crate::master::Space;
use crate::{Address, ChunkId, ClusterId, Server, call};

/// The longest gap between beats. News is sent sooner.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Replicas in one slice of a full report. A master that restarts holds a slice from every server at once.
pub const MAX_REPORTED: usize = 1_500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub server: Server,
    /// The file system that this server's chunks belong to; `None` until it has joined one.
    pub seen: Option<Authority>,
    /// Drawn at each start of the process.
    pub incarnation: u64,
    /// Counts this incarnation's beats that this master has answered. A repeated number has orders sent again.
    pub sequence: u64,
    /// Counts those that went unanswered too, so that one which arrives late cannot undo its successor.
    pub attempt: u64,
    pub space: Space,
    pub failed_disks: Vec<String>,
    /// Writes and copies under way, for placement.
    pub load: u32,
    /// Set if this beat is a slice of a full report.
    pub slice: Option<Slice>,
    pub replicas: Vec<(ChunkId, ReplicaState)>,
    /// Chunks whose `Copy` or `Verify` order has ended, well or badly.
    pub finished: Vec<ChunkId>,
    /// The server is stopping and should get no more traffic.
    pub leaving: bool,
}
call!(Heartbeat => HeartbeatReply, "/chunkserver/heartbeat", Server, Duration::from_secs(5));

/// After the `last` slice, a replica that was not reported since the `first` is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub first: bool,
    pub last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaState {
    /// Holds this many synced bytes.
    Stored {
        length: u64,
    },
    Damaged,
    Gone,
}

/// How far a master's history goes. A chunkserver obeys no master that is behind one it has obeyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authority {
    pub cluster: ClusterId,
    /// Restores that an operator has declared. A higher count excuses a lower term and index.
    pub restores: u64,
    /// Drawn at random by each leader, so that a master can tell a history that is not its own.
    pub reign: u32,
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// Set by the leader alone.
    pub authority: Option<Authority>,
    pub masters: Vec<Address>,
    pub wants_full_report: bool,
    pub orders: Vec<Order>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Delete(ChunkId),
    /// Fetch exactly this extent from one of `sources`, replacing any stale or damaged replica here.
    Copy {
        extent: Extent,
        sources: Vec<Arc<Server>>,
    },
    /// Read the replica back and check its sums.
    Verify(ChunkId),
}
