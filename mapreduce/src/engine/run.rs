//! Sorted runs, as they are spilled, served and fetched.
//!
//! A run is a series of blocks, each holding whole [records](super::record):
//!
//! ```text
//! | version: u8 | length: u32 | crc32 of the records: u32 | records |
//! ```
//!
//! The sum is made when the block is filled and checked when it is merged, so it covers every disk and
//! network in between.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use proto::task::Segment;

use super::buffer::Gather;
use super::partition::mix;
use super::record;

const VERSION: u8 = 1;
const HEADER: usize = 9;
/// A block ends with the first record that takes it to this many bytes. A merge holds one of each run.
pub(super) const BLOCK: usize = 64 << 10;
/// Bytes written to the file at once: few system calls, from a buffer that stays cached.
const WRITE: usize = 4 * BLOCK;

/// Appends runs to a file.
pub(crate) struct RunWriter {
    file: Arc<File>,
    buffer: Vec<u8>,
    /// Where the open block's header is in `buffer`, and where its records end.
    block: usize,
    end: usize,
    /// Bytes that have left `buffer`.
    written: u64,
    /// Where the open run starts in the file, and a hash of its blocks' sums.
    run_start: u64,
    digest: u64,
}

impl RunWriter {
    /// Writes to `file`, which must be empty.
    pub fn new(file: File) -> RunWriter {
        RunWriter {
            file: Arc::new(file),
            buffer: Vec::new(),
            block: 0,
            end: HEADER,
            written: 0,
            run_start: 0,
            digest: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.reserve(record::max_size(key, value));
        self.end = record::write(&mut self.buffer, self.end, key, value);
        self.seal_if_full()
    }

    pub fn push_all(&mut self, records: Gather<'_>) -> io::Result<()> {
        for record in records {
            self.reserve(record.len());
            self.buffer[self.end..self.end + record.len()].copy_from_slice(record);
            self.end += record.len();
            self.seal_if_full()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn reserve(&mut self, bytes: usize) {
        if self.end + bytes > self.buffer.len() {
            self.buffer.resize(self.end + bytes + BLOCK, 0);
        }
    }

    #[inline(always)]
    fn seal_if_full(&mut self) -> io::Result<()> {
        if self.end - self.block >= BLOCK { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> io::Result<()> {
        let (header, records) = self.buffer[self.block..self.end].split_at_mut(HEADER);
        let len =
            u32::try_from(records.len()).map_err(|_| io::Error::other("a record is larger than 4 GiB"))?;
        let sum = crc32fast::hash(records);
        header[0] = VERSION;
        header[1..5].copy_from_slice(&len.to_le_bytes());
        header[5..].copy_from_slice(&sum.to_le_bytes());
        self.digest = mix(self.digest, u64::from(len) << 32 | u64::from(sum));
        (self.block, self.end) = (self.end, self.end + HEADER);
        if self.block >= WRITE { self.flush() } else { Ok(()) }
    }

    /// Ends a run, and says where it is in the file.
    pub fn end_run(&mut self) -> io::Result<Segment> {
        if self.end > self.block + HEADER {
            self.seal()?;
        }
        let offset = std::mem::replace(&mut self.run_start, self.written + self.block as u64);
        Ok(Segment {
            offset,
            length: self.run_start - offset,
            checksum: std::mem::take(&mut self.digest) as u32,
        })
    }

    /// Makes the runs that have ended readable. No run may be open.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer[..self.block])?;
        self.written += self.block as u64;
        (self.block, self.end) = (0, HEADER);
        Ok(())
    }

    /// A flushed run of this file.
    pub fn run(&self, Segment { offset, length, .. }: Segment) -> Run<'static> {
        Run { place: Place::File(self.file.clone(), offset..offset + length), map: None }
    }
}

/// A run that has not been read yet, or the rest of one that is being read.
pub(crate) struct Run<'a> {
    pub place: Place<'a>,
    /// The map task that can make it again, if it came through the shuffle.
    pub map: Option<u32>,
}

pub(crate) enum Place<'a> {
    Memory(&'a [u8]),
    File(Arc<File>, Range<u64>),
    /// Opened on the first read, so that only the runs being merged hold descriptors.
    Path(PathBuf, Range<u64>),
    Buffer(Gather<'a>),
}

/// A run could not be read, or was not what had been written.
#[derive(Debug, thiserror::Error)]
#[error("cannot read sorted map output: {cause}")]
pub(crate) struct RunError {
    pub map: Option<u32>,
    cause: io::Error,
}

impl<'a> Run<'a> {
    /// Whether reading it takes a buffer and a descriptor.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.place, Place::File(..) | Place::Path(..))
    }

    /// Puts the next block at the start of `block`, and returns its length: zero at the end of the run.
    pub(super) fn next_block(&mut self, block: &mut Cow<'a, [u8]>) -> Result<usize, RunError> {
        self.place.next_block(block).map_err(|cause| RunError { map: self.map, cause })
    }
}

impl<'a> Place<'a> {
    fn next_block(&mut self, block: &mut Cow<'a, [u8]>) -> io::Result<usize> {
        match self {
            Place::Memory([]) => Ok(0),
            Place::File(_, range) | Place::Path(_, range) if range.is_empty() => Ok(0),
            Place::Memory(rest) => {
                let (header, tail) = rest.split_first_chunk().ok_or_else(damaged)?;
                let (len, sum) = parse_header(header, rest.len() as u64)?;
                // The checksum pulls the block into the cache, just before the merge needs it.
                (*block, *rest) = (Cow::Borrowed(&tail[..len]), &tail[len..]);
                verify(block, sum)
            }
            Place::File(file, range) => {
                let mut header = [0; HEADER];
                file.read_exact_at(&mut header, range.start)?;
                let (len, sum) = parse_header(&header, range.end - range.start)?;
                let buffer = block.to_mut();
                buffer.resize(len, 0);
                file.read_exact_at(buffer, range.start + HEADER as u64)?;
                range.start += (HEADER + len) as u64;
                verify(buffer, sum)
            }
            Place::Path(path, range) => {
                *self = Place::File(Arc::new(File::open(path)?), range.clone());
                self.next_block(block)
            }
            Place::Buffer(records) => {
                let buffer = block.to_mut();
                buffer.clear();
                while buffer.len() < BLOCK
                    && let Some(record) = records.next()
                {
                    buffer.extend_from_slice(record);
                }
                Ok(buffer.len())
            }
        }
    }
}

/// The length and sum of a block, of which at most `available` bytes exist, the header included.
fn parse_header(header: &[u8; HEADER], available: u64) -> io::Result<(usize, u32)> {
    let [version, l0, l1, l2, l3, sum @ ..] = *header;
    let len = u32::from_le_bytes([l0, l1, l2, l3]);
    if version != VERSION || len == 0 || HEADER as u64 + u64::from(len) > available {
        return Err(damaged());
    }
    Ok((len as usize, u32::from_le_bytes(sum)))
}

fn verify(records: &[u8], sum: u32) -> io::Result<usize> {
    if crc32fast::hash(records) == sum { Ok(records.len()) } else { Err(damaged()) }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a block is damaged")
}
