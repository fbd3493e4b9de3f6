//! A disk in memory that can lose power, for tests and simulations.
//!
//! At a power cut each unsynced write is kept, dropped or torn on its own, and so is each unsynced change of name.
//! That is harsher than real file systems, which keep some order.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::disk::{Disk, DiskFile, Room};

/// Clones are the same disk.
#[derive(Clone)]
pub struct MemoryDisk {
    label: String,
    state: Arc<Mutex<State>>,
}

type Inode = Arc<Mutex<Contents>>;

#[derive(Default)]
struct State {
    capacity: u64,
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    changes_left: Option<u64>,
    skips_syncs: bool,
}

#[derive(Default)]
struct Contents {
    current: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: Inode,
}

impl MemoryDisk {
    pub fn new(label: impl Into<String>, capacity: u64) -> Self {
        Self { label: label.into(), state: Arc::new(Mutex::new(State { capacity, ..State::default() })) }
    }

    /// Cuts the power and brings it back. Open a new store afterwards.
    pub fn lose_power(&self, seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let mut state = self.state.lock();
        let mut old = mem::take(&mut state.synced_names);
        let mut survivors = mem::take(&mut state.names);
        survivors.retain(|name, _| old.remove(name).is_some() || rng.bool());
        survivors.extend(old.into_iter().filter(|_| rng.bool()));
        for inode in survivors.values_mut() {
            let left = inode.lock().after_power_cut(&mut rng);
            *inode = synced_inode(left);
        }
        (state.names, state.synced_names) = (survivors.clone(), survivors);
        state.changes_left = None;
    }

    /// Hands the contents to a new process. Whatever still holds this disk, or one of its files, can change nothing.
    pub fn take_over(&self) -> Self {
        let dead = State { changes_left: Some(0), ..State::default() };
        let state = mem::replace(&mut *self.state.lock(), dead);
        Self { label: self.label.clone(), state: Arc::new(Mutex::new(state)) }
    }

    /// Flips one bit of one file. Each file is as likely as another, so that small ones rot too.
    pub fn rot(&self, seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let state = self.state.lock();
        let files: Vec<_> = state.names.values().filter(|inode| !inode.lock().synced.is_empty()).collect();
        let Some(inode) = rng.choice(files) else { return };
        let contents = &mut *inode.lock();
        let (at, bit) = (rng.usize(..contents.synced.len()), 1 << rng.u8(..8));
        contents.synced[at] ^= bit;
        contents.current[at] ^= bit;
    }

    /// Lets this many more writes, syncs and changes of name succeed. The rest fail until the next power cut.
    pub fn fail_after(&self, changes: u64) {
        self.state.lock().changes_left = Some(changes);
    }

    /// Makes syncs of bytes do nothing, to show that a checker notices.
    pub fn skip_syncs(&self, skip: bool) {
        self.state.lock().skips_syncs = skip;
    }

    /// Bytes in all files.
    pub fn used(&self) -> u64 {
        self.state.lock().used()
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has stopped"))?;
        }
        Ok(state)
    }

    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.state.lock().names.get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }
}

impl State {
    fn used(&self) -> u64 {
        self.names.values().map(|inode| inode.lock().current.len() as u64).sum()
    }
}

impl Contents {
    fn after_power_cut(&mut self, rng: &mut Rng) -> Vec<u8> {
        let mut left = mem::take(&mut self.synced);
        for (offset, mut bytes) in self.unsynced.drain(..) {
            let tear = rng.usize(..=bytes.len());
            match rng.u8(..5) {
                0 => continue,
                1 => bytes.truncate(tear),
                2 => bytes[..tear].fill(0),
                3 => bytes[tear..].fill(0),
                _ => {}
            }
            overlay(&mut left, offset, &bytes);
        }
        left
    }
}

fn synced_inode(bytes: Vec<u8>) -> Inode {
    Arc::new(Mutex::new(Contents { current: bytes.clone(), synced: bytes, unsynced: Vec::new() }))
}

fn overlay(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    if let Some(growth) = end.checked_sub(file.len()) {
        file.extend_from_slice(&vec![0; growth]);
    }
    file[offset..end].copy_from_slice(bytes);
}

impl Disk for MemoryDisk {
    fn label(&self) -> String {
        self.label.clone()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state.lock().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let earlier = self.change()?.names.insert(name.to_owned(), Inode::default());
        assert!(earlier.is_none(), "the store never uses a name twice");
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(MemoryFile { disk: self.clone(), inode: self.inode(name)? }))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(self.inode(name)?.lock().current.clone())
    }

    fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = synced_inode(contents.to_vec());
        state.names.insert(name.to_owned(), inode.clone());
        state.synced_names.insert(name.to_owned(), inode);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change()?.names.remove(name).map(drop).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.change()?;
        state.synced_names = state.names.clone();
        Ok(())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.inode(name)?.lock().current.len() as u64)
    }

    fn room(&self) -> io::Result<Room> {
        let state = self.state.lock();
        Ok(Room { total: state.capacity, free: state.capacity.saturating_sub(state.used()) })
    }
}

impl DiskFile for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let contents = self.inode.lock();
        let wanted = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(contents.current.get(wanted).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = self.disk.change()?;
        if state.used() + bytes.len() as u64 > state.capacity {
            return Err(ErrorKind::StorageFull.into());
        }
        let mut contents = self.inode.lock();
        overlay(&mut contents.current, offset as usize, bytes);
        contents.unsynced.push((offset as usize, bytes.to_vec()));
        Ok(())
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.sync()?;
        let mut contents = self.inode.lock();
        contents.current.truncate(length as usize);
        contents.synced.truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if !self.disk.change()?.skips_syncs {
            let contents = &mut *self.inode.lock();
            for (offset, bytes) in contents.unsynced.drain(..) {
                overlay(&mut contents.synced, offset, &bytes);
            }
        }
        Ok(())
    }
}
