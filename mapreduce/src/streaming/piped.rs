//! A script as a stage of a task: its environment, where its lines go, and what its exit means.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use proto::job::{Counters, Phase, Policy};

use super::config::Config;
use super::records::{Destination, Splitter};
use super::script::{Listener, Script};
use super::{command, environment, keys, reporter};
use crate::Result;
use crate::input::Split;
use crate::raw::Task;

/// How long background processes may work on in a job that has no task timeout.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Mapper,
    Combiner,
    Reducer,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Mapper => "mapper",
            Self::Combiner => "combiner",
            Self::Reducer => "reducer",
        }
    }
}

/// A script whose output goes to a [`Destination`].
pub(super) struct Piped<'a, 'b> {
    script: Script,
    listener: TaskListener<'a, 'b>,
    role: Role,
    command: &'a str,
}

impl<'a, 'b> Piped<'a, 'b> {
    pub fn start(
        config: &'a Config,
        task: &'a Task,
        role: Role,
        command: &'a str,
        split: Option<&Split>,
        out: Destination<'b>,
    ) -> Result<Self> {
        let variables = environment::variables(task, split)?;
        let process = command::prepare(role.name(), command, task.work_dir(), &variables)?;
        let timeout = Policy::from_settings(task.settings())?.timeout.unwrap_or(BACKGROUND_TIMEOUT);
        let script = Script::start(process, timeout)
            .map_err(|cause| format!("cannot start the {} `{command}': {cause}", role.name()))?;
        let splitter = if role == Role::Mapper { &config.map_output } else { &config.reduce_output };
        let listener = TaskListener { task, splitter, out, exit_status_counts: config.exit_status_counts };
        Ok(Self { script, listener, role, command })
    }

    pub fn send(&mut self, text: &[u8]) -> Result<bool> {
        self.script.send(text, &mut self.listener)
    }

    pub fn finish(mut self) -> Result<()> {
        let status = self.script.finish(&mut self.listener)?;
        if !self.listener.is_failure(status) {
            return Ok(());
        }
        run_debug_script(self.listener.task);
        Err(format!("the {} `{}' {}", self.role.name(), self.command, describe(status)).into())
    }
}

fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by signal {signal}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

/// Runs `-mapdebug` or `-reducedebug` in the failed task's directory, with its output in the log.
fn run_debug_script(task: &Task) {
    let key = if task.attempt().task.phase == Phase::Map { keys::MAP_DEBUG } else { keys::REDUCE_DEBUG };
    let Some(script) = task.settings().get(key) else { return };
    let run = || -> Result<ExitStatus> {
        let mut process =
            command::prepare("debug script", script, task.work_dir(), &environment::variables(task, None)?)?;
        Ok(process.stdin(Stdio::null()).stdout(std::io::stderr()).status()?)
    };
    if let Err(error) = run() {
        reporter::report(task, error.to_string().as_bytes());
    }
}

struct TaskListener<'a, 'b> {
    task: &'a Task,
    splitter: &'a Splitter,
    out: Destination<'b>,
    exit_status_counts: bool,
}

impl Listener for TaskListener<'_, '_> {
    fn output(&mut self, text: &[u8]) -> Result<()> {
        self.task.progress();
        self.splitter.emit_lines(text, &mut self.out)
    }

    fn progress(&mut self) {
        self.task.progress();
    }

    fn is_failure(&self, status: ExitStatus) -> bool {
        self.exit_status_counts && !status.success()
    }

    fn abandoned(&mut self) {
        let (group, name) = Counters::ABANDONED_PROCESSES;
        self.task.count(group, name, 1);
        self.log(
            b"warning: the script left an idle process holding its output open, which is now killed; \
              `wait` for it if it has more to print, or else start it with >/dev/null",
        );
    }

    fn log(&mut self, text: &[u8]) {
        self.task.progress();
        reporter::report(self.task, text);
    }
}
