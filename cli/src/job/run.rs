//! `dfs job run`.

use std::path::PathBuf;
use std::process::ExitCode;

use client::jobs::{Attachment, Executable, Job, Origin};
use proto::Result;
use proto::units::parse_size;

use super::{Common, launch};
use crate::connect::Cluster;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in job (wordcount, sort, grep, count, sumlong, index), or the path of a Rust job's binary
    #[arg(value_name = "NAME")]
    program: String,
    /// Files, directories and globs to read
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    input: Vec<String>,
    /// The directory to make, or - to print the result and keep nothing
    #[arg(long, required_unless_present = "sample", value_name = "PATH|-")]
    output: Option<String>,
    /// Reduce tasks, and so output files [default: from the input's size and the cluster's slots]
    #[arg(long, value_name = "N")]
    reducers: Option<u32>,
    /// Input for each map task [default: one chunk]
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    split_size: Option<u64>,
    /// The regular expression of grep and count
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pattern: Option<String>,
    /// A local file or directory to put in every task's working directory
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// A setting, such as dfs.replication=1
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,

    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<ExitCode> {
    let mut job = Job::new(executable(args.program), args.input, args.output.unwrap_or_default());
    job.reduces = args.reducers;
    job.split_size = args.split_size;
    job.settings.0.extend(args.settings);
    if let Some(pattern) = args.pattern {
        job.settings.set("quern.pattern", pattern);
    }
    job.files.extend(args.file.into_iter().map(|path| Attachment {
        link: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        archive: None,
        source: Origin::Local(path),
    }));
    launch(job, &args.common, cluster).await
}

fn executable(name: String) -> Executable {
    if name.contains('/') { Executable::Binary(name.into()) } else { Executable::Builtin(name) }
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
