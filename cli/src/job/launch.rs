//! Submitting a job and seeing it through: what `dfs job run` and `dfs job stream` share.

use std::num::NonZeroU64;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use client::jobs::{Job, Jobs};
use client::{Listing, Storage};
use futures_util::TryStreamExt;
use proto::job::{JobId, JobReport, JobState, Output, keys};
use proto::{Error, IoContext, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::console::{Console, Narrator};
use super::local::with_local_cluster;
use super::logs;
use crate::connect::Cluster;
use crate::hadoop::umask;
use crate::interrupts::Interrupts;
use crate::output::{self, STDOUT, note, say};

/// Between progress reports. The end of a job is reported at once.
const REFRESH: Duration = Duration::from_millis(250);
/// Silence from mr-master after which the user is told of it.
const OUTAGE: Duration = Duration::from_secs(3);
/// How long an interrupted command waits for its uploads, so that it can take them back.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Job options")]
pub struct Common {
    /// Run on this machine's files, with no cluster
    #[arg(long)]
    pub local: bool,
    /// Print the job's id and return at once
    #[arg(long, conflicts_with_all = ["local", "sample"])]
    pub detach: bool,
    /// Print one JSON object when the job ends
    #[arg(long)]
    pub json: bool,
    /// The job's name in listings
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    /// Swap the new output for the old in one step, and only on success
    #[arg(long)]
    pub overwrite: bool,
    /// Map only the input that is new or changed since an earlier --incremental run
    #[arg(long)]
    pub incremental: bool,
    /// Try the job on its first N records and print the result, writing nothing
    #[arg(long, value_name = "N")]
    pub sample: Option<NonZeroU64>,
    /// Skip up to N records that crash the mapper, and save them in the output's _skipped directory
    #[arg(long, value_name = "N")]
    pub skip_bad_records: Option<u64>,
    /// Each step up doubles the job's share of the slots
    #[arg(long, value_parser = ["very-low", "low", "normal", "high", "very-high"])]
    pub priority: Option<String>,
}

impl Common {
    fn apply_to(&self, job: &mut Job) -> Result<()> {
        if let Output::Directory { path, overwrite } = &mut job.output {
            *overwrite |= self.overwrite;
            if path == "-" || self.sample.is_some() {
                job.output = Output::Scratch;
            }
        }
        if self.detach && job.output == Output::Scratch {
            return Err(Error::invalid("--output -", "a detached job cannot print its result"));
        }
        if let Some(name) = &self.name {
            job.name.clone_from(name);
        }
        job.incremental |= self.incremental;
        if let Some(records) = self.sample {
            job.settings.set(keys::SAMPLE, records);
        }
        if let Some(records) = self.skip_bad_records {
            job.settings.set(keys::SKIP_BAD_RECORDS, records);
        }
        if let Some(priority) = &self.priority {
            job.settings.set(keys::PRIORITY, priority);
        }
        Ok(())
    }
}

pub async fn launch(job: Job, common: &Common, cluster: &Cluster) -> Result<ExitCode> {
    let mut console = Console::new(common.local);
    launch_with(job, common, cluster, &mut console).await
}

/// As [`launch`], with `narrator` telling the user how the job goes.
pub async fn launch_with(
    mut job: Job,
    common: &Common,
    cluster: &Cluster,
    narrator: &mut dyn Narrator,
) -> Result<ExitCode> {
    common.apply_to(&mut job)?;
    if let Some(found) = umask::find(job.settings.get(proto::umask::KEY))? {
        job.settings.set(proto::umask::KEY, format_args!("{found:03o}"));
        if common.local {
            umask::apply_locally(found);
        }
    }
    let mut interrupts = Interrupts::catch()?;
    if !common.local {
        return see_through(super::jobs_of(cluster)?, &job, common, narrator, &mut interrupts).await;
    }
    interrupts.catch_hangup_too()?;
    with_local_cluster(|jobs| see_through(jobs, &job, common, narrator, &mut interrupts)).await
}

async fn see_through(
    jobs: Jobs,
    job: &Job,
    common: &Common,
    narrator: &mut dyn Narrator,
    interrupts: &mut Interrupts,
) -> Result<ExitCode> {
    let mut preparing = pin!(jobs.prepare(job));
    let prepared = match interrupts.race(&mut preparing).await {
        Ok(prepared) => prepared?,
        Err(code) => {
            if let Ok(Ok(prepared)) = timeout(GRACE, preparing).await {
                prepared.discard().await;
            }
            return Ok(code);
        }
    };
    // Not raced: until its id is known, the job could not be killed.
    let id = jobs.accept(prepared).await?;
    if common.detach {
        if common.json {
            output::json(&jobs.status(id).await?)?
        } else {
            say!("{id}")?
        }
        return Ok(ExitCode::SUCCESS);
    }

    narrator.submitted(id);
    let (report, interrupted) = match interrupts.race(follow(&jobs, id, narrator)).await {
        Ok(report) => (report?, None),
        Err(code) => match interrupts.race(jobs.kill(id)).await {
            Ok(report) => (report?, Some(code)),
            Err(_again) => {
                note!("dfs: {id} may still be running; stop it with `dfs job kill {id}`");
                return Ok(code);
            }
        },
    };
    let succeeded = report.state == JobState::Succeeded;
    if succeeded && common.local {
        logs::print_before_they_go(&jobs, id).await?;
    }
    if succeeded && job.output == Output::Scratch {
        narrator.interrupt();
        let printed = interrupts.race(print_parts(jobs.storage(), &report.output)).await;
        jobs.release(id).await?;
        match printed {
            Ok(printed) => printed?,
            Err(code) => return Ok(code),
        }
    }
    narrator.ended(&report);
    let code = conclude(&report, common.json)?;
    Ok(interrupted.filter(|_| !succeeded).unwrap_or(code))
}

/// Tells `narrator` of the job's progress, and returns its final report.
pub(super) async fn follow(jobs: &Jobs, id: JobId, narrator: &mut dyn Narrator) -> Result<JobReport> {
    loop {
        let mut watching = pin!(jobs.watch(id, REFRESH));
        let report = match timeout(OUTAGE, &mut watching).await {
            Ok(report) => report?,
            Err(_) => {
                narrator.interrupt();
                note!("mr-master is not answering; waiting for it to return");
                watching.await?
            }
        };
        if report.state.has_ended() {
            return Ok(report);
        }
        narrator.progress(&report);
    }
}

pub(super) fn conclude(report: &JobReport, json: bool) -> Result<ExitCode> {
    let code = if report.state == JobState::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    match json.then(|| output::json(report)) {
        // A reader that has gone must not turn a failure into a success.
        Some(Err(error)) if report.state == JobState::Succeeded => Err(error),
        _ => Ok(code),
    }
}

async fn print_parts(storage: &dyn Storage, directory: &str) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    let mut entries = storage.list(&directory.parse()?, Listing::CHILDREN.with_extents());
    while let Some(entry) = entries.try_next().await? {
        if entry.status.is_dir() || !entry.path.name().starts_with("part-") {
            if entry.path.name() != "_SUCCESS" {
                let name = entry.path.name();
                note!(
                    "dfs: the job also wrote `{name}', which is not printed; only an output directory keeps it"
                );
            }
            continue;
        }
        let length = entry.status.length;
        let mut pieces = storage.read(&entry.into(), 0..length);
        while let Some(piece) = pieces.try_next().await? {
            stdout.write_all(&piece).await.context(STDOUT)?;
        }
    }
    stdout.flush().await.context(STDOUT)
}
