//! Operations on a replica or a range as a whole, built from frames.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use proto::chunk::SMALL_CHUNK;
use proto::frame::Frame;
use proto::{ChunkId, Error, Result};

use super::chunk_file::{Append, ChunkFile};
use super::index::Place;
use super::pack::SmallChunk;
use super::{Store, Wait};

/// A copy that is being made. Any replica that it will replace is served until it is whole.
pub struct Draft(Append);

impl Draft {
    pub fn end(&self) -> u64 {
        self.0.end()
    }

    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        self.0.write(frame)
    }
}

impl Drop for Draft {
    /// Only a draft that was synced has a length, and from then on the store answers for its files.
    fn drop(&mut self) {
        if self.0.target.length() == 0 {
            drop(self.0.target.remove());
        }
    }
}

impl Store {
    pub fn draft(&self, chunk: ChunkId, length: u64) -> Result<Draft> {
        self.new_file(chunk, length)?.append(0, 0).map(Draft)
    }

    /// Syncs a copy and puts it in the place of any replica here.
    pub fn install(&self, draft: Draft) -> Result<()> {
        draft.0.commit()?;
        let file = &draft.0.target;
        let old = self.index.lock().set(file.chunk, Some(Place::Own(file.clone())));
        self.discard(old);
        Ok(())
    }

    /// As [`Store::install`], for small chunks.
    pub fn install_small(&self, copies: &[SmallChunk]) -> Result<()> {
        self.pack(copies, |chunk, place| self.index.lock().set(chunk, Some(place)))
    }

    pub(super) fn unpack(&self, small: &SmallChunk) -> Result<Arc<ChunkFile>> {
        let mut draft = Draft(self.new_file(small.chunk, small.frame.len())?.append(small.version, 0)?);
        draft.write(&small.frame)?;
        draft.0.commit()?;
        Ok(draft.0.target.clone())
    }

    /// Writes and syncs one segment.
    pub fn write(&self, chunk: ChunkId, version: u32, offset: u64, bytes: &[u8]) -> Result<()> {
        if offset == 0 && bytes.len() as u64 <= SMALL_CHUNK {
            return self.write_small(&[small_chunk(chunk, version, bytes)]).remove(0);
        }
        let mut append = self.append(chunk, version, offset)?;
        frames(offset, bytes).iter().try_for_each(|frame| append.write(frame))?;
        self.commit(&append)
    }

    /// Makes `bytes` this store's replica of a chunk.
    pub fn replace(&self, chunk: ChunkId, bytes: &[u8]) -> Result<()> {
        if bytes.len() as u64 <= SMALL_CHUNK {
            return self.install_small(&[small_chunk(chunk, 0, bytes)]);
        }
        let mut draft = self.draft(chunk, bytes.len() as u64)?;
        frames(0, bytes).iter().try_for_each(|frame| draft.write(frame))?;
        self.install(draft)
    }

    pub fn read(&self, chunk: ChunkId, range: Range<u64>) -> Result<Vec<u8>> {
        let mut parts = Vec::new();
        self.each_frame(chunk, range, |frame| parts.extend(frame.into_parts()))?;
        Ok(parts.concat())
    }

    /// Reads a replica and its sums back from disk, and marks it if they disagree. Returns its length.
    pub fn verify(&self, chunk: ChunkId) -> Result<u64> {
        let place = self.find(chunk, 0)?;
        place.volume().close(place.serial());
        let length = place.length();
        self.each_frame(chunk, 0..length, drop).map(|()| length)
    }

    fn each_frame(&self, chunk: ChunkId, mut range: Range<u64>, mut visit: impl FnMut(Frame)) -> Result<()> {
        while !range.is_empty() {
            let frame = self.read_frame(chunk, &range, Wait::Allowed)?.ok_or(Error::NoReplica(chunk))?;
            range.start += frame.len();
            visit(frame);
        }
        Ok(())
    }
}

fn frames(offset: u64, bytes: &[u8]) -> Vec<Frame> {
    Frame::split(offset, [Bytes::copy_from_slice(bytes)])
}

fn small_chunk(chunk: ChunkId, version: u32, bytes: &[u8]) -> SmallChunk {
    SmallChunk { chunk, version, frame: Frame::new(0, vec![Bytes::copy_from_slice(bytes)]) }
}
