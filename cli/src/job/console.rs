//! Telling the user how a job goes: live bars on a terminal, then a summary or the cause of its failure.

use std::fmt::Write;

use indicatif::{BinaryBytes, ProgressBar, ProgressStyle};
use proto::job::{AttemptCounts, AttemptReport, Counters, JobId, JobReport, JobState, MapCounts};

use crate::output::{note, one_line};

/// Columns in a progress bar.
const BAR_WIDTH: usize = 24;
/// Lines shown of a failed task's stderr: enough for a stack trace, with the cause still on the screen.
const STDERR_LINES: usize = 25;
/// Seconds that a job must stand still before a log is told why.
const STANDSTILL: f64 = 1.0;

pub trait Narrator {
    fn submitted(&mut self, job: JobId);
    fn progress(&mut self, report: &JobReport);
    fn ended(&mut self, report: &JobReport);
    /// Something else is about to be printed.
    fn interrupt(&mut self) {}
}

pub struct Console {
    /// Nothing is left of a local job to look at afterwards.
    local: bool,
    /// Draws only on a terminal.
    display: Option<ProgressBar>,
    announced: bool,
    waiting_for: Option<String>,
}

impl Console {
    pub fn new(local: bool) -> Self {
        Self { local, display: None, announced: true, waiting_for: None }
    }
}

impl Narrator for Console {
    fn submitted(&mut self, _: JobId) {
        self.announced = self.local;
    }

    fn progress(&mut self, report: &JobReport) {
        // Left until now, so that a job which ends at once prints only its summary.
        if !std::mem::replace(&mut self.announced, true) {
            note!("{} submitted", report.id);
        }
        if report.seconds >= STANDSTILL && report.waiting_for != self.waiting_for {
            self.waiting_for.clone_from(&report.waiting_for);
            if let Some(reason) = &report.waiting_for {
                self.interrupt();
                note!("{} is waiting for {reason}", report.id);
            }
        }
        let style = || ProgressStyle::with_template("{msg}").expect("the template is valid");
        let display = self.display.get_or_insert_with(|| ProgressBar::no_length().with_style(style()));
        display.set_message(bars(report));
    }

    fn ended(&mut self, report: &JobReport) {
        self.interrupt();
        note!("{}", summary(report));
        if !self.local && report.failure.as_ref().is_some_and(|failure| failure.attempt.is_some()) {
            note!("  next     dfs job logs {0} --failed, or dfs job replay {0}", report.id);
        }
    }

    fn interrupt(&mut self) {
        if let Some(display) = self.display.take() {
            display.finish_and_clear();
        }
    }
}

fn bars(report: &JobReport) -> String {
    let bar = |name: &str, progress: f32, done: u32, total: u32, running: u32| {
        let filled = ((progress * BAR_WIDTH as f32) as usize).min(BAR_WIDTH);
        let (filled, empty) = ("█".repeat(filled), "░".repeat(BAR_WIDTH - filled));
        format!(
            "\n  {name:<8} {filled}{empty} {:3.0}%  {done}/{total} done, {running} running",
            progress * 100.0
        )
    };
    let JobReport { maps, reduces, .. } = report;
    let mut lines = format!("{} {} for {:.1} s", one_line(&report.name), report.state, report.seconds);
    lines += &bar("maps", maps.progress, maps.done, maps.total, maps.running);
    if reduces.total > 0 {
        lines += &bar("reduces", reduces.progress, reduces.done, reduces.total, reduces.running);
    }
    lines
}

/// A few lines on a job in any state.
pub fn summary(report: &JobReport) -> String {
    let JobReport { id, state, seconds, maps, reduces, .. } = report;
    let mut text = match (state, &report.failure) {
        (JobState::Succeeded, _) => format!("{id} succeeded in {seconds:.2} s"),
        (JobState::Killed, _) => format!("{id} was killed after {seconds:.2} s"),
        (_, Some(failure)) => format!("{id} {state}: {}", failure.message),
        _ => format!("{id} is {state}, {seconds:.1} s after it was submitted"),
    };
    let mut row = |label: &str, value: String| _ = write!(text, "\n  {label:<8} {value}");
    if let Some(attempt) = report.failure.as_ref().and_then(|failure| failure.attempt.as_ref()) {
        describe_failure(attempt, &mut row);
    }
    if matches!(state, JobState::Failed | JobState::Killed) {
        return text;
    }

    let count = |done, total| if done == total { format!("{total}") } else { format!("{done} of {total}") };
    let input = BinaryBytes(report.input_bytes);
    row("maps", format!("{} on {input}: {}", count(maps.done, maps.total), placement(maps)));
    if reduces.total > 0 {
        row("reduces", count(reduces.done, reduces.total));
    }
    let AttemptCounts { failed, lost, backup, .. } = report.attempts;
    if failed + lost + backup > 0 {
        row("attempts", format!("{failed} failed, {lost} lost, {backup} backup"));
    }
    if report.skipped_records > 0 {
        row("skipped", format!("{} bad, saved in {}/_skipped", report.skipped_records, report.output));
    }
    let (group, name) = Counters::ABANDONED_PROCESSES;
    if let count @ 1.. = report.counters.get(group, name) {
        row(
            "warning",
            format!(
                "a script left an idle process holding its output open, which was killed ({count} in all)"
            ),
        );
    }
    if let Some(reason) = &report.waiting_for {
        row("waiting", format!("for {reason}"));
    }
    text
}

fn placement(maps: &MapCounts) -> String {
    let MapCounts { node_local, rack_local, remote, reused, .. } = maps;
    let reused = if *reused > 0 { format!(", {reused} reused") } else { String::new() };
    format!("{node_local} node-local, {rack_local} rack-local, {remote} remote{reused}")
}

fn describe_failure(attempt: &AttemptReport, row: &mut dyn FnMut(&str, String)) {
    row("task", format!("{} on node {}", attempt.id.task, attempt.node));
    if !attempt.input.is_empty() {
        row("input", attempt.input.clone());
    }
    let stderr = attempt.failure.iter().flat_map(|failure| failure.stderr.lines());
    let lines: Vec<_> = stderr.filter(|line| !line.trim().is_empty()).collect();
    for (number, &line) in lines[lines.len().saturating_sub(STDERR_LINES)..].iter().enumerate() {
        row(if number == 0 { "stderr" } else { "" }, line.to_owned());
    }
}
