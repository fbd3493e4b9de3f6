//! An ordered map from ids that were handed out in sequence. It stores no keys: one bit marks each row.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::ops::Index;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Table;

/// Each level of pages takes this many bits of an id.
const BITS: u32 = 6;
/// Rows that a page grows by. Doubling would leave a quarter of all memory unused.
const GROWTH: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct IdMap<V> {
    books: BTreeMap<u64, Arc<Page<Arc<Page<V>>>>>,
}

/// Up to 64 rows in order, with a bit set in `present` for each.
#[derive(Clone, Serialize, Deserialize)]
struct Page<V> {
    present: u64,
    rows: Vec<V>,
}

/// The book, page and row of an id.
fn split(id: u64) -> (u64, u32, u32) {
    (id >> (2 * BITS), (id >> BITS) as u32 % 64, id as u32 % 64)
}

impl<V> Page<V> {
    fn empty() -> Arc<Self> {
        Arc::new(Self { present: 0, rows: Vec::new() })
    }

    /// Where `slot` is in `rows`, or else where it would go.
    fn find(&self, slot: u32) -> Result<usize, usize> {
        let rank = (self.present & ((1 << slot) - 1)).count_ones() as usize;
        if self.present >> slot & 1 == 1 { Ok(rank) } else { Err(rank) }
    }

    fn get(&self, slot: u32) -> Option<&V> {
        self.find(slot).ok().map(|at| &self.rows[at])
    }

    fn get_mut(&mut self, slot: u32) -> Option<&mut V> {
        self.find(slot).ok().map(|at| &mut self.rows[at])
    }

    fn get_or_insert(&mut self, slot: u32, make: impl FnOnce() -> V) -> &mut V {
        let at = self.find(slot).unwrap_or_else(|at| {
            if self.rows.len() == self.rows.capacity() {
                self.rows.reserve_exact(GROWTH);
            }
            self.rows.insert(at, make());
            self.present |= 1 << slot;
            at
        });
        &mut self.rows[at]
    }

    fn remove(&mut self, slot: u32) -> Option<V> {
        let row = self.rows.remove(self.find(slot).ok()?);
        self.present &= !(1 << slot);
        if self.rows.capacity() > 2 * (self.rows.len() + GROWTH) {
            self.rows.shrink_to_fit();
        }
        Some(row)
    }

    fn map<W>(&self, convert: impl Fn(&V) -> W) -> Arc<Page<W>> {
        Arc::new(Page { present: self.present, rows: self.rows.iter().map(convert).collect() })
    }

    /// The rows with their ids, given the bits of an id that lead to this page.
    fn iter(&self, above: u64) -> impl Iterator<Item = (u64, &V)> {
        let mut left = self.present;
        self.rows.iter().map(move |row| {
            let slot = left.trailing_zeros();
            left &= left - 1;
            (above << BITS | u64::from(slot), row)
        })
    }
}

impl<V: Clone> IdMap<V> {
    pub fn is_empty(&self) -> bool {
        self.books.is_empty()
    }

    pub fn get(&self, id: u64) -> Option<&V> {
        let (book, page, row) = split(id);
        self.books.get(&book)?.get(page)?.get(row)
    }

    /// Brings these rows into the processor's cache. Lookups of scattered ids each wait twice for memory; taken a
    /// level at a time, in loops this short, those waits overlap.
    pub fn prefetch(&self, ids: impl Iterator<Item = u64>) {
        let page_of = |(book, page, row)| Some((&**self.books.get(&book)?.get(page)?, row));
        let pages: Vec<(&Page<V>, u32)> = ids.map(split).filter_map(page_of).collect();
        black_box(pages.iter().fold(0, |all, (page, _)| all | page.present));
        let rows: Vec<&V> = pages.into_iter().filter_map(|(page, row)| page.get(row)).collect();
        rows.into_iter().for_each(|row| drop(black_box(row.clone())));
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut V> {
        let (book, page, row) = split(id);
        Arc::make_mut(Arc::make_mut(self.books.get_mut(&book)?).get_mut(page)?).get_mut(row)
    }

    pub fn get_or_insert(&mut self, id: u64, make: impl FnOnce() -> V) -> &mut V {
        let (book, page, row) = split(id);
        let book = Arc::make_mut(self.books.entry(book).or_insert_with(Page::empty));
        Arc::make_mut(book.get_or_insert(page, Page::empty)).get_or_insert(row, make)
    }

    pub fn remove(&mut self, id: u64) -> Option<V> {
        // A miss must not copy pages that a clone shares.
        self.get(id)?;
        let (book, page, row) = split(id);
        let pages = Arc::make_mut(self.books.get_mut(&book)?);
        let rows = Arc::make_mut(pages.get_mut(page)?);
        let removed = rows.remove(row)?;
        if rows.present == 0 {
            pages.remove(page);
        }
        if pages.present == 0 {
            self.books.remove(&book);
        }
        Some(removed)
    }

    /// The rows from `first` on, in order.
    pub fn from(&self, first: u64) -> impl Iterator<Item = (u64, &V)> {
        let pages = self.books.range(split(first).0..).flat_map(|(book, pages)| pages.iter(*book));
        let pages = pages.skip_while(move |(page, _)| *page < first >> BITS);
        pages.flat_map(|(page, rows)| rows.iter(page)).skip_while(move |(id, _)| *id < first)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        self.from(0)
    }

    /// A map with the same ids, and other values.
    pub fn map<W>(&self, convert: impl Fn(&V) -> W) -> IdMap<W> {
        let convert = |pages: &Page<Arc<Page<V>>>| pages.map(|rows| rows.map(&convert));
        IdMap { books: self.books.iter().map(|(book, pages)| (*book, convert(pages))).collect() }
    }

    /// A map with the same ids, and the default value for each.
    pub fn blank<W: Default>(&self) -> IdMap<W> {
        self.map(|_| W::default())
    }
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { books: BTreeMap::new() }
    }
}

impl<V: Clone> Index<u64> for IdMap<V> {
    type Output = V;

    fn index(&self, id: u64) -> &V {
        self.get(id).expect("the row exists")
    }
}

impl<V: Clone> Table for IdMap<V> {
    type Key = u64;
    type Value = V;

    fn id(id: &u64) -> Option<u64> {
        Some(*id)
    }

    fn exchange(&mut self, id: u64, mut value: Option<V>) -> Option<V> {
        if value.is_none() {
            return self.remove(id);
        }
        let row = self.get_or_insert(id, || value.take().expect("checked above"));
        value.map(|value| std::mem::replace(row, value))
    }
}
