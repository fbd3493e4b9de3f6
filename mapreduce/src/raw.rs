//! The byte-level interface between a job and the engine.
//!
//! Most jobs use [`Job`](crate::Job), which implements [`Program`] over typed keys and values. Implement
//! [`Program`] directly when the records are opaque bytes and the job is only known at run time, as with
//! Streaming.
//!
//! The engine sorts keys as unsigned bytes and keeps equal keys in input order. For any other order, emit
//! a key whose bytes sort that way and carry the real key in the value.

pub use crate::engine::collector::Collector;
pub use crate::engine::merge::Sorted;
pub use crate::engine::partition::{Partitioner, Partitioning};
pub use crate::runtime::embedded::plan;
pub use crate::runtime::feed::MapInput;
pub use crate::runtime::serve;
pub use crate::runtime::task::Task;

use crate::Result;
use crate::input::InputFormat;
use crate::output::{OutputOptions, RecordWriter};

/// A job as the engine sees it. One is built afresh for each task.
pub trait Program {
    /// How the files of the `input`th group of paths are cut into records.
    fn input_format(&self, input: usize) -> InputFormat;

    /// How the job's output is written.
    fn output(&self) -> OutputOptions;

    /// Refuses the settings that this kind of job does not honour.
    fn check_settings(&self, settings: &crate::Settings) -> proto::Result<()> {
        crate::unsupported::refuse_outside_streaming(settings)
    }

    /// How many groups of input paths the job needs, if it has a mapper for each.
    fn inputs(&self) -> Option<usize> {
        None
    }

    /// Whether small files may share a map task.
    fn pack(&self) -> bool {
        true
    }

    /// The number of reducers, where the job fixes it. Zero makes the job map-only.
    fn reducers(&self) -> Option<u32> {
        None
    }

    /// How records are divided among the reducers.
    fn partitioning(&self) -> Partitioning {
        Partitioning::Hash
    }

    /// The leading part of `key` that must not be divided between two ranges.
    fn group<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        key
    }

    /// A key as people should read it, for the report of hot keys.
    fn describe(&self, key: &[u8]) -> String {
        String::from_utf8_lossy(key).into_owned()
    }

    /// A reducer to run over each buffer of sorted map output.
    fn combiner(&self) -> Option<Box<dyn Combiner>> {
        None
    }

    /// The bytes out of a task's `budget` that the program keeps for its own tables.
    fn reserved_memory(&self, _budget: usize) -> usize {
        0
    }

    /// Maps one split.
    fn map(&mut self, task: &Task, input: &mut MapInput, out: MapOutput<'_>) -> Result<()>;

    /// Reduces one whole partition.
    fn reduce(&mut self, task: &Task, input: &mut Sorted<'_>, out: &mut RecordWriter) -> Result<()>;
}

/// Where a map task's records go.
pub enum MapOutput<'a> {
    /// To the reducers.
    Shuffle(&'a mut Collector),
    /// To the job's output, in a map-only job.
    Final(&'a mut RecordWriter),
}

/// Shrinks map output before it is shuffled. It may see a record once or not at all.
pub trait Combiner {
    /// Called once for each full buffer, with the records of every partition in turn, each in key order.
    /// What it emits is partitioned and sorted afresh, so it may change keys.
    fn combine(&mut self, task: &Task, input: &mut Sorted<'_>, out: &mut Collector) -> Result<()>;
}
