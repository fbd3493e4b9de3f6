//! Processes that keep a script's output open after the script has exited.
//!
//! One may have lines still to print, like the `sort` of `exec > >(sort)`, or it may be a daemon that never
//! exits. Only what it does tells them apart:
//!
//! | The processes | The attempt |
//! |---|---|
//! | Close the output | Has all their lines |
//! | Compute, or read a pipe whose writer has finished | Waits, and fails at the task's timeout |
//! | Sleep for [`IDLE_LIMIT`], and print meanwhile | Fails, since more may follow |
//! | Sleep for that long in silence | Succeeds with a warning, and the worker kills them |
//!
//! None of this runs for a script whose pipes close when it exits.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};

/// Between looks at the processes, each of which reads all of `/proc`.
pub(super) const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// How long they may sleep, in all, before they count as daemons.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// How long busy processes are awaited once only the log is still open.
const LOG_LIMIT: Duration = Duration::from_secs(1);

/// What was seen during one [`SAMPLE_INTERVAL`].
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub output_open: bool,
    pub printed: bool,
    pub busy: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Wait,
    Abandon,
    Fail,
}

/// Decides how long to wait. It counts samples, so a pause of the whole machine uses up no time.
pub(super) struct Wait {
    timeout: Duration,
    elapsed: Duration,
    idle: Duration,
    printed_after_sleep: bool,
}

impl Wait {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, elapsed: Duration::ZERO, idle: Duration::ZERO, printed_after_sleep: false }
    }

    pub fn observe(&mut self, sample: Sample) -> Verdict {
        // The last lines of a process that has just exited may be read one sample late.
        self.printed_after_sleep |= sample.printed && self.idle > SAMPLE_INTERVAL;
        self.elapsed += SAMPLE_INTERVAL;
        if !sample.busy {
            self.idle += SAMPLE_INTERVAL;
        }
        if !sample.output_open {
            return if sample.busy && self.elapsed < LOG_LIMIT { Verdict::Wait } else { Verdict::Abandon };
        }
        if self.idle >= IDLE_LIMIT {
            return if self.printed_after_sleep { Verdict::Fail } else { Verdict::Abandon };
        }
        if self.elapsed - self.idle > self.timeout { Verdict::Fail } else { Verdict::Wait }
    }
}

/// Whether a process of this task, or any that prints to `output`, has work to do. The pipes are inode numbers.
pub(super) fn any_is_busy(input: u64, output: u64) -> bool {
    let (own_id, own_group) = (std::process::id().to_string(), rustix::process::getpgrp().to_string());
    let is_other_process = |name: &str| name != own_id && name.bytes().all(|byte| byte.is_ascii_digit());
    entries(Path::new("/proc"))
        .filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_other_process))
        .filter(|process| {
            stat_field(process, GROUP).as_ref() == Some(&own_group) || pipe_at(process, 1) == Some(output)
        })
        .any(|process| is_running(&process) || is_finishing_a_pipe(&process, input))
}

/// Fields of `/proc/PID/stat`, counted from the one after the name.
const STATE: usize = 0;
const GROUP: usize = 2;

/// Processes come and go while they are read, so whatever cannot be read counts as gone.
fn stat_field(process: &Path, field: usize) -> Option<String> {
    let stat = fs::read(process.join("stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(field).map(String::from)
}

fn is_running(process: &Path) -> bool {
    entries(&process.join("task"))
        .any(|thread| matches!(stat_field(&thread, STATE).as_deref(), Some("R" | "D")))
}

/// Such a process has been given all of its input, so even asleep it is expected to print and exit.
/// The script's own `input` does not count, because daemons inherit it.
fn is_finishing_a_pipe(process: &Path, input: u64) -> bool {
    if pipe_at(process, 0).is_none_or(|pipe| pipe == input) {
        return false;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(pipe) = rustix::fs::open(process.join("fd/0"), flags, Mode::empty()) else { return false };
    let mut watched = [PollFd::new(&pipe, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && watched[0].revents().contains(PollFlags::HUP)
}

fn pipe_at(process: &Path, descriptor: u8) -> Option<u64> {
    let target = fs::read_link(process.join(format!("fd/{descriptor}"))).ok()?;
    target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok()
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASLEEP: Sample = Sample { output_open: true, printed: false, busy: false };

    /// The verdict on processes that behave as `sample(n)` says, and the seconds that it took.
    fn outcome(sample: impl Fn(u32) -> Sample) -> (Verdict, u32) {
        let mut wait = Wait::new(Duration::from_secs(60));
        let mut verdicts = (1..).map(|n| (wait.observe(sample(n)), n / 10));
        verdicts.find(|(verdict, _)| *verdict != Verdict::Wait).unwrap()
    }

    #[test]
    fn only_processes_that_sleep_in_silence_are_abandoned() {
        assert_eq!(outcome(|_| ASLEEP), (Verdict::Abandon, 5));
        assert_eq!(outcome(|n| Sample { busy: n % 10 == 0, ..ASLEEP }), (Verdict::Abandon, 5));
        let sort_beside_a_daemon = |n| Sample { busy: n < 300, printed: n <= 301, ..ASLEEP };
        assert_eq!(outcome(sort_beside_a_daemon), (Verdict::Abandon, 34));
        assert_eq!(outcome(|n| Sample { printed: n == 20, ..ASLEEP }), (Verdict::Fail, 5));
        assert_eq!(outcome(|_| Sample { busy: true, ..ASLEEP }), (Verdict::Fail, 60));
    }

    #[test]
    fn an_open_log_never_fails_an_attempt() {
        assert_eq!(outcome(|_| Sample { output_open: false, ..ASLEEP }), (Verdict::Abandon, 0));
        assert_eq!(outcome(|_| Sample { output_open: false, busy: true, ..ASLEEP }), (Verdict::Abandon, 1));
    }
}
