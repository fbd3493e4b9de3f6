//! How records become a script's lines, and its lines become records.

use memchr::{memchr, memmem};

use super::key_fields::KeyFields;
use crate::Result;
use crate::input::{Block, Lines};
use crate::output::RecordWriter;
use crate::raw::Collector;

/// What a script reads for each record.
pub(super) enum Joiner {
    Key,
    Value,
    /// The key, this separator and the value.
    Both(Vec<u8>),
}

impl Joiner {
    #[inline]
    pub fn push_line(&self, key: &[u8], value: &[u8], text: &mut Vec<u8>) {
        match self {
            Self::Key => text.extend_from_slice(key),
            Self::Value => text.extend_from_slice(value),
            Self::Both(separator) => {
                text.extend_from_slice(key);
                separator.iter().for_each(|&byte| text.push(byte));
                text.extend_from_slice(value);
            }
        }
        text.push(b'\n');
    }
}

/// Where the key ends in a line that a script prints. Without that separator, the line is all key.
pub(super) enum Splitter {
    KeyOnly,
    FirstByte(u8),
    Nth(Box<memmem::Finder<'static>>, usize),
}

impl Splitter {
    #[inline]
    fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let separator = match self {
            Self::KeyOnly => None,
            Self::FirstByte(byte) => memchr(*byte, line).map(|at| (at, 1)),
            Self::Nth(finder, n) => finder.find_iter(line).nth(n - 1).map(|at| (at, finder.needle().len())),
        };
        separator.map_or((line, &[]), |(at, length)| (&line[..at], &line[at + length..]))
    }

    /// Emits each line of `text`.
    pub fn emit_lines(&self, text: &[u8], out: &mut Destination<'_>) -> Result<()> {
        Lines::new(text).map(|line| self.split(line)).try_for_each(|(key, value)| out.emit(key, value))
    }
}

/// Where a stage's records go.
pub(super) enum Destination<'a> {
    Shuffle(&'a mut Collector),
    /// Under a comparator the engine's key is the sort key and then the real key, whose length
    /// ends the value.
    Ordered {
        collector: &'a mut Collector,
        order: &'a KeyFields,
        scratch: Vec<u8>,
    },
    File(&'a mut RecordWriter),
    KeysToFile(&'a mut RecordWriter),
    Nowhere,
}

impl<'a> Destination<'a> {
    pub fn shuffle(collector: &'a mut Collector, order: Option<&'a KeyFields>) -> Self {
        match order {
            Some(order) => Self::Ordered { collector, order, scratch: Vec::new() },
            None => Self::Shuffle(collector),
        }
    }

    /// For records that `origin` made.
    pub fn file(writer: &'a mut RecordWriter, origin: &Splitter) -> Self {
        if matches!(origin, Splitter::KeyOnly) { Self::KeysToFile(writer) } else { Self::File(writer) }
    }

    #[inline]
    pub fn emit(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match self {
            Self::Shuffle(collector) => collector.emit(key, value)?,
            Self::Ordered { collector, order, scratch } => {
                scratch.clear();
                order.push_sort_key(key, scratch);
                scratch.extend_from_slice(key);
                let value_start = scratch.len();
                scratch.extend_from_slice(value);
                scratch.extend((key.len() as u32).to_le_bytes());
                collector.emit(&scratch[..value_start], &scratch[value_start..])?;
            }
            Self::File(writer) => writer.write(key, value)?,
            Self::KeysToFile(writer) => writer.write_line(key)?,
            Self::Nowhere => {}
        }
        Ok(())
    }
}

/// The key and value that [`Destination::shuffle`] was given for one of the engine's records.
#[inline]
pub(super) fn original<'a>((key, value): (&'a [u8], &'a [u8]), ordered: bool) -> (&'a [u8], &'a [u8]) {
    match value.split_last_chunk() {
        Some((value, length)) if ordered => (&key[key.len() - u32::from_le_bytes(*length) as usize..], value),
        _ => (key, value),
    }
}

/// The texts between which `StreamXmlRecordReader` finds records.
pub(super) struct XmlMarks {
    pub begin: Vec<u8>,
    pub end: Vec<u8>,
}

impl XmlMarks {
    /// Each stretch of the block from a `begin` through the next `end`.
    pub fn records<'a>(&'a self, block: &'a Block) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = &block.bytes()[..];
        std::iter::from_fn(move || {
            rest = &rest[memmem::find(rest, &self.begin)?..];
            let length = memmem::find(rest, &self.end)? + self.end.len();
            rest.split_off(..length)
        })
    }
}
