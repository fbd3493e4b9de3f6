//! The `dfs` command: parses arguments, and hands each command to its module.

mod admin;
mod builtin;
mod cluster;
mod connect;
mod fs;
mod hadoop;
mod interrupts;
mod job;
mod manual;
mod output;
mod sync;

#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use proto::{Error, IoContext, Result};

use crate::connect::Cluster;

/// Quern: a distributed file system and MapReduce.
#[derive(Parser)]
#[command(name = "dfs", version, after_help = fs::overview())]
struct Cli {
    /// The masters' addresses, separated by commas; needs DFS_TOKEN [env: DFS_CLUSTER]
    #[arg(long, global = true, value_name = "HOST:PORT,…")]
    cluster: Option<String>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Run MapReduce jobs, and look at them afterwards
    #[command(subcommand)]
    Job(job::Command),
    /// Tell which job made an output, and whether its inputs have changed since
    Why(job::why::Args),
    /// Make one tree the same as another, between local files, this cluster and WebHDFS servers
    Sync(sync::Args),
    /// Check that every chunk has its copies, and name the files that suffer if not
    Fsck(admin::fsck::Args),
    /// Look after servers, metadata, quotas and users
    #[command(subcommand)]
    Admin(admin::Command),
    /// Write hadoop, hdfs and mapred commands that run existing scripts on this cluster
    HadoopHome(hadoop::home::Args),
    #[command(flatten)]
    Manual(manual::Command),
}

fn main() -> ExitCode {
    // On every job's path, and needs neither the parser nor a runtime.
    if std::env::args_os().nth(1).is_some_and(|word| word == "guard") {
        return mr_worker::guard(std::env::args_os().skip(2));
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "task") {
        return builtin::serve(&std::env::args_os().nth(2).unwrap_or_default().to_string_lossy());
    }
    // Hadoop's command lines are not clap's kind.
    let words: Vec<OsString> = hadoop::started_as().into_iter().chain(std::env::args_os().skip(1)).collect();
    let outcome = if fs::claims(&words) {
        run(None, async |_| fs::run(as_text(words)?).await)
    } else if hadoop::claims(&words) {
        run(None, async |cluster| hadoop::run(as_text(words)?, cluster).await)
    } else {
        match Cli::try_parse() {
            Ok(cli) => run(cli.cluster, async |cluster| dispatch(cli.command, cluster).await),
            Err(usage) => return output::usage(&usage),
        }
    };
    outcome.unwrap_or_else(|error| match &error {
        // Whoever was reading has seen enough, as in `dfs cat … | head`.
        Error::Io { what, .. }
            if what == output::STDOUT && error.io_kind() == std::io::ErrorKind::BrokenPipe =>
        {
            ExitCode::SUCCESS
        }
        _ => {
            output::note!("dfs: {error}");
            ExitCode::FAILURE
        }
    })
}

fn as_text(words: Vec<OsString>) -> Result<Vec<String>> {
    let refuse = |word: OsString| Error::invalid(format!("argument `{}'", word.display()), "it is not UTF-8");
    words.into_iter().map(|word| word.into_string().map_err(refuse)).collect()
}

fn run(
    addresses: Option<String>,
    command: impl AsyncFnOnce(&Cluster) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let cluster = Cluster::new(addresses);
    let runtime = tokio::runtime::Runtime::new().context("the async runtime")?;
    let outcome = runtime.block_on(async {
        let outcome = command(&cluster).await;
        cluster.close().await;
        outcome
    });
    // A read of the standard input may still be blocked, and would hold up a normal shutdown.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command, cluster: &Cluster) -> Result<ExitCode> {
    match command {
        Command::Cluster(command) => cluster::run(command, cluster).await,
        Command::Job(command) => job::run(command, cluster).await,
        Command::Why(args) => job::why::run(args, cluster).await,
        Command::Sync(args) => sync::run(args, cluster).await,
        Command::Fsck(args) => admin::fsck::run(args, cluster).await,
        Command::Admin(command) => admin::run(command, cluster).await,
        Command::HadoopHome(args) => hadoop::home::run(args),
        Command::Manual(command) => manual::run(command, Cli::command().subcommands(fs::for_manuals())),
    }
}
