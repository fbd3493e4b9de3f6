//! A stable sort of fixed-width entries by the keys that they point to.
//!
//! Entries carry one [symbol](super::symbol) of their key, and are divided by its highest differing bits
//! until the groups are small. Only entries whose symbols tie go back to the records, to load the next
//! symbol after whatever prefix they all share. So each byte of a key is examined only a few times.

use std::ops::Range;

use super::memory::prefetch;
use super::record::Span;
use super::symbol::{WIDTH, goes_on, shared_prefix, symbol};

/// A `u128` in native byte order: symbol (64 bits), record offset (32), partition (32). It is kept as bytes
/// so that entries and records can share one slab.
pub(super) type Entry = [u8; 16];

/// Groups up to this size are sorted by insertion.
const SMALL: usize = 24;
/// Ties among up to this many entries are broken by comparing their keys outright.
const FEW: usize = 4;
/// The widest digit, in bits: its counts and write positions still fit the first two caches.
const MAX_DIGIT: u32 = 12;
/// How many entries ahead a record is prefetched: about one memory latency of work.
pub(super) const AHEAD: usize = 16;

#[inline(always)]
pub(super) fn entry(symbol: u64, offset: usize, partition: u32) -> Entry {
    (u128::from(symbol) << 64 | (offset as u128) << 32 | u128::from(partition)).to_ne_bytes()
}

#[inline(always)]
fn rank(entry: &Entry) -> u128 {
    u128::from_ne_bytes(*entry)
}

#[inline(always)]
fn symbol_of(entry: &Entry) -> u64 {
    (rank(entry) >> 64) as u64
}

#[inline(always)]
pub(super) fn offset_of(entry: &Entry) -> usize {
    (rank(entry) >> 32) as u32 as usize
}

#[inline(always)]
pub(super) fn partition_of(entry: &Entry) -> usize {
    rank(entry) as u32 as usize
}

/// Moves `from` into `to` in order of `bucket`, stably. `ends` has a zero for each bucket, and is left
/// holding where each one ends.
#[inline(always)]
pub(super) fn scatter(from: &[Entry], to: &mut [Entry], ends: &mut [u32], bucket: impl Fn(&Entry) -> usize) {
    for entry in from {
        ends[bucket(entry)] += 1;
    }
    let mut start = 0;
    for end in ends.iter_mut() {
        start += std::mem::replace(end, start);
    }
    for entry in from {
        let end = &mut ends[bucket(entry)];
        to[*end as usize] = *entry;
        *end += 1;
    }
}

/// Sorts `entries`, which are in offset order and hold their keys' first symbols. `scratch` is as long.
pub(super) fn sort(records: &[u8], entries: &mut [Entry], scratch: &mut [Entry]) {
    // Logs and earlier jobs' output often are in order, and other input shows within a few keys that it is not.
    if entries.is_sorted_by_key(|entry| Span::at(records, offset_of(entry)).key(records)) {
        return;
    }
    let unsorted = vec![(0..entries.len(), 0)];
    let mut sorter = Sorter { records, entries, scratch, unsorted };
    let mut ends = Vec::new();
    while let Some((group, depth)) = sorter.unsorted.pop() {
        if group.len() <= SMALL {
            sorter.finish(group, depth);
        } else {
            sorter.divide(group, depth, &mut ends);
        }
    }
}

struct Sorter<'a> {
    records: &'a [u8],
    entries: &'a mut [Entry],
    scratch: &'a mut [Entry],
    /// Groups still to sort, each with the offset in the key of the symbols that its entries hold.
    unsorted: Vec<(Range<usize>, usize)>,
}

impl Sorter<'_> {
    fn divide(&mut self, group: Range<usize>, depth: usize, ends: &mut Vec<u32>) {
        let entries = &mut self.entries[group.clone()];
        let first = symbol_of(&entries[0]);
        let differing = entries.iter().fold(0, |bits, entry| bits | (symbol_of(entry) ^ first));
        if differing == 0 {
            return self.break_tie(group, depth);
        }
        let bits = (entries.len().ilog2() + 2).min(MAX_DIGIT);
        let shift = (differing.ilog2() + 1).saturating_sub(bits);
        let mask = (1 << bits) - 1;
        ends.clear();
        ends.resize(mask + 1, 0);
        let scratch = &mut self.scratch[..entries.len()];
        scatter(entries, scratch, ends, |entry| (symbol_of(entry) >> shift) as usize & mask);
        entries.copy_from_slice(scratch);

        // Neighbouring small buckets are finished together: no entry moves out of its own.
        let (mut small_start, mut start) = (group.start, group.start);
        for end in ends.iter().map(|end| group.start + *end as usize) {
            if end - start > SMALL {
                self.finish(small_start..start, depth);
                self.unsorted.push((start..end, depth));
                small_start = end;
            }
            start = end;
        }
        self.finish(small_start..group.end, depth);
    }

    /// Sorts entries that are each within [`SMALL`] places of where they belong.
    fn finish(&mut self, group: Range<usize>, depth: usize) {
        let entries = &mut self.entries[group.clone()];
        for next in 1..entries.len() {
            let (moving, mut place) = (entries[next], next);
            while place > 0 && rank(&entries[place - 1]) > rank(&moving) {
                entries[place] = entries[place - 1];
                place -= 1;
            }
            entries[place] = moving;
        }
        let mut start = group.start;
        while start + 1 < group.end {
            let tied = symbol_of(&self.entries[start]);
            let len = self.entries[start..group.end].iter().take_while(|e| symbol_of(e) == tied).count();
            if len > 1 {
                self.break_tie(start..start + len, depth);
            }
            start += len;
        }
    }

    /// Gives entries with equal symbols their next ones, unless their keys have ended.
    fn break_tie(&mut self, group: Range<usize>, depth: usize) {
        let (records, entries) = (self.records, &mut self.entries[group.clone()]);
        if !goes_on(symbol_of(&entries[0])) {
            return;
        }
        let mut depth = depth + WIDTH;
        let touch = |entry: &Entry, depth| {
            prefetch(records, offset_of(entry));
            prefetch(records, offset_of(entry) + depth + WIDTH);
        };
        entries.iter().take(AHEAD).for_each(|entry| touch(entry, depth));

        let rest = |entry: &Entry| &Span::at(records, offset_of(entry)).key(records)[depth..];
        if entries.len() <= FEW {
            return entries.sort_by_key(rest);
        }
        let mut shared = rest(&entries[0]);
        for (index, entry) in entries.iter().enumerate().skip(1) {
            entries.get(index + AHEAD).inspect(|ahead| touch(ahead, depth));
            shared = &shared[..shared_prefix(shared, rest(entry))];
            if shared.len() < WIDTH {
                // Too little to be worth the rest of this pass.
                shared = &[];
                break;
            }
        }
        depth += shared.len();

        for index in 0..entries.len() {
            entries.get(index + AHEAD).inspect(|ahead| touch(ahead, depth));
            let offset = offset_of(&entries[index]);
            let span = Span::at(records, offset);
            entries[index] = entry(symbol(records, span.key + depth, span.value), offset, 0);
        }
        self.unsorted.push((group, depth));
    }
}
