//! Finds the boundaries between records in a run of bytes.
//!
//! Two tasks that share a file never talk to each other, yet must agree on where one stops and
//! the other starts. Both ask [`Framing::boundary_after`] about the same offset, and its answer
//! depends only on the bytes from [`Framing::lookbehind`] before that offset onwards.

use memchr::{memchr2, memmem, memrchr2};

use super::InputFormat;
use crate::codec::binary::FRAME_END;
use crate::codec::sequence::Header;

#[derive(Clone, Copy)]
pub(super) enum Framing<'a> {
    Lines,
    Delimited(&'a [u8]),
    Fixed(usize),
    /// The file is one record.
    None,
}

impl<'a> Framing<'a> {
    pub fn of(format: &'a InputFormat, header: Option<&'a Header>) -> Self {
        match format {
            InputFormat::Lines | InputFormat::KeyValueLines { .. } | InputFormat::NLines(_) => Self::Lines,
            InputFormat::Delimited(delimiter) => Self::Delimited(delimiter),
            InputFormat::Binary => Self::Delimited(FRAME_END),
            InputFormat::FixedLength(length) => Self::Fixed(*length),
            InputFormat::SequenceFile { .. } => {
                header.map_or(Self::None, |header| Self::Delimited(header.sync()))
            }
            InputFormat::WholeFile => Self::None,
        }
    }

    /// The most bytes that one terminator takes.
    pub fn terminator_length(self) -> usize {
        match self {
            Self::Lines => 2,
            Self::Delimited(delimiter) => delimiter.len(),
            Self::Fixed(_) | Self::None => 0,
        }
    }

    /// How many bytes before the file offset `offset` are needed to find the boundary after it.
    pub fn lookbehind(self, offset: u64) -> u64 {
        match self {
            Self::Lines | Self::None => 0,
            Self::Delimited(delimiter) => offset.min(delimiter.len() as u64 - 1),
            Self::Fixed(length) => offset % length as u64,
        }
    }

    /// The end of the first terminator that starts at or after `position`.
    pub fn boundary_after(self, data: &[u8], position: usize) -> Option<usize> {
        match self {
            Self::Lines => {
                let found = position + memchr2(b'\n', b'\r', data.get(position..)?)?;
                // A CR at the very end may be half of a CRLF.
                let is_crlf = data[found] == b'\r' && *data.get(found + 1)? == b'\n';
                Some(found + 1 + usize::from(is_crlf))
            }
            Self::Delimited(delimiter) => {
                let mut from = position;
                loop {
                    let found = from + memmem::find(data.get(from..)?, delimiter)?;
                    if is_unambiguous(data, found, delimiter) {
                        return Some(found + delimiter.len());
                    }
                    from = found + 1;
                }
            }
            Self::Fixed(length) => Some((position / length + 1) * length).filter(|&end| end <= data.len()),
            Self::None => None,
        }
    }

    /// The last boundary in `data` that is at or after `position`, and after the start.
    pub fn last_boundary(self, data: &[u8], position: usize) -> Option<usize> {
        let from = position.saturating_sub(self.terminator_length());
        let boundary = match self {
            Self::Lines => {
                let settled = data.strip_suffix(b"\r").unwrap_or(data);
                from + memrchr2(b'\n', b'\r', settled.get(from..)?)? + 1
            }
            Self::Delimited(delimiter) => {
                let mut to = data.len();
                loop {
                    let found = from + memmem::rfind(data.get(from..to)?, delimiter)?;
                    if is_unambiguous(data, found, delimiter) {
                        break found + delimiter.len();
                    }
                    to = found + delimiter.len() - 1;
                }
            }
            Self::Fixed(length) => data.len() - data.len() % length,
            Self::None => return None,
        };
        (boundary >= position.max(1)).then_some(boundary)
    }
}

/// Whether no earlier occurrence overlaps the one at `found`. In `\n\n\n`, which two bytes are
/// the delimiter `\n\n` depends on where reading began, so tasks meet only where it cannot.
fn is_unambiguous(data: &[u8], found: usize, delimiter: &[u8]) -> bool {
    let overlap = delimiter.len() - 1;
    memmem::find(&data[found.saturating_sub(overlap)..found + overlap], delimiter).is_none()
}
