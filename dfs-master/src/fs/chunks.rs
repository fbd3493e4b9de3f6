//! The chunk table. A chunk lives as long as a file refers to it, or the session that it was allocated to.

use proto::chunk::{Extent, Written};
use proto::master::MAX_CHANGES;
use proto::{ChunkId, Error, Result};
use serde::{Deserialize, Serialize};

use super::changes::Actor;
use super::inode::{Inode, Piece};
use super::{Done, Event, FileSystem};

/// Enough to put a hot file on every rack of a large cluster.
const MAX_REPLICATION: u8 = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chunk {
    /// The committed length. A replica is current exactly when it holds this much.
    pub length: u32,
    /// Pieces of files that refer to it; zero until it is published.
    pub references: u32,
    pub version: u32,
    pub replication: u8,
    /// Its length is final. Only a sealed chunk is copied.
    pub sealed: bool,
}

impl Chunk {
    pub const FIRST_VERSION: u32 = 1;
}

pub fn check_replication(replication: u8) -> Result<u8> {
    if !(1..=MAX_REPLICATION).contains(&replication) {
        return Err(Error::invalid(
            format!("replication {replication}"),
            format!("expected 1 to {MAX_REPLICATION}"),
        ));
    }
    Ok(replication)
}

impl FileSystem {
    pub fn chunk(&self, id: ChunkId) -> Option<&Chunk> {
        self.chunks.get(id.0)
    }

    /// The chunks that files refer to, from `first` on.
    pub fn chunks_from(&self, first: ChunkId) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        self.chunks
            .from(first.0)
            .filter(|(_, chunk)| chunk.references > 0)
            .map(|(id, chunk)| (ChunkId(id), chunk))
    }

    pub fn is_freed(&self, id: ChunkId) -> bool {
        self.chunk(id).is_none() && self.history.has_allocated(id)
    }

    pub(super) fn allocate(&mut self, actor: &Actor, count: u32, replication: u8) -> Result<Done> {
        if count as usize > MAX_CHANGES {
            return Err(Error::over_limit("the number of chunks allocated at once", MAX_CHANGES));
        }
        let replication = check_replication(replication)?;
        let session = actor.session.ok_or(Error::SessionExpired)?;
        let first = self.history.allocate(count)?;
        for id in first.0..first.0 + u64::from(count) {
            let version = Chunk::FIRST_VERSION;
            self.chunks.insert(id, Chunk { length: 0, references: 0, version, replication, sealed: false });
            self.unpublished.insert(id, session);
        }
        Ok(Done::Allocated { first })
    }

    pub(super) fn abandon(&mut self, actor: &Actor, id: ChunkId) {
        if self.unpublished.get(id.0).is_some_and(|session| Some(*session) == actor.session) {
            self.free(id);
        }
    }

    /// Hands a chunk from the session to a file. An empty one is freed instead.
    pub(super) fn publish(&mut self, actor: &Actor, written: &Written) -> Result<Option<Piece>> {
        let id = written.chunk;
        if self.unpublished.remove(id.0).is_none_or(|session| Some(session) != actor.session) {
            return Err(Error::invalid(format!("chunk {id}"), "it is not one that this session may publish"));
        }
        if written.length == 0 {
            self.free(id);
            return Ok(None);
        }
        self.share(id);
        self.commit_length(actor, written).map(Some)
    }

    pub(super) fn commit_length(&mut self, actor: &Actor, written: &Written) -> Result<Piece> {
        let id = written.chunk;
        let fits = |length: &u32| (self.chunks[id.0].length..=crate::config::MAX_CHUNK_SIZE).contains(length);
        let Some(length) =
            u32::try_from(written.length).ok().filter(fits).filter(|_| !written.replicas.is_empty())
        else {
            return Err(Error::invalid(
                format!("commit of chunk {id}"),
                "its length or its replicas are impossible",
            ));
        };
        self.chunks
            .update(id.0, |chunk| (chunk.length, chunk.sealed) = (length, length >= actor.rules.chunk_size));
        self.events.push(Event::Written(written.clone()));
        Ok(Piece { chunk: id, length })
    }

    pub(super) fn share(&mut self, id: ChunkId) {
        self.chunks.update(id.0, |chunk| chunk.references += 1);
    }

    pub(super) fn share_extent(&mut self, extent: &Extent) -> Result<Option<Piece>> {
        let id = extent.chunk;
        match self.chunk(id) {
            _ if extent.length == 0 => Ok(None),
            Some(chunk) if extent.length <= chunk.length.into() => {
                self.share(id);
                Ok(Some(Piece { chunk: id, length: extent.length as u32 }))
            }
            _ => Err(Error::ChunkFreed(id)),
        }
    }

    pub(super) fn release_chunk(&mut self, id: ChunkId) {
        if self.chunks[id.0].references == 1 {
            self.free(id);
        } else {
            self.chunks.update(id.0, |chunk| chunk.references -= 1);
        }
    }

    pub(super) fn free(&mut self, id: ChunkId) {
        self.chunks.remove(id.0);
        self.unpublished.remove(id.0);
        self.events.push(Event::Freed(id));
    }

    /// Gives a file's chunks its replication. A shared chunk's only rises, since another file may want more.
    pub(super) fn replicate(&mut self, file: &Inode) {
        for Piece { chunk: id, .. } in file.pieces() {
            let Chunk { replication, references, .. } = self.chunks[id.0];
            if file.replication > replication || (file.replication < replication && references == 1) {
                self.chunks.update(id.0, |chunk| chunk.replication = file.replication);
                self.events.push(Event::Changed(id));
            }
        }
    }

    pub(super) fn seal(&mut self, chunks: &[ChunkId]) {
        for id in chunks {
            if self.chunk(*id).is_some_and(|chunk| chunk.references > 0) {
                self.chunks.update(id.0, |chunk| chunk.sealed = true);
                self.events.push(Event::Changed(*id));
            }
        }
    }
}
