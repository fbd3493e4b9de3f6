//! Combining by folding each value into its key's slot of a hash table, before anything is sorted.
//!
//! Records are queued in small batches, so that their slots can be prefetched well before they are probed.
//! Keys of up to 15 bytes live in their slots; longer ones in an arena, behind their hash. The table is
//! emptied into the [`Collector`] when it is full. If it has folded little by then, or almost nothing
//! at an earlier review, it is bypassed for a while. All of these choices depend on counts alone, never on
//! the hash seed, so a task's output is always the same.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::collector::Collector;
use super::memory::{keep_table, prefer_huge_pages, prefetch, take_table};
use super::tag::Tag;
use crate::{Data, Result};

/// Records in a batch: with their keys, they fit the first-level cache.
const BATCH: usize = 256;
/// Bytes of long keys after which a batch is folded early.
const BATCH_KEY_BYTES: usize = 64 << 10;
/// How many records ahead a slot is prefetched.
const AHEAD: usize = 24;
/// Slots in a new table. Small jobs stay in the cache, and large ones soon grow it.
const FIRST_SLOTS: usize = 1 << 12;
/// How many times larger a table grows: each step touches fresh memory, and moves every key.
const GROWTH: usize = 4;
/// A full table that saved less than one record in this many is not worth its cost.
const LEAST_GAIN: u64 = 5;
/// Keys at which the first review is due. Each later one is [`GROWTH`] times further on.
const FIRST_REVIEW: usize = 1 << 13;
/// What a review asks for. Among evenly drawn keys the gain grows with the table, so a table that passes
/// will be worth its cost two reviews on.
const LEAST_EARLY_GAIN: u64 = LEAST_GAIN * (GROWTH * GROWTH) as u64;
/// How many times as many records as it took in then bypass it, before it is tried again.
const BYPASS_FACTOR: u64 = 8;

/// Aligned so that the usual slot never straddles two cache lines.
#[repr(align(32))]
struct Slot<V> {
    tag: Tag,
    value: Option<V>,
}

struct Queued<V> {
    tag: Tag,
    hash: usize,
    value: V,
}

/// The table, and the batch that is waiting to be folded into it.
pub(crate) struct Table<V> {
    slots: Vec<Slot<V>>,
    long_keys: Vec<u8>,
    keys: usize,
    seed: Tag,
    batch: Vec<Queued<V>>,
    batch_keys: Vec<u8>,
}

/// [`Table::fold_batch`] with a job's own function compiled in.
pub(crate) type FoldBatch<V> = dyn Fn(&mut Table<V>);

impl<V> Table<V> {
    /// The table must have room for every key of the batch, and one more.
    pub fn fold_batch(&mut self, fold: &impl Fn(&mut V, V)) {
        let Table { slots, long_keys, keys, batch, batch_keys, .. } = self;
        let slots = slots.as_mut_slice();
        let mask = slots.len() - 1;
        batch.iter().take(AHEAD).for_each(|queued| prefetch(slots, queued.hash & mask));
        let mut batch = batch.drain(..);
        while let Some(Queued { tag, hash, value }) = batch.next() {
            if let Some(ahead) = batch.as_slice().get(AHEAD - 1) {
                prefetch(slots, ahead.hash & mask);
            }
            if !batch_keys.is_empty()
                && let Some(ahead) = batch.as_slice().get(AHEAD / 2)
            {
                // That slot has arrived by now, and says where its key is.
                prefetch(long_keys, slots[ahead.hash & mask].tag.arena_offset());
            }
            let is_same = |known: Tag| match tag.is_long() {
                false => known == tag,
                true => {
                    known.0 == tag.0
                        && known.is_long()
                        && known.long_key(long_keys) == tag.long_key(batch_keys)
                }
            };
            let mut index = hash & mask;
            while !is_same(slots[index].tag) && slots[index].value.is_some() {
                index = (index + 1) & mask;
            }
            match &mut slots[index].value {
                Some(total) => fold(total, value),
                None => {
                    let tag = if tag.is_long() {
                        Tag::long(tag.0, tag.long_key(batch_keys), long_keys)
                    } else {
                        tag
                    };
                    slots[index] = Slot { tag, value: Some(value) };
                    *keys += 1;
                }
            }
        }
        batch_keys.clear();
    }

    fn resize(&mut self, len: usize) {
        let mut slots = Vec::with_capacity(len);
        prefer_huge_pages(slots.spare_capacity_mut());
        slots.resize_with(len, || Slot { tag: Tag::default(), value: None });
        for slot in self.slots.drain(..).filter(|slot| slot.value.is_some()) {
            let mut index = slot.tag.hash(self.seed) & (len - 1);
            while slots[index].value.is_some() {
                index = (index + 1) & (len - 1);
            }
            slots[index] = slot;
        }
        self.slots = slots;
    }
}

/// The keys that a table of `slots` may hold between batches. Frequent keys come early and so are found at
/// the first probe, even when it is this full.
fn capacity(slots: usize) -> usize {
    slots / 4 * 3
}

/// Folds the records of one map on their way to its [`Collector`].
pub(crate) struct Folder<'a, V> {
    table: Table<V>,
    fold_batch: &'a FoldBatch<V>,
    out: &'a mut Collector,
    hasher: RandomState,
    max_slots: usize,
    /// The limit on long keys and on values' own allocations, and an upper bound on the latter.
    max_heap: usize,
    value_heap: usize,
    /// Records taken in since the table was last empty.
    taken: u64,
    /// The number of keys at which the table must next show a gain.
    review: usize,
    /// Records that are still to go around the table.
    bypass: u64,
    encoded: Vec<u8>,
}

impl<'a, V: Data> Folder<'a, V> {
    /// Uses at most `memory` bytes: half for slots, a quarter for growing them, and a quarter for the heap.
    pub fn new(memory: usize, fold_batch: &'a FoldBatch<V>, out: &'a mut Collector) -> Self {
        let hasher = RandomState::default();
        let max_slots = 1 << (memory / 2 / size_of::<Slot<V>>()).max(FIRST_SLOTS).ilog2();
        let max_heap = memory / 4;
        let (slots, long_keys) = take_table().unwrap_or_else(|| {
            let mut long_keys = Vec::with_capacity(max_heap + 2 * BATCH_KEY_BYTES);
            prefer_huge_pages(long_keys.spare_capacity_mut());
            (Vec::new(), long_keys)
        });
        let mut table = Table {
            slots,
            long_keys,
            keys: 0,
            seed: Tag(hasher.hash_one(0), hasher.hash_one(1)),
            batch: Vec::with_capacity(BATCH),
            batch_keys: Vec::new(),
        };
        if table.slots.is_empty() {
            table.resize(FIRST_SLOTS);
        }
        Self {
            table,
            fold_batch,
            out,
            hasher,
            max_slots,
            max_heap,
            value_heap: 0,
            taken: 0,
            review: FIRST_REVIEW,
            bypass: 0,
            encoded: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn emit(&mut self, key: &[u8], value: V) -> Result<()> {
        if key.len() > Tag::MAX_SHORT || self.bypass > 0 || std::mem::needs_drop::<V>() {
            return self.emit_unusual(key, value);
        }
        self.queue(Tag::short(key), value);
        if self.table.batch.len() == BATCH { self.fold() } else { Ok(()) }
    }

    #[inline(always)]
    fn queue(&mut self, tag: Tag, value: V) {
        self.table.batch.push(Queued { tag, hash: tag.hash(self.table.seed), value });
    }

    #[inline(never)]
    fn emit_unusual(&mut self, key: &[u8], value: V) -> Result<()> {
        if self.bypass > 0 {
            self.bypass -= 1;
            return self.out.emit(key, value.encoded(&mut self.encoded)?);
        }
        if std::mem::needs_drop::<V>() {
            // What a value has allocated cannot be seen, but it grows with its encoding.
            self.value_heap += 2 * value.encoded(&mut self.encoded)?.len() + size_of::<V>();
        }
        let tag = match key.len() {
            ..=Tag::MAX_SHORT => Tag::short(key),
            _ => Tag::long(self.hasher.hash_one(key), key, &mut self.table.batch_keys),
        };
        self.queue(tag, value);
        let is_large = self.table.batch_keys.len() > BATCH_KEY_BYTES || self.value_heap > self.max_heap;
        if is_large || self.table.batch.len() == BATCH { self.fold() } else { Ok(()) }
    }

    #[inline(never)]
    fn fold(&mut self) -> Result<()> {
        self.taken += self.table.batch.len() as u64;
        (self.fold_batch)(&mut self.table);
        let Table { keys, ref slots, ref long_keys, .. } = self.table;
        let gains_less_than = |one_in| (self.taken - keys as u64) * one_in < self.taken;
        let is_full = keys > capacity(self.max_slots) || long_keys.len() + self.value_heap > self.max_heap;
        let mut is_futile = is_full && gains_less_than(LEAST_GAIN);
        if keys >= self.review {
            self.review *= GROWTH;
            is_futile |= gains_less_than(LEAST_EARLY_GAIN);
        }
        if is_futile {
            self.bypass = self.taken * BYPASS_FACTOR;
        }
        if is_full || is_futile {
            return self.empty_table();
        }
        if keys > capacity(slots.len()) {
            self.table.resize(self.max_slots.min(slots.len() * GROWTH));
        }
        Ok(())
    }

    fn empty_table(&mut self) -> Result<()> {
        let mut short = [0; 16];
        for index in 0..self.table.slots.len() {
            if let Some(ahead) = self.table.slots.get(index + 2 * AHEAD) {
                prefetch(&self.table.long_keys, ahead.tag.arena_offset());
            }
            let slot = &mut self.table.slots[index];
            let Some(value) = slot.value.take_if(|_| true) else { continue };
            let tag = std::mem::take(&mut slot.tag);
            let key = if tag.is_long() {
                tag.long_key(&self.table.long_keys)
            } else {
                tag.unpack_short(&mut short)
            };
            self.out.emit(key, value.encoded(&mut self.encoded)?)?;
        }
        self.table.long_keys.clear();
        (self.table.keys, self.taken, self.value_heap) = (0, 0, 0);
        Ok(())
    }

    /// Passes on all that is left.
    pub fn finish(mut self) -> Result<()> {
        (self.fold_batch)(&mut self.table);
        self.empty_table()?;
        keep_table((self.table.slots, self.table.long_keys));
        Ok(())
    }
}
