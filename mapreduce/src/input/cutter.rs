//! Cuts a stream of buffers into runs of whole records.
//!
//! Records inside one buffer are handed on without a copy. Only a record that straddles two
//! buffers is copied, together with a few of its neighbours.

use std::io;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::framing::Framing;
use super::source::Source;

/// The longest record, in bytes. It bounds a task's memory when a file has no line ends.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

/// The fewest bytes copied at a time to complete a straddling record: enough for a usual line.
const JOIN_BYTES: usize = 1 << 10;

/// The records whose first byte is at an offset `p` with `after < p <= through`.
///
/// This is Hadoop's rule. A task skips through the first terminator at or after `after`, and
/// reads through the first one at or after `through`, so adjacent windows share no record and
/// miss none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Window {
    /// `None` starts with the file's first record.
    pub after: Option<u64>,
    /// `None` ends with the file's last record.
    pub through: Option<u64>,
}

impl Window {
    /// Every record of a file.
    pub const ALL: Self = Self { after: None, through: None };

    /// The offset of the first byte that must be read.
    pub fn first_needed(self, framing: Framing) -> u64 {
        self.after.map_or(0, |after| after - framing.lookbehind(after))
    }
}

pub(super) struct Cutter {
    source: Box<dyn Source>,
    /// Taken from the source and not yet handed on.
    rest: Bytes,
    /// The offset of the next run.
    offset: u64,
    window: Window,
    finished: bool,
}

impl Cutter {
    /// `source` starts at `offset`, which is at most [`Window::first_needed`].
    pub fn new(source: Box<dyn Source>, offset: u64, window: Window) -> Self {
        Self { source, rest: Bytes::new(), offset, window, finished: false }
    }

    /// Where the next run starts, or where reading failed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next run and its offset.
    pub fn next(&mut self, framing: Framing) -> io::Result<Option<(u64, Bytes)>> {
        // How many bytes at the start of `rest` are only there to be looked back at.
        let mut context = 0;
        if let Some(after) = self.window.after {
            let skipped = self.skip_to_record_after(framing, after)?;
            self.window.after = None;
            // So near its end, the window needs the skipped delimiter to see what the next one sees.
            if let (Framing::Delimited(delimiter), Some(through)) = (framing, self.window.through)
                && self.offset.abs_diff(through) < delimiter.len() as u64
                && skipped.ends_with(delimiter)
                && !self.finished
            {
                context = delimiter.len();
                self.rest = [delimiter, &self.rest].concat().into();
                self.offset -= context as u64;
            }
        }
        if self.finished || self.window.through.is_some_and(|through| self.offset > through) {
            return Ok(None);
        }
        let stop = self.window.through.map(|through| (through - self.offset) as usize);
        let run = self.take(|data, searched| cut(framing, data, searched, stop))?;
        let offset = self.offset + context as u64;
        self.offset += run.len() as u64;
        Ok((run.len() > context).then(|| (offset, run.slice(context..))))
    }

    /// Moves to the first record that starts after the offset `after`, and returns what it passed.
    pub fn skip_to_record_after(&mut self, framing: Framing, after: u64) -> io::Result<Bytes> {
        let first_needed = after - framing.lookbehind(after);
        while self.offset < first_needed && self.refill()? {
            let count = self.rest.len().min((first_needed - self.offset) as usize);
            self.rest.advance(count);
            self.offset += count as u64;
        }
        let position = (after - first_needed) as usize;
        // Past this many bytes, the record that is being skipped covers the whole window.
        let window_end = self.window.through.map(|through| through.saturating_sub(first_needed) as usize);
        let hopeless = window_end.map(|end| end + framing.terminator_length());
        let skipped = self.take(|data, searched| {
            let from = position.max(searched.saturating_sub(framing.terminator_length()));
            framing
                .boundary_after(data, from)
                .or(hopeless.filter(|&end| data.len() > end).map(|_| data.len()))
        })?;
        self.offset += skipped.len() as u64;
        Ok(skipped)
    }

    /// Takes bytes up to the point that `find` names, or to the end of the source. `find` is also
    /// told how many of the bytes it has seen before, and must not name a point inside those.
    fn take(&mut self, find: impl Fn(&[u8], usize) -> Option<usize>) -> io::Result<Bytes> {
        self.refill()?;
        if let Some(end) = find(&self.rest, 0) {
            return Ok(self.rest.split_to(end));
        }
        let mut joined = Vec::from(&std::mem::take(&mut self.rest)[..]);
        while self.refill()? {
            let searched = joined.len();
            let step = self.rest.len().min(searched.max(JOIN_BYTES));
            joined.extend_from_slice(&self.rest[..step]);
            if let Some(end) = find(&joined, searched) {
                self.rest.advance(end - searched);
                joined.truncate(end);
                break;
            }
            self.rest.advance(step);
            if joined.len() > MAX_RECORD_BYTES {
                let cause = format!("a record is longer than {} MiB", MAX_RECORD_BYTES >> 20);
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
        }
        Ok(joined.into())
    }

    /// Whether there are bytes in `rest`.
    fn refill(&mut self) -> io::Result<bool> {
        while self.rest.is_empty() && !self.finished {
            match self.source.next()? {
                Some(buffer) => self.rest = buffer,
                None => self.finished = true,
            }
        }
        Ok(!self.rest.is_empty())
    }
}

/// Where to end a run that starts at `data[0]`, given that the window ends at `stop`.
fn cut(framing: Framing, data: &[u8], searched: usize, stop: Option<usize>) -> Option<usize> {
    let Some(stop) = stop else { return framing.last_boundary(data, searched) };
    let margin = framing.terminator_length();
    if data.len() + margin <= stop {
        return framing.last_boundary(data, searched);
    }
    // The last run keeps the bytes just before `stop`, so that it sees what the next window sees.
    framing.boundary_after(data, stop.max(searched.saturating_sub(margin)))
}
