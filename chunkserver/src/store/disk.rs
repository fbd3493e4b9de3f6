//! What the store needs of a disk, and a directory that provides it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSliceMut};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use proto::durable;
use rustix::io::{ReadWriteFlags, preadv2};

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
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(options.read(true).write(true).open(self.0.join(name))?))
    }
}

impl Disk for Directory {
    fn label(&self) -> String {
        self.0.display().to_string()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        durable::create_dir(&self.0)?;
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(name, File::options().create_new(true).mode(0o600))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(name, &mut File::options())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.0.join(name))
    }

    fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        Ok(durable::replace(&self.0.join(name), contents)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(durable::sync_dir(&self.0)?)
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.0.join(name))?.len())
    }

    fn room(&self) -> io::Result<Room> {
        let stat = rustix::fs::statvfs(&self.0)?;
        Ok(Room { total: stat.f_blocks * stat.f_frsize, free: stat.f_bavail * stat.f_frsize })
    }

    fn share(&self, name: &str) -> io::Result<File> {
        File::open(self.0.join(name))
    }
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let wanted = buffer.len();
        preadv2(self, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }
}
