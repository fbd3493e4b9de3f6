//! Small chunks that share a file, so that many cost one sync.
//!
//! A `.pack` file is a series of chunks, each a header record and then its bytes. It is written from front to back
//! by one run of the server, and never changed. Its `.index` lists the chunks once the pack is closed, which spares
//! reading the pack at start-up, and notes the ones that have been deleted.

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

/// Bytes after which a pack is closed. Bounds what a start after a crash reads, and what one compaction moves.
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
struct Header {
    chunk: ChunkId,
    version: u32,
    sums: Sums,
}

#[derive(Serialize, Deserialize)]
enum Note {
    Contents(Contents),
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
    contents: Contents,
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
        volume.checked(volume.disk.create(&pack.index_name()).and_then(|_| volume.disk.sync_names()))?;
        Ok(Self { pack, file, contents: Vec::new() })
    }

    /// Writes and syncs. After a failure the pack must be closed.
    pub fn add(&mut self, batch: Batch) -> Result<Contents> {
        let Self { pack, file, contents } = self;
        let start = pack.state.lock().size;
        pack.grow(batch.size());
        pack.volume.checked(file.write_at(&batch.bytes, start).and_then(|()| file.sync()))?;
        let placed = |(chunk, slot): (ChunkId, Slot)| (chunk, Slot { at: start as u32 + slot.at, ..slot });
        let slots: Vec<_> = batch.slots.into_iter().map(placed).collect();
        pack.count(&slots);
        contents.extend(&slots);
        Ok(slots)
    }

    pub fn is_full(&self) -> bool {
        self.pack.state.lock().size >= PACK_SIZE
    }

    pub fn close(self) {
        self.pack.note(&Note::Contents(self.contents));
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
        let (mut listed, mut deleted) = (None, BTreeSet::new());
        while let Some(note) = record::take(&mut rest) {
            match note {
                Note::Contents(contents) => listed = Some(contents),
                Note::Deleted(places) => deleted.extend(places),
            }
        }
        *pack.index_end.lock() = (index.len() - rest.len()) as u64;

        let mut contents = match listed {
            Some(contents) => contents,
            None => {
                // A process that was killed may have left bytes that are readable but not yet durable.
                disk.open(&pack.name()).and_then(|file| file.sync()).map_err(describe)?;
                let contents = scan(&disk.read(&pack.name()).map_err(describe)?);
                pack.note(&Note::Contents(contents.clone()));
                contents
            }
        };
        contents.retain(|(_, slot)| !deleted.contains(&slot.at));
        pack.grow(disk.size(&pack.name()).map_err(describe)?);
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
    fn note(&self, note: &Note) {
        let record = record::encode(note);
        let mut end = self.index_end.lock();
        let Ok(file) = self.volume.disk.open(&self.index_name()) else { return };
        if self.volume.checked(file.write_at(&record, *end).and_then(|()| file.sync())).is_ok() {
            *end += record.len() as u64;
        }
    }

    pub fn delete(&self, slots: &[Slot]) {
        self.state.lock().live -= slots.iter().map(|slot| u64::from(slot.size)).sum::<u64>();
        self.note(&Note::Deleted(slots.iter().map(|slot| slot.at).collect()));
    }

    pub fn chunks(&self) -> Vec<ChunkId> {
        self.state.lock().chunks.clone()
    }

    /// Whether a quarter is dead, which bounds both the waste and the rewriting; or, if `space_is_short`, any.
    pub fn is_worth_compacting(&self, space_is_short: bool) -> bool {
        let State { size, live, .. } = *self.state.lock();
        live < size && (space_is_short || live <= size / 4 * 3)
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

/// Finds the sound chunks in a pack that was never closed.
fn scan(pack: &[u8]) -> Contents {
    let mut contents = Vec::new();
    let (mut rest, mut at) = (pack, 0);
    while let Some(header) = record::take::<Header>(&mut rest)
        && let Some(bytes) = rest.split_off(..header.sums.end() as usize)
    {
        let end = (pack.len() - rest.len()) as u32;
        if header.sums.check(0, bytes).is_ok() {
            contents.push((header.chunk, Slot { at, size: end - at, length: bytes.len() as u32 }));
        }
        at = end;
    }
    contents
}
