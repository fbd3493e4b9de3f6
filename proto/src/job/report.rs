//! What mr-master tells of a job. [`JobReport`] in JSON is what `--json` prints.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AttemptId, Counters, JobId, Priority};
use crate::task::{Failure, TaskStats};
use crate::{Address, NodeName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Killed,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Killed => "killed",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobReport {
    pub id: JobId,
    pub name: String,
    pub user: String,
    pub state: JobState,
    pub priority: Priority,
    /// Milliseconds since the Unix epoch.
    pub submitted_ms: u64,
    /// From submission to the end, or to now.
    pub seconds: f64,
    /// Where the output is, or will be.
    pub output: String,
    pub input_bytes: u64,
    pub maps: MapCounts,
    pub reduces: ReduceCounts,
    pub attempts: AttemptCounts,
    pub counters: Counters,
    /// Records left out under `--skip-bad-records`.
    pub skipped_records: u64,
    /// Why a running job stands still, such as that no worker is up. What follows a colon is for its owner.
    pub waiting_for: Option<String>,
    /// Why the job failed or was killed.
    pub failure: Option<JobFailure>,
}

/// Each finished map counts once, as one of `node_local`, `rack_local`, `remote` and `reused`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MapCounts {
    pub total: u32,
    pub done: u32,
    pub running: u32,
    /// From 0 to 1, running tasks included.
    pub progress: f32,
    pub node_local: u32,
    pub rack_local: u32,
    pub remote: u32,
    pub reused: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReduceCounts {
    pub total: u32,
    pub done: u32,
    pub running: u32,
    /// From 0 to 1, running tasks included.
    pub progress: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptCounts {
    pub total: u32,
    /// Failed by their own fault.
    pub failed: u32,
    pub backup: u32,
    /// Ended, or their output lost, by a fault of the cluster.
    pub lost: u32,
    /// Stopped to give their slot to another task.
    pub preempted: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobFailure {
    /// One line.
    pub message: String,
    /// The last attempt of the task that failed the job, if a task did.
    pub attempt: Option<AttemptReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Locality {
    NodeLocal,
    RackLocal,
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Running,
    /// The task's winner.
    Succeeded,
    Failed,
    /// Another attempt won, or the job ended.
    Killed,
    Preempted,
    /// The cluster failed it, or lost its output.
    Lost,
}

/// One bar of a job's timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptReport {
    pub id: AttemptId,
    pub node: NodeName,
    /// The worker to ask for its log, with [`crate::worker::ReadLog`].
    pub address: Address,
    pub state: AttemptState,
    /// `None` for a reduce.
    pub locality: Option<Locality>,
    pub backup: bool,
    /// Milliseconds after the job's submission.
    pub started_ms: u64,
    pub ended_ms: Option<u64>,
    pub progress: f32,
    /// The task's own status line.
    pub status: String,
    /// The split's label; empty for a reduce.
    pub input: String,
    pub failure: Option<Failure>,
    /// Present once it has succeeded. Hot keys are in [`JobProfile`] only.
    pub stats: Option<TaskStats>,
}

/// Where a job's time went, for `dfs job explain`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobProfile {
    /// From submission to the first attempt's start.
    pub queued_ms: u64,
    /// Slots in the cluster when the job last started an attempt.
    pub slots: u32,
    pub maps: PhaseProfile,
    pub reduces: PhaseProfile,
    /// Time spent in attempts that did not win.
    pub wasted_ms: u64,
}

/// A summary of one phase's winning attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PhaseProfile {
    /// From the first start to the last end.
    pub wall_ms: u64,
    /// Sums; `peak_memory` is the largest, and `hot_keys` the hottest of all.
    pub total: TaskStats,
    pub median_ms: u64,
    pub median_input_bytes: u64,
    pub slowest: Option<AttemptReport>,
    /// The attempt with the most input.
    pub largest: Option<AttemptReport>,
}

/// Whether an mr-master can run jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobHealth {
    Active {
        workers: Vec<WorkerReport>,
        /// False if no live worker can keep users' tasks apart.
        serves_ordinary_users: bool,
        /// A sentence each.
        problems: Vec<String>,
    },
    /// The cause completes a sentence whose subject is the mr-master.
    Inactive { cause: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerReport {
    pub node: NodeName,
    pub rack: String,
    pub address: Address,
    pub alive: bool,
    /// Gets no new tasks for a while, because tasks that fail on it succeed elsewhere.
    pub set_aside: bool,
    /// Why it cannot run tasks, such as a full disk. It gets none until that is mended.
    pub fault: Option<String>,
    pub slots: u32,
    pub running: u32,
}
