//! The variables that Hadoop gives a script.

use std::collections::BTreeMap;

use proto::Result;
use proto::job::{Phase, Settings};

use super::keys;
use super::names::old_name;
use crate::input::Split;
use crate::raw::Task;

/// The most bytes kept of a setting's value. Linux starts no process with a variable over 128 KiB.
const VALUE_BYTES: usize = 100_000;

/// Every setting under its current and old names, the task's identity and input, then `-cmdenv`.
pub(super) fn variables(task: &Task, split: Option<&Split>) -> Result<BTreeMap<String, String>> {
    let settings = task_settings(task, split)?;
    let limit =
        settings.parse::<i64>("stream.jobconf.truncate.limit")?.and_then(|limit| limit.try_into().ok());
    let limit = limit.map_or(VALUE_BYTES, |limit| VALUE_BYTES.min(limit));

    let mut variables = BTreeMap::from([("HADOOP_ROOT_LOGGER".into(), String::new())]);
    let phase_key = format!("mapreduce.{}.env", task.attempt().task.phase);
    let assignments = settings.get(&phase_key).or(settings.get("mapred.child.env")).unwrap_or_default();
    for (name, value) in assignments.split(',').filter_map(|assignment| assignment.split_once('=')) {
        variables.insert(name.trim().into(), value.into());
    }
    let mut explicit = Vec::new();
    for (key, value) in &settings.0 {
        if let Some(name) = key.strip_prefix(keys::ENVIRONMENT_PREFIX) {
            explicit.push((name.into(), value.clone()));
            continue;
        }
        for name in [key.as_str()].into_iter().chain(old_name(key)) {
            let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            variables.insert(name, value[..value.floor_char_boundary(limit)].replace('\0', ""));
        }
    }
    variables.extend(explicit);
    Ok(variables)
}

fn task_settings(task: &Task, split: Option<&Split>) -> Result<Settings> {
    let (job, attempt) = (task.context(), task.attempt());
    let uri = |path: &str| format!("{}{path}", task.settings().get(keys::URI_PREFIX).unwrap_or_default());
    let mut settings = task.settings().clone();
    settings.set("mapreduce.job.id", job.id);
    settings.set("mapreduce.job.name", &job.name);
    settings.set("mapreduce.job.user.name", &job.user);
    settings.set("mapreduce.job.maps", job.maps);
    settings.set(keys::REDUCES, job.code.reduces);
    settings.set("mapreduce.output.fileoutputformat.outputdir", uri(&job.output));
    settings.set("mapreduce.task.output.dir", uri(task.side_directory()?.as_str()));
    settings.set("mapreduce.task.id", attempt.task_name());
    settings.set("mapreduce.task.attempt.id", attempt);
    settings.set("mapreduce.task.partition", attempt.task.index);
    settings.set("mapreduce.task.ismap", attempt.task.phase == Phase::Map);
    // A task with several files has no one name to give.
    if let Some([piece]) = split.map(|split| &split.pieces[..]) {
        settings.set("mapreduce.map.input.file", uri(piece.path()));
        settings.set("mapreduce.map.input.start", piece.range().start);
        settings.set("mapreduce.map.input.length", piece.range().end - piece.range().start);
    }
    Ok(settings)
}
