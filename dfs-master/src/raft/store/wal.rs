//! A write-ahead log that tells damage from a write that a power cut tore.
//!
//! Batches go into numbered segments, one frame and one `fdatasync` each. A segment is filled with zeros when it
//! is made, so that a sync has no metadata to write.
//!
//! Only the last batch can be torn, and only if its sync never returned. So the log is damaged if it ends before
//! a point that is known to have been synced. Three things give such a point:
//!
//! - A sound batch further on, since a batch is written only once the one before it is synced.
//! - The next segment's header, which says where this one ended.
//! - The checkpoint, a file that says where the log starts and ends. It is written after each sync, before the
//!   batch is acknowledged, so it covers the last batch and the last segment too.
//!
//! Writers do not wait for the checkpoint's own sync. After a power cut it may be a moment old, and damage to the
//! end of the log that was written in that moment would pass for a tear.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use proto::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};

use super::disk::{DRAFT_PREFIX, Disk, DiskFile};
use super::frame::{self, Salt};

pub const CHECKPOINT_FILE: &str = "checkpoint";
/// The offsets of the checkpoint's two copies, a page apart. One is synced and left alone while the other is written.
const SLOTS: [u64; 2] = [0, 4096];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Counts from 1.
    pub segment: u64,
    pub offset: u64,
}

/// The first frame of a segment.
#[derive(Serialize, Deserialize)]
struct Header {
    /// Bytes in the file after this frame.
    capacity: u64,
    /// The offset at which the segment before this one ended.
    previous_end: u64,
}

/// Both fields only grow, so the greater of two checkpoints is the later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Checkpoint {
    end: Position,
    first_segment: u64,
}

/// One log's files.
#[derive(Clone)]
pub struct Files {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    /// Salts every frame, so that another log's files do not pass for this one's.
    pub id: u64,
    /// The capacity of a new segment, unless its first batch needs more.
    pub segment_bytes: usize,
}

/// A log that has been read through, and found sound.
struct Scanned {
    checkpoint_file: Box<dyn DiskFile>,
    copies: [Option<Checkpoint>; 2],
    /// Its end is the log's true end, which both copies may fall short of.
    checkpoint: Checkpoint,
    last_segment: Option<(Box<dyn DiskFile>, Vec<u8>)>,
}

/// After an error it must not be used again: a failed sync cannot be retried.
pub struct Wal {
    files: Files,
    checkpoint: Checkpoint,
    checkpoint_file: Box<dyn DiskFile>,
    /// Which of [`SLOTS`] is being written.
    slot: usize,
    /// The last segment, and its length.
    active: Option<(Box<dyn DiskFile>, u64)>,
}

pub fn segment_number(name: &str) -> Option<u64> {
    name.strip_suffix(".wal")?.parse().ok()
}

impl Files {
    fn segment(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:010}.wal"))
    }

    fn checkpoint(&self) -> PathBuf {
        self.dir.join(CHECKPOINT_FILE)
    }

    fn salt(&self, at: Position) -> Salt {
        [self.id, at.segment, at.offset]
    }

    fn checkpoint_salt(&self) -> Salt {
        self.salt(Position::default())
    }

    pub fn damaged_at(&self, at: Position) -> Error {
        let reason = format_args!("what was synced at byte {} fails its checksum", at.offset);
        Error::damaged(self.segment(at.segment).display(), reason)
    }

    /// Reads one batch back, and checks it.
    pub fn read(&self, at: Position) -> Result<Vec<u8>> {
        let path = self.segment(at.segment);
        let file = self.disk.open_expected(&path)?;
        let read = |length| {
            let mut bytes = vec![0; length];
            match file.read(at.offset, &mut bytes) {
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(self.damaged_at(at)),
                result => result.map(|()| bytes).context(path.display()),
            }
        };
        let length = frame::length(self.salt(at), &read(frame::HEAD)?).ok_or_else(|| self.damaged_at(at))?;
        frame::payload(self.salt(at), &read(length)?).map(<[u8]>::to_vec).ok_or_else(|| self.damaged_at(at))
    }

    /// Checks a segment's header and length. Returns the header, and the position of the first batch.
    fn header(&self, segment: u64, bytes: &[u8]) -> Result<(Header, Position)> {
        let start = Position { segment, offset: 0 };
        let (header, length): (Header, _) = frame::decode(self.salt(start), bytes)
            .zip(frame::length(self.salt(start), bytes))
            .ok_or_else(|| self.damaged_at(start))?;
        let expected = length as u64 + header.capacity;
        if bytes.len() as u64 != expected {
            let reason = format_args!("it has {} bytes, and was made with {expected}", bytes.len());
            return Err(Error::damaged(self.segment(segment).display(), reason));
        }
        Ok((header, Position { segment, offset: length as u64 }))
    }

    fn batch_at<'a>(&self, at: Position, segment: &'a [u8]) -> Option<&'a [u8]> {
        frame::payload(self.salt(at), &segment[at.offset as usize..])
    }

    /// Checks the whole log, and gives each batch to `visit`. Batches may be appended meanwhile.
    fn scan(&self, mut visit: impl FnMut(Position, &[u8]) -> Result<()>) -> Result<Scanned> {
        let path = self.checkpoint();
        let checkpoint_file = self.disk.open_expected(&path)?;
        let contents = checkpoint_file.contents().context(path.display())?;
        let copies = SLOTS.map(|offset| {
            frame::decode::<Checkpoint>(self.checkpoint_salt(), contents.get(offset as usize..)?)
        });
        let checkpoint = copies[0].max(copies[1]);
        let checkpoint = checkpoint.ok_or_else(|| Error::damaged(path.display(), "its checksum is wrong"))?;

        let listed = self.disk.list(&self.dir)?.iter().filter_map(|name| segment_number(name)).max();
        let last = checkpoint.end.segment.max(listed.unwrap_or(0));
        let (mut end, mut last_segment) = (Position::default(), None);
        for segment in checkpoint.first_segment..=last {
            let path = self.segment(segment);
            let file = self.disk.open_expected(&path)?;
            let bytes = file.contents().context(path.display())?;
            let (header, start) = self.header(segment, &bytes)?;
            if segment > checkpoint.first_segment && end.offset != header.previous_end {
                return Err(self.damaged_at(end));
            }
            end = start;
            while let Some(batch) = self.batch_at(end, &bytes) {
                visit(end, batch)?;
                end.offset += (frame::HEAD + batch.len()) as u64;
            }
            last_segment = Some((file, bytes));
        }
        if end < checkpoint.end {
            return Err(self.damaged_at(end));
        }
        Ok(Scanned { checkpoint_file, copies, checkpoint: Checkpoint { end, ..checkpoint }, last_segment })
    }

    /// Checks that the log would open, and would include the batch at `last`. It changes nothing.
    pub fn verify(&self, last: Option<Position>) -> Result<()> {
        let end = self.scan(|_, _| Ok(()))?.checkpoint.end;
        last.filter(|last| end <= *last).map_or(Ok(()), |last| Err(self.damaged_at(last)))
    }

    fn create_checkpoint(&self, checkpoint: Checkpoint) -> Result<()> {
        let mut contents = frame::encode(self.checkpoint_salt(), &checkpoint);
        // With room for both copies from the start, a full disk cannot fail a checkpoint.
        contents.resize(2 * SLOTS[1] as usize, 0);
        self.disk.replace(&self.checkpoint(), &contents)
    }

    /// Removes the segments before `first`, and what a crash has left of one that was being made.
    fn remove_before(&self, first: u64) -> Result<()> {
        for name in self.disk.list(&self.dir)? {
            if name.starts_with(DRAFT_PREFIX) || segment_number(&name).is_some_and(|number| number < first) {
                self.disk.remove(&self.dir.join(name))?;
            }
        }
        Ok(())
    }
}

impl Wal {
    /// Makes an empty log, in the place of any that is there.
    pub fn create(files: &Files) -> Result<()> {
        files.disk.create_dir(&files.dir)?;
        files.remove_before(u64::MAX)?;
        files.create_checkpoint(Checkpoint { end: Position::default(), first_segment: 1 })
    }

    /// Checks the whole log, and gives each batch to `visit`. Nothing is written to a log that is damaged.
    pub fn open(files: Files, visit: impl FnMut(Position, &[u8]) -> Result<()>) -> Result<Self> {
        let Scanned { checkpoint_file, copies, checkpoint, last_segment } = files.scan(visit)?;
        if let Some((file, bytes)) = &last_segment {
            clear_torn_batch(&files, &**file, bytes, checkpoint.end)?;
        }

        // If the last process was killed, some of what we have read may be only in the page cache.
        files.disk.sync_dir(&files.dir)?;
        checkpoint_file.sync().context(files.checkpoint().display())?;
        files.remove_before(checkpoint.first_segment)?;
        let slot = usize::from(copies[1] < copies[0]);
        let active = last_segment.map(|(file, bytes)| (file, bytes.len() as u64));
        let mut wal = Self { files, checkpoint, checkpoint_file, slot, active };
        wal.sync_checkpoint()?;
        Ok(wal)
    }

    /// Makes `batch` durable, and says where it is.
    pub fn append(&mut self, batch: &[u8]) -> Result<Position> {
        let (end, size) = (self.checkpoint.end, (frame::HEAD + batch.len()) as u64);
        let at = match &self.active {
            Some((file, length)) if end.offset + size <= *length => {
                let written = file.write(end.offset, &frame::seal(self.files.salt(end), batch));
                let named = |error| Error::io(self.files.segment(end.segment).display(), error);
                written.and_then(|()| file.sync()).map_err(named)?;
                end
            }
            _ => self.start_segment(batch)?,
        };
        self.checkpoint.end = Position { offset: at.offset + size, ..at };
        self.write_checkpoint()?;
        Ok(at)
    }

    /// The segment appears whole, with its first batch, or not at all.
    fn start_segment(&mut self, batch: &[u8]) -> Result<Position> {
        let (files, end) = (&self.files, self.checkpoint.end);
        let capacity = files.segment_bytes.max(frame::HEAD + batch.len());
        let start = Position { segment: end.segment + 1, offset: 0 };
        let header = Header { capacity: capacity as u64, previous_end: end.offset };
        let mut contents = frame::encode(files.salt(start), &header);
        let (at, length) = (Position { offset: contents.len() as u64, ..start }, contents.len() + capacity);
        contents.extend(frame::seal(files.salt(at), batch));
        contents.resize(length, 0);
        let path = files.segment(at.segment);
        files.disk.replace(&path, &contents)?;
        self.active = Some((files.disk.open_expected(&path)?, length as u64));
        Ok(at)
    }

    /// Stops using the open files, which may be damaged or gone. The next batch starts a new segment.
    pub fn switch_to_new_files(&mut self) -> Result<()> {
        self.files.disk.create_dir(&self.files.dir)?;
        self.files.create_checkpoint(self.checkpoint)?;
        self.checkpoint_file = self.files.disk.open_expected(&self.files.checkpoint())?;
        (self.slot, self.active) = (1, None);
        Ok(())
    }

    /// Removes the segments that end before `keep`.
    pub fn remove_before(&mut self, keep: Position) -> Result<()> {
        if keep.segment > self.checkpoint.first_segment {
            self.checkpoint.first_segment = keep.segment;
            // Neither copy may name a segment that is gone.
            for _ in SLOTS {
                self.sync_checkpoint()?;
            }
            self.files.remove_before(keep.segment)?;
        }
        Ok(())
    }

    fn write_checkpoint(&self) -> Result<()> {
        let copy = frame::encode(self.files.checkpoint_salt(), &self.checkpoint);
        let named = |error| Error::io(self.files.checkpoint().display(), error);
        self.checkpoint_file.write(SLOTS[self.slot], &copy).map_err(named)
    }

    /// From now on, damage to any batch so far is recognised even after a power cut.
    pub fn sync_checkpoint(&mut self) -> Result<()> {
        self.write_checkpoint()?;
        self.checkpoint_file.sync().context(self.files.checkpoint().display())?;
        self.slot = 1 - self.slot;
        Ok(())
    }
}

/// Zeroes whatever follows `end` in the last segment, unless it proves that the log went on. Then syncs the segment.
fn clear_torn_batch(files: &Files, file: &dyn DiskFile, segment: &[u8], end: Position) -> Result<()> {
    let path: &Path = &files.segment(end.segment);
    let tail = super::without_trailing_zeros(&segment[end.offset as usize..]);
    if !tail.is_empty() {
        let mut later = (1..tail.len() as u64).map(|skip| Position { offset: end.offset + skip, ..end });
        if later.any(|at| files.batch_at(at, segment).is_some()) {
            return Err(files.damaged_at(end));
        }
        tracing::warn!(file = %path.display(), offset = end.offset, "dropping a write that was never acknowledged");
        file.write(end.offset, &vec![0; tail.len()]).context(path.display())?;
    }
    file.sync().context(path.display())
}
