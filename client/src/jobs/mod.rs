//! Submitting jobs and following them.
//!
//! ```no_run
//! use client::Client;
//! use client::jobs::{Executable, Job, Jobs};
//!
//! # async fn chain() -> client::Result<()> {
//! let jobs = Jobs::new(&Client::discover(None)?);
//! let builtin = |name: &str| Executable::Builtin(name.to_owned());
//! jobs.run(&Job::new(builtin("wordcount"), ["/books"], "/counts")).await?;
//! let report = jobs.run(&Job::new(builtin("sort"), ["/counts"], "/sorted")).await?;
//! println!("{} took {} s", report.id, report.seconds);
//! # Ok(())
//! # }
//! ```
//!
//! Every call finds the active mr-master by itself and is safe to repeat, so a restart or a failover of
//! either master costs the caller only time.

mod explain;
mod input;
mod job;
mod locator;
mod plan;
mod ship;

use std::sync::Arc;
use std::time::Duration;

use proto::job::{
    AttemptReport, JobCode, JobId, JobReport, JobSpec, JobState, KillJob, ListAttempts, ListJobs,
    ListWorkers, Output, Policy, ProfileJob, ReleaseJob, Replay, ReplayTask, SubmitJob, TaskId, WatchJob,
    WorkerReport,
};
use proto::rpc::{Call, Transport};
use proto::task::PlanRequest;
use proto::worker::{LogPiece, ReadLog};
use proto::{Address, Error, Result};

pub use self::explain::{Explanation, PhaseSummary, TimeSpent};
pub use self::job::{Attachment, Executable, Job, Origin, check_link};
use self::locator::Caller;
pub use self::locator::Locator;
pub use self::plan::Builtins;
use self::ship::Shipment;
use crate::{Client, LocalStorage, Storage};

/// How long a call waits for an mr-master: a standby takes over well within it.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a caller that is already following a job waits: enough for a person to restart a master.
const WATCH_PATIENCE: Duration = Duration::from_secs(600);

/// One user's handle on a cluster's jobs. Clones are cheap.
#[derive(Clone)]
pub struct Jobs {
    master: Caller,
    storage: Arc<dyn Storage>,
    builtins: Builtins,
    /// `None` asks mr-master.
    slots: Option<u32>,
}

impl Jobs {
    pub fn new(client: &Client) -> Self {
        let master = Caller::new(Locator::Cluster(client.clone()), client.transport().clone());
        Self { master, storage: Arc::new(client.clone()), builtins: Builtins::default(), slots: None }
    }

    /// Jobs on this machine's files, under the scheduler that `--local` starts.
    pub fn local(scheduler: Address, transport: Transport, slots: u32) -> Self {
        let master = Caller::new(Locator::Fixed(scheduler), transport);
        Self { master, storage: Arc::new(LocalStorage), builtins: Builtins::default(), slots: Some(slots) }
    }

    pub fn with_builtins(self, builtins: Builtins) -> Self {
        Self { builtins, ..self }
    }

    /// Where jobs' input and output are.
    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// Submits `job` and waits for it. Unless it succeeds, that is an error.
    pub async fn run(&self, job: &Job) -> Result<JobReport> {
        let report = self.wait(self.submit(job).await?).await?;
        match report.state {
            JobState::Succeeded => Ok(report),
            state => {
                let cause = report.failure.map(|failure| failure.message).unwrap_or_default();
                Err(Error::JobUnsuccessful { job: report.id, state, cause })
            }
        }
    }

    /// Returns once the job is durable and its input is pinned.
    pub async fn submit(&self, job: &Job) -> Result<JobId> {
        self.accept(self.prepare(job).await?).await
    }

    /// The first half of [`submit`](Self::submit): checks, plans and uploads. No job exists yet.
    pub async fn prepare(&self, job: &Job) -> Result<Prepared> {
        job.check()?;
        Policy::from_settings(&job.settings)?;
        let slots = self.slots().await?;
        let (inputs, output) = self.resolve_paths(job).await?;

        let mut shipment = Shipment::new(self.master.locator().cluster());
        let spec = async {
            let (program, files) = shipment.pack(job).await?;
            let user = self.master.transport().token().claims()?.user;
            let request = PlanRequest {
                inputs,
                settings: job.settings.clone(),
                reduces: job.reduces,
                split_size: job.split_size,
                slots,
                cache_salt: job.incremental.then(|| ship::fingerprint(&user, &program, &files)),
            };
            let plan = self.plan(&job.program, request).await?;
            let code = JobCode {
                program,
                settings: plan.settings,
                reduces: plan.reduces,
                shared: plan.shared,
                files,
            };
            let name = job.name.clone();
            Ok(JobSpec { name, code, splits: plan.splits, pinned: plan.pinned, inputs: plan.inputs, output })
        };
        match spec.await {
            Ok(spec) => Ok(Prepared { call: SubmitJob { request: fastrand::u128(..), spec }, shipment }),
            Err(error) => {
                shipment.discard().await;
                Err(error)
            }
        }
    }

    /// The second half of [`submit`](Self::submit).
    pub async fn accept(&self, job: Prepared) -> Result<JobId> {
        let id = self.call(&job.call).await;
        job.shipment.discard().await;
        id
    }

    pub async fn status(&self, job: JobId) -> Result<JobReport> {
        self.call(&WatchJob { job, wait_ms: 0 }).await
    }

    /// The report as soon as the job has ended, or else after `interval`. Outlasts a long outage.
    pub async fn watch(&self, job: JobId, interval: Duration) -> Result<JobReport> {
        let wait_ms = interval.as_millis().min(WatchJob::MAX_WAIT_MS.into()) as u32;
        let patience = if self.master.has_answered() { WATCH_PATIENCE } else { PATIENCE };
        self.master.call(&WatchJob { job, wait_ms }, patience).await
    }

    /// The final report, however the job ends.
    pub async fn wait(&self, job: JobId) -> Result<JobReport> {
        loop {
            let report = self.watch(job, Duration::MAX).await?;
            if report.state.has_ended() {
                return Ok(report);
            }
        }
    }

    /// The final report. A job that is already publishing its output still succeeds.
    pub async fn kill(&self, job: JobId) -> Result<JobReport> {
        self.call(&KillJob { job }).await
    }

    /// Removes the output of a job that was given [`Output::Scratch`].
    pub async fn release(&self, job: JobId) -> Result<()> {
        self.call(&ReleaseJob { job }).await
    }

    /// Up to `limit` jobs, newest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<JobReport>> {
        let mut jobs: Vec<JobReport> = Vec::new();
        while jobs.len() < limit {
            let wanted = u32::try_from(limit - jobs.len()).unwrap_or(u32::MAX);
            let page = ListJobs { before: jobs.last().map(|job| job.id), limit: wanted };
            let page = self.call(&page).await?;
            if page.is_empty() {
                break;
            }
            jobs.extend(page);
        }
        Ok(jobs)
    }

    /// The job's attempts, or those of one task, in the order in which they started.
    pub async fn attempts(
        &self,
        job: JobId,
        task: Option<TaskId>,
        failed_only: bool,
    ) -> Result<Vec<AttemptReport>> {
        let mut attempts = Vec::new();
        loop {
            let (offset, limit) = (attempts.len() as u32, ListAttempts::MAX_LIMIT);
            let page = self.call(&ListAttempts { job, task, failed_only, offset, limit }).await?;
            let is_last = page.len() < limit as usize;
            attempts.extend(page);
            if is_last {
                return Ok(attempts);
            }
        }
    }

    /// An attempt's log from `offset` on, from the worker that ran it. With `wait`, a long poll.
    pub async fn read_log(&self, attempt: &AttemptReport, offset: u64, wait: bool) -> Result<LogPiece> {
        self.master.transport().call(&attempt.address, &ReadLog { attempt: attempt.id, offset, wait }).await
    }

    pub async fn explain(&self, job: JobId) -> Result<Explanation> {
        let report = self.status(job).await?;
        Ok(Explanation::new(&report, &self.call(&ProfileJob { job }).await?))
    }

    /// What it takes to run `task` again, or else the task that failed the job.
    pub async fn replay(&self, job: JobId, task: Option<TaskId>) -> Result<Replay> {
        self.call(&ReplayTask { job, task }).await
    }

    pub async fn workers(&self) -> Result<Vec<WorkerReport>> {
        self.call(&ListWorkers).await
    }

    /// Any call to the active mr-master.
    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.master.call(call, PATIENCE).await
    }

    /// The job's inputs and output as absolute paths, once it is clear that they are safe to use.
    async fn resolve_paths(&self, job: &Job) -> Result<(Vec<String>, Output)> {
        let is_local = self.master.locator().cluster().is_none();
        let mut inputs = Vec::new();
        for input in &job.inputs {
            let pattern = input::absolute_pattern(self.storage(), input).await?;
            if is_local {
                input::refuse_stream(&pattern)?;
            }
            inputs.push(pattern);
        }
        let &Output::Directory { ref path, overwrite } = &job.output else {
            return Ok((inputs, Output::Scratch));
        };
        let path = self.storage.resolve(path).await?;
        for input in inputs.iter().filter(|_| overwrite) {
            input::refuse_below(self.storage(), is_local, input, &path).await?;
        }
        Ok((inputs, Output::Directory { path: path.to_string(), overwrite }))
    }

    async fn slots(&self) -> Result<u32> {
        if let Some(slots) = self.slots {
            return Ok(slots);
        }
        let workers = self.workers().await?;
        Ok(workers.iter().filter(|worker| worker.alive).map(|worker| worker.slots).sum::<u32>().max(1))
    }
}

/// A job that is planned, with its files uploaded.
pub struct Prepared {
    call: SubmitJob,
    shipment: Shipment,
}

impl Prepared {
    /// Gives the job up, and removes what was uploaded for it.
    pub async fn discard(self) {
        self.shipment.discard().await;
    }
}
