//! The sort buffer: records and their entries in one slab of fixed size.
//!
//! ```text
//! | records →      | room for the sort's scratch copy of the entries |      ← entries |
//! ```
//!
//! Appending only copies the record. Entries are made a batch at a time, while the records are still cached.

use super::memory::{CACHE_LINE, Slab, prefetch};
use super::partition::{BadPartition, Router, checked};
use super::radix::{self, AHEAD, Entry, offset_of, partition_of};
use super::record::{self, Span};
use super::symbol::symbol;

/// Bytes that each record needs besides its own: an entry and its scratch copy.
const OVERHEAD: usize = 2 * size_of::<Entry>();
/// Bytes of the budget filled between two rounds of indexing: well inside the second-level cache.
const BATCH: usize = 64 << 10;
/// The largest buffer, in bytes: entries hold 32-bit offsets.
const MAX_SIZE: usize = u32::MAX as usize;

pub(crate) struct SortBuffer {
    slab: Slab,
    router: Router,
    /// Where the records end, and how many there are.
    end: usize,
    count: usize,
    /// The same, for those that have entries.
    indexed_end: usize,
    indexed_count: usize,
    /// How much may be used before [`SortBuffer::make_room`] is due.
    mark: usize,
}

impl SortBuffer {
    pub fn new(size: usize, router: Router) -> SortBuffer {
        let slab = Slab::new(Self::slab_size(size));
        SortBuffer { slab, router, end: 0, count: 0, indexed_end: 0, indexed_count: 0, mark: 0 }
    }

    /// The slab that a buffer of `size` bytes uses.
    pub fn slab_size(size: usize) -> usize {
        size.min(MAX_SIZE) / OVERHEAD * OVERHEAD
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    pub fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn used_with(&self, key: &[u8], value: &[u8]) -> usize {
        self.end + record::max_size(key, value) + (self.count + 1) * OVERHEAD
    }

    /// Appends a record, or returns false if [`SortBuffer::make_room`] must be called first.
    #[inline(always)]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> bool {
        if self.used_with(key, value) > self.mark {
            return false;
        }
        self.end = record::write(&mut self.slab, self.end, key, value);
        self.count += 1;
        true
    }

    /// Lets the next [`SortBuffer::push`] take this record, if the buffer can hold it at all.
    pub fn make_room(&mut self, key: &[u8], value: &[u8]) -> Result<(), BadPartition> {
        self.mark = (self.used_with(key, value) + BATCH).min(self.slab.len());
        self.index()
    }

    fn index(&mut self) -> Result<(), BadPartition> {
        let entries_end = self.slab.len() - self.indexed_count * size_of::<Entry>();
        let entries_start = self.slab.len() - self.count * size_of::<Entry>();
        let (records, entries) = self.slab[..entries_end].split_at_mut(entries_start);
        let batch = Unindexed { records, start: self.indexed_end, entries: entries.as_chunks_mut().0 };
        (self.indexed_end, self.indexed_count) = (self.end, self.count);
        match &self.router {
            Router::Each { partitioner, partitions } => partitioner.index(batch, *partitions),
            Router::Ranges(_) => batch.index(1, |_, _| 0),
        }
    }

    /// Sorts the records by partition and key, and leaves the buffer empty for when the result is dropped.
    pub fn drain(&mut self) -> Result<SortedBuffer<'_>, BadPartition> {
        self.index()?;
        let count = self.count;
        (self.end, self.count, self.indexed_end, self.indexed_count, self.mark) = (0, 0, 0, 0, 0);
        let entries_start = self.slab.len() - count * OVERHEAD;
        let (records, entries) = self.slab.split_at_mut(entries_start);
        let (scratch, entries) = entries.as_chunks_mut().0.split_at_mut(count);
        entries.reverse();
        match &self.router {
            Router::Ranges(bounds) => {
                radix::sort(records, entries, scratch);
                let key = |entry: &Entry| Span::at(records, offset_of(entry)).key(records);
                let cuts = bounds.iter().map(|bound| entries.partition_point(|e| key(e) < bound.as_slice()));
                let ends = cuts.chain([count]).map(|end| end as u32).collect();
                Ok(SortedBuffer { records, entries, ends })
            }
            Router::Each { partitions, .. } => {
                let mut ends = vec![0; *partitions as usize];
                radix::scatter(entries, scratch, &mut ends, partition_of);
                let mut start = 0;
                for end in ends.iter().map(|end| *end as usize) {
                    radix::sort(records, &mut scratch[start..end], entries);
                    start = end;
                }
                Ok(SortedBuffer { records, entries: scratch, ends })
            }
        }
    }
}

/// Records that have no entries yet.
pub struct Unindexed<'a> {
    records: &'a [u8],
    start: usize,
    entries: &'a mut [Entry],
}

impl Unindexed<'_> {
    #[inline(always)]
    pub(super) fn index(
        self,
        partitions: u32,
        route: impl Fn(&[u8], &[u8]) -> u32,
    ) -> Result<(), BadPartition> {
        let (records, mut offset) = (self.records, self.start);
        for entry in self.entries.iter_mut().rev() {
            let span = Span::at(records, offset);
            let partition = checked(route(span.key(records), span.value(records)), partitions)?;
            *entry = radix::entry(symbol(records, span.key, span.value), offset, partition);
            offset = span.end;
        }
        Ok(())
    }
}

/// A buffer's records, in order of partition and key.
pub(crate) struct SortedBuffer<'a> {
    records: &'a [u8],
    entries: &'a [Entry],
    /// Where each partition's entries end.
    ends: Vec<u32>,
}

impl<'a> SortedBuffer<'a> {
    pub fn all(&self) -> Gather<'a> {
        Gather { records: self.records, entries: self.entries }
    }

    pub fn partitions(&self) -> impl Iterator<Item = Gather<'a>> {
        self.ends.iter().scan(0, |start, end| {
            let entries = &self.entries[std::mem::replace(start, *end as usize)..*end as usize];
            Some(Gather { records: self.records, entries })
        })
    }
}

/// Whole encoded records in sorted order, prefetched ahead of the reader.
pub(crate) struct Gather<'a> {
    records: &'a [u8],
    entries: &'a [Entry],
}

impl<'a> Iterator for Gather<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if let Some(ahead) = self.entries.get(AHEAD) {
            for line in 0..3 {
                prefetch(self.records, offset_of(ahead) + line * CACHE_LINE);
            }
        }
        let offset = offset_of(self.entries.split_off_first()?);
        Some(&self.records[offset..Span::at(self.records, offset).end])
    }
}
