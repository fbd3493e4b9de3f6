//! Planning a job: its splits, its number of reducers and, for ordered output, their ranges of keys.

use std::fs::File;

use proto::job::{ContentHash, MAX_REDUCES, Settings, TaskId, keys};
use proto::task::{Plan, PlanRequest};
use proto::units::{KIB, MIB};

use super::feed::MapInput;
use super::task::{DRY_RUN, Task, requested_budget};
use super::{Build, Files};
use crate::Result;
use crate::engine::partition::Router;
use crate::engine::run::{Place, Run};
use crate::input::{self, Input, PlanOptions, Split};
use crate::raw::{Collector, MapOutput, Partitioning, Program, Sorted};
use crate::streaming::current_name;
use crate::unsupported::refuse_for_any_job;

/// The number of reducers, for those who give it as Hadoop's setting.
const REDUCES: &str = "mapreduce.job.reduces";
/// Below this much input for each, more reducers cost more than they save.
const LEAST_PER_REDUCER: u64 = 16 * MIB;
/// With this much input for each, a reducer's runs fit its default memory.
const MOST_PER_REDUCER: u64 = 192 * MIB;
/// How many times less a job is taken to shuffle if it combines.
const COMBINED_SHRINK: u64 = 8;
/// Bytes sampled for each range: about a thousand lines, which places its ends within a few percent.
const SAMPLE_PER_RANGE: u64 = 96 * KIB;
const MAX_SAMPLE: u64 = 64 * MIB;
/// Bytes in all range bounds together, since every task is sent them. Longer keys are cut to fit.
const MAX_BOUNDS: usize = 4 << 20;

pub(crate) fn plan(files: &Files, build: Build, mut request: PlanRequest) -> Result<Plan> {
    // The old names stay too, since the job's own code may read them.
    for (key, value) in request.settings.0.clone() {
        request.settings.0.entry(current_name(&key)).or_insert(value);
    }
    let program = build(&request.settings)?;
    refuse_for_any_job(&request.settings)?;
    program.check_settings(&request.settings)?;
    requested_budget(&request.settings)?;
    let inputs = group_inputs(&*program, &request.inputs)?;
    let options = PlanOptions::new(&request, program.pack())?;
    let planned = files.runtime.block_on(input::plan(files.storage.clone(), &inputs, &options))?;

    let mut reduces = count_reducers(&*program, &request, &planned.splits)?;
    if request.settings.get(keys::SAMPLE).is_some() {
        reduces = reduces.min(1);
    }
    let mut bounds = Vec::new();
    if reduces > 1 && matches!(program.partitioning(), Partitioning::Ranges) {
        bounds = sample_bounds(files, build, &request.settings, &planned.splits, reduces)?;
    }
    let shared = postcard::to_stdvec(&bounds)?;

    // A map's output also depends on the settings, and on how it is partitioned.
    let layout = blake3::hash(&postcard::to_stdvec(&(&request.settings, reduces, &bounds))?);
    let with_layout = |key: ContentHash| blake3::keyed_hash(layout.as_bytes(), &key).into();
    let encode = |split: &Split| {
        let split = split.encode()?;
        Ok(proto::job::Split { cache_key: split.cache_key.map(with_layout), ..split })
    };
    let splits = planned.splits.iter().map(encode).collect::<Result<_>>()?;
    let (pinned, inputs) = (planned.pinned, planned.inputs);
    Ok(Plan { settings: request.settings, reduces, shared: shared.into(), splits, pinned, inputs })
}

pub(super) fn decode_bounds(shared: &[u8]) -> Result<Vec<Vec<u8>>> {
    Ok(postcard::from_bytes(shared)?)
}

fn group_inputs(program: &dyn Program, paths: &[String]) -> Result<Vec<Input>> {
    let groups: Vec<&[String]> = match program.inputs() {
        None => vec![paths],
        Some(count) if count == paths.len() => paths.chunks(1).collect(),
        Some(count) => {
            let reason =
                format!("the job has {count} mappers and takes one path for each, not {}", paths.len());
            return Err(proto::Error::invalid("input", reason).into());
        }
    };
    let input = |(index, paths): (usize, &[String])| Input {
        paths: paths.into(),
        format: program.input_format(index),
    };
    Ok(groups.into_iter().enumerate().map(input).collect())
}

fn count_reducers(program: &dyn Program, request: &PlanRequest, splits: &[Split]) -> Result<u32> {
    let asked = request.reduces.or(request.settings.parse(REDUCES)?);
    let reduces = match (program.reducers(), asked) {
        (Some(0), Some(1..)) => return Err(proto::Error::invalid("reducers", "the job is map-only").into()),
        (_, Some(count)) | (Some(count), None) => count,
        (None, None) => {
            let mut bytes: u64 = splits.iter().map(Split::stored_bytes).sum();
            if program.combiner().is_some() || program.reserved_memory(MIB as usize) > 0 {
                bytes /= COMBINED_SHRINK;
            }
            // Cached map output is lost when the count changes, so let it change rarely.
            if request.cache_salt.is_some() {
                bytes = bytes.next_power_of_two();
            }
            let (slots, fewest) = (u64::from(request.slots.max(1)), bytes.div_ceil(MOST_PER_REDUCER));
            let count = bytes.div_ceil(LEAST_PER_REDUCER).min(fewest.next_multiple_of(slots));
            count.clamp(1, MAX_REDUCES.into()) as u32
        }
    };
    if reduces > MAX_REDUCES {
        return Err(proto::Error::over_limit(format!("a count of {reduces} reducers"), MAX_REDUCES).into());
    }
    Ok(reduces)
}

/// The first key of every range but the first, chosen so that each gets an equal share of the bytes that
/// the mappers emit for a sample of the input.
fn sample_bounds(
    files: &Files,
    build: Build,
    settings: &Settings,
    splits: &[Split],
    ranges: u32,
) -> Result<Vec<Vec<u8>>> {
    let mut trial = Plan { settings: settings.clone(), reduces: 1, ..Plan::default() };
    trial.settings.set(DRY_RUN, true);
    let directory = tempfile::tempdir()?;
    let task = Task::standalone(files, &trial, TaskId::map(0), directory.path())?;

    let mut program = build(task.settings())?;
    let mut collector = Collector::new(&task, task.budget(), Router::Ranges(Vec::new()), None);
    let sample = (u64::from(ranges) * SAMPLE_PER_RANGE).min(MAX_SAMPLE);
    let total: u64 = splits.iter().map(Split::stored_bytes).sum();
    for index in 0..program.inputs().unwrap_or(1) {
        let splits: Vec<Split> = splits.iter().filter(|split| split.input == index).cloned().collect();
        let Some(first) = splits.first() else { continue };
        let bytes: u64 = splits.iter().map(Split::stored_bytes).sum();
        let share = (u128::from(sample) * u128::from(bytes) / u128::from(total.max(1))) as u64;
        let blocks = input::sample(&files.storage, &files.runtime, &splits, share)?;
        program.map(
            &task,
            &mut MapInput::sampled(&task, first.clone(), blocks),
            MapOutput::Shuffle(&mut collector),
        )?;
    }
    let path = &task.space().map_output;
    let length = collector.finish(File::create(path)?)?.0[0].length;

    let mut sorted = Sorted::new(vec![Run { place: Place::Path(path.clone(), 0..length), map: None }])?;
    let (mut bounds, mut passed) = (Vec::new(), 0);
    let wanted = ranges as usize - 1;
    while let Some((key, value)) = sorted.peek() {
        let reached = (passed * u64::from(ranges) / length).min(wanted as u64) as usize;
        if reached > bounds.len() {
            let group = program.group(key);
            bounds.resize(reached, group[..group.len().min(MAX_BOUNDS / wanted)].to_vec());
        }
        // With the two bytes that the usual record's lengths take.
        passed += (2 + key.len() + value.len()) as u64;
        sorted.advance()?;
    }
    bounds.resize(wanted, bounds.last().cloned().unwrap_or_default());
    Ok(bounds)
}
