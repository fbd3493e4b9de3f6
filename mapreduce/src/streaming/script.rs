//! A running script and its three pipes.
//!
//! One thread serves all three without blocking on any, so a script may read and write in any
//! order. A script has finished once it has exited and its output has ended. A child that it leaves
//! behind may hold the pipes open for ever, and [`background`] decides how long to wait for that.

use std::io::{self, ErrorKind, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memchr::memrchr2;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions};

use super::background::{self, SAMPLE_INTERVAL, Sample, Verdict};
use crate::Result;
use crate::input::MAX_RECORD_BYTES;

/// The size asked for the data pipes: the most that Linux grants to any user by default.
const PIPE_BYTES: usize = 1 << 20;
/// Bytes read at a time, which stay in the processor's cache while they are parsed.
const READ_BYTES: usize = 128 << 10;
/// A longer line on standard error is logged in pieces.
const LOG_LINE_BYTES: usize = 64 << 10;

const UNFINISHED: &str = "the script exited, and a process that it started was still printing or at work; \
    make the script wait for it, or redirect that process's output";

/// Takes what a script prints, as runs of whole lines.
pub(super) trait Listener {
    fn output(&mut self, text: &[u8]) -> Result<()>;
    fn log(&mut self, text: &[u8]);
    /// The script has taken some input, or its background processes are being awaited.
    fn progress(&mut self);
    /// Whether this exit makes the script's output worthless.
    fn is_failure(&self, status: ExitStatus) -> bool;
    /// Idle background processes still hold the output open, and will be killed.
    fn abandoned(&mut self);
}

pub(super) struct Script {
    child: Child,
    /// `None` once either side has closed it, here and in [`Outflow`].
    stdin: Option<OwnedFd>,
    stdout: Outflow,
    stderr: Outflow,
    /// Becomes readable when the script has exited.
    exit: PipeReader,
    watcher: Option<JoinHandle<()>>,
    state: State,
    background: background::Wait,
    /// The inode numbers of standard input and output.
    inodes: (u64, u64),
    /// The size of the smaller data pipe.
    pipe_bytes: usize,
    /// Bytes that went through the pipes since the last wait.
    moved: usize,
}

#[derive(Clone, Copy)]
enum State {
    Running,
    /// Other processes still have its pipes.
    Exited {
        status: ExitStatus,
        sampled: Instant,
        printed: bool,
    },
    Finished(ExitStatus),
}

impl Script {
    /// Background processes that are at work when the script exits get `timeout` to finish.
    pub fn start(mut command: Command, timeout: Duration) -> io::Result<Self> {
        let (exit, exit_signal) = io::pipe()?;
        let ((stdin_end, stdin), (stdout, stdout_end), (stderr, stderr_end)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let pipe_bytes = enlarge(&stdin).min(enlarge(&stdout));
        for ours in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            rustix::io::ioctl_fionbio(ours, true)?;
        }
        let inodes = (rustix::fs::fstat(&stdin)?.st_ino, rustix::fs::fstat(&stdout)?.st_ino);
        let child = command.stdin(Stdio::from(stdin_end)).stdout(stdout_end).stderr(stderr_end).spawn()?;
        let pid = Pid::from_child(&child);
        let watcher = std::thread::spawn(move || {
            // The process is left unreaped, so that its id stays safe to kill.
            let wait =
                || rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            _ = rustix::io::retry_on_intr(wait);
            drop(exit_signal);
        });
        Ok(Self {
            child,
            stdin: Some(stdin.into()),
            stdout: Outflow::new(stdout),
            stderr: Outflow::new(stderr),
            exit,
            watcher: Some(watcher),
            state: State::Running,
            background: background::Wait::new(timeout),
            inodes,
            pipe_bytes,
            moved: pipe_bytes,
        })
    }

    /// Writes `text` to the script. Returns `false` if the script has stopped reading for good.
    pub fn send(&mut self, mut text: &[u8], listener: &mut dyn Listener) -> Result<bool> {
        while let Some(stdin) = self.stdin.as_ref().filter(|_| !matches!(self.state, State::Finished(_))) {
            match rustix::io::write(stdin, text) {
                Ok(count) => {
                    listener.progress();
                    self.moved += count;
                    text = &text[count..];
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(Errno::PIPE) => break,
                Err(error) => return Err(error.into()),
            }
            if text.is_empty() {
                return Ok(true);
            }
            self.serve(listener)?;
        }
        self.stdin = None;
        Ok(false)
    }

    /// Closes the script's input, and waits for it to finish.
    pub fn finish(mut self, listener: &mut dyn Listener) -> Result<ExitStatus> {
        self.stdin = None;
        let status = loop {
            match self.state {
                State::Finished(status) => break status,
                _ => self.serve(listener)?,
            }
        };
        listener.log(self.stderr.rest());
        listener.output(self.stdout.rest())?;
        Ok(status)
    }

    /// Waits for the script to do something, and takes what it has printed.
    fn serve(&mut self, listener: &mut dyn Listener) -> Result<()> {
        self.wait()?;
        self.moved = self.stderr.drain(LOG_LINE_BYTES, |text, _| {
            listener.log(text);
            Ok(())
        })?;
        let printed = self.stdout.drain(MAX_RECORD_BYTES, |text, is_whole| match is_whole {
            true => listener.output(text),
            false => {
                Err(format!("the script printed a line longer than {} MiB", MAX_RECORD_BYTES >> 20).into())
            }
        })?;
        self.moved += printed;
        self.follow_exit(printed > 0, listener)
    }

    /// Decides whether a script that has exited has also finished.
    fn follow_exit(&mut self, has_printed: bool, listener: &mut dyn Listener) -> Result<()> {
        let State::Exited { status, sampled, printed } = &mut self.state else { return Ok(()) };
        let output_open = self.stdout.pipe.is_some();
        *printed |= has_printed;
        if listener.is_failure(*status) || (!output_open && self.stderr.pipe.is_none()) {
            self.state = State::Finished(*status);
            return Ok(());
        }
        if sampled.elapsed() < SAMPLE_INTERVAL {
            return Ok(());
        }
        let busy = background::any_is_busy(self.inodes.0, self.inodes.1);
        let sample = Sample { output_open, printed: std::mem::take(printed), busy };
        *sampled = Instant::now();
        match self.background.observe(sample) {
            Verdict::Wait => listener.progress(),
            Verdict::Abandon => {
                if output_open {
                    listener.abandoned();
                }
                self.state = State::Finished(*status);
            }
            Verdict::Fail => return Err(UNFINISHED.into()),
        }
        Ok(())
    }

    fn wait(&mut self) -> io::Result<()> {
        let is_running = matches!(self.state, State::Running);
        let mut watched = Vec::from_iter(is_running.then(|| PollFd::new(&self.exit, PollFlags::IN)));
        // A pipe wakes us for each page that the script moves, and the switches then cost more than
        // the script. So after a small turn, let it run for as long as a pipe lasts at 2 GB/s.
        if self.moved < self.pipe_bytes / 16 {
            poll_once(&mut watched, Some(Timespec { tv_sec: 0, tv_nsec: self.pipe_bytes as i64 / 2 }))?;
        }
        watched.extend(self.stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        watched.extend(
            self.stdout.pipe.iter().chain(&self.stderr.pipe).map(|pipe| PollFd::new(pipe, PollFlags::IN)),
        );
        poll_once(&mut watched, Timespec::try_from(SAMPLE_INTERVAL).ok().filter(|_| !is_running))?;
        if is_running && !watched[0].revents().is_empty() {
            self.state = State::Exited { status: self.reap()?, sampled: Instant::now(), printed: false };
        }
        Ok(())
    }

    fn reap(&mut self) -> io::Result<ExitStatus> {
        self.watcher.take().map(JoinHandle::join);
        self.child.wait()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if self.watcher.is_some() && self.child.kill().is_ok() {
            _ = self.reap();
        }
    }
}

fn poll_once(watched: &mut [PollFd<'_>], timeout: Option<Timespec>) -> io::Result<usize> {
    Ok(rustix::io::retry_on_intr(|| poll(watched, timeout.as_ref()))?)
}

/// Returns the size that the pipe has afterwards.
fn enlarge(pipe: impl AsFd) -> usize {
    let size = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
    size.or_else(|_| rustix::pipe::fcntl_getpipe_size(&pipe)).unwrap_or(PIPE_BYTES)
}

/// A pipe from the script, and the unfinished line that came through it last.
struct Outflow {
    pipe: Option<PipeReader>,
    held: Vec<u8>,
    /// Whether the last line ended with a CR, whose LF may be yet to come.
    after_cr: bool,
}

impl Outflow {
    fn new(pipe: PipeReader) -> Self {
        Self { pipe: Some(pipe), held: Vec::new(), after_cr: false }
    }

    /// Reads all that was in the pipe, and returns how much it read. `take` gets runs of whole
    /// lines, or with `false` the start of a line that is over `line_limit` bytes.
    fn drain(&mut self, line_limit: usize, mut take: impl FnMut(&[u8], bool) -> Result<()>) -> Result<usize> {
        let mut total = 0;
        // The bound keeps one busy writer from starving the other pipes.
        while let Some(pipe) = self.pipe.as_ref().filter(|_| total < PIPE_BYTES) {
            let searched = self.held.len();
            self.held.reserve(READ_BYTES);
            match rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut self.held))
                .map_err(io::Error::from)
            {
                Ok(0) => self.pipe = None,
                Ok(count) => total += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
            if std::mem::take(&mut self.after_cr) && self.held.starts_with(b"\n") {
                self.held.remove(0);
            }
            if let Some(last) = memrchr2(b'\n', b'\r', &self.held[searched..]) {
                let end = searched + last + 1;
                take(&self.held[..end], true)?;
                self.after_cr = self.held.ends_with(b"\r");
                self.held.drain(..end);
            } else if self.held.len() > line_limit {
                take(&std::mem::take(&mut self.held), false)?;
            }
        }
        Ok(total)
    }

    /// The last line, if it has no end.
    fn rest(&self) -> &[u8] {
        &self.held
    }
}
