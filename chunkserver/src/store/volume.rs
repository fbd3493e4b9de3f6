//! One disk in use: its space, its health, and its open files.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashMap;
use parking_lot::Mutex;
use proto::frame::Sums;
use proto::master::Space;
use proto::{Error, Result};
use rustix::io::Errno;

use super::disk::{Disk, DiskFile};

/// Files kept open on one disk, each with up to 4 KiB of sums.
const MAX_OPEN: usize = 256;

/// How much of each disk the store may take, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Left free for others, up to a quarter of the disk.
    pub reserved: u64,
    pub capacity: Option<u64>,
}

pub struct Volume {
    pub disk: Arc<dyn Disk>,
    limits: Limits,
    used: AtomicU64,
    failed: AtomicBool,
    open: Mutex<OpenFiles>,
}

/// A file that is ready to be read.
#[derive(Clone)]
pub struct Opened {
    pub file: Arc<dyn DiskFile>,
    /// Empty for a pack, whose chunks carry their own.
    pub sums: Arc<Sums>,
}

#[derive(Default)]
struct OpenFiles {
    by_serial: HashMap<u64, Opened>,
    oldest_first: VecDeque<u64>,
}

impl Volume {
    pub fn new(disk: Arc<dyn Disk>, limits: Limits) -> Self {
        Self { disk, limits, used: 0.into(), failed: false.into(), open: Mutex::default() }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    pub fn space(&self) -> Space {
        if self.has_failed() {
            return Space::default();
        }
        let room = self.checked(self.disk.room()).unwrap_or_default();
        let reserved = self.limits.reserved.min(room.total / 4);
        let capacity = (room.total - reserved).min(self.limits.capacity.unwrap_or(u64::MAX));
        let used = self.used.load(Relaxed);
        Space {
            capacity,
            used,
            available: room.free.saturating_sub(reserved).min(capacity.saturating_sub(used)),
        }
    }

    pub fn require_room(&self, bytes: u64) -> Result<()> {
        if self.space().available < bytes { Err(Error::DiskFull) } else { Ok(()) }
    }

    pub fn charge(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    pub fn refund(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    /// Passes on the outcome of a change. Any failure but a shortage takes the disk out until the next start,
    /// since nothing tells what a disk holds once it has failed a write or a sync.
    pub fn checked<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            let error = self.describe(error);
            if !is_shortage(&error) && !self.failed.swap(true, Relaxed) {
                tracing::error!(%error, "a disk has failed and is out of use; its chunks will be copied anew");
            }
            error
        })
    }

    pub fn describe(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::DiskFull,
            _ => Error::io(format_args!("disk {}", self.disk.label()), error),
        }
    }

    /// Removes files, of which some may be gone already.
    pub fn remove(&self, serial: u64, names: [String; 2]) -> Result<()> {
        self.close(serial);
        names.iter().try_for_each(|name| match self.disk.remove(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => self.checked(outcome),
        })
    }

    pub fn opened(&self, serial: u64) -> Option<Opened> {
        self.open.lock().by_serial.get(&serial).cloned()
    }

    pub fn keep_open(&self, serial: u64, opened: Opened) {
        let mut open = self.open.lock();
        if open.by_serial.insert(serial, opened).is_none() {
            open.oldest_first.push_back(serial);
        }
        if open.oldest_first.len() > MAX_OPEN
            && let Some(oldest) = open.oldest_first.pop_front()
        {
            open.by_serial.remove(&oldest);
        }
    }

    pub fn close(&self, serial: u64) {
        self.open.lock().by_serial.remove(&serial);
    }
}

/// Whether something ran out, which says nothing against the disk or what is on it.
pub fn is_shortage(error: &Error) -> bool {
    match error {
        Error::Io { os_code: Some(code), .. } => {
            [Errno::MFILE, Errno::NFILE, Errno::NOMEM].contains(&Errno::from_raw_os_error(*code))
        }
        error => *error == Error::DiskFull,
    }
}

/// Whether a read may wait for the device. One that may not can run on any thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Allowed,
    Forbidden,
}

impl Wait {
    /// Fills `buffer`, or returns `None` rather than wait.
    pub(super) fn read(self, file: &dyn DiskFile, buffer: &mut [u8], offset: u64) -> Option<io::Result<()>> {
        match self {
            Self::Allowed => Some(file.read_at(buffer, offset)),
            Self::Forbidden => file.read_cached(buffer, offset).then_some(Ok(())),
        }
    }
}
