//! The file that holds the whole state. A backup is the same file.
//!
//! It is the mark `QUERNFS` and a version byte, the Raft position and members, the tables, and a CRC-32 of
//! all that.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use proto::{Error, IoContext, Result, durable};

use super::{Membership, Snapshot, SnapshotMeta};
use crate::fs::FileSystem;

const MARK: &[u8; 7] = b"QUERNFS";
/// Covers the entries of the log too, which never exists without a snapshot.
const VERSION: u8 = 1;
/// Bytes that are summed and written at a time.
const BUFFER: usize = 1 << 20;
/// Bytes before the tables: room for hundreds of members.
const MAX_HEAD: u64 = 64 << 10;

/// The one snapshot that a master keeps.
pub struct Store {
    path: PathBuf,
    /// Held while the file is replaced.
    saving: Mutex<()>,
}

struct Summing<'a>(&'a mut File, crc32fast::Hasher);

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(file: &mut File, meta: &SnapshotMeta, fs: &FileSystem) -> io::Result<()> {
    /// Keeps the cause of a failed write, which postcard drops.
    struct Sink<'a>(BufWriter<Summing<'a>>, io::Result<()>);

    impl Extend<u8> for Sink<'_> {
        fn extend<I: IntoIterator<Item = u8>>(&mut self, bytes: I) {
            for byte in bytes {
                if let Err(error) = self.0.write_all(&[byte]) {
                    self.1 = Err(error);
                }
            }
        }
    }

    let sink = Sink(BufWriter::with_capacity(BUFFER, Summing(file, crc32fast::Hasher::new())), Ok(()));
    let contents = (MARK, VERSION, &meta.last_log_id, &meta.last_membership, fs);
    let Sink(buffer, written) = postcard::to_extend(&contents, sink).map_err(io::Error::other)?;
    let Summing(file, sum) = written.and_then(|()| Ok(buffer.into_inner()?))?;
    file.write_all(&sum.finalize().to_le_bytes())
}

pub fn read(file: &mut File, name: &Path) -> Result<(SnapshotMeta, FileSystem)> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).context(name.display())?;
    let damaged = |reason: &dyn std::fmt::Display| Error::damaged(name.display(), reason);
    let Some((body, sum)) = bytes.split_last_chunk().filter(|_| bytes.starts_with(MARK)) else {
        return Err(damaged(&"it is not a snapshot or backup of Quern's metadata"));
    };
    if crc32fast::hash(body) != u32::from_le_bytes(*sum) {
        return Err(damaged(&"its checksum is wrong"));
    }
    let Some((&VERSION, contents)) = body.get(MARK.len()..).and_then(<[u8]>::split_first) else {
        return Err(Error::invalid(name.display(), "another release of Quern wrote it"));
    };
    let (last_log_id, last_membership, fs) =
        postcard::from_bytes(contents).map_err(|error| damaged(&error))?;
    Ok((SnapshotMeta { last_log_id, last_membership }, fs))
}

pub fn write_backup(dir: &Path, fs: &FileSystem) -> Result<File> {
    let meta = SnapshotMeta { last_log_id: None, last_membership: Membership::default() };
    let mut file = tempfile::tempfile_in(dir).context(dir.display())?;
    write(&mut file, &meta, fs).and_then(|()| file.rewind()).context(dir.display())?;
    Ok(file)
}

impl Store {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join("snapshot"), saving: Mutex::new(()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |file| file.len())
    }

    pub fn load(&self) -> Result<Option<(SnapshotMeta, FileSystem)>> {
        let file = self.file().context(self.path.display())?;
        file.map(|mut file| read(&mut file, &self.path)).transpose()
    }

    /// Does nothing if a later snapshot has been saved meanwhile.
    pub fn save(&self, meta: &SnapshotMeta, fs: &FileSystem) -> Result<()> {
        let _saving = self.saving.lock();
        let current = self.open().context(self.path.display())?;
        if current.is_some_and(|current| current.meta.last_log_id > meta.last_log_id) {
            return Ok(());
        }
        durable::replace_with(&self.path, |file| write(file, meta, fs).context(self.path.display()))
    }

    pub fn open(&self) -> io::Result<Option<Snapshot>> {
        let Some(mut file) = self.file()? else { return Ok(None) };
        let mut head = Vec::new();
        (&file).take(MAX_HEAD).read_to_end(&mut head)?;
        file.rewind()?;
        let (_, last_log_id, last_membership): ([u8; 8], _, _) = proto::rpc::decode(&head)?;
        Ok(Some(Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot: file }))
    }

    fn file(&self) -> io::Result<Option<File>> {
        self.path.try_exists()?.then(|| File::open(&self.path)).transpose()
    }
}
