//! `dfs job logs`. Logs stay on the workers that ran the attempts, and are read from there.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use client::jobs::Jobs;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use proto::job::{AttemptId, AttemptReport, AttemptState, JobId, TaskId};
use proto::{Error, IoContext, Result};

use crate::output::{STDOUT, note};

/// Logs fetched at once.
const PARALLEL: usize = 16;
/// How often `--follow` looks for new attempts.
const REFRESH: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The job, such as job_1767340800_0001
    id: JobId,
    /// Only the attempts that failed
    #[arg(long)]
    failed: bool,
    /// Only this task's attempts, such as m_000003 or r0
    #[arg(long, value_name = "TASK")]
    task: Option<TaskId>,
    /// Go on printing until the job ends
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, jobs: &Jobs) -> Result<ExitCode> {
    let mut printer = Printer { out: &mut io::stdout(), last: None, at_line_start: true, unread: 0 };
    if args.follow {
        printer.follow(jobs, &args).await?;
    } else {
        printer.print_all(jobs, jobs.attempts(args.id, args.task, args.failed).await?).await?;
    }
    if printer.last.is_none() && printer.unread == 0 {
        note!("no such attempt of {} has printed anything", args.id);
    }
    Ok(if printer.unread == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// For `--local`, whose logs go when the command ends.
pub async fn print_before_they_go(jobs: &Jobs, job: JobId) -> Result<()> {
    let mut printer = Printer { out: &mut io::stderr(), last: None, at_line_start: true, unread: 0 };
    let _nobody_is_listening = printer.print_all(jobs, jobs.attempts(job, None, false).await?).await;
    Ok(())
}

/// Puts a heading wherever the output moves to another attempt, as `tail` does for files.
struct Printer<'a> {
    out: &'a mut dyn Write,
    last: Option<AttemptId>,
    at_line_start: bool,
    /// Logs that could not be fetched.
    unread: usize,
}

impl Printer<'_> {
    async fn print_all(&mut self, jobs: &Jobs, attempts: Vec<AttemptReport>) -> Result<()> {
        let fetch =
            |attempt: AttemptReport| async move { (jobs.read_log(&attempt, 0, false).await, attempt) };
        let mut logs = stream::iter(attempts).map(fetch).buffered(PARALLEL);
        while let Some((log, attempt)) = logs.next().await {
            match log {
                Ok(piece) => self.print(&attempt, &piece.bytes)?,
                Err(error) => self.make_do(&attempt, &error)?,
            }
        }
        self.end_line().context(STDOUT)
    }

    async fn follow(&mut self, jobs: &Jobs, args: &Args) -> Result<()> {
        let fetch = |attempt: AttemptReport, offset| async move {
            (jobs.read_log(&attempt, offset, true).await, attempt, offset)
        };
        let look = |interval| async move {
            let ended = jobs.watch(args.id, interval).await?.state.has_ended();
            Ok::<_, Error>((ended, jobs.attempts(args.id, args.task, args.failed).await?))
        };
        let (mut seen, mut reading) = (HashSet::new(), FuturesUnordered::new());
        // Attempts whose worker had not heard of them yet, or that are over but not yet reported so.
        let mut undecided = Vec::new();
        let mut looking = FuturesUnordered::from_iter([look(Duration::ZERO)]);
        loop {
            tokio::select! {
                Some(found) = looking.next() => {
                    let (ended, attempts) = found?;
                    for attempt in attempts {
                        let resume = undecided.iter().find(|(id, _)| *id == attempt.id).map(|&(_, offset)| offset);
                        if let Some(offset) = resume.or(seen.insert(attempt.id).then_some(0)) {
                            reading.push(fetch(attempt, offset));
                        }
                    }
                    undecided.clear();
                    if !ended {
                        looking.push(look(REFRESH));
                    }
                }
                Some((log, attempt, offset)) = reading.next() => match log {
                    Ok(piece) => {
                        self.print(&attempt, &piece.bytes)?;
                        if !piece.complete {
                            reading.push(fetch(attempt, piece.next_offset));
                        } else if attempt.state == AttemptState::Running && piece.next_offset == offset {
                            undecided.push((attempt.id, offset));
                        }
                    }
                    Err(error) => self.make_do(&attempt, &error)?,
                },
                else => return self.end_line().context(STDOUT),
            }
        }
    }

    /// Of a log that cannot be read, mr-master may still have the end.
    fn make_do(&mut self, attempt: &AttemptReport, error: &Error) -> Result<()> {
        self.unread += 1;
        note!("dfs: the log of {} is on {}: {error}", attempt.id, attempt.node);
        self.print(attempt, attempt.failure.as_ref().map_or(b"", |failure| failure.stderr.as_bytes()))
    }

    fn print(&mut self, attempt: &AttemptReport, bytes: &[u8]) -> Result<()> {
        let failure = attempt.failure.as_ref().filter(|_| attempt.state == AttemptState::Failed);
        if self.last != Some(attempt.id) && (!bytes.is_empty() || failure.is_some()) {
            let cause = failure.map(|failure| format!(": {}", failure.message)).unwrap_or_default();
            self.end_line().context(STDOUT)?;
            writeln!(self.out, "==> {} on {}{cause} <==", attempt.id, attempt.node).context(STDOUT)?;
            self.last = Some(attempt.id);
        }
        self.at_line_start = bytes.last().map_or(self.at_line_start, |&byte| byte == b'\n');
        self.out.write_all(bytes).and_then(|()| self.out.flush()).context(STDOUT)
    }

    fn end_line(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.at_line_start, true) { Ok(()) } else { writeln!(self.out) }
    }
}
