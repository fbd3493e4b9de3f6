//! Calls from clients to mr-master. All are safe to repeat.
//!
//! The active mr-master holds the lease on the DFS file [`LEASE_PATH`] and keeps its address, as text, in
//! that file's attribute [`ADDRESS_ATTRIBUTE`]. A caller that gets a retryable error reads it again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AttemptReport, JobHealth, JobId, JobProfile, JobReport, JobSpec, TaskId, WorkerReport};
use crate::namespace::SYSTEM_DIR;
use crate::task::{Assignment, JobContext};
use crate::{DfsPath, NodeName, call};

pub const LEASE_PATH: &str = "/.quern/mr-master";
pub const ADDRESS_ATTRIBUTE: &str = "quern.address";

/// The directory of a job's committed parts. It goes in the batch that ends the job, and only servers can make it,
/// so a job's token is good for exactly as long as it exists.
pub fn parts_dir(job: &str) -> crate::Result<DfsPath> {
    format!("{SYSTEM_DIR}/jobs/{job}/parts").parse()
}

/// Answers with the job's id, once the job is durable and its input pinned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubmitJob {
    /// Random, and the same in every retry: a repeat gets the first one's id.
    pub request: u128,
    pub spec: JobSpec,
}
call!(SubmitJob => JobId, "/job/submit", User, Duration::from_secs(120));

/// Answers with the [`JobReport`] as soon as the job has ended, or else after `wait_ms`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchJob {
    pub job: JobId,
    /// 0 answers at once. Cut to [`WatchJob::MAX_WAIT_MS`].
    pub wait_ms: u32,
}
call!(WatchJob => JobReport, "/job/watch", User, Duration::from_secs(7));

impl WatchJob {
    /// Inside the call's deadline.
    pub const MAX_WAIT_MS: u32 = 5000;
}

/// Answers with reports, newest first, without their counters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListJobs {
    /// Only jobs older than this one.
    pub before: Option<JobId>,
    pub limit: u32,
}
call!(ListJobs => Vec<JobReport>, "/job/list", User);

/// Answers with the report once the job has ended. A job that is already publishing still succeeds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KillJob {
    pub job: JobId,
}
call!(KillJob => JobReport, "/job/kill", User);

/// Removes the [`super::Output::Scratch`] of an ended job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseJob {
    pub job: JobId,
}
call!(ReleaseJob => (), "/job/release", User);

/// Answers with a page of the job's attempts, in the order in which they started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListAttempts {
    pub job: JobId,
    pub task: Option<TaskId>,
    pub failed_only: bool,
    /// Matching attempts to pass over.
    pub offset: u32,
    /// Cut to [`ListAttempts::MAX_LIMIT`]. A shorter page is the last.
    pub limit: u32,
}
call!(ListAttempts => Vec<AttemptReport>, "/job/attempts", User);

impl ListAttempts {
    /// Keeps a reply to a few megabytes.
    pub const MAX_LIMIT: u32 = 10_000;
}

/// Answers with the [`JobProfile`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileJob {
    pub job: JobId,
}
call!(ProfileJob => JobProfile, "/job/profile", User);

/// Answers with a [`Replay`]. It works while the job runs, and for a day after it has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayTask {
    pub job: JobId,
    /// `None` is the task that failed the job.
    pub task: Option<TaskId>,
}
call!(ReplayTask => Replay, "/job/replay", User);

/// All that it takes to run a task again somewhere else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub context: JobContext,
    pub task: Assignment,
    /// For a reduce, every map of the job, since map output is not kept.
    pub maps: Vec<Assignment>,
}

/// Answers with a [`WorkerReport`] for each worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListWorkers;
call!(ListWorkers => Vec<WorkerReport>, "/job/workers", User);

/// Any mr-master answers, active or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetJobHealth;
call!(GetJobHealth => JobHealth, "/job/health", User);

/// Has a machine's worker left out of [`ListWorkers`] once it is down, until it registers again. Answers whether
/// there is such a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RetireWorker(pub NodeName);
call!(RetireWorker => bool, "/job/retire-worker", Admin);
