//! A job's progress in the lines of Hadoop's log, which mrjob and Luigi parse.

use std::fmt::Arguments;

use proto::job::{JobId, JobReport, JobState};

use crate::job::console::Narrator;
use crate::output::note;

#[derive(Default)]
pub struct HadoopLog {
    /// The percentages of the maps and the reduces that were last logged.
    shown: Option<(u32, u32)>,
}

impl Narrator for HadoopLog {
    fn submitted(&mut self, job: JobId) {
        let application = job.to_string().replacen("job", "application", 1);
        line("INFO", "impl.YarnClientImpl", format_args!("Submitted application {application}"));
        info(format_args!("Running job: {job}"));
    }

    fn progress(&mut self, report: &JobReport) {
        let percent = |fraction: f32| (fraction * 100.0) as u32;
        let (map, reduce) = (percent(report.maps.progress), percent(report.reduces.progress));
        if self.shown.replace((map, reduce)) != Some((map, reduce)) {
            info(format_args!(" map {map}% reduce {reduce}%"));
        }
    }

    fn ended(&mut self, report: &JobReport) {
        self.progress(report);
        let id = report.id;
        match &report.failure {
            None => info(format_args!("Job {id} completed successfully")),
            Some(failure) => {
                if let Some(attempt) = &failure.attempt {
                    let stderr = attempt.failure.as_ref().map_or("", |failure| failure.stderr.trim_end());
                    let (message, node, input) = (&failure.message, &attempt.node, &attempt.input);
                    let cause = format!("Error: {message}\non node {node} {input}\n{stderr}");
                    info(format_args!("Task Id : {}, Status : FAILED\n{}", attempt.id, cause.trim_end()));
                }
                let state = report.state.to_string().to_uppercase();
                info(format_args!("Job {id} failed with state {state} due to: {}", failure.message));
            }
        }

        let mut counters = String::new();
        for (group, totals) in &report.counters.0 {
            counters += &format!("\n\t{group}");
            counters.extend(totals.iter().map(|(name, total)| format!("\n\t\t{name}={total}")));
        }
        info(format_args!("Counters: {}{counters}", report.counters.iter().count()));

        if report.state == JobState::Succeeded {
            line("INFO", "streaming.StreamJob", format_args!("Output directory: {}", report.output));
        } else {
            error(format_args!("Job not successful!"));
        }
    }
}

pub fn error(message: Arguments<'_>) {
    line("ERROR", "streaming.StreamJob", message);
}

fn info(message: Arguments<'_>) {
    line("INFO", "mapreduce.Job", message);
}

fn line(level: &str, logger: &str, message: Arguments<'_>) {
    note!("{} {level} {logger}: {message}", jiff::ZonedDateTime::now().strftime("%F %T,%3f"));
}
