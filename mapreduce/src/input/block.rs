//! A run of whole records, and the iterator over them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use memchr::{memchr, memmem};

use super::{InputFormat, Lines};
use crate::codec::binary;

/// Whole records from one file, usually a few hundred kilobytes of them.
#[derive(Debug, Clone)]
pub struct Block {
    pub(super) path: Arc<str>,
    pub(super) format: Arc<InputFormat>,
    /// The offset of the first record.
    pub(super) offset: u64,
    /// The offset just past `data`. A byte order mark lies between `offset` and `data`.
    pub(super) end: u64,
    pub(super) data: Bytes,
    /// The number of records, if `data` is already what [`Block::text`] gives.
    pub(super) plain_lines: Option<u64>,
}

/// One input record, borrowed from its [`Block`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// Where the record starts in its file, after any decompression.
    pub offset: u64,
    /// Empty unless the format [has keys](InputFormat::has_keys).
    pub key: &'a [u8],
    /// The record without its key and terminator.
    pub value: &'a [u8],
}

impl Block {
    /// A block of records that are already in memory.
    pub fn new(path: &str, format: InputFormat, data: impl Into<Bytes>) -> Self {
        let data = data.into();
        Self::at(path.into(), Arc::new(format), 0..data.len() as u64, data)
    }

    /// The block that `data` makes, where `span` is its place in the file.
    pub(super) fn at(path: Arc<str>, format: Arc<InputFormat>, span: Range<u64>, data: Bytes) -> Self {
        let is_plain = matches!(*format, InputFormat::Lines | InputFormat::NLines(_))
            && data.ends_with(b"\n")
            && memchr(b'\r', &data).is_none();
        let plain_lines = is_plain.then(|| bytecount::count(&data, b'\n') as u64);
        Self { path, format, offset: span.start, end: span.end, data, plain_lines }
    }

    /// The file that the records come from.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// How the bytes divide into records.
    pub fn format(&self) -> &InputFormat {
        &self.format
    }

    /// The offset of the first record.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The records as they are stored, terminators included.
    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The records, in order.
    #[inline]
    pub fn records(&self) -> Records<'_> {
        let lines = |separator| Layout::Lines { lines: Lines::new(&self.data), separator };
        let other = |kind| Layout::Other { rest: &self.data, kind };
        let layout = match &*self.format {
            InputFormat::Lines | InputFormat::NLines(_) => lines(None),
            InputFormat::KeyValueLines { separator } => lines(Some(*separator)),
            InputFormat::Delimited(delimiter) => {
                other(Kind::Delimited(Box::new(memmem::Finder::new(delimiter))))
            }
            InputFormat::FixedLength(length) => other(Kind::Fixed(*length)),
            InputFormat::WholeFile => other(Kind::WholeFile(Some(&self.path))),
            InputFormat::Binary | InputFormat::SequenceFile { .. } => other(Kind::Binary),
        };
        Records { offset: self.offset, end: self.end, layout }
    }

    /// Whether the stored bytes are already what [`Self::text`] gives.
    pub fn is_plain_lines(&self) -> bool {
        self.plain_lines.is_some()
    }

    /// The records as lines that each end with LF: `value`, or `key\tvalue` if the format has
    /// keys. `scratch` is used only if the stored bytes are in another form.
    pub fn text<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.is_plain_lines() {
            return &self.data;
        }
        scratch.clear();
        let has_keys = self.format.has_keys();
        for record in self.records() {
            if has_keys {
                scratch.extend_from_slice(record.key);
                scratch.push(b'\t');
            }
            scratch.extend_from_slice(record.value);
            scratch.push(b'\n');
        }
        scratch
    }

    /// The number of records.
    pub fn count(&self) -> u64 {
        self.plain_lines.unwrap_or_else(|| self.records().count() as u64)
    }

    /// The block of the records with these numbers, counted from 0.
    pub fn slice(&self, numbers: Range<u64>) -> Self {
        if *self.format == InputFormat::WholeFile {
            // A whole file is a record even when it is empty, so no bytes must mean another format.
            return if numbers.contains(&0) {
                self.clone()
            } else {
                Self::new(&self.path, InputFormat::Lines, "")
            };
        }
        let mut records = self.records();
        let mut pass = |count: u64| {
            records.by_ref().take(count as usize).for_each(drop);
            (records.offset, self.data.len() - records.layout.remaining())
        };
        let (offset, from) = pass(numbers.start);
        let (end, to) = pass(numbers.end.saturating_sub(numbers.start));
        Self::at(self.path.clone(), self.format.clone(), offset..end, self.data.slice(from..to))
    }
}

/// The records of a [`Block`].
pub struct Records<'a> {
    offset: u64,
    end: u64,
    layout: Layout<'a>,
}

enum Layout<'a> {
    Lines { lines: Lines<'a>, separator: Option<u8> },
    Other { rest: &'a [u8], kind: Kind<'a> },
}

enum Kind<'a> {
    Delimited(Box<memmem::Finder<'a>>),
    Fixed(usize),
    WholeFile(Option<&'a str>),
    Binary,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let (key, value) = match &mut self.layout {
            Layout::Lines { lines, separator: None } => (&[][..], lines.next()?),
            Layout::Lines { lines, separator: Some(separator) } => {
                let line = lines.next()?;
                memchr(*separator, line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]))
            }
            Layout::Other { rest, kind } => kind.pop(rest)?,
        };
        let offset = std::mem::replace(&mut self.offset, self.end - self.layout.remaining() as u64);
        Some(Record { offset, key, value })
    }
}

impl Layout<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        match self {
            Self::Lines { lines, .. } => lines.rest().len(),
            Self::Other { rest, .. } => rest.len(),
        }
    }
}

impl<'a> Kind<'a> {
    /// Takes the first key and value off `rest`.
    fn pop(&mut self, rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        Some(match self {
            Self::WholeFile(path) => (path.take()?.as_bytes(), std::mem::take(rest)),
            Self::Delimited(_) if rest.is_empty() => return None,
            Self::Delimited(delimiter) => {
                let end = delimiter.find(rest).unwrap_or(rest.len());
                let value = &rest[..end];
                *rest = rest.get(end + delimiter.needle().len()..).unwrap_or_default();
                (&[], value)
            }
            Self::Fixed(length) => (&[], rest.split_off(..*length)?),
            Self::Binary => binary::pop_record(rest)?,
        })
    }
}
