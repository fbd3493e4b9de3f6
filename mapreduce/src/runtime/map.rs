//! A map task, from its split to its output file.

use std::fs::File;
use std::time::Instant;

use proto::task::{Digest, Segment, Success};

use super::feed::{MapInput, selected_records};
use super::plan::decode_bounds;
use super::skip;
use super::task::Task;
use crate::Result;
use crate::engine::partition::Router;
use crate::input::Split;
use crate::raw::{Collector, MapOutput, Program};

/// Maps `split`, less the records whose numbers are in `skipped`, which is in ascending order.
pub(crate) fn run(
    task: &Task,
    program: &mut dyn Program,
    split: &proto::job::Split,
    skipped: &[u64],
) -> Result<(Success, Vec<Segment>)> {
    let split = Split::decode(&split.payload)?;
    let selected = selected_records(task.settings())?;
    let starts = [selected.start].into_iter().chain(skipped.iter().map(|record| record + 1));
    let ends = skipped.iter().copied().chain([selected.end]);
    let mut input = MapInput::open(task, split.clone(), starts.zip(ends).map(|(start, end)| start..end));

    let code = &task.context().code;
    let mut segments = Vec::new();
    if code.reduces == 0 {
        task.write_part(&program.output(), |part| program.map(task, &mut input, MapOutput::Final(part)))?;
    } else {
        let router = Router::new(program.partitioning(), code.reduces, &decode_bounds(&code.shared)?);
        let mut collector = Collector::new(task, sort_memory(task, program), router, program.combiner());
        program.map(task, &mut input, MapOutput::Shuffle(&mut collector))?;
        let started = Instant::now();
        let records;
        (segments, records) = collector.finish(File::create(&task.space().map_output)?)?;
        let mut stats = task.stats();
        stats.sort_us += started.elapsed().as_micros() as u64;
        stats.output_records += records;
        stats.output_bytes += segments.iter().map(|segment| segment.length).sum::<u64>();
    }
    if !skipped.is_empty() {
        skip::save(task, split, skipped)?;
    }
    let success = task.succeed(Digest::of_map(task.attempt().task.index, &segments))?;
    Ok((Success { skipped_records: skipped.len() as u64, ..success }, segments))
}

/// The part of the task's budget that is left for sorting.
pub(super) fn sort_memory(task: &Task, program: &dyn Program) -> usize {
    task.budget() - program.reserved_memory(task.budget())
}
