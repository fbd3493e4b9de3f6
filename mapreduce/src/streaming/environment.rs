//! The variables that Hadoop gives a script.

use std::collections::BTreeMap;

use proto::job::{Phase, Settings};
use proto::{Error, Result};

use super::keys;
use super::names::old_name;
use crate::input::Split;
use crate::raw::Task;

/// Linux starts no process that has a longer `NAME=value`.
const MAX_VARIABLE: usize = (128 << 10) - 1;
const TRUNCATE_LIMIT: &str = "stream.jobconf.truncate.limit";

type Variables = BTreeMap<String, String>;

/// Refuses settings that do not fit in a script's environment.
pub(super) fn check(settings: &Settings) -> Result<()> {
    match from_settings(settings)?.iter().find(|(name, value)| name.len() + 1 + value.len() > MAX_VARIABLE) {
        Some((name, _)) => Err(Error::invalid(
            format!("variable {name}"),
            format!(
                "Linux allows it 128 KiB; ship it as a file, or cut settings short with -D {TRUNCATE_LIMIT}=BYTES"
            ),
        )),
        None => Ok(()),
    }
}

/// The phase's own variables, every setting with the task's identity and input, then `-cmdenv`.
pub(super) fn variables(task: &Task, split: Option<&Split>) -> Result<Variables> {
    let mut variables = of_phase(task);
    variables.extend(from_settings(&task_settings(task, split)?)?);
    Ok(variables)
}

/// From `mapreduce.map.env=A=1,B=2` and then `mapreduce.map.env.A=1`, or the same for a reduce.
fn of_phase(task: &Task) -> Variables {
    let (settings, key) = (task.settings(), format!("mapreduce.{}.env", task.attempt().task.phase));
    let list = settings.get(&key).or(settings.get("mapred.child.env")).unwrap_or_default();
    let listed = list.split(',').filter_map(|assignment| assignment.split_once('='));
    let single = settings
        .0
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(&key)?.strip_prefix('.')?, value.as_str())));
    let mut variables = Variables::new();
    for (name, value) in listed.chain(single) {
        let value = expand(value, |name| match variables.get(name) {
            Some(earlier) => earlier.clone(),
            None if name == "PWD" => task.work_dir().display().to_string(),
            None => std::env::var(name).unwrap_or_default(),
        });
        variables.insert(name.trim().into(), value);
    }
    variables
}

/// Replaces each `$NAME` and `${NAME}`, as in `PATH=$PATH:bin`.
fn expand(text: &str, look_up: impl Fn(&str) -> String) -> String {
    let is_not_in_a_name = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let braced = piece.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, rest) =
            braced.unwrap_or_else(|| piece.split_at(piece.find(is_not_in_a_name).unwrap_or(piece.len())));
        if name.starts_with(|first: char| !first.is_ascii_digit()) && !name.contains(is_not_in_a_name) {
            expanded.extend([&look_up(name), rest]);
        } else {
            expanded.extend(["$", piece]);
        }
    }
    expanded
}

/// Each setting under its current and old names, and then `-cmdenv`.
fn from_settings(settings: &Settings) -> Result<Variables> {
    let limit = settings.parse::<i64>(TRUNCATE_LIMIT)?.and_then(|limit| limit.try_into().ok());
    let mut variables = Variables::from([("HADOOP_ROOT_LOGGER".into(), String::new())]);
    let mut explicit = Vec::new();
    for (key, value) in &settings.0 {
        if let Some(name) = key.strip_prefix(keys::ENVIRONMENT_PREFIX) {
            explicit.push((name.into(), value.clone()));
            continue;
        }
        let value = value[..value.floor_char_boundary(limit.unwrap_or(usize::MAX))].replace('\0', "");
        for name in [key.as_str()].into_iter().chain(old_name(key)) {
            variables.insert(
                name.replace(|character: char| !character.is_ascii_alphanumeric(), "_"),
                value.clone(),
            );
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
