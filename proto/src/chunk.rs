//! Chunks, as masters, chunkservers and clients speak of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::auth::{Grant, Scope};
use crate::{ChunkId, NodeName, Server};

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
