//! The file operations that the store needs, so that tests can run it on a disk that loses power.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use proto::{Error, IoContext, Result, durable};

/// How [`durable::replace_with`] names a file until it is whole.
pub const DRAFT_PREFIX: &str = ".tmp";

pub trait Disk: Send + Sync {
    /// Opens a file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// The names in `dir`. A directory that does not exist has none.
    fn list(&self, dir: &Path) -> Result<Vec<String>>;
    /// Atomic and durable.
    fn replace(&self, path: &Path, contents: &[u8]) -> Result<()>;
    /// Durable.
    fn create_dir(&self, dir: &Path) -> Result<()>;
    /// A power cut may undo it until the directory is synced.
    fn remove(&self, path: &Path) -> Result<()>;
    fn sync_dir(&self, dir: &Path) -> Result<()>;

    /// Opens a file whose absence is damage.
    fn open_expected(&self, path: &Path) -> Result<Box<dyn DiskFile>> {
        match self.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(path)),
            opened => opened.context(path.display()),
        }
    }
}

pub trait DiskFile: Send {
    fn length(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Until the next sync, a power cut may keep any of these bytes and lose the others.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Has the next reads go to the disk, since the page cache hides damage.
    fn drop_cache(&self) {}

    /// As the disk has them.
    fn contents(&self) -> io::Result<Vec<u8>> {
        self.drop_cache();
        let mut contents = vec![0; self.length()? as usize];
        self.read(0, &mut contents)?;
        Ok(contents)
    }
}

pub fn missing(path: &Path) -> Error {
    Error::damaged(path.display(), "it is missing")
}

/// Durable. Says whether the file was there.
pub fn remove_if_present(dir: &Path, name: &str) -> Result<bool> {
    let path = dir.join(name);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.context(path.display()).and_then(|()| durable::sync_dir(dir)).map(|()| true),
    }
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).write(true).open(path)?))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let entries = match dir.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.context(dir.display())?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<io::Result<_>>().context(dir.display())
    }

    fn replace(&self, path: &Path, contents: &[u8]) -> Result<()> {
        durable::replace(path, contents)
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        durable::create_dir(dir)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        fs::remove_file(path).context(path.display())
    }

    fn sync_dir(&self, dir: &Path) -> Result<()> {
        durable::sync_dir(dir)
    }
}

impl DiskFile for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_cache(&self) {
        // It is only advice, and reads work without it.
        let _ = rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed);
    }
}
