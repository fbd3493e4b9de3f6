//! Small chunks that share a file, so that many cost one sync.
//!
//! A `.pack` file is a series of chunks, each a header record and then its bytes. It is written from front to back
//! by one run of the server, and never changed. Its `.index` notes the chunks that were added and deleted. A writer
//! does not wait for the index: whatever part of the pack it fails to cover is read at the next start.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use proto::frame::{Frame, Sums};
use proto::{ChunkId, Error, Result};
use serde::{Deserialize, Serialize};

use super::disk::DiskFile;
use super::record;
use super::volume::{Opened, Volume, Wait};

/// Bytes after which a pack is closed. Bounds what one compaction moves.
const PACK_SIZE: u64 = 32 << 20;

pub struct Pack {
    pub serial: u64,
    pub volume: Arc<Volume>,
    state: Mutex<State>,
    /// Where the next record of the index goes. Held while one is written.
    index_end: Mutex<u64>,
}

#[derive(Default)]
struct State {
    /// Every chunk that was put here, deleted or not.
    chunks: Vec<ChunkId>,
    size: u64,
    live: u64,
}

type Contents = Vec<(ChunkId, Slot)>;

/// Where in its pack a chunk is.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    at: u32,
    /// With the header.
    size: u32,
    pub length: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    chunk: ChunkId,
    version: u32,
    sums: Sums,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// All the sound chunks in this part of the pack, which is synced.
    Added(Range<u64>, Contents),
    Deleted(Vec<u32>),
}

/// A whole small chunk.
pub struct SmallChunk {
    pub chunk: ChunkId,
    pub version: u32,
    pub frame: Frame,
}

/// Chunks in their stored form, to be added to a pack together.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    slots: Contents,
}

/// The pack that a disk is adding to.
pub struct OpenPack {
    pub pack: Arc<Pack>,
    file: Arc<dyn DiskFile>,
    index: Arc<dyn DiskFile>,
}

impl Batch {
    pub fn add(&mut self, small: &SmallChunk) {
        let header = Header { chunk: small.chunk, version: small.version, sums: small.frame.sums().clone() };
        let at = self.bytes.len();
        self.bytes.extend_from_slice(&record::encode(&header));
        small.frame.parts().iter().for_each(|part| self.bytes.extend_from_slice(part));
        let slot =
            Slot { at: at as u32, size: (self.bytes.len() - at) as u32, length: small.frame.len() as u32 };
        self.slots.push((small.chunk, slot));
    }

    /// Adds a chunk just as another pack stores it, so that moving it can neither hide damage nor add to it.
    pub fn add_stored(&mut self, chunk: ChunkId, slot: Slot, stored: &[u8]) {
        self.slots.push((chunk, Slot { at: self.bytes.len() as u32, ..slot }));
        self.bytes.extend_from_slice(stored);
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }
}

impl OpenPack {
    pub fn create(volume: Arc<Volume>, serial: u64) -> Result<Self> {
        let pack = Arc::new(Pack::empty(volume, serial));
        let volume = &pack.volume;
        let file = volume.checked(volume.disk.create(&pack.name()))?;
        let index = volume.checked(volume.disk.create(&pack.index_name()))?;
        volume.checked(volume.disk.sync_names())?;
        Ok(Self { pack, file, index })
    }

    /// Writes and syncs. After a failure nothing more may be added.
    pub fn add(&mut self, batch: Batch) -> Result<Contents> {
        let Self { pack, file, index } = self;
        let start = pack.state.lock().size;
        let end = start + batch.size();
        pack.grow(batch.size());
        pack.volume.checked(file.write_at(&batch.bytes, start).and_then(|()| file.sync()))?;
        let placed = |(chunk, slot): (ChunkId, Slot)| (chunk, Slot { at: start as u32 + slot.at, ..slot });
        let slots: Vec<_> = batch.slots.into_iter().map(placed).collect();
        pack.count(&slots);
        pack.note(&**index, &Note::Added(start..end, slots.clone()));
        Ok(slots)
    }

    pub fn is_full(&self) -> bool {
        self.pack.state.lock().size >= PACK_SIZE
    }
}

impl Pack {
    fn empty(volume: Arc<Volume>, serial: u64) -> Self {
        Self { serial, volume, state: Mutex::default(), index_end: Mutex::new(0) }
    }

    /// Returns the pack and the chunks in it that are not deleted.
    pub fn recover(volume: Arc<Volume>, serial: u64) -> Result<(Arc<Self>, Contents)> {
        let pack = Self::empty(volume, serial);
        let (disk, describe) = (&pack.volume.disk, |error| pack.volume.describe(error));
        let index =
            disk.read(&pack.index_name()).or_else(|_| disk.replace(&pack.index_name(), &[]).map(|()| vec![]));
        let index = index.map_err(describe)?;
        let mut rest = &index[..];
        let (mut contents, mut covered, mut deleted) = (Contents::new(), 0, BTreeSet::new());
        while let Some(note) = record::take(&mut rest) {
            match note {
                Note::Added(part, added) if part.start == covered => {
                    contents.extend(added);
                    covered = part.end;
                }
                Note::Added(..) => {}
                Note::Deleted(places) => deleted.extend(places),
            }
        }
        let index_end = (index.len() - rest.len()) as u64;
        *pack.index_end.lock() = index_end;
        if !rest.is_empty() {
            // A sound note behind a torn one would come back to life once the tear is written over.
            disk.open(&pack.index_name()).and_then(|index| index.cut(index_end)).map_err(describe)?;
        }

        let size = disk.size(&pack.name()).map_err(describe)?;
        if covered < size {
            let (file, mut tail) =
                (disk.open(&pack.name()).map_err(describe)?, vec![0; (size - covered) as usize]);
            // A process that was killed may have left bytes that are readable but not yet durable.
            file.sync().and_then(|()| file.read_at(&mut tail, covered)).map_err(describe)?;
            let found = scan(covered as u32, &tail);
            contents.extend(&found);
            pack.note_durably(&Note::Added(covered..size, found));
        }
        contents.retain(|(_, slot)| !deleted.contains(&slot.at));
        pack.grow(size);
        pack.count(&contents);
        Ok((Arc::new(pack), contents))
    }

    fn name(&self) -> String {
        format!("{}.pack", self.serial)
    }

    fn index_name(&self) -> String {
        format!("{}.index", self.serial)
    }

    fn grow(&self, bytes: u64) {
        self.state.lock().size += bytes;
        self.volume.charge(bytes);
    }

    fn count(&self, added: &[(ChunkId, Slot)]) {
        let mut state = self.state.lock();
        state.chunks.extend(added.iter().map(|(chunk, _)| chunk));
        state.live += added.iter().map(|(_, slot)| u64::from(slot.size)).sum::<u64>();
    }

    /// A note that is lost costs a scan or a second delete, so a full disk is no reason to fail.
    fn note(&self, index: &dyn DiskFile, note: &Note) {
        let record = record::encode(note);
        let mut end = self.index_end.lock();
        if self.volume.checked(index.write_at(&record, *end)).is_ok() {
            *end += record.len() as u64;
        }
    }

    fn note_durably(&self, note: &Note) {
        if let Ok(index) = self.volume.disk.open(&self.index_name()) {
            self.note(&*index, note);
            drop(self.volume.checked(index.sync()));
        }
    }

    pub fn delete(&self, slots: &[Slot]) {
        self.state.lock().live -= slots.iter().map(|slot| u64::from(slot.size)).sum::<u64>();
        self.note_durably(&Note::Deleted(slots.iter().map(|slot| slot.at).collect()));
    }

    pub fn chunks(&self) -> Vec<ChunkId> {
        self.state.lock().chunks.clone()
    }

    /// Whether a quarter is dead, which bounds both the waste and the rewriting; less if `space_is_short`.
    pub fn is_worth_compacting(&self, space_is_short: bool) -> bool {
        let State { size, live, .. } = *self.state.lock();
        (size - live) * if space_is_short { 32 } else { 4 } >= size
    }

    pub fn remove(&self) -> Result<()> {
        self.volume.refund(std::mem::take(&mut self.state.lock().size));
        self.volume.remove(self.serial, [self.name(), self.index_name()])
    }

    /// A chunk's header and bytes, unchecked, or `None` rather than wait.
    pub fn read_stored(&self, slot: Slot, wait: Wait) -> Result<Option<Bytes>> {
        let file = match self.volume.opened(self.serial) {
            Some(opened) => opened.file,
            None if wait == Wait::Forbidden => return Ok(None),
            None => self.open()?,
        };
        let mut stored = vec![0; slot.size as usize];
        let read = wait.read(&*file, &mut stored, slot.at.into()).transpose();
        Ok(read.map_err(|error| self.volume.describe(error))?.map(|()| stored.into()))
    }

    fn open(&self) -> Result<Arc<dyn DiskFile>> {
        let file = self.volume.disk.open(&self.name()).map_err(|error| self.volume.describe(error))?;
        // Checked under the lock, or an open descriptor could keep a removed file's space.
        let state = self.state.lock();
        if state.size > 0 {
            self.volume.keep_open(self.serial, Opened { file: file.clone(), sums: Arc::default() });
        }
        Ok(file)
    }

    /// A range of a chunk, or `None` rather than wait.
    pub fn read(
        &self,
        chunk: ChunkId,
        slot: Slot,
        range: &Range<u64>,
        wait: Wait,
    ) -> Result<Option<SmallChunk>> {
        let Some(stored) = self.read_stored(slot, wait)? else { return Ok(None) };
        let mut rest = &stored[..];
        let header = record::take::<Header>(&mut rest)
            .filter(|header| header.chunk == chunk && rest.len() == slot.length as usize)
            .ok_or_else(|| {
                Error::damaged(self.name(), format_args!("the header of chunk {chunk} is lost"))
            })?;
        let frame = Frame::cut(&header.sums, 0, stored.slice_ref(rest), range)?;
        Ok(Some(SmallChunk { chunk, version: header.version, frame }))
    }
}

/// Finds the sound chunks in the part of a pack from `start` on.
fn scan(start: u32, tail: &[u8]) -> Contents {
    let mut contents = Vec::new();
    let (mut rest, mut at) = (tail, start);
    while let Some(header) = record::take::<Header>(&mut rest)
        && let Some(bytes) = rest.split_off(..header.sums.end() as usize)
    {
        let end = start + (tail.len() - rest.len()) as u32;
        if header.sums.check(0, bytes).is_ok() {
            contents.push((header.chunk, Slot { at, size: end - at, length: bytes.len() as u32 }));
        }
        at = end;
    }
    contents
}
