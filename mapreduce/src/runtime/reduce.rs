//! A reduce task, from the shuffle to its part of the output.

use std::time::Instant;

use proto::job::{AttemptId, TaskId};
use proto::rpc::Transport;
use proto::task::{Digest, FromTask, Success};
use proto::worker::FetchFailure;

use super::fetch::{SHUFFLE_SHARE, fetch_all};
use super::map::sort_memory;
use super::parent::Parent;
use super::task::Task;
use crate::Result;
use crate::engine::memory::Slab;
use crate::engine::run::{Run, RunError};
use crate::raw::{Collector, Program, Sorted};

pub(super) fn run(
    task: &Task,
    program: &mut dyn Program,
    parent: &mut Parent,
    transport: &Transport,
) -> Result<Success> {
    // The size of the maps' sort buffer, so that the same pages serve again.
    let mut memory =
        Slab::new(Collector::buffer_size(sort_memory(task, program), program.combiner().is_some()));
    let started = Instant::now();
    let fetched = task.files().runtime.block_on(fetch_all(task, parent, transport, &mut memory))?;
    task.stats().shuffle_us = started.elapsed().as_micros() as u64;

    reduce(task, program, fetched.runs(&memory), fetched.bytes, fetched.digest).inspect_err(|error| {
        if let Some(&RunError { map: Some(map), .. }) = error.downcast_ref() {
            let map = AttemptId { task: TaskId::map(map), number: fetched.attempt_of(map), ..task.attempt() };
            // If the parent has gone, reporting the failure itself will say so.
            let _ = parent.send(&FromTask::FetchFailed(FetchFailure::Damaged { map }));
        }
    })
}

/// Reduces `runs`, which are in the order of their maps and hold `bytes` in all.
pub(crate) fn reduce(
    task: &Task,
    program: &mut dyn Program,
    runs: Vec<Run<'_>>,
    bytes: u64,
    digest: Digest,
) -> Result<Success> {
    let (started, mut merged) = (Instant::now(), 0);
    let mut input = Sorted::of_task(task, runs)?.on_block(move |block| {
        merged += block;
        let fraction = SHUFFLE_SHARE + (1.0 - SHUFFLE_SHARE) * merged as f32 / bytes as f32;
        task.update(|progress| progress.fraction = fraction.min(1.0));
    });
    task.stats().sort_us += started.elapsed().as_micros() as u64;
    task.write_part(&program.output(), |part| program.reduce(task, &mut input, part))?;

    let mut stats = task.stats();
    (stats.input_records, stats.input_bytes) = (input.passed(), bytes);
    stats.hot_keys =
        input.hot_keys().iter().map(|(key, records)| (program.describe(key), *records)).collect();
    drop(stats);
    task.succeed(digest)
}
