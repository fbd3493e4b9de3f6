//! Made-up jobs, whose right output is known.

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::auth::Token;
use proto::job::{AttemptId, JobCode, JobSpec, Output, Policy, Program, Settings, Split, TaskId};
use proto::task::{Blame, JobContext};
use proto::units::{MIB, Millis};
use proto::{ChunkId, DfsPath, Server};

use mr_master::scheduler::{Admission, Charter};
use mr_master::store::StoredJob;

#[derive(Clone, Default)]
pub struct Workload {
    /// For each map, the nodes that hold its input.
    pub homes: Vec<Vec<usize>>,
    pub reduces: u32,
    /// How long a task of size 1 takes on a healthy worker.
    pub task_time: Millis,
    /// Tasks with this many times the usual input.
    pub large: BTreeMap<TaskId, u64>,
    /// Every run of a map gives different output.
    pub erratic: bool,
    pub bug: Option<Bug>,
    /// The job may replace what is at its output path.
    pub overwrites: bool,
    /// Maps write a file of their own as well as feeding the reduces.
    pub side_files: bool,
    pub incremental: bool,
    /// Tasks whose first so many runs go wrong, and how.
    pub flaws: BTreeMap<TaskId, (u32, Flaw)>,
    pub settings: Settings,
}

/// Planted to show that a checker notices.
#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    /// Tasks report no digests, which takes out the guard against erratic maps.
    NoDigests,
    /// A reduce starts before it has the last map's output.
    ShortShuffle,
    /// A task's counters are added twice.
    DoubleCount,
    /// A deposed master's steps are stored under its successor's lease.
    NoFence,
    /// A step that the store has refused is taken for stored.
    IgnoredFailure,
    /// A step whose outcome is unknown is taken for refused.
    AssumedFailure,
    /// A new master is not told which parts are committed.
    ForgottenParts,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Fails(Blame),
    /// Stops half-way, for ever.
    Stalls,
    /// Crashes on one record, unless it may skip it.
    BadRecord,
}

impl Workload {
    /// Each map's input is on three of the first `nodes` nodes.
    pub fn spread(maps: usize, reduces: u32, nodes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(maps as u64);
        let homes = (0..maps).map(|_| random.choose_multiple(0..nodes, 3)).collect();
        Self { homes, reduces, task_time: 2000, ..Self::default() }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.set(key, value);
        self
    }

    pub fn flawed(mut self, task: TaskId, runs: u32, flaw: Flaw) -> Self {
        self.flaws.insert(task, (runs, flaw));
        self
    }

    pub fn size(&self, task: TaskId) -> u64 {
        self.large.get(&task).copied().unwrap_or(1)
    }

    /// Stands for all that a map attempt emits.
    pub fn map_output(&self, attempt: AttemptId) -> u64 {
        let run = if self.erratic { attempt.number + 1 } else { 0 };
        fastrand::Rng::with_seed(u64::from(attempt.task.index) << 32 | u64::from(run)).u64(..)
    }

    pub fn spec(&self, target: &DfsPath) -> JobSpec {
        let code = JobCode {
            program: Program::Builtin("simulated".into()),
            settings: self.settings.clone(),
            reduces: self.reduces,
            shared: Default::default(),
            files: Vec::new(),
        };
        let split = |index: u32| Split {
            bytes: self.size(TaskId::map(index)) * MIB,
            chunks: vec![(ChunkId(index.into()), 1)],
            cache_key: self.incremental.then_some([index as u8; 32]),
            ..Split::default()
        };
        JobSpec {
            name: String::new(),
            code,
            splits: (0..self.homes.len() as u32).map(split).collect(),
            pinned: Vec::new(),
            inputs: Vec::new(),
            output: Output::Directory { path: target.to_string(), overwrite: self.overwrites },
        }
    }

    pub fn admission(&self, job: StoredJob, servers: &[Arc<Server>]) -> Admission {
        let StoredJob { ticket, spec, generation, parts, .. } = job;
        let (id, code, maps) = (ticket.id, spec.code.clone(), spec.splits.len() as u32);
        let [name, user, output, pinned_input, staging] = Default::default();
        let charter = Charter {
            context: JobContext { id, name, user, code, maps, output, pinned_input, staging },
            spec,
            policy: Policy::from_settings(&self.settings).unwrap(),
            token: Token::new(""),
            trusted: false,
            submitted: ticket.submitted,
            generation,
        };
        let homes = self.homes.iter().map(|homes| homes.iter().map(|&at| servers[at].clone()).collect());
        Admission { charter, homes: homes.collect(), parts }
    }
}
