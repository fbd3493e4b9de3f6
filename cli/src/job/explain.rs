//! `dfs job explain`.

use std::process::ExitCode;

use client::jobs::{Explanation, Jobs, PhaseSummary};
use indicatif::BinaryBytes;
use proto::Result;

use super::Subject;
use crate::output::{self, one_line, say};

/// Columns of the bar for all of the time.
const BAR_WIDTH: f64 = 30.0;

pub async fn run(job: Subject, jobs: &Jobs) -> Result<ExitCode> {
    let explanation = jobs.explain(job.id).await?;
    if job.json { output::json(&explanation) } else { print(&explanation) }.map(|()| ExitCode::SUCCESS)
}

fn print(job: &Explanation) -> Result<()> {
    say!("{} ({}): {}, {:.2} s", job.id, one_line(&job.name), job.state, job.seconds)?;
    say!("\nTime, summed over tasks")?;
    say!("  {:<10} {:>9.2} s  before the first task", "queue", job.queued_seconds)?;
    for spent in &job.time {
        let bar = "█".repeat((spent.share * BAR_WIDTH).round() as usize);
        say!("  {:<10} {:>9.2} s  {:3.0}% {bar}", spent.part, spent.seconds, spent.share * 100.0)?;
    }
    if job.wasted_seconds > 0.0 {
        say!("  {:<10} {:>9.2} s  in attempts that did not win", "wasted", job.wasted_seconds)?;
    }

    say!("")?;
    let header = ["PHASE", "TASKS", "WALL", "MEDIAN", "SLOWEST", "RECORDS IN", "RECORDS OUT", "MEMORY"];
    let phases = [("map", &job.maps), ("reduce", &job.reduces)];
    output::table(header, phases.into_iter().filter(|(_, phase)| phase.tasks > 0).map(row))?;

    say!("\nFindings")?;
    job.findings.iter().try_for_each(|finding| say!("  {finding}"))?;
    say!("\nSuggestions")?;
    if job.suggestions.is_empty() {
        say!("  None: nothing stands out.")?;
    }
    job.suggestions.iter().try_for_each(|suggestion| say!("  {suggestion}"))
}

fn row((name, phase): (&str, &PhaseSummary)) -> [String; 8] {
    [
        name.to_owned(),
        phase.tasks.to_string(),
        format!("{:.2} s", phase.seconds),
        format!("{:.2} s", phase.median_seconds),
        format!("{:.2} s", phase.slowest_seconds),
        phase.input_records.to_string(),
        phase.output_records.to_string(),
        phase.peak_memory.map_or("-".to_owned(), |bytes| BinaryBytes(bytes).to_string()),
    ]
}
