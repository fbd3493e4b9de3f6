//! The records that a map is given: its split, less any that are skipped or were not asked for.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use proto::job::Settings;

use super::task::Task;
use crate::Result;
use crate::input::{Block, Split, SplitReader};

/// `A..B`: gives each map only the records of its split with these numbers, counted from 0.
pub(super) const ONLY_RECORDS: &str = "quern.replay.records";

/// The input of one map task.
pub struct MapInput {
    task: Task,
    split: Split,
    source: Source,
    /// The numbers of the records still to be given, in order.
    wanted: VecDeque<Range<u64>>,
    /// A block of which more may be wanted.
    held: Option<Block>,
    /// The number of the first record in that block, or in the next.
    position: u64,
}

enum Source {
    Stored { reader: Box<SplitReader>, bytes: u64 },
    Sampled(std::vec::IntoIter<Block>),
}

/// The numbers of the records that `settings` limit a map to.
pub(super) fn selected_records(settings: &Settings) -> Result<Range<u64>> {
    let Some(text) = settings.get(ONLY_RECORDS) else { return Ok(0..u64::MAX) };
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Ok(range
        .ok_or_else(|| proto::Error::invalid(format!("setting {ONLY_RECORDS}={text}"), "expected A..B"))?)
}

impl MapInput {
    /// The records of `split` whose numbers lie in `wanted`, which is in ascending order.
    pub(super) fn open(task: &Task, split: Split, wanted: impl IntoIterator<Item = Range<u64>>) -> MapInput {
        let files = task.files();
        let reader = Box::new(SplitReader::open(files.storage.clone(), files.runtime.clone(), split.clone()));
        let source = Source::Stored { reader, bytes: split.stored_bytes() };
        let wanted = wanted.into_iter().filter(|range| !range.is_empty()).collect();
        MapInput { task: task.clone(), split, source, wanted, held: None, position: 0 }
    }

    /// `blocks`, as if they were the contents of `split`.
    pub(super) fn sampled(task: &Task, split: Split, blocks: Vec<Block>) -> MapInput {
        let (source, wanted) = (Source::Sampled(blocks.into_iter()), std::iter::once(0..u64::MAX).collect());
        MapInput { task: task.clone(), split, source, wanted, held: None, position: 0 }
    }

    /// The files and ranges that this task reads.
    pub fn split(&self) -> &Split {
        &self.split
    }

    /// The next records, or `None` after the last.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let started = Instant::now();
        let next = self.next_wanted()?;
        let mut stats = self.task.stats();
        stats.read_us += started.elapsed().as_micros() as u64;
        Ok(next.map(|(block, records)| {
            stats.input_records += records;
            stats.input_bytes += block.bytes().len() as u64;
            block
        }))
    }

    fn next_wanted(&mut self) -> Result<Option<(Block, u64)>> {
        while let Some(wanted) = self.wanted.front().cloned() {
            let Some(block) = self.held.take().map_or_else(|| self.read(), |held| Ok(Some(held)))? else {
                break;
            };
            let (start, count) = (self.position, block.count());
            let part = wanted.start.saturating_sub(start).min(count)..(wanted.end - start).min(count);
            if wanted.end <= start + count {
                self.wanted.pop_front();
                self.held = Some(block.clone());
            } else {
                self.position += count;
            }
            match part.end - part.start {
                0 => {}
                records if records == count => return Ok(Some((block, records))),
                records => return Ok(Some((block.slice(part), records))),
            }
        }
        Ok(None)
    }

    fn read(&mut self) -> Result<Option<Block>> {
        match &mut self.source {
            Source::Sampled(blocks) => Ok(blocks.next()),
            Source::Stored { reader, bytes } => {
                let fraction = reader.bytes_read() as f32 / (*bytes).max(1) as f32;
                self.task.update(|progress| progress.fraction = fraction.min(1.0));
                Ok(reader.next_block()?)
            }
        }
    }
}
