//! The replicas on one server's disks.
//!
//! The store is synchronous and touches the world only through [`Disk`], so the code that runs in production also
//! runs against a disk that loses power. It promises that:
//!
//! - a write that returned is there after any crash, and a length is reported only once it is synced;
//! - no byte is handed out unless it matches the sum that its writer computed;
//! - no stored byte is overwritten, and a writer is refused once one with a later version has appeared;
//! - a disk that fails or fills takes only itself out.
//!
//! It does not know which chunks matter or how long they ought to be. The master decides that.

mod chunk_file;
mod disk;
#[cfg(test)]
mod formats;
mod identity;
mod index;
mod memory;
mod pack;
mod record;
mod recovery;
mod small;
#[cfg(test)]
mod tests;
mod volume;
mod whole;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use proto::frame::{Frame, Sums};
use proto::heartbeat::{Authority, ReplicaState};
use proto::master::Space;
use proto::{ChunkId, Error, Result};

pub use self::chunk_file::Append;
use self::chunk_file::ChunkFile;
pub use self::disk::{Directory, Disk, DiskFile, Room};
use self::index::{Index, Place};
pub use self::memory::MemoryDisk;
pub use self::pack::SmallChunk;
use self::pack::{OpenPack, Pack};
pub use self::volume::{Limits, Wait};
use self::volume::{Volume, is_shortage};
pub use self::whole::Draft;

/// Bytes that a disk should have free to be given a new chunk, while others do: one chunk of the usual size.
const AMPLE_ROOM: u64 = 64 << 20;

#[derive(Default)]
pub struct Store {
    shelves: Vec<Shelf>,
    index: Mutex<Index>,
    packs: Mutex<Vec<Arc<Pack>>>,
    authority: Mutex<Option<Authority>>,
    next_serial: AtomicU64,
    next_shelf: AtomicUsize,
    failures_seen: AtomicUsize,
    obeying: Mutex<()>,
    compacting: Mutex<()>,
}

/// A disk and the pack that it is filling.
struct Shelf {
    volume: Arc<Volume>,
    open_pack: Mutex<Option<OpenPack>>,
}

impl Store {
    /// Recovers what the disks hold. Fails if none of them works, or if they are of different clusters.
    pub fn open(disks: Vec<Arc<dyn Disk>>, limits: Limits) -> Result<Self> {
        let shelf = |disk| Shelf { volume: Arc::new(Volume::new(disk, limits)), open_pack: Mutex::default() };
        let store = Self { shelves: disks.into_iter().map(shelf).collect(), ..Self::default() };
        *store.authority.lock() =
            store.working_volumes().try_fold(None, |known, on| identity::newest(known, on))?;
        store.working_volumes().try_for_each(|volume| store.recover(volume))?;
        if store.working_volumes().next().is_none() {
            return Err(Error::invalid(
                "disks",
                format_args!("none of {:?} can be used", store.failed_disks()),
            ));
        }
        store.take_changes();
        Ok(store)
    }

    fn working_volumes(&self) -> impl Iterator<Item = &Arc<Volume>> {
        self.shelves.iter().map(|shelf| &shelf.volume).filter(|volume| !volume.has_failed())
    }

    fn new_serial(&self) -> u64 {
        self.next_serial.fetch_add(1, Relaxed)
    }

    /// Takes the disks in turn, to use them all at once, but passes over those that are nearly full.
    fn choose_shelf(&self, bytes: u64) -> Result<&Shelf> {
        let first = self.next_shelf.fetch_add(1, Relaxed) % self.shelves.len();
        let in_turn = self.shelves[first..].iter().chain(&self.shelves[..first]);
        let rooms = in_turn.rev().map(|shelf| (shelf, shelf.volume.space().available));
        let best =
            rooms.filter(|(_, room)| *room >= bytes.max(1)).max_by_key(|(_, room)| AMPLE_ROOM.min(*room));
        best.map(|(shelf, _)| shelf).ok_or(Error::DiskFull)
    }

    fn new_file(&self, chunk: ChunkId, bytes: u64) -> Result<Arc<ChunkFile>> {
        ChunkFile::create(self.choose_shelf(bytes)?.volume.clone(), chunk, self.new_serial())
    }

    /// Starts a segment at `offset`. A small chunk that grows moves to a file of its own.
    pub fn append(&self, chunk: ChunkId, version: u32, offset: u64) -> Result<Append> {
        loop {
            let before = self.index.lock().get(chunk).cloned();
            let file = match &before {
                Some(Place::Own(file)) => return file.clone().append(version, offset),
                Some(Place::Packed(pack, slot)) => {
                    let small = pack.read(chunk, *slot, &(0..slot.length.into()), Wait::Allowed)?;
                    self.unpack(&small.ok_or(Error::NoReplica(chunk))?)?
                }
                None => self.new_file(chunk, 0)?,
            };
            // Another segment of the same chunk may have got here first.
            let mut index = self.index.lock();
            let place = Some(Place::Own(file));
            let loser = if index.get(chunk) == before.as_ref() { index.set(chunk, place) } else { place };
            drop(index);
            self.discard(loser);
        }
    }

    /// Makes a segment durable and readable. Every segment before it must be committed.
    pub fn commit(&self, append: &Append) -> Result<()> {
        append.commit()?;
        let chunk = append.target.chunk;
        let mut index = self.index.lock();
        index.touch(chunk);
        let is_current = index.get(chunk) == Some(&Place::Own(append.target.clone()));
        if is_current { Ok(()) } else { Err(Error::NoReplica(chunk)) }
    }

    fn find(&self, chunk: ChunkId, length: u64) -> Result<Place> {
        self.index
            .lock()
            .get(chunk)
            .filter(|place| place.length() >= length)
            .cloned()
            .ok_or(Error::NoReplica(chunk))
    }

    /// Fails unless there is a replica of `length` bytes or more.
    pub fn require(&self, chunk: ChunkId, length: u64) -> Result<()> {
        self.find(chunk, length).map(drop)
    }

    /// The first frame of a range that is not empty, or `None` if it is not in memory and waiting is forbidden.
    pub fn read_frame(&self, chunk: ChunkId, range: &Range<u64>, wait: Wait) -> Result<Option<Frame>> {
        self.inspect(chunk, range.end, |place| place.read(chunk, range, wait))
    }

    /// Reads from a replica of at least `length` bytes, following it if it moves meanwhile.
    fn inspect<T>(&self, chunk: ChunkId, length: u64, read: impl Fn(&Place) -> Result<T>) -> Result<T> {
        loop {
            let place = self.find(chunk, length)?;
            match read(&place) {
                Err(error) if !self.suspect(chunk, &place, &error) => {}
                outcome => return outcome,
            }
        }
    }

    /// Takes note of a failed read. Returns whether the replica is still at that place.
    fn suspect(&self, chunk: ChunkId, place: &Place, error: &Error) -> bool {
        let mut index = self.index.lock();
        let is_current = index.get(chunk) == Some(place);
        if is_current && !is_shortage(error) {
            tracing::warn!(%chunk, %error, "a replica is damaged");
            index.mark_damaged(chunk);
        }
        is_current
    }

    fn own_file(place: &Place, length: u64) -> Option<&ChunkFile> {
        match place {
            Place::Own(file) if file.length() == length => Some(file),
            _ => None,
        }
    }

    /// The sums of a replica whose file holds `length` bytes of it and no others.
    pub fn shared_sums(&self, chunk: ChunkId, length: u64) -> Result<Option<Sums>> {
        let opened = self.inspect(chunk, length, |place| {
            Self::own_file(place, length).map(|file| file.open(length)).transpose()
        })?;
        Ok(opened.map(|opened| Sums::clone(&opened.sums)).filter(|sums| sums.end() == length))
    }

    /// A read-only descriptor of such a file.
    pub fn share(&self, chunk: ChunkId, length: u64) -> Result<File> {
        let place = self.find(chunk, length)?;
        let file = Self::own_file(&place, length).ok_or(Error::NoReplica(chunk))?;
        file.volume.disk.share(&file.data_name()).map_err(|error| file.volume.describe(error))
    }

    pub fn delete(&self, chunks: &[ChunkId]) {
        self.discard(self.forget(chunks));
    }

    /// Does nothing if another leader has been obeyed since `master` gave the order. That one may have been told of
    /// these replicas, and have had the others deleted.
    pub fn delete_for(&self, master: Authority, chunks: &[ChunkId]) {
        let no_new_leader = self.obeying.lock();
        let leads =
            self.authority().is_some_and(|now| (now.restores, now.term) == (master.restores, master.term));
        let places = if leads { self.forget(chunks) } else { Vec::new() };
        drop(no_new_leader);
        self.discard(places);
    }

    fn forget(&self, chunks: &[ChunkId]) -> Vec<Place> {
        let mut index = self.index.lock();
        chunks.iter().filter_map(|chunk| index.set(*chunk, None)).collect()
    }

    /// Frees places that the index no longer names. If that fails, they are found again at the next start.
    fn discard(&self, places: impl IntoIterator<Item = Place>) {
        let (mut packs, mut volumes) = (BTreeMap::new(), Vec::new());
        for place in places.into_iter().filter(|place| !place.volume().has_failed()) {
            match place {
                Place::Packed(pack, slot) => {
                    packs.entry(pack.serial).or_insert((pack, Vec::new())).1.push(slot)
                }
                Place::Own(file) => {
                    if file.remove().is_ok() && !volumes.iter().any(|known| Arc::ptr_eq(known, &file.volume))
                    {
                        volumes.push(file.volume.clone());
                    }
                }
            }
        }
        packs.values().for_each(|(pack, slots)| pack.delete(slots));
        volumes.iter().for_each(|volume| drop(volume.checked(volume.disk.sync_names())));
    }

    pub fn state(&self, chunk: ChunkId) -> ReplicaState {
        self.index.lock().state(chunk)
    }

    /// Up to `limit` replicas in order of id, starting past `after`.
    pub fn replicas_after(&self, after: Option<ChunkId>, limit: usize) -> Vec<(ChunkId, ReplicaState)> {
        let index = self.index.lock();
        index.chunks_after(after).take(limit).map(|chunk| (chunk, index.state(chunk))).collect()
    }

    pub fn replicas(&self) -> Vec<(ChunkId, ReplicaState)> {
        self.replicas_after(None, usize::MAX)
    }

    pub fn count(&self) -> usize {
        self.index.lock().count()
    }

    pub fn nth_chunk(&self, place: usize) -> Option<ChunkId> {
        self.index.lock().chunks_after(None).nth(place)
    }

    /// The chunks whose state has changed since the last call.
    pub fn take_changes(&self) -> Vec<ChunkId> {
        let failures = self.shelves.len() - self.working_volumes().count();
        let mut index = self.index.lock();
        if self.failures_seen.swap(failures, Relaxed) != failures {
            index.forget_failed();
        }
        index.take_changes()
    }

    pub fn space(&self) -> Space {
        self.working_volumes().map(|volume| volume.space()).fold(Space::default(), |all, one| Space {
            capacity: all.capacity + one.capacity,
            used: all.used + one.used,
            available: all.available + one.available,
        })
    }

    pub fn failed_disks(&self) -> Vec<String> {
        let failed = self.shelves.iter().filter(|shelf| shelf.volume.has_failed());
        failed.map(|shelf| shelf.volume.disk.label()).collect()
    }
}
