//! The file commands, with the flags, columns, messages and exit codes of `hadoop fs`.
//!
//! `dfs put`, `dfs -put`, `hadoop fs -put` and `hdfs dfs -put` all arrive here. A path that fails is reported
//! and the rest go on; the exit status is then 1, and 255 for a mistake in the command line.

mod append;
mod args;
mod change;
mod commands;
mod copy;
mod follow;
pub mod format;
mod list;
mod mode;
pub mod progress;
mod read;
mod remove;
mod replicas;
mod shell;
mod space;
mod text;

use std::ffi::OsString;
use std::process::ExitCode;

use proto::Result;

use self::args::{Args, Generic};
use self::commands::Command;
pub use self::commands::{for_manuals, overview};
use self::shell::{Shell, Stop};
use crate::connect::Cluster;
use crate::output::{note, say};

/// Hadoop's exit status for a mistake in the command line.
const USAGE_STATUS: u8 = 255;

/// Whether the arguments of `dfs` are a file command, which clap cannot parse: its flags are Hadoop's.
pub fn claims(words: &[OsString]) -> bool {
    let words = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Generic::extract(words).is_ok_and(|(_, words)| match &words[..] {
        // One dash and a word is Hadoop's spelling, even of a command that is not there.
        [first, ..] if first.len() > 2 && first.starts_with('-') && !first.starts_with("--") => true,
        [first, topic, ..] if first == "help" => Command::named(topic).is_some(),
        [first, ..] => Command::named(first).is_some(),
        [] => false,
    })
}

/// Runs the file command that `words` start with.
pub async fn run(words: Vec<String>) -> Result<ExitCode> {
    let (generic, words) = match Generic::extract(words) {
        Ok(parts) => parts,
        Err(mistake) => return Ok(misuse(&format!("dfs: {mistake}"))),
    };
    let Some((typed, words)) = words.split_first() else { return Ok(misuse(&overview())) };
    if matches!(typed.trim_start_matches('-'), "help" | "usage") {
        return help(words);
    }
    let Some(command) = Command::named(typed) else { return Ok(unknown(typed)) };
    if words.iter().take_while(|word| *word != "--").any(|word| word == "--help") {
        return help(std::slice::from_ref(typed));
    }

    progress::show_warnings();
    let cluster = Cluster::new(generic.cluster.clone());
    let settings = generic.into_settings()?;
    cluster.honour_umask(settings.get(proto::umask::KEY).map(String::as_str))?;
    let shell = Shell::new(command.name, &cluster, settings);
    let outcome = match Args::parse(command.usage, words) {
        Ok(args) => (command.run)(&shell, &args).await,
        Err(mistake) => Err(Stop::Usage(mistake)),
    };
    cluster.close().await;
    match outcome {
        Ok(()) => shell.finish(),
        Err(Stop::Refused(reason)) => shell.complain(reason).map(|()| ExitCode::FAILURE),
        Err(Stop::Failed(error)) => shell.abort(error),
        Err(Stop::Usage(mistake)) => {
            Ok(misuse(&format!("{typed}: {mistake} (usage: {typed} {})", command.usage)))
        }
    }
}

fn help(topics: &[String]) -> Result<ExitCode> {
    if topics.is_empty() {
        say!("{}", overview())?;
    }
    for topic in topics {
        let Some(Command { name, usage, summary, .. }) = Command::named(topic) else {
            return Ok(unknown(topic));
        };
        say!("{summary}\n\nUsage: dfs {name} {usage}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn unknown(command: &str) -> ExitCode {
    misuse(&format!("{command}: Unknown command"))
}

fn misuse(message: &str) -> ExitCode {
    note!("{message}");
    ExitCode::from(USAGE_STATUS)
}
