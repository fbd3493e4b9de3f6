//! The small process that stands between a worker and each task process.
//!
//! It is a subreaper, so whatever a task starts stays below it, even a daemon that forks twice and leaves
//! its session. When the task process ends, or the worker closes the lifeline (or dies, which closes it),
//! the guard kills everything below itself, says how the task process ended, and exits.
//!
//! It is run as `dfs guard UID|- PROGRAM ARG…`. Standard input is the task's socket, standard error its
//! log, and standard output the lifeline.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, umask, wait};

use super::tree::Elders;

/// Runs as `dfs guard`, given the arguments that follow that word.
pub fn guard(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let ending = match supervise(arguments.into_iter()) {
        Ok(status) => match status.code() {
            Some(code) => format!("exited with status {code}"),
            None => format!("was ended by {status}"),
        },
        Err(error) => format!("could not start: {error}"),
    };
    write!(io::stdout(), "{ending}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn supervise(arguments: impl Iterator<Item = OsString>) -> io::Result<ExitStatus> {
    set_child_subreaper(Some(getpid()))?;
    // Should the machine run out of memory between two checks, the kernel takes a task and not a server.
    let _not_in_every_sandbox = std::fs::write("/proc/self/oom_score_adj", "500");
    let elders = Arc::new(Elders::now());
    let mut lifeline = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let task = Pid::from_child(&command(arguments)?.spawn()?);

    let watcher = elders.clone();
    let watching = std::thread::Builder::new().spawn(move || {
        let _closed_either_way = io::copy(&mut lifeline, &mut io::sink());
        kill_descendants(&watcher);
    });
    let status = watching.and_then(|_| reap_until(task));
    // Each death may hand us orphans that the last sweep did not see.
    loop {
        kill_descendants(&elders);
        if matches!(wait(WaitOptions::empty()), Err(Errno::CHILD)) {
            return status;
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

fn command(mut arguments: impl Iterator<Item = OsString>) -> io::Result<Command> {
    let (Some(uid), Some(program)) = (arguments.next(), arguments.next()) else {
        return Err(io::Error::other("only a worker runs `dfs guard`"));
    };
    let mut command = Command::new(&program);
    // A group of its own, so that a script's `kill 0` spares the guard.
    command.args(arguments).stdout(io::stderr()).process_group(0);
    if program == super::OWN_PROGRAM {
        command.arg0("dfs");
    }
    if uid != "-" {
        let uid = uid.to_string_lossy().parse().map_err(io::Error::other)?;
        rustix::thread::set_no_new_privs(true)?;
        umask(Mode::RWXG | Mode::RWXO);
        command.uid(uid).gid(uid);
    }
    Ok(command)
}

fn reap_until(task: Pid) -> io::Result<ExitStatus> {
    loop {
        match rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == task => return Ok(ExitStatus::from_raw(status.as_raw())),
            _ => {}
        }
    }
}

fn kill_descendants(elders: &Elders) {
    for process in elders.descendants_of(getpid()) {
        let _already_gone = kill_process(process, Signal::KILL);
    }
}
