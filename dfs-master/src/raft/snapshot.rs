//! The file that holds the whole state. A backup is the same file.
//!
//! It is the mark `QUERNFS` and a version byte, the Raft position and members, every table but the names, the
//! names, their offset, and a CRC-32 of all that. The names are nearly half of it, and load on a second core.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use proto::{Error, IoContext, Result, durable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{DRAFT_PREFIX, DiskFile, missing};
use super::{LogId, Membership, Snapshot, SnapshotMeta};
use crate::fs::{FileSystem, VERSION, v2};
use crate::table::Names;

pub const SNAPSHOT_FILE: &str = "snapshot";
const MARK: &[u8; 7] = b"QUERNFS";
/// Bytes of the mark and the version.
const HEAD: usize = MARK.len() + 1;
/// Bytes that are read or written at a time: few enough to stay in the processor's cache.
const BUFFER: usize = 256 << 10;
/// Bytes before the tables: room for hundreds of members.
const MAX_META: u64 = 64 << 10;

/// The one snapshot that a master keeps.
pub struct Store {
    path: PathBuf,
    /// Held while the file is replaced. True once it may no longer be.
    closed: Mutex<bool>,
    known: Mutex<Known>,
}

/// What is known of the file without trusting its bytes.
#[derive(Clone, Default)]
struct Known {
    /// The last entry that it covers.
    last: Option<LogId>,
    /// Found since it was saved.
    damage: Option<Error>,
}

/// Sums what passes through it, and keeps the cause of a failed write, which postcard drops.
struct Summing<W> {
    sink: W,
    sum: crc32fast::Hasher,
    failure: Option<io::Error>,
}

impl<W> Summing<W> {
    fn new(sink: W) -> Self {
        Self { sink, sum: crc32fast::Hasher::new(), failure: None }
    }
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sum.update(bytes);
        self.sink
            .write_all(bytes)
            .map(|()| bytes.len())
            .map_err(|error| self.failure.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a file from an offset of its own, so that two threads can share it.
struct Reader<'a>(&'a File, u64);

impl Read for Reader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(bytes, self.1).inspect(|read| self.1 += *read as u64)
    }
}

fn write(file: &mut File, meta: &SnapshotMeta, fs: &FileSystem) -> io::Result<()> {
    let (mut summing, mut rest) = (Summing::new(file), fs.clone());
    let names = rest.replace_names(Names::default());
    encode(&mut summing, &(MARK, VERSION, &meta.last_log_id, &meta.last_membership, rest))?;
    let names_at = summing.sink.stream_position()?;
    encode(&mut summing, &(names, names_at.to_le_bytes()))?;
    summing.sink.write_all(&summing.sum.finalize().to_le_bytes())
}

fn encode(summing: &mut Summing<&mut File>, part: &impl Serialize) -> io::Result<()> {
    let written = postcard::to_io(part, BufWriter::with_capacity(BUFFER, &mut *summing)).map(drop);
    written.map_err(|error| summing.failure.take().unwrap_or_else(|| io::Error::other(error)))
}

/// Goes through the file twice, so that nothing unchecked is decoded and the file is never in memory whole.
pub fn read(file: &File, name: &Path) -> Result<(SnapshotMeta, FileSystem)> {
    let (version, names_at) = check(file, name)?;
    let state = match version {
        v2::VERSION => decode_state(file, names_at, v2::Tables::migrate),
        _ => decode_state(file, names_at, |mut fs: FileSystem, names| {
            fs.replace_names(names);
            fs
        }),
    };
    state.map_err(|error| Error::damaged(name.display(), error))
}

fn decode_state<T: DeserializeOwned>(
    file: &File,
    names_at: u64,
    join: impl FnOnce(T, Names) -> FileSystem,
) -> io::Result<(SnapshotMeta, FileSystem)> {
    let (rest, names) = std::thread::scope(|scope| {
        let names = scope.spawn(|| decode(file, names_at));
        (decode(file, HEAD as u64), names.join().expect("decoding does not panic"))
    });
    let (last_log_id, last_membership, tables) = rest?;
    Ok((SnapshotMeta { last_log_id, last_membership }, join(tables, names?)))
}

fn decode<T: DeserializeOwned>(file: &File, offset: u64) -> io::Result<T> {
    // Room for any one string. Only as much as the longest needs is ever touched.
    let mut scratch = vec![0; file.metadata()?.len() as usize];
    let reader = BufReader::with_capacity(BUFFER, Reader(file, offset));
    postcard::from_io((reader, &mut scratch[..])).map(|(part, _)| part).map_err(io::Error::other)
}

/// Checks the mark, the sum and the version, and returns the version and the offset of the names.
pub fn check(file: &File, name: &Path) -> Result<(u8, u64)> {
    let length = file.metadata().context(name.display())?.len();
    let (mut head, mut names_at, mut sum) = ([0; HEAD], [0; 8], [0; 4]);
    let is_marked = length >= (head.len() + names_at.len() + sum.len()) as u64
        && file.read_exact_at(&mut head, 0).map(|()| head.starts_with(MARK)).context(name.display())?;
    if !is_marked {
        return Err(Error::damaged(name.display(), "it is not a snapshot or backup of Quern's metadata"));
    }
    let (summed, mut summing) = (length - sum.len() as u64, Summing::new(io::sink()));
    io::copy(&mut BufReader::with_capacity(BUFFER, Reader(file, 0).take(summed)), &mut summing)
        .and_then(|_| file.read_exact_at(&mut names_at, summed - 8))
        .and_then(|()| file.read_exact_at(&mut sum, summed))
        .context(name.display())?;
    if summing.sum.finalize() != u32::from_le_bytes(sum) {
        return Err(Error::damaged(name.display(), "its checksum is wrong"));
    }
    let version = head[MARK.len()];
    if !(v2::VERSION..=VERSION).contains(&version) {
        return Err(Error::invalid(name.display(), "another release of Quern wrote it"));
    }
    Ok((version, u64::from_le_bytes(names_at)))
}

pub fn write_backup(dir: &Path, fs: &FileSystem) -> Result<File> {
    let meta = SnapshotMeta { last_log_id: None, last_membership: Membership::default() };
    let mut file = tempfile::tempfile_in(dir).context(dir.display())?;
    write(&mut file, &meta, fs).and_then(|()| file.rewind()).context(dir.display())?;
    Ok(file)
}

impl Store {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(SNAPSHOT_FILE), closed: Mutex::new(false), known: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |file| file.len())
    }

    pub fn load(&self) -> Result<Option<(SnapshotMeta, FileSystem)>> {
        let file = self.file().context(self.path.display())?;
        let loaded = file.map(|file| read(&file, &self.path)).transpose()?;
        self.known.lock().last = loaded.as_ref().and_then(|(meta, _)| meta.last_log_id);
        Ok(loaded)
    }

    /// Reads the whole file from the disk. If it is damaged, [`Store::open`] says so until the next save.
    pub fn verify(&self) {
        let _not_replaced = self.closed.lock();
        let file = File::open(&self.path).inspect(DiskFile::drop_cache).context(self.path.display());
        let checked = file.and_then(|file| check(&file, &self.path));
        self.known.lock().damage = checked.err().filter(super::is_damage);
    }

    /// Waits for a save that is under way, and refuses later ones. Returns the last entry that the file covers.
    pub fn close(&self) -> Option<LogId> {
        *self.closed.lock() = true;
        self.known.lock().last
    }

    /// Removes what a crash has left of snapshots that were being written.
    pub fn remove_drafts(&self) -> io::Result<()> {
        for entry in self.path.with_file_name(".").read_dir()? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Does nothing if a later snapshot has been saved meanwhile.
    pub fn save(&self, meta: &SnapshotMeta, fs: &FileSystem) -> Result<()> {
        let closed = self.closed.lock();
        if *closed {
            return Err(Error::Interrupted);
        }
        if self.known.lock().last <= meta.last_log_id {
            durable::replace_with(&self.path, |file| write(file, meta, fs).context(self.path.display()))?;
            *self.known.lock() = Known { last: meta.last_log_id, damage: None };
        }
        Ok(())
    }

    /// Does not read the file through. Whoever receives it does, before using it.
    pub fn open(&self) -> Result<Option<Snapshot>> {
        let (name, Known { last, damage }) = (self.path.display(), self.known.lock().clone());
        if let Some(damage) = damage {
            return Err(damage);
        }
        let Some(mut file) = self.file().context(&name)? else {
            return if last.is_some() { Err(missing(&self.path)) } else { Ok(None) };
        };
        let mut head = Vec::new();
        (&file).take(MAX_META).read_to_end(&mut head).and_then(|_| file.rewind()).context(&name)?;
        let (_, last_log_id, last_membership): ([u8; HEAD], _, _) =
            proto::rpc::decode(&head).map_err(|error| Error::damaged(&name, error))?;
        if last_log_id < last {
            return Err(Error::damaged(&name, "it is older than the last one saved"));
        }
        Ok(Some(Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot: file }))
    }

    fn file(&self) -> io::Result<Option<File>> {
        self.path.try_exists()?.then(|| File::open(&self.path)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use proto::ClusterId;

    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        let (dir, name) = (tempfile::tempdir().unwrap(), Path::new("backup"));
        let mut file = write_backup(dir.path(), &FileSystem::new(ClusterId(7), 1)).unwrap();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        for (at, byte) in (0..).zip(&bytes) {
            file.write_all_at(&[byte ^ 1], at).unwrap();
            assert!(matches!(read(&file, name), Err(Error::Damaged { .. })), "byte {at}");
            file.write_all_at(&[*byte], at).unwrap();
        }
        assert_eq!(read(&file, name).unwrap().1.history.cluster(), ClusterId(7));
        for length in (0..bytes.len() as u64).rev() {
            file.set_len(length).unwrap();
            assert!(matches!(read(&file, name), Err(Error::Damaged { .. })), "{length} bytes");
        }
    }

    #[test]
    fn a_full_disk_is_named_as_the_cause() {
        let mut full = File::options().write(true).open("/dev/full").unwrap();
        let meta = SnapshotMeta { last_log_id: None, last_membership: Membership::default() };
        let error = write(&mut full, &meta, &FileSystem::default()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    #[test]
    fn only_the_draft_of_an_interrupted_snapshot_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path());
        let files = || dir.path().read_dir().unwrap().count();
        durable::replace(store.path(), b"whole").unwrap();
        let interrupted = durable::replace_with(store.path(), |_| {
            assert_eq!(files(), 2);
            store.remove_drafts().context("drafts")
        });
        assert!(interrupted.is_err());
        assert_eq!((files(), store.size()), (1, 5));
    }
}
