//! A server of a test's cluster, and the things that can befall it.

use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

/// A row of `dfs status --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Process {
    pub role: String,
    pub node: String,
    pub rack: String,
    pub address: String,
    pub pid: Option<i32>,
    pub dir: PathBuf,
    pub alive: bool,
    pub leader: bool,
}

impl Process {
    /// `kill -9`, and waits until it is dead.
    pub fn kill(&self) {
        self.end_with(Signal::KILL);
    }

    /// SIGTERM, and waits until it has stopped.
    pub fn stop(&self) {
        self.end_with(Signal::TERM);
    }

    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn end_with(&self, signal: Signal) {
        self.signal(signal);
        crate::wait_until("a server to exit", || !self.is_running());
    }

    /// The main thread is a zombie while the others are still letting go of files and ports.
    fn is_running(&self) -> bool {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", self.pid.unwrap())).into_iter().flatten().flatten();
        threads.count() > 1
            || std::fs::read_to_string(format!("/proc/{}/stat", self.pid.unwrap()))
                .is_ok_and(|stat| !stat.contains(") Z "))
    }

    fn signal(&self, signal: Signal) {
        let pid = self.pid.and_then(Pid::from_raw).unwrap_or_else(|| panic!("not running: {self:?}"));
        kill_process(pid, signal).unwrap();
    }
}
