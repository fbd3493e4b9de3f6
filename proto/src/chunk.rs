//! Chunks, as masters, chunkservers and clients speak of them, and what a chunkserver can be asked.
//!
//! Every stream of bytes here is a series of [frames](crate::frame).

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::auth::{Grant, Scope};
use crate::frame::Sums;
use crate::namespace::Producer;
use crate::{ChunkId, FileId, NodeName, Result, Server, call, download, upload};

/// Bytes in a chunk, whatever size the cluster is set to.
pub const MAX_CHUNK: u64 = 4 << 30;
/// Bytes in one [`WriteChunk`]: enough to spread the cost of a sync, few enough to keep for resending.
pub const MAX_SEGMENT: u64 = 8 << 20;
/// Bytes up to which a chunk shares its requests, its file and its sync with others.
pub const SMALL_CHUNK: u64 = 256 << 10;
/// Chunks in one [`WriteSmall`] or [`ReadSmall`].
pub const MAX_SMALL_CHUNKS: usize = 256;

/// One piece of a file: the first `length` bytes of a chunk, which never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub chunk: ChunkId,
    pub length: u64,
    pub grant: Grant,
}

impl Extent {
    pub fn scope(&self) -> Scope<'static> {
        Scope::Read { chunk: self.chunk, length: self.length }
    }
}

/// An extent and the live chunkservers that hold all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Located {
    pub extent: Extent,
    pub replicas: Vec<Arc<Server>>,
}

/// The right to write a chunk from `offset` on, through `chain`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writable {
    pub chunk: ChunkId,
    /// Rises each time the chunk is reopened. A replica refuses a writer with a lower one.
    pub version: u32,
    /// The committed length: zero for a new chunk.
    pub offset: u64,
    pub grant: Grant,
    pub chain: Vec<Arc<Server>>,
}

/// A writer's word that the first `length` bytes of a chunk are synced on every one of `replicas`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub chunk: ChunkId,
    pub length: u64,
    pub replicas: Vec<NodeName>,
}

impl Writable {
    pub fn permit(&self) -> Permit {
        Permit { chunk: self.chunk, version: self.version, committed: self.offset, grant: self.grant }
    }

    /// What to tell the master once the whole chain has synced `length` bytes.
    pub fn written(&self, length: u64) -> Written {
        let replicas = self.chain.iter().map(|server| server.node.clone()).collect();
        Written { chunk: self.chunk, length, replicas }
    }
}

/// The part of a [`Writable`] that a replica checks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Permit {
    pub chunk: ChunkId,
    pub version: u32,
    /// Bytes that every replica must hold already.
    pub committed: u64,
    pub grant: Grant,
}

impl Permit {
    pub fn scope(&self) -> Scope<'static> {
        Scope::Write { chunk: self.chunk, version: self.version }
    }
}

/// Adds one segment to a chunk, here and on every server in `forward`. The reply follows all their syncs.
///
/// A segment may be sent before the one ahead of it is answered; it is stored only after that one.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriteChunk {
    pub permit: Permit,
    pub range: Range<u64>,
    pub forward: Vec<Arc<Server>>,
}
upload!(WriteChunk => (), "/chunk/write", User);

/// Stores new small chunks on this server alone, one frame each. The reply follows the sync.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriteSmall(pub Vec<Permit>);
upload!(WriteSmall => Vec<Result<()>>, "/chunk/write-small", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadChunk {
    pub extent: Extent,
    pub range: Range<u64>,
}
download!(ReadChunk, "/chunk/read", User);

/// Reads small extents whole, one frame each. The frame is empty if the extent cannot be read here.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadSmall(pub Vec<Extent>);
download!(ReadSmall, "/chunk/read-small", User);

/// Asks how to read a replica's file directly. `None` unless that file holds this extent and no more.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenLocal(pub Extent);
call!(OpenLocal => Option<LocalReplica>, "/chunk/open-local", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct LocalReplica {
    /// An abstract Unix socket. Send it the encoded extent and shut the stream; a descriptor comes back.
    pub socket: String,
    pub sums: Sums,
}

/// Tells a stalled chunkserver from one whose disk is merely busy.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ping;
call!(Ping => (), "/chunk/ping", User, Duration::from_secs(3));

/// Appends a producer's next records to a file, together. The reply follows the master's commit.
///
/// A producer sends one such batch at a time, and repeats it unchanged until it is answered.
#[derive(Debug, Serialize, Deserialize)]
pub struct AppendRecords {
    pub file: FileId,
    pub grant: Grant,
    pub producer: Producer,
    /// The producer's own numbers for these records, which count from zero.
    pub records: Range<u64>,
    /// Their bytes in all, at most [`MAX_SEGMENT`].
    pub length: u64,
}
upload!(AppendRecords => (), "/records/append", User);

/// Has a holder give the file's lease back now. It takes the lease again if more records come.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseRecords {
    pub file: FileId,
    pub grant: Grant,
}
call!(ReleaseRecords => (), "/records/release", User);
