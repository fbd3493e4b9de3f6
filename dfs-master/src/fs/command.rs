//! What the log holds.

use std::time::Duration;

use proto::admin::{Mode, User};
use proto::auth::Claims;
use proto::heartbeat::Authority;
use proto::master::Batch;
use proto::namespace::Lease;
use proto::units::Millis;
use proto::{ChunkId, Error, NodeName, Server, SessionId};
use serde::{Deserialize, Serialize};

/// Where an entry stands in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

/// A command, and the time on the leader that proposed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub now: Millis,
    /// The administrator who asked for it, for the audit log. A batch names its own caller.
    pub operator: Option<String>,
    pub command: Command,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// What version 2 of the log has in place of [`Command::BeginTerm`].
    Lead {
        reign: u32,
    },
    /// A chunkserver has obeyed a master whose history may go beyond this one.
    Outdated(Authority),
    AcceptMetadata,
    OpenSession {
        id: SessionId,
        user: String,
        ttl: Duration,
    },
    EndSessions(Vec<SessionId>),
    Batch(Box<Admitted>),
    Seal(Vec<ChunkId>),
    /// Gives up trash that was removed before this time, and takes a step through the garbage.
    Sweep {
        trash_before: Millis,
    },
    Register(Server),
    SetMode(NodeName, Mode),
    Forget(NodeName),
    /// Only 0.1.0 logged this and the next.
    AddUser(User),
    RevokeUser(String),
    /// A leader's first command. Its random number begins the ids of the chunks that it hands out.
    BeginTerm {
        reign: u32,
        /// The version of the format, whose rules the entries after this one follow.
        version: u8,
        /// Bytes that the metadata may grow to.
        max_footprint: u64,
    },
    /// The cluster is full, and this user wants to write.
    ShrinkTrash {
        user: String,
        bytes: u64,
    },
    /// Gives up the trash up to the item of this number, whatever its dates.
    ExpireTrash {
        through: u64,
    },
    Users(super::UserChange),
}

/// A batch, with all that the leader knew and that applying it depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admitted {
    pub caller: Claims,
    pub batch: Batch,
    pub rules: Rules,
    /// Why the leader turned it down. This goes through the log, since another copy of it may have succeeded.
    pub refusal: Option<Error>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub chunk_size: u32,
    pub replication: u8,
}

/// A change's outcome, before the leader adds replicas and grants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Done {
    Changed,
    Allocated {
        first: ChunkId,
    },
    /// `tail` is the reopened chunk, with its new version.
    Leased {
        lease: Box<Lease>,
        tail: Option<(super::Piece, u32)>,
    },
    Room {
        limited: bool,
    },
}
