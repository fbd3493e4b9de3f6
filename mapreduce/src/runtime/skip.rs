//! Finding the records that crash a mapper.
//!
//! The mapper is tried on ever smaller ranges of the split, in a second process of this same program whose
//! output is thrown away. That finds an error, a panic, a segfault and a script's exit alike, and costs
//! nothing until a map has failed. Each bad record takes about two more passes over the split.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use proto::task::{self, Assignment, Blame, Failure, FromTask, StorageAccess, TaskSpace, ToTask};

use super::blame::Blamed;
use super::feed::{MapInput, ONLY_RECORDS, selected_records};
use super::task::{DRY_RUN, Task};
use crate::Result;
use crate::input::Split;
use crate::output::OutputOptions;

/// The directory of the job's output in which skipped records are saved.
const SKIPPED_DIRECTORY: &str = "_skipped";

/// The numbers of the records that fail the mapper even when it is given nothing else, in ascending order.
pub(super) fn find_bad_records(
    task: &Task,
    access: &StorageAccess,
    split: &proto::job::Split,
    budget: u64,
) -> Result<Vec<u64>> {
    let mut trials = Trials { task, access, split, process: None };
    if !trials.passes(0..0)? {
        // No record is to blame. The attempt will fail as the first did, and say why.
        return Ok(Vec::new());
    }
    let selected = selected_records(task.settings())?;
    let mut input = MapInput::open(task, Split::decode(&split.payload)?, [selected.clone()]);
    while input.next_block()?.is_some() {}
    let all = selected.start..selected.start + std::mem::take(&mut *task.stats()).input_records;

    let (mut bad, mut suspects) = (Vec::new(), vec![all]);
    while let Some(range) = suspects.pop() {
        task.set_status(&format!("looking for bad records: {} found", bad.len()));
        if range.is_empty() || trials.passes(range.clone())? {
            continue;
        }
        let middle = range.start.midpoint(range.end);
        if middle > range.start {
            suspects.extend([middle..range.end, range.start..middle]);
        } else if (bad.len() as u64) < budget {
            bad.push(range.start);
        } else {
            let message = format!("more records crash the mapper than the {budget} that it may still skip");
            return Err(Blamed(Failure::new(Blame::Job, message)).into());
        }
    }
    task.set_status("");
    Ok(bad)
}

/// Writes the `skipped` records beside the job's output, as `file:offset`, a tab and the record.
pub(super) fn save(task: &Task, split: Split, skipped: &[u64]) -> Result<()> {
    let stats = task.stats().clone();
    let mut saved = task.create_part(Some(SKIPPED_DIRECTORY), &OutputOptions::default())?;
    let mut input = MapInput::open(task, split, skipped.iter().map(|&record| record..record + 1));
    let mut scratch = Vec::new();
    while let Some(block) = input.next_block()? {
        let text = block.text(&mut scratch);
        saved.write(format!("{}:{}", block.path(), block.offset()).as_bytes(), &text[..text.len() - 1])?;
    }
    task.finish_part(saved)?;
    // These records are neither input nor output of the job.
    *task.stats() = stats;
    Ok(())
}

struct Trials<'a> {
    task: &'a Task,
    access: &'a StorageAccess,
    split: &'a proto::job::Split,
    /// Serves until a trial fails.
    process: Option<Process>,
}

impl Trials<'_> {
    fn passes(&mut self, records: Range<u64>) -> Result<bool> {
        let mut context = self.task.context().clone();
        context.code.settings.set(ONLY_RECORDS, format!("{records:?}"));
        context.code.settings.set(DRY_RUN, true);
        let assignment =
            Assignment { attempt: self.task.attempt(), split: Some(self.split.clone()), skipping: None };
        let space = self.task.space();
        let space = TaskSpace { map_output: space.scratch_dir.join("trial"), ..space.clone() };

        let mut process = self.process.take().map_or_else(Process::start, Ok)?;
        task::send(&mut process.socket, &ToTask::Job { storage: self.access.clone(), context })?;
        task::send(&mut process.socket, &ToTask::Run { assignment, space })?;
        while let Ok(Some(message)) = task::receive(&mut process.socket) {
            match message {
                FromTask::Done { outcome: Ok(_), .. } => {
                    self.process = Some(process);
                    return Ok(true);
                }
                FromTask::Done { outcome: Err(failure), .. } if failure.blame == Blame::Task => break,
                FromTask::Done { outcome: Err(failure), .. } => return Err(Blamed(failure).into()),
                _ => self.task.progress(),
            }
        }
        Ok(false)
    }
}

struct Process {
    child: Child,
    socket: UnixStream,
}

impl Process {
    fn start() -> io::Result<Process> {
        let (socket, theirs) = UnixStream::pair()?;
        let child = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Process { child, socket })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have died already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
