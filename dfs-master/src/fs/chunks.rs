//! The chunk table. A chunk lives as long as a file refers to it, or the session that it was allocated to.
//!
//! It has the highest replication among the files that refer to it now, so that no file has fewer copies than it
//! shows, and none that has gone leaves more behind.

use std::collections::BTreeMap;

use proto::chunk::{Extent, Written};
use proto::master::MAX_CHANGES;
use proto::namespace::PIN;
use proto::{ChunkId, Error, Result, SessionId};
use serde::{Deserialize, Serialize};

use super::changes::Actor;
use super::inode::Inode;
use super::sessions::Held;
use super::{Done, Event, FileSystem, Piece, cost};
use crate::table::IdMap;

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

/// How many of a chunk's references ask for each replication.
pub type Demand = BTreeMap<u8, u32>;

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

    pub(crate) fn chunk_table(&self) -> &IdMap<Chunk> {
        &self.chunks
    }

    /// The chunks that still belong to their writers' sessions.
    pub fn unpublished_chunks(&self) -> impl Iterator<Item = ChunkId> {
        self.unpublished.iter().map(|(id, _)| ChunkId(id))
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
            self.by_session.insert((session, Held::Chunk(ChunkId(id))), ());
            self.footprint += cost::CHUNK;
        }
        Ok(Done::Allocated { first })
    }

    pub(super) fn abandon(&mut self, actor: &Actor, id: ChunkId) {
        if self.unpublished.get(id.0).is_some_and(|session| Some(*session) == actor.session) {
            self.free(id);
        }
    }

    /// Takes a chunk from the session, for a file that must then hold it. An empty one is freed instead.
    pub(super) fn publish(&mut self, actor: &Actor, written: &Written) -> Result<Option<Piece>> {
        let id = written.chunk;
        if self.take_from_session(id).is_none_or(|session| Some(session) != actor.session) {
            return Err(Error::invalid(format!("chunk {id}"), "it is not one that this session may publish"));
        }
        if written.length == 0 {
            self.free(id);
            return Ok(None);
        }
        self.commit_length(actor, written).map(Some)
    }

    fn take_from_session(&mut self, id: ChunkId) -> Option<SessionId> {
        let session = self.unpublished.remove(id.0)?;
        self.by_session.remove((session, Held::Chunk(id)));
        Some(session)
    }

    /// Whether more than one file, pins apart, refers to a chunk.
    pub(super) fn is_shared(&self, id: ChunkId) -> bool {
        let pins = self.demands.get(id.0).and_then(|demand| demand.get(&PIN)).unwrap_or(&0);
        self.chunks[id.0].references - pins > 1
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
        self.use_reservation(id);
        self.events.push(Event::Written(written.clone()));
        Ok(Piece { chunk: id, length })
    }

    pub(super) fn piece_of(&self, extent: &Extent) -> Result<Option<Piece>> {
        let id = extent.chunk;
        match self.chunk(id) {
            _ if extent.length == 0 => Ok(None),
            Some(chunk) if extent.length <= chunk.length.into() => {
                Ok(Some(Piece { chunk: id, length: extent.length as u32 }))
            }
            _ => Err(Error::ChunkFreed(id)),
        }
    }

    /// Counts a reference from a file of this replication.
    pub(super) fn hold(&mut self, id: ChunkId, replication: u8) {
        self.footprint += cost::PIECE;
        self.recount(id, replication, 1);
    }

    pub(super) fn let_go(&mut self, id: ChunkId, replication: u8) {
        self.footprint -= cost::PIECE;
        self.recount(id, replication, -1);
    }

    /// Makes the references that `file` has count as those of a file of this replication.
    pub(super) fn replicate(&mut self, file: &Inode, replication: u8) {
        for piece in file.pieces().filter(|_| replication != file.replication) {
            self.hold(piece.chunk, replication);
            self.let_go(piece.chunk, file.replication);
        }
    }

    fn recount(&mut self, id: ChunkId, asked: u8, step: i32) {
        let before = self.chunks[id.0];
        if asked == before.replication && self.demands.get(id.0).is_none() {
            return match before.references.saturating_add_signed(step) {
                0 => self.free(id),
                references => self.chunks.update(id.0, |chunk| chunk.references = references),
            };
        }
        let unanimous = || Demand::from([(before.replication, before.references)]);
        let mut demand = self.demands.remove(id.0).unwrap_or_else(unanimous);
        let count = demand.entry(asked).or_default();
        *count = count.saturating_add_signed(step);
        demand.retain(|_, count| *count > 0);
        let replication = match demand.last_key_value() {
            None => return self.free(id),
            Some((&PIN, _)) => before.replication,
            Some((&highest, _)) => highest,
        };
        let references = demand.values().sum();
        self.chunks.update(id.0, |chunk| (chunk.references, chunk.replication) = (references, replication));
        if !demand.keys().eq([&replication]) {
            self.demands.insert(id.0, demand);
        }
        if replication != before.replication {
            self.events.push(Event::Changed(id));
        }
        self.review_pins(id);
    }

    pub(super) fn free(&mut self, id: ChunkId) {
        self.chunks.remove(id.0);
        self.footprint -= cost::CHUNK;
        self.take_from_session(id);
        self.end_reservation(id);
        self.events.push(Event::Freed(id));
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
