//! Task processes: each serves one job, runs one attempt at a time, and has a [`guard`] over it.

mod channel;
mod guard;
mod memory;
pub mod tree;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use proto::task::{PROTOCOL_VARIABLE, VERSION};
use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

pub use self::channel::Channel;
pub use self::guard::guard;
pub use self::memory::MemoryMeter;
use self::tree::Elders;

/// The running `dfs`, even once an upgrade has replaced its file or where a task's user cannot reach that.
const OWN_PROGRAM: &str = "/proc/self/exe";
/// How long a guard gets to clear up. Only a process that is stuck in the kernel takes longer.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a process that has closed its socket gets to exit, so that its own exit status is reported.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// What to start.
#[derive(Clone, Debug)]
pub enum Executable {
    Builtin(String),
    File(PathBuf),
    /// Exits at once, to show that processes can be started.
    Probe,
}

/// Dropping it kills the process and all that it started.
pub struct TaskProcess {
    pub channel: Channel,
    /// Its standard output and error, together.
    pub output: pipe::Receiver,
    pub family: Family,
    lifeline: UnixStream,
    guard: Child,
}

/// Finds a task process and all that it has started.
#[derive(Clone)]
pub struct Family {
    guard: Pid,
    elders: Arc<Elders>,
}

impl Family {
    pub fn members(&self) -> Vec<Pid> {
        self.elders.descendants_of(self.guard)
    }
}

impl TaskProcess {
    /// Starts `executable` in `home`, as `uid` if there is one. Blocks for the length of an `exec`.
    pub fn start(
        executable: &Executable,
        home: &Path,
        uid: Option<u32>,
        environment: Vec<(&str, OsString)>,
    ) -> io::Result<Self> {
        let (socket, their_socket) = socket_pair()?;
        let (lifeline, their_lifeline) = socket_pair()?;
        let (output, their_output) = io::pipe()?;
        if uid.is_some() {
            // Scripts open `/dev/stderr`, which takes the pipe's owner.
            std::os::unix::fs::fchown(&their_output, uid, uid)?;
        }

        let mut command = Command::new(OWN_PROGRAM);
        command.arg0("dfs").arg("guard").arg(uid.map_or("-".to_owned(), |uid| uid.to_string()));
        match executable {
            Executable::Builtin(name) => command.args([OWN_PROGRAM, "task", name]),
            Executable::File(path) => command.arg(path),
            Executable::Probe => command.args([OWN_PROGRAM, "--version"]),
        };
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
        command.envs(environment);
        command.env("HOME", home).env("TMPDIR", home).env(PROTOCOL_VARIABLE, VERSION.to_string());
        // Out of the worker's group, so that a signal to all of that leaves the guard to do its work.
        command.current_dir(home).process_group(0);
        command.stdin(their_socket).stdout(their_lifeline).stderr(their_output);

        let elders = Arc::new(Elders::now());
        let guard = command.spawn()?;
        let pid = guard.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("it was just started");
        Ok(Self {
            channel: Channel::new(socket),
            output: pipe::Receiver::from_owned_fd(output.into())?,
            family: Family { guard: pid, elders },
            lifeline,
            guard,
        })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.guard.try_wait(), Ok(None))
    }

    /// How a process that has closed its socket ended, such as `exited with status 3`.
    pub async fn ending(&mut self) -> String {
        let mut ending = String::new();
        match tokio::time::timeout(EXIT_TIMEOUT, self.lifeline.read_to_string(&mut ending)).await {
            Ok(Ok(1..)) => ending,
            Ok(_) => "lost its guard".to_owned(),
            Err(_) => "closed its standard input, which belongs to the worker".to_owned(),
        }
    }

    /// Waits for the process to end, and fails unless its status is 0.
    pub async fn succeeds(&mut self) -> io::Result<()> {
        let mut ending = String::new();
        self.lifeline.read_to_string(&mut ending).await?;
        match (self.guard.wait().await?, ending.as_str()) {
            (_, "exited with status 0") => Ok(()),
            (status, "") => Err(io::Error::other(format!("its guard ended with {status}"))),
            _ => Err(io::Error::other(format!("it {ending}"))),
        }
    }

    /// Kills the process and all that it started, and returns once they are gone.
    pub async fn stop(&mut self) {
        let _already_closed = self.lifeline.shutdown().await;
        if tokio::time::timeout(STOP_TIMEOUT, self.guard.wait()).await.is_err() {
            tracing::warn!(guard = %self.family.guard, "a task's processes are slow to die");
        }
    }
}

/// What a task sees of the worker's environment: where programs are, and the locale.
fn is_inherited(variable: &str) -> bool {
    matches!(variable, "PATH" | "LANG" | "TZ") || variable.starts_with("LC_")
}

/// Our end, and a blocking one for the child.
fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}
