//! Standing in for the `hadoop`, `hdfs` and `mapred` commands, so that existing scripts run unchanged.
//!
//! `dfs hadoop-home` writes three scripts of those names. Each hands its arguments to `dfs` with its own name
//! in front, and they arrive in [`run`]. Tasks get links of those names to `dfs` itself.

pub mod home;
pub mod umask;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use mr_worker::HADOOP_PROGRAMS as PROGRAMS;
use proto::{Error, Result};

use crate::connect::Cluster;
use crate::fs;
use crate::job::stream;
use crate::output::say;

/// The release whose behaviour is followed. mrjob chooses its flags by it.
const HADOOP_VERSION: &str = "3.4.1";

/// The name that `dfs` was started under, if it is that of one of Hadoop's programs.
pub fn started_as() -> Option<OsString> {
    let name = Path::new(&std::env::args_os().next()?).file_name()?.to_owned();
    PROGRAMS.iter().any(|program| name == *program).then_some(name)
}

/// Whether the arguments of `dfs` are those of one of Hadoop's programs.
pub fn claims(words: &[OsString]) -> bool {
    words.first().is_some_and(|first| PROGRAMS.iter().any(|program| first == program))
}

pub async fn run(words: Vec<String>, cluster: &Cluster) -> Result<ExitCode> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (program, mut words) = (words[0], &words[1..]);
    while let [option @ ("--config" | "--loglevel"), value, rest @ ..] = words {
        // The log level is a JVM's, and there is none.
        if *option == "--config" {
            umask::set_config_dir(value);
        }
        words = rest;
    }
    let owned = |words: &[&str]| words.iter().map(ToString::to_string).collect();
    match (program, words) {
        (_, ["version", ..]) => {
            say!(
                "Hadoop {HADOOP_VERSION}\nThis is Quern {}, standing in for it.",
                env!("CARGO_PKG_VERSION")
            )?;
            Ok(ExitCode::SUCCESS)
        }
        ("hadoop", ["fs" | "dfs", rest @ ..]) | ("hdfs", ["dfs", rest @ ..]) => fs::run(owned(rest)).await,
        ("mapred", ["streaming", rest @ ..]) => stream::run_as_hadoop(owned(rest), cluster).await,
        ("hadoop", ["jar", jar, rest @ ..]) if is_streaming(jar) => {
            stream::run_as_hadoop(owned(rest), cluster).await
        }
        ("hadoop", ["jar", jar, ..]) => {
            let reason = "Quern runs no Java, only Streaming's jar; docs/porting.md shows how to port a job";
            Err(Error::invalid(format!("jar `{jar}'"), reason))
        }
        _ => {
            let command = [program, words.first().unwrap_or(&"")].join(" ");
            let known = "Quern has `hadoop fs|jar|version`, `hdfs dfs` and `mapred streaming`; see `dfs --help` for the rest";
            Err(Error::invalid(format!("command `{}'", command.trim_end()), known))
        }
    }
}

/// By its name alone: scripts name jars in installations that are gone.
fn is_streaming(jar: &str) -> bool {
    let name = Path::new(jar).file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("hadoop") && name.contains("streaming") && name.ends_with(".jar")
}
