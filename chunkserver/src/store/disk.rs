//! What the store needs of a disk, and a directory that provides it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use proto::{Error, Result, durable};
use rustix::io::{pwritev, retry_on_intr};

/// A flat set of files. Nothing is durable until it is synced: neither bytes nor names.
pub trait Disk: Send + Sync {
    /// What to call the disk in messages.
    fn label(&self) -> String;
    fn list(&self) -> io::Result<Vec<String>>;
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Swaps in new contents, atomically and durably.
    fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;
    fn size(&self, name: &str) -> io::Result<u64>;
    fn room(&self) -> io::Result<Room>;

    /// A read-only descriptor for another process.
    fn share(&self, _name: &str) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub trait DiskFile: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Drops the bytes past `length`, durably.
    fn cut(&self, length: u64) -> io::Result<()>;

    /// Writes `parts` one after another.
    fn write_parts_at(&self, parts: &[Bytes], offset: u64) -> io::Result<()> {
        self.write_at(&parts.concat(), offset)
    }

    /// Fills `buffer` if that takes no wait for the device.
    fn read_cached(&self, _buffer: &mut [u8], _offset: u64) -> bool {
        false
    }
}

/// Bytes of a whole file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub total: u64,
    pub free: u64,
}

/// A directory of a real file system.
pub struct Directory {
    path: PathBuf,
    /// Locked, to keep a second server out. A directory that cannot be opened counts as a failed disk.
    claim: io::Result<File>,
}

impl Directory {
    /// Makes the directory if need be. Fails only if it is in use.
    pub fn claim(path: PathBuf) -> Result<Self> {
        let claim = durable::create_dir(&path).map_err(io::Error::from).and_then(|()| File::open(&path));
        if claim.as_ref().is_ok_and(|dir| matches!(dir.try_lock(), Err(TryLockError::WouldBlock))) {
            return Err(Error::invalid(
                format_args!("disk {}", path.display()),
                "a chunkserver is already using it",
            ));
        }
        Ok(Self { path, claim })
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(options.read(true).write(true).open(self.path.join(name))?))
    }
}

impl Disk for Directory {
    fn label(&self) -> String {
        self.path.display().to_string()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.claim.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(name, File::options().create_new(true).mode(0o600))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(name, &mut File::options())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path.join(name))
    }

    fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        Ok(durable::replace(&self.path.join(name), contents)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(durable::sync_dir(&self.path)?)
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name))?.len())
    }

    fn room(&self) -> io::Result<Room> {
        let stat = rustix::fs::statvfs(&self.path)?;
        Ok(Room { total: stat.f_blocks * stat.f_frsize, free: stat.f_bavail * stat.f_frsize })
    }

    fn share(&self, name: &str) -> io::Result<File> {
        File::open(self.path.join(name))
    }
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    /// One call for a whole frame lets the kernel cache it in large pages.
    fn write_parts_at(&self, parts: &[Bytes], mut offset: u64) -> io::Result<()> {
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = retry_on_intr(|| pwritev(self, rest, offset))?;
            IoSlice::advance_slices(&mut rest, written);
            offset += written as u64;
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.set_len(length).and_then(|()| self.sync_data())
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        proto::read_cached(self, buffer, offset) == buffer.len()
    }
}
