//! Merging sorted runs with a tree of losers and offset-value codes.
//!
//! Each contestant is one integer: the position and value of the first [symbol](super::symbol) in which its
//! key differs from the key that last beat it, then its run's number. Two such codes order their keys
//! without touching them, however long a prefix they share, and a code of zero says that a key repeats,
//! which is all that grouping needs. Keys are compared only where codes tie, and then from that symbol on.

use std::borrow::Cow;
use std::hint::select_unpredictable;

use proto::task::{Segment, TaskStats};

use super::memory::{CACHE_LINE, prefetch};
use super::record::Span;
use super::run::{BLOCK, Run, RunError, RunWriter};
use super::symbol::{WIDTH, goes_on, shared_prefix, symbol};
use crate::Result;
use crate::raw::Task;

/// Inverted symbol position (32 bits), symbol (64), run (32).
type Code = u128;
const RUN_BITS: u32 = 32;
/// The code of a run that has ended, less the run. Its symbol goes on, so it is never taken for a repeat.
const ENDED: Code = Code::MAX << RUN_BITS;
/// The most runs read from disk at once: well under the usual limit of 1,024 descriptors.
const MAX_FAN_IN: usize = 256;
/// Bytes left in two keys from which it is faster to compare them by words than by symbols.
const LONG_REST: usize = 3 * WIDTH;
/// A key is noted each time it has repeated this many more times.
const HOT_KEY_STEP: u64 = 1024;
/// How many bytes of a hot key are remembered.
const HOT_KEY_BYTES: usize = 200;

#[inline(always)]
fn code(position: usize, symbol: u64) -> Code {
    Code::from(u32::MAX - 1 - position as u32) << 96 | Code::from(symbol) << RUN_BITS
}

#[inline(always)]
fn run_of(code: Code) -> usize {
    code as u32 as usize
}

/// The code of the same run, for a key that equals the one that beat it.
#[inline(always)]
fn repeat(code: Code) -> Code {
    run_of(code) as Code
}

/// A key within a larger buffer.
#[derive(Clone, Copy)]
struct Key<'a>(&'a [u8], Span);

impl Key<'_> {
    #[inline(always)]
    fn symbol(self, position: usize) -> u64 {
        symbol(self.0, self.1.key + position * WIDTH, self.1.value)
    }

    /// The first position from `position` on at which the keys differ, with the symbol of each. Both keys
    /// reach that far.
    #[inline(always)]
    fn difference(self, other: Key<'_>, mut position: usize) -> Option<(usize, u64, u64)> {
        let start = position * WIDTH;
        if self.1.value - self.1.key > start + LONG_REST {
            let shared = shared_prefix(&self.1.key(self.0)[start..], &other.1.key(other.0)[start..]);
            // A key that ends with a symbol differs from a longer one in that very symbol.
            position += shared.saturating_sub(1) / WIDTH;
        }
        loop {
            let (ours, theirs) = (self.symbol(position), other.symbol(position));
            if ours != theirs {
                return Some((position, ours, theirs));
            }
            if !goes_on(ours) {
                return None;
            }
            position += 1;
        }
    }

    /// This key's code, given that `earlier` came just before it and has the same symbols up to `position`.
    #[inline(never)]
    fn code_after(self, earlier: Key<'_>, position: usize) -> Code {
        self.difference(earlier, position).map_or(0, |(position, symbol, _)| code(position, symbol))
    }
}

struct Cursor<'a> {
    block: Cow<'a, [u8]>,
    record: Span,
    /// The first symbol of that record's key. Most keys differ from the one before them in this.
    head: u64,
    run: Run<'a>,
}

impl Cursor<'_> {
    #[inline(always)]
    fn key(&self) -> Key<'_> {
        Key(&self.block, self.record)
    }

    fn load_block(&mut self) -> Result<bool, RunError> {
        let loaded = self.run.next_block(&mut self.block)? > 0;
        if loaded {
            self.record = Span::at(&self.block, 0);
            self.head = self.key().symbol(0);
        }
        Ok(loaded)
    }

    /// Steps to the next record of the block, and returns its code.
    #[inline(always)]
    fn advance(&mut self) -> Code {
        let key = Key(&self.block, Span::at(&self.block, self.record.end));
        // The processor cannot follow this many streams by itself.
        prefetch(key.0, key.1.end + CACHE_LINE);
        let head = key.symbol(0);
        let code = match head {
            _ if head != self.head => code(0, head),
            _ if goes_on(head) => key.code_after(self.key(), 1),
            _ => 0,
        };
        (self.record, self.head) = (key.1, head);
        code
    }

    #[cold]
    fn advance_block(&mut self, last_key: &mut Vec<u8>) -> Result<Code, RunError> {
        self.record.key(&self.block).clone_into(last_key);
        let earlier = Key(last_key, Span { key: 0, value: last_key.len(), end: last_key.len() });
        Ok(if self.load_block()? { self.key().code_after(earlier, 0) } else { ENDED })
    }
}

/// A stream of records in key order. Equal keys come in the order in which they were emitted.
pub struct Sorted<'a> {
    cursors: Vec<Cursor<'a>>,
    /// The loser of each match. The parent of node `n` is `n / 2`, and run `r` is leaf `cursors.len() + r`.
    losers: Vec<Code>,
    winner: Code,
    last_key: Vec<u8>,
    records: u64,
    repeats: u64,
    hot_keys: Vec<(Vec<u8>, u64)>,
    /// Told of each block's bytes as it is used up.
    on_block: Box<dyn FnMut(u64) + 'a>,
}

impl<'a> Sorted<'a> {
    /// Merges `runs`, all at once. On equal keys the earlier run goes first.
    pub(crate) fn new(runs: Vec<Run<'a>>) -> Result<Sorted<'a>> {
        let mut cursors = Vec::with_capacity(runs.len());
        for run in runs {
            let mut cursor = Cursor { block: Cow::Borrowed(&[]), record: Span::default(), head: 0, run };
            if cursor.load_block()? {
                cursors.push(cursor);
            }
        }
        let leaves = cursors.iter().zip(0..).map(|(cursor, run)| code(0, cursor.head) | run);
        let mut losers = vec![ENDED; cursors.len()];
        let mut winners: Vec<Code> = losers.iter().copied().chain(leaves).collect();
        for node in (1..cursors.len()).rev() {
            (winners[node], losers[node]) = play(&cursors, winners[2 * node], winners[2 * node + 1]);
        }
        Ok(Sorted {
            cursors,
            losers,
            winner: winners.get(1).copied().unwrap_or(ENDED),
            last_key: Vec::new(),
            records: 0,
            repeats: 0,
            hot_keys: Vec::new(),
            on_block: Box::new(|_| ()),
        })
    }

    /// Merges any number of `runs` with read buffers that are a small part of the task's budget, first
    /// merging neighbours into a scratch file if there are too many.
    pub(crate) fn of_task(task: &'a Task, mut runs: Vec<Run<'a>>) -> Result<Sorted<'a>> {
        let fan_in = (task.budget() / 16 / BLOCK).clamp(4, MAX_FAN_IN);
        let mut on_disk = runs.iter().filter(|run| run.is_on_disk()).count();
        while on_disk > fan_in {
            let mut writer = RunWriter::new(task.scratch_file()?);
            let mut rest = std::mem::take(&mut runs).into_iter().peekable();
            while on_disk > fan_in && rest.peek().is_some() {
                // Merge no more than it takes to fit the rest in one pass.
                let (wanted, mut taken) = (fan_in.min(on_disk - fan_in + 1), 0);
                let next =
                    || rest.next_if(|_| taken < wanted).inspect(|run| taken += usize::from(run.is_on_disk()));
                let neighbours =
                    Sorted::new(std::iter::from_fn(next).collect())?.on_block(|_| task.progress());
                let merged = neighbours.write_run(&mut writer)?;
                runs.push(writer.run(merged));
                on_disk = on_disk + 1 - taken;
            }
            writer.flush()?;
            runs.extend(rest);
        }
        Ok(Sorted::new(runs)?.on_block(|_| task.progress()))
    }

    /// The current record's key and value, or `None` after the last.
    #[inline(always)]
    pub fn peek(&self) -> Option<(&[u8], &[u8])> {
        if self.winner >= ENDED {
            return None;
        }
        let Cursor { block, record, .. } = &self.cursors[run_of(self.winner)];
        Some((record.key(block), record.value(block)))
    }

    /// Whether there is a current record, with the same key as the one before it.
    #[inline(always)]
    pub fn repeats_key(&self) -> bool {
        self.winner >> RUN_BITS == 0
    }

    /// Moves to the next record.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if self.winner >= ENDED {
            return Ok(());
        }
        let repeats = self.repeats_key();
        self.records += 1;
        self.repeats = select_unpredictable(repeats, self.repeats + 1, 1);
        if self.repeats.is_multiple_of(HOT_KEY_STEP) {
            self.note_hot_key();
        }

        let run = run_of(self.winner);
        let cursor = &mut self.cursors[run];
        let code = if cursor.record.end < cursor.block.len() {
            cursor.advance()
        } else {
            (self.on_block)(cursor.block.len() as u64);
            cursor.advance_block(&mut self.last_key)?
        };
        let mut winner = code | run as Code;
        // A run that repeats the key which just won has won again: no earlier run holds that key.
        if winner >> RUN_BITS != 0 {
            let (cursors, losers) = (&self.cursors[..], &mut self.losers[..]);
            let mut node = (losers.len() + run) / 2;
            while node > 0 {
                (winner, losers[node]) = play(cursors, winner, losers[node]);
                node /= 2;
            }
        }
        self.winner = winner;
        Ok(())
    }

    #[cold]
    fn note_hot_key(&mut self) {
        let Some((key, _)) = self.peek() else { return };
        let key = key[..key.len().min(HOT_KEY_BYTES)].to_vec();
        self.hot_keys.retain(|(known, _)| *known != key);
        self.hot_keys.push((key, self.repeats));
        self.hot_keys.sort_by_key(|(_, records)| std::cmp::Reverse(*records));
        self.hot_keys.truncate(TaskStats::HOT_KEYS);
    }

    /// Writes the remaining records as one run.
    pub(crate) fn write_run(mut self, writer: &mut RunWriter) -> Result<Segment> {
        while let Some((key, value)) = self.peek() {
            writer.push(key, value)?;
            self.advance()?;
        }
        Ok(writer.end_run()?)
    }

    pub(crate) fn on_block(self, used: impl FnMut(u64) + 'a) -> Self {
        Self { on_block: Box::new(used), ..self }
    }

    /// How many records have been passed.
    pub(crate) fn passed(&self) -> u64 {
        self.records
    }

    /// The starts of the most repeated keys so far, with their records rounded down to a step.
    pub(crate) fn hot_keys(&self) -> &[(Vec<u8>, u64)] {
        &self.hot_keys
    }
}

/// The winner and the loser of a match, the loser coded against the winner.
#[inline(always)]
fn play(cursors: &[Cursor<'_>], a: Code, b: Code) -> (Code, Code) {
    let ordered = |a_is_first| {
        let first = select_unpredictable(a_is_first, a, b);
        (first, a ^ b ^ first)
    };
    if (a ^ b) >> RUN_BITS != 0 {
        return ordered(a < b);
    }
    let (earlier, later) = ordered(run_of(a) < run_of(b));
    if goes_on((a >> RUN_BITS) as u64) {
        break_tie(cursors, earlier, later)
    } else {
        (earlier, repeat(later))
    }
}

/// Decides a match between codes that tie in a symbol which is not their keys' last.
#[inline]
fn break_tie(cursors: &[Cursor<'_>], earlier: Code, later: Code) -> (Code, Code) {
    if earlier >= ENDED {
        return (earlier, later);
    }
    let next = (u32::MAX - (earlier >> 96) as u32) as usize;
    match cursors[run_of(earlier)].key().difference(cursors[run_of(later)].key(), next) {
        None => (earlier, repeat(later)),
        Some((position, low, high)) if low < high => (earlier, code(position, high) | repeat(later)),
        Some((position, high, _)) => (later, code(position, high) | repeat(earlier)),
    }
}
