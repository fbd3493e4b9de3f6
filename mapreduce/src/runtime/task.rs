//! One attempt at one task: its settings, its counters, its progress and the files that it writes.

use std::cell::{OnceCell, RefCell, RefMut};
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use proto::DfsPath;
use proto::job::{AttemptId, Counters, JobCode, JobId, Phase, Policy, Program, Settings, TaskId};
use proto::task::{Digest, JobContext, Plan, Progress, Success, TaskSpace, TaskStats};

use super::{Files, side_files};
use crate::Result;
use crate::output::{self, OutputOptions, RecordWriter, Sink};

/// Mebibytes for the engine's buffers in each task.
const BUDGET_MB: &str = "mapreduce.task.io.sort.mb";
/// The same in bytes, for tests that want many spills from little data.
const BUDGET_BYTES: &str = "quern.task.sort.bytes";
/// Holds the output of a map over a whole chunk, so that it is sorted once and never spilled.
const DEFAULT_BUDGET: usize = 256 << 20;
/// Set for a run whose only purpose is to see what the mapper does: it writes no files.
pub(super) const DRY_RUN: &str = "quern.task.dry.run";
/// Characters kept of a status.
const MAX_STATUS: usize = 512;

/// The running attempt. Clones refer to the same one.
#[derive(Clone)]
pub struct Task(Rc<Attempt>);

struct Attempt {
    files: Files,
    context: Rc<JobContext>,
    id: AttemptId,
    space: TaskSpace,
    budget: usize,
    pulse: Arc<Pulse>,
    started: Instant,
    counters: RefCell<Counters>,
    stats: RefCell<TaskStats>,
    /// The final names of the staged files.
    outputs: RefCell<Vec<String>>,
    /// Set once a script has been told of it.
    side_directory: OnceCell<DfsPath>,
}

/// The part of an attempt that its progress reporter reads.
pub(super) struct Pulse {
    moved: AtomicBool,
    /// `None` once the attempt has ended.
    progress: Mutex<Option<Progress>>,
}

impl Pulse {
    fn locked<T>(&self, act: impl FnOnce(&mut Option<Progress>) -> T) -> T {
        act(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn report(&self, send: impl FnOnce(Progress)) {
        if self.moved.swap(false, Ordering::Relaxed) {
            self.locked(|progress| progress.clone().map(send));
        }
    }

    pub fn stop(&self) {
        self.locked(Option::take);
    }
}

/// The budget that `settings` ask for, if any.
pub(super) fn requested_budget(settings: &Settings) -> Result<Option<usize>> {
    let mebibytes = settings.parse::<NonZeroU32>(BUDGET_MB)?.map(|count| (count.get() as usize) << 20);
    Ok(settings.parse(BUDGET_BYTES)?.or(mebibytes))
}

impl Task {
    pub(super) fn new(
        files: Files,
        context: Rc<JobContext>,
        id: AttemptId,
        space: TaskSpace,
    ) -> Result<Task> {
        let budget = requested_budget(&context.code.settings)?;
        let budget = budget.unwrap_or(DEFAULT_BUDGET.min((space.memory_limit / 2) as usize));
        let pulse = Arc::new(Pulse { moved: false.into(), progress: Mutex::new(Some(Progress::default())) });
        let (counters, stats, outputs, side_directory) = Default::default();
        let started = Instant::now();
        Ok(Task(Rc::new(Attempt {
            files,
            context,
            id,
            space,
            budget,
            pulse,
            started,
            counters,
            stats,
            outputs,
            side_directory,
        })))
    }

    /// An attempt outside any cluster, which keeps its files in `directory`.
    pub(crate) fn standalone(files: &Files, plan: &Plan, task: TaskId, directory: &Path) -> Result<Task> {
        let id = AttemptId { job: JobId { seconds: 0, serial: 0 }, task, number: 0 };
        let code = JobCode {
            program: Program::Builtin(String::new()),
            settings: plan.settings.clone(),
            reduces: plan.reduces,
            shared: plan.shared.clone(),
            files: Vec::new(),
        };
        let staging = directory.to_string_lossy().into_owned();
        let (name, user, output, pinned_input) = Default::default();
        let maps = plan.splits.len() as u32;
        let context = JobContext { id: id.job, name, user, code, maps, output, pinned_input, staging };
        let space = TaskSpace {
            node: String::new(),
            rack: String::new(),
            shuffle_token: None,
            source: 0,
            work_dir: std::env::current_dir()?,
            scratch_dir: directory.into(),
            map_output: directory.join(task.to_string()),
            memory_limit: u64::MAX,
        };
        Task::new(files.clone(), Rc::new(context), id, space)
    }

    /// The job's settings, as given with `-D`.
    pub fn settings(&self) -> &Settings {
        &self.0.context.code.settings
    }

    /// What all tasks of the job share.
    pub fn context(&self) -> &JobContext {
        &self.0.context
    }

    /// Which attempt of which task this is.
    pub fn attempt(&self) -> AttemptId {
        self.0.id
    }

    /// The directory that holds the job's shipped files. It is also the process's current directory.
    pub fn work_dir(&self) -> &Path {
        &self.0.space.work_dir
    }

    /// The cluster, with the rights of the job's owner. `None` if the job runs on local files.
    pub fn client(&self) -> Option<&client::Client> {
        self.0.files.client.as_ref()
    }

    /// The runtime on which to block for [`Task::client`].
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.0.files.runtime
    }

    /// Adds to a counter. A job's totals count only the attempts that won.
    pub fn count(&self, group: &str, name: &str, amount: i64) {
        self.0.counters.borrow_mut().add(group, name, amount);
        self.progress();
    }

    /// Sets the line shown beside the task while it runs.
    pub fn set_status(&self, status: &str) {
        self.update(|progress| progress.status = status.chars().take(MAX_STATUS).collect());
    }

    /// Says that the task is alive, which restarts its timeout. Reading and writing records do so too.
    #[inline(always)]
    pub fn progress(&self) {
        self.0.pulse.moved.store(true, Ordering::Relaxed);
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.0.pulse.locked(|progress| progress.as_mut().map(change));
        self.progress();
    }

    pub(super) fn pulse(&self) -> Arc<Pulse> {
        self.0.pulse.clone()
    }

    pub(super) fn files(&self) -> &Files {
        &self.0.files
    }

    pub(crate) fn space(&self) -> &TaskSpace {
        &self.0.space
    }

    /// Bytes for the engine's buffers and tables.
    pub(crate) fn budget(&self) -> usize {
        self.0.budget
    }

    pub(crate) fn stats(&self) -> RefMut<'_, TaskStats> {
        self.0.stats.borrow_mut()
    }

    /// A nameless file, whose space is freed when it is closed.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.0.space.scratch_dir)
    }

    /// Starts this task's part of the output, or of the named output `directory`.
    pub(crate) fn create_part(
        &self,
        directory: Option<&str>,
        options: &OutputOptions,
    ) -> Result<RecordWriter> {
        if self.settings().get(DRY_RUN).is_some() {
            return Ok(RecordWriter::new(Box::new(Discard), options)?);
        }
        let TaskId { phase, index } = self.attempt().task;
        // The reduce with the same number may write to the same directory.
        let mark = if phase == Phase::Map && self.context().code.reduces > 0 { "m-" } else { "" };
        let directory = directory.map(|name| format!("{name}/")).unwrap_or_default();
        let mut outputs = self.0.outputs.borrow_mut();
        let path = self.context().staged_path(self.attempt(), outputs.len()).parse()?;
        outputs.push(format!("{directory}part-{mark}{index:05}{}", options.extension()));
        let Files { storage, runtime, .. } = self.files();
        Ok(output::create(
            storage,
            runtime,
            &path,
            Policy::from_settings(self.settings())?.replication,
            options,
        )?)
    }

    /// Where a script may put files that are to join the job's output.
    pub(crate) fn side_directory(&self) -> proto::Result<&DfsPath> {
        let directory = side_files::directory(self)?;
        Ok(self.0.side_directory.get_or_init(|| directory))
    }

    /// Makes a file from [`Task::create_part`] durable.
    pub(crate) fn finish_part(&self, part: RecordWriter) -> Result<()> {
        let (records, waited, started) = (part.records(), part.waited(), Instant::now());
        let bytes = part.finish()?;
        let mut stats = self.stats();
        stats.output_records += records;
        stats.output_bytes += bytes;
        stats.write_us += (waited + started.elapsed()).as_micros() as u64;
        Ok(())
    }

    /// Has `fill` write the task's part of the job's output.
    pub(super) fn write_part(
        &self,
        options: &OutputOptions,
        fill: impl FnOnce(&mut RecordWriter) -> Result<()>,
    ) -> Result<()> {
        let mut part = self.create_part(None, options)?;
        let files = self.0.outputs.borrow().len();
        fill(&mut part)?;
        // Staged files are numbered without gaps, so only the last can be left out.
        let is_last = self.0.outputs.borrow().len() == files;
        if part.records() == 0 && is_last && self.settings().flag(Settings::LAZY_OUTPUT)? == Some(true) {
            self.0.outputs.borrow_mut().pop();
            return Ok(());
        }
        self.finish_part(part)
    }

    /// What the task moved, under Hadoop's names.
    fn add_standard_counters(&self, counters: &mut Counters) {
        const FRAMEWORK: &str = "Map-Reduce Framework";
        const READ: (&str, &str) = ("File Input Format Counters", "Bytes Read");
        const WRITTEN: (&str, &str) = ("File Output Format Counters", "Bytes Written");
        let (records_in, records_out, bytes_in, bytes_out) = match self.attempt().task.phase {
            Phase::Map => {
                let shuffled = (FRAMEWORK, "Map output materialized bytes");
                let bytes_out = if self.context().code.reduces > 0 { shuffled } else { WRITTEN };
                ("Map input records", "Map output records", READ, bytes_out)
            }
            Phase::Reduce => (
                "Reduce input records",
                "Reduce output records",
                (FRAMEWORK, "Reduce shuffle bytes"),
                WRITTEN,
            ),
        };
        let stats = self.stats();
        counters.add(FRAMEWORK, records_in, stats.input_records as i64);
        counters.add(FRAMEWORK, records_out, stats.output_records as i64);
        counters.add(bytes_in.0, bytes_in.1, stats.input_bytes as i64);
        counters.add(bytes_out.0, bytes_out.1, stats.output_bytes as i64);
    }

    pub(super) fn succeed(&self, digest: Digest) -> Result<Success> {
        if let Some(directory) =
            self.0.side_directory.get().filter(|_| self.settings().get(DRY_RUN).is_none())
        {
            side_files::stage(self, directory, &mut self.0.outputs.borrow_mut())?;
        }
        let mut counters = self.0.counters.take();
        self.add_standard_counters(&mut counters);
        if counters.iter().count() > Counters::MAX {
            return Err(proto::Error::over_limit("the number of counters", Counters::MAX).into());
        }
        let mut stats = self.0.stats.take();
        let engine = stats.read_us + stats.sort_us + stats.shuffle_us + stats.write_us;
        stats.user_us = (self.0.started.elapsed().as_micros() as u64).saturating_sub(engine);
        Ok(Success {
            digest,
            files: self.0.outputs.take(),
            counters,
            stats,
            skipped_records: 0,
            reused: false,
        })
    }
}

struct Discard;

impl Sink for Discard {
    fn write(&mut self, _: Bytes) -> io::Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}
