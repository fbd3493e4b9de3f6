//! A chunk with files of its own: its bytes in `.data`, and in `.sums` one record for each segment.
//!
//! A record is written only after its bytes are synced, so the last sound record gives the replica's length and
//! whatever lies past it in `.data` is ignored.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use proto::frame::{Frame, MAX_FRAME, Sums};
use proto::{Buffer, ChunkId, Error, Result};
use serde::{Deserialize, Serialize};

use super::disk::DiskFile;
use super::record;
use super::volume::{Opened, Volume, Wait};

/// Bytes of records past which they are merged into one, so that many tiny appends do not slow reads.
const MAX_SUMS_FILE: u64 = 64 << 10;

pub struct ChunkFile {
    pub chunk: ChunkId,
    /// Tells this copy from an earlier one that it replaces.
    pub serial: u64,
    pub volume: Arc<Volume>,
    length: AtomicU64,
    writing: Mutex<Writing>,
    /// Where the next record goes; `None` after a failed sync, which is never retried. Held across a commit.
    sums_end: Mutex<Option<u64>>,
}

struct Writing {
    version: u32,
    /// The size of `.data`; `None` once it is removed.
    size: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Segment {
    version: u32,
    sums: Sums,
}

/// Bytes on their way into a chunk. They count for nothing until they are committed.
pub struct Append {
    pub(super) target: Arc<ChunkFile>,
    data: Arc<dyn DiskFile>,
    segment: Segment,
}

/// The chunk and serial number in the name of one of these files, less its extension.
pub fn parse_stem(stem: &str) -> Option<(ChunkId, u64)> {
    let (chunk, serial) = stem.split_once('-')?;
    Some((ChunkId(u64::from_str_radix(chunk, 16).ok()?), serial.parse().ok()?))
}

impl ChunkFile {
    fn empty(volume: Arc<Volume>, chunk: ChunkId, serial: u64) -> Self {
        let writing = Mutex::new(Writing { version: 0, size: Some(0) });
        Self { chunk, serial, volume, length: 0.into(), writing, sums_end: Mutex::new(Some(0)) }
    }

    pub fn create(volume: Arc<Volume>, chunk: ChunkId, serial: u64) -> Result<Arc<Self>> {
        let file = Self::empty(volume, chunk, serial);
        for name in [file.data_name(), file.sums_name()] {
            file.volume.checked(file.volume.disk.create(&name))?;
        }
        Ok(Arc::new(file))
    }

    pub fn recover(volume: Arc<Volume>, chunk: ChunkId, serial: u64) -> Result<Arc<Self>> {
        let file = Self::empty(volume, chunk, serial);
        let size = file.volume.disk.size(&file.data_name()).map_err(|error| file.volume.describe(error))?;
        let (whole, sums_end) = file.read_sums()?;
        file.volume.charge(size);
        Ok(Arc::new(Self {
            length: whole.sums.end().min(size).into(),
            writing: Mutex::new(Writing { version: whole.version, size: Some(size) }),
            sums_end: Mutex::new((whole.sums.end() <= size).then_some(sums_end)),
            ..file
        }))
    }

    pub fn data_name(&self) -> String {
        format!("{}-{}.data", self.chunk, self.serial)
    }

    fn sums_name(&self) -> String {
        format!("{}-{}.sums", self.chunk, self.serial)
    }

    /// The synced bytes.
    pub fn length(&self) -> u64 {
        self.length.load(Acquire)
    }

    /// All sound records as one, and where they end.
    fn read_sums(&self) -> Result<(Segment, u64)> {
        let stored = self.volume.disk.read(&self.sums_name()).map_err(|error| self.volume.describe(error))?;
        let (mut rest, mut end) = (&stored[..], 0);
        let mut whole = Segment::default();
        while let Some(next) = record::take::<Segment>(&mut rest)
            && next.sums.range().start == whole.sums.end()
        {
            whole.version = next.version;
            whole.sums.extend(&next.sums);
            end = stored.len() - rest.len();
        }
        Ok((whole, end as u64))
    }

    /// The data file with sums that reach `end`.
    pub fn open(&self, end: u64) -> Result<Opened> {
        if let Some(opened) = self.already_open(end) {
            return Ok(opened);
        }
        let sums = Arc::new(self.read_sums()?.0.sums);
        if sums.end() < end {
            return Err(Error::damaged(self.sums_name(), "some of its checksums are lost"));
        }
        let file = self.volume.disk.open(&self.data_name()).map_err(|error| self.volume.describe(error))?;
        let opened = Opened { file, sums };
        // Checked under the lock, or an open descriptor could keep a removed file's space.
        if let Some(writing) = self.writing.try_lock()
            && writing.size.is_some()
        {
            self.volume.keep_open(self.serial, opened.clone());
        }
        Ok(opened)
    }

    fn already_open(&self, end: u64) -> Option<Opened> {
        self.volume.opened(self.serial).filter(|opened| opened.sums.end() >= end)
    }

    /// The first frame of `range`, or `None` rather than wait.
    pub fn read(&self, range: &Range<u64>, wait: Wait) -> Result<Option<Frame>> {
        let opened = match wait {
            Wait::Allowed => Some(self.open(range.end)?),
            Wait::Forbidden => self.already_open(range.end),
        };
        let Some(Opened { file, sums }) = opened else { return Ok(None) };
        let blocks = sums.blocks_for(range, MAX_FRAME);
        let length = (blocks.end - blocks.start) as usize;
        let mut buffer = Buffer::at_least(length);
        let Some(read) = wait.read(&*file, &mut buffer[..length], blocks.start) else { return Ok(None) };
        read.map_err(|error| self.volume.describe(error))?;
        Frame::cut(&sums, blocks.start, buffer.freeze(length), range).map(Some)
    }

    /// Starts a segment at `offset`, and fences off writers of earlier versions.
    pub fn append(self: Arc<Self>, version: u32, offset: u64) -> Result<Append> {
        let mut writing = self.writing.lock();
        self.admit(&writing, version, offset)?;
        writing.version = version;
        let data = self.volume.disk.open(&self.data_name()).map_err(|error| self.volume.describe(error))?;
        drop(writing);
        Ok(Append { target: self, data, segment: Segment { version, sums: Sums::empty(offset) } })
    }

    /// Returns the size of the data file, if this writer may write at `offset`.
    fn admit(&self, writing: &Writing, version: u32, offset: u64) -> Result<u64> {
        if version < writing.version {
            return Err(Error::LeaseLost);
        }
        if offset < self.length() {
            return Err(rewrite(self.chunk));
        }
        writing.size.ok_or(Error::NoReplica(self.chunk))
    }

    pub fn sync_sums(&self) -> Result<()> {
        self.volume.checked(self.volume.disk.open(&self.sums_name()).and_then(|file| file.sync()))
    }

    /// Removes the files. The caller syncs the disk's names.
    pub fn remove(&self) -> Result<()> {
        let _no_commit_under_way = self.sums_end.lock();
        self.volume.refund(self.writing.lock().size.take().unwrap_or(0));
        self.volume.remove(self.serial, [self.data_name(), self.sums_name()])
    }

    /// Stores the record of a synced segment at `at`, and returns where the next one goes.
    fn record(&self, segment: &Segment, at: u64) -> Result<u64> {
        let (volume, name) = (&self.volume, self.sums_name());
        if at > MAX_SUMS_FILE {
            let mut sums = self.read_sums()?.0.sums;
            if sums.end() != self.length() {
                return Err(Error::NoReplica(self.chunk));
            }
            sums.extend(&segment.sums);
            let merged = record::encode(&Segment { version: segment.version, sums });
            volume.checked(volume.disk.replace(&name, &merged))?;
            return Ok(merged.len() as u64);
        }
        let record = record::encode(segment);
        let file = volume.disk.open(&name).map_err(|error| volume.describe(error))?;
        volume.checked(file.write_at(&record, at).and_then(|()| file.sync()))?;
        Ok(at + record.len() as u64)
    }
}

pub fn rewrite(chunk: ChunkId) -> Error {
    Error::invalid(format_args!("write to chunk {chunk}"), "those bytes are already written")
}

impl Append {
    /// Where the next frame goes.
    pub fn end(&self) -> u64 {
        self.segment.sums.end()
    }

    /// Whether every segment before this one is committed.
    pub fn is_due(&self) -> bool {
        self.target.length() >= self.segment.sums.range().start
    }

    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        let (target, offset) = (&self.target, self.end());
        let mut writing = target.writing.lock();
        let size = target.admit(&writing, self.segment.version, offset)?;
        let growth = frame.sums().end().saturating_sub(size);
        target.volume.require_room(growth)?;
        target.volume.charge(growth);
        writing.size = Some(size + growth);
        target.volume.checked(self.data.write_parts_at(frame.parts(), offset))?;
        self.segment.sums.extend(frame.sums());
        Ok(())
    }

    /// Makes the segment durable and readable. Every segment before it must be committed.
    pub(super) fn commit(&self) -> Result<()> {
        let (target, start) = (&self.target, self.segment.sums.range().start);
        let mut sums_end = target.sums_end.lock();
        target.admit(&target.writing.lock(), self.segment.version, start)?;
        let at = sums_end.take_if(|_| self.is_due()).ok_or(Error::NoReplica(target.chunk))?;

        target.volume.checked(self.data.sync())?;
        if start == 0 {
            target.volume.checked(target.volume.disk.sync_names())?;
        }
        *sums_end = Some(target.record(&self.segment, at)?);
        target.length.store(self.end(), Release);
        Ok(())
    }
}
