//! `dfs job`: running jobs, and looking at them afterwards.

mod console;
mod explain;
mod inspect;
mod launch;
mod local;
mod logs;
mod replay;
mod run;
pub mod stream;
pub mod why;

use std::process::ExitCode;

use client::jobs::{Builtins, Jobs};
use proto::Result;
use proto::job::JobId;

pub use self::inspect::local_time;
pub use self::launch::{Common, launch};
use crate::connect::Cluster;

const BUILTINS: Builtins = Builtins::Linked(crate::builtin::plan::plan);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a built-in job, or a Rust job's binary
    Run(Box<run::Args>),
    /// Run any programs as a job, with Hadoop Streaming's options
    Stream(stream::Args),
    /// List jobs, newest first
    List(inspect::ListArgs),
    /// Show a job's progress, outcome and counters
    Status(Subject),
    /// Wait for a job to end; exits 0 only if it succeeded
    Wait(Subject),
    /// Print what a job's tasks wrote to standard error
    Logs(logs::Args),
    /// Stop a job, and leave its output path as it was
    Kill(Subject),
    /// Run a failed task again on this machine, and find the record that fails it
    Replay(replay::Args),
    /// Show where a job's time went, and what would make it faster
    Explain(Subject),
}

/// The arguments of a command about one job.
#[derive(clap::Args)]
pub struct Subject {
    /// The job, such as job_1767340800_0001
    id: JobId,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, cluster: &Cluster) -> Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args, cluster).await,
        Command::Stream(args) => stream::run(args, cluster).await,
        Command::List(args) => inspect::list(args, &jobs_of(cluster)?).await,
        Command::Status(job) => inspect::status(job, &jobs_of(cluster)?).await,
        Command::Wait(job) => inspect::wait(job, &jobs_of(cluster)?).await,
        Command::Logs(args) => logs::run(args, &jobs_of(cluster)?).await,
        Command::Kill(job) => inspect::kill(job, &jobs_of(cluster)?).await,
        Command::Replay(args) => replay::run(args, cluster).await,
        Command::Explain(job) => explain::run(job, &jobs_of(cluster)?).await,
    }
}

fn jobs_of(cluster: &Cluster) -> Result<Jobs> {
    Ok(Jobs::new(&cluster.client()?).with_builtins(BUILTINS))
}
