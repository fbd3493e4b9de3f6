//! `dfs job list`, `status`, `wait` and `kill`.

use std::process::ExitCode;

use client::jobs::Jobs;
use jiff::tz::TimeZone;
use proto::job::{JobReport, JobState};
use proto::units::Millis;
use proto::{Error, Result};

use super::console::{Console, Narrator, summary};
use super::{Subject, launch};
use crate::output::{self, note, one_line, say};

#[derive(clap::Args)]
pub struct ListArgs {
    /// The most jobs to show
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

pub async fn list(args: ListArgs, jobs: &Jobs) -> Result<ExitCode> {
    let reports = jobs.list(args.limit).await?;
    if args.json {
        output::json(&reports)?;
    } else {
        let header = ["ID", "STATE", "USER", "SUBMITTED", "SECONDS", "MAPS", "REDUCES", "NAME"];
        output::table(header, reports.into_iter().map(row))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(job: JobReport) -> [String; 8] {
    [
        job.id.to_string(),
        job.state.to_string(),
        job.user,
        local_time(job.submitted_ms),
        format!("{:.1}", job.seconds),
        format!("{}/{}", job.maps.done, job.maps.total),
        format!("{}/{}", job.reduces.done, job.reduces.total),
        one_line(&job.name),
    ]
}

pub fn local_time(when: Millis) -> String {
    crate::fs::format::time(when, &TimeZone::system(), "%Y-%m-%d %H:%M:%S")
}

pub async fn status(job: Subject, jobs: &Jobs) -> Result<ExitCode> {
    let report = jobs.status(job.id).await?;
    if job.json {
        return output::json(&report).map(|()| ExitCode::SUCCESS);
    }
    say!("{}", summary(&report))?;
    say!(
        "  name     {}\n  user     {}\n  output   {}",
        one_line(&report.name),
        report.user,
        one_line(&report.output)
    )?;
    for (group, counters) in &report.counters.0 {
        say!("{group}")?;
        counters.iter().try_for_each(|(name, total)| say!("  {name}={total}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Ctrl-C ends only the waiting.
pub async fn wait(job: Subject, jobs: &Jobs) -> Result<ExitCode> {
    let mut console = Console::new(false);
    let report = launch::follow(jobs, job.id, &mut console).await?;
    console.ended(&report);
    launch::conclude(&report, job.json)
}

pub async fn kill(job: Subject, jobs: &Jobs) -> Result<ExitCode> {
    let report = jobs.kill(job.id).await?;
    if job.json {
        output::json(&report)?;
    }
    if report.state != JobState::Killed {
        return Err(Error::invalid(format!("job {}", job.id), format!("it has already {}", report.state)));
    }
    note!("{}", summary(&report));
    Ok(ExitCode::SUCCESS)
}
