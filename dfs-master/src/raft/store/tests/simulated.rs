//! A disk in memory that fails at a chosen step, and that loses, tears and reorders what was not synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use proto::{IoContext, Result};

use crate::raft::store::disk::{Disk, DiskFile};

/// Small, so that a short batch spans several.
pub const PAGE: usize = 64;
/// What every step fails with, once one has.
const ENOSPC: i32 = 28;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    /// Changes and syncs that succeed before all fail.
    steps_left: Option<usize>,
    syncs: usize,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    synced: Vec<u8>,
    /// No write here crosses a page.
    unsynced: Vec<(usize, Vec<u8>)>,
}

struct OpenFile(SimulatedDisk, usize);

impl State {
    fn step(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.steps_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::from_raw_os_error(ENOSPC))?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, contents: &[u8]) {
        self.names.insert(path.to_owned(), self.inodes.len());
        self.inodes.push(Inode {
            cached: contents.to_vec(),
            synced: contents.to_vec(),
            unsynced: Vec::new(),
        });
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl SimulatedDisk {
    pub fn holding(files: &BTreeMap<PathBuf, Vec<u8>>) -> Self {
        let mut state = State::default();
        for (path, contents) in files {
            state.add(path, contents);
        }
        state.synced_names = state.names.clone();
        Self(Arc::new(Mutex::new(state)))
    }

    /// What a process would read now.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = self.0.lock();
        state.names.iter().map(|(path, inode)| (path.clone(), state.inodes[*inode].cached.clone())).collect()
    }

    pub fn fail_after(&self, steps: Option<usize>) {
        self.0.lock().steps_left = steps;
    }

    pub fn syncs(&self) -> usize {
        self.0.lock().syncs
    }

    /// One of the states in which a power cut could leave this disk.
    pub fn after_power_cut(&self, random: &mut fastrand::Rng) -> Self {
        let (state, mut files) = (self.0.lock(), BTreeMap::new());
        let chance_of_loss = [0.0, 0.1, 0.5, 1.0][random.usize(..4)];
        for path in state.names.keys().chain(state.synced_names.keys()).collect::<BTreeSet<_>>() {
            let names = if random.bool() { &state.names } else { &state.synced_names };
            let Some(inode) = names.get(path).map(|inode| &state.inodes[*inode]) else { continue };
            let (mut contents, mut writes) = (inode.synced.clone(), inode.unsynced.clone());
            random.shuffle(&mut writes);
            for (offset, mut bytes) in writes {
                if random.f32() < chance_of_loss {
                    // Lost, torn, or torn with noise at the tear.
                    bytes.truncate(if random.bool() { 0 } else { random.usize(..bytes.len()) });
                    if let Some(last) = bytes.last_mut().filter(|_| random.bool()) {
                        *last = random.u8(..);
                    }
                }
                overwrite(&mut contents, offset, &bytes);
            }
            files.insert(path.clone(), contents);
        }
        Self::holding(&files)
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let inode = *self.0.lock().names.get(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(OpenFile(self.clone(), inode)))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let state = self.0.lock();
        let inside = state.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect())
    }

    fn replace(&self, path: &Path, contents: &[u8]) -> Result<()> {
        self.0.lock().step().context(path.display())?;
        self.0.lock().add(path, contents);
        self.sync_dir(path.parent().unwrap())
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.0.lock().step().context(dir.display())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let mut state = self.0.lock();
        state.step().context(path.display())?;
        state.names.remove(path);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        let state = &mut *self.0.lock();
        state.step().context(dir.display())?;
        state.syncs += 1;
        state.synced_names.retain(|path, _| path.parent() != Some(dir));
        let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(dir));
        state.synced_names.extend(inside.map(|(path, inode)| (path.clone(), *inode)));
        Ok(())
    }
}

impl DiskFile for OpenFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().inodes[self.1].cached.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.0.0.lock();
        let mut rest = state.inodes[self.1].cached.get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut rest, buffer)
    }

    fn write(&self, offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let (mut state, mut offset) = (self.0.0.lock(), offset as usize);
        while !bytes.is_empty() {
            state.step()?;
            let piece = bytes.split_off(..bytes.len().min(PAGE - offset % PAGE)).unwrap();
            let inode = &mut state.inodes[self.1];
            overwrite(&mut inode.cached, offset, piece);
            inode.unsynced.push((offset, piece.to_vec()));
            offset += piece.len();
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.0.lock();
        state.step()?;
        state.syncs += 1;
        let inode = &mut state.inodes[self.1];
        inode.synced = inode.cached.clone();
        inode.unsynced.clear();
        Ok(())
    }
}
