//! `dfs job stream`, and `hadoop jar` for the Streaming jar: Hadoop Streaming's command line.

mod log;
mod options;
mod shipping;

use std::process::ExitCode;

use proto::{Error, PathFault, Result};

use self::log::HadoopLog;
use self::options::Options;
use super::launch::{launch, launch_with};
use crate::connect::Cluster;
use crate::output::{self, note};

/// Hadoop's exit status for a missing input or an existing output.
const CANNOT_LAUNCH: u8 = 5;

/// Hadoop's options have one dash, which clap cannot declare, so [`Options`] parses them later.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Hadoop Streaming's options; see `dfs job stream --help`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true, value_name = "OPTIONS")]
    words: Vec<String>,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<ExitCode> {
    parse_and_submit(args.words, cluster, None).await.or_else(|error| {
        launch_fault(&error).ok_or_else(|| error.clone())?;
        note!("dfs: {error}");
        Ok(CANNOT_LAUNCH.into())
    })
}

/// The same job, with the log and the last words that tools built around `hadoop jar` read.
pub async fn run_as_hadoop(words: Vec<String>, cluster: &Cluster) -> Result<ExitCode> {
    let status =
        parse_and_submit(words, cluster, Some(&mut HadoopLog::default())).await.unwrap_or_else(|error| {
            let fault = launch_fault(&error);
            let status = if fault.is_some() { CANNOT_LAUNCH.into() } else { ExitCode::FAILURE };
            log::error(format_args!("Error Launching job : {}", fault.unwrap_or_else(|| error.to_string())));
            status
        });
    if status != ExitCode::SUCCESS {
        note!("Streaming Command Failed!");
    }
    Ok(status)
}

async fn parse_and_submit(
    words: Vec<String>,
    cluster: &Cluster,
    log: Option<&mut HadoopLog>,
) -> Result<ExitCode> {
    let options = match Options::parse_words(words) {
        Ok(options) => options,
        Err(usage) if output::usage(&usage) == ExitCode::SUCCESS => return Ok(ExitCode::SUCCESS),
        Err(_) => return Ok(ExitCode::FAILURE),
    };
    let Some(addresses) = options.cluster.clone() else { return submit(options, cluster, log).await };
    let named = Cluster::new(Some(addresses));
    let outcome = submit(options, &named, log).await;
    named.close().await;
    outcome
}

async fn submit(options: Options, cluster: &Cluster, log: Option<&mut HadoopLog>) -> Result<ExitCode> {
    let (job, common) = options.into_job(cluster).await?;
    match log {
        Some(log) => launch_with(job, &common, cluster, log).await,
        None => launch(job, &common, cluster).await,
    }
}

/// Hadoop's words for the errors that it gives the status [`CANNOT_LAUNCH`].
fn launch_fault(error: &Error) -> Option<String> {
    match error {
        Error::Path { path, fault: PathFault::NotFound } => {
            Some(format!("Input path does not exist: {path}"))
        }
        Error::Path { path, fault: PathFault::Exists } => {
            Some(format!("Output directory {path} already exists"))
        }
        Error::NoMatch { pattern } => Some(format!("Input Pattern {pattern} matches 0 files")),
        _ => None,
    }
}
