//! One job's state: a few words for each task and attempt, and nothing for each pair of map and reduce.
//!
//! ```text
//!            ┌───────── failed, lost or preempted ────────┐
//!            ▼                                            │
//!         waiting ───────────── a slot ──────────────▶ running ── first success ──▶ won
//!          ▲   ▲                                                                    │ │
//!          │   └── a reduce needs it ── shelved ◀── a map's output is lost ─────────┘ │
//!          └────────────────── a part has read outdated map output ───────────────────┘
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use proto::Address;
use proto::job::{AttemptId, AttemptState, Counters, Locality, Phase, TaskId};
use proto::task::{Digest, Failure, TaskStats};
use proto::units::Millis;
use proto::worker::Source;
use smallvec::SmallVec;

use super::backups::Pace;
use super::cluster::{Cluster, NodeIx};
use super::commit::Ledger;
use super::losses::Complaint;
use super::queue::Queue;
use super::report::HotKeys;
use super::{Admission, Charter};

/// Attempt numbers that each master may use for one task. The next master starts above them.
pub const NUMBERS_PER_GENERATION: u32 = 1000;
/// A reduce that is further along than this holds all its input.
const SHUFFLE_FRACTION: f32 = 0.34;

pub type AttemptIx = usize;

pub struct Job {
    pub charter: Charter,
    pub input_bytes: u64,

    pub maps: Stage,
    pub reduces: Stage,
    /// For each map, the nodes that hold its input.
    pub homes: Vec<SmallVec<[NodeIx; 3]>>,
    /// Maps whose output is lost. They run again only if a reduce comes to need them.
    pub shelved: Vec<u32>,
    pub attempts: Vec<Attempt>,
    pub running: BTreeSet<AttemptIx>,
    /// Running reduces that do not yet hold all their input.
    pub shuffling: BTreeSet<AttemptIx>,
    pub sites: BTreeMap<NodeIx, Site>,
    /// By reduce attempt and the source that it cannot reach.
    pub complaints: BTreeMap<(AttemptIx, u64), Complaint>,

    /// These three are sums over each task's [`Accepted`] result; the digest, over maps only.
    pub counters: Counters,
    pub skipped_records: u64,
    pub map_digest: Digest,
    pub ledger: Ledger,

    pub last_launch: Millis,
    /// Since when the job has had less than its share of the slots.
    pub deprived_since: Option<Millis>,
}

/// The tasks of one phase.
#[derive(Default)]
pub struct Stage {
    pub tasks: Vec<Task>,
    pub queue: Queue,
    /// Tasks with a winner.
    pub won: u32,
    /// Tasks that have ever had one.
    pub accepted: u32,
    /// Attempts.
    pub running: u32,
    /// When the phase last gained a winner.
    pub last_win: Millis,
    pub pace: Pace,
    pub hot_keys: HotKeys,
}

#[derive(Default)]
pub struct Task {
    /// The head of the chain of [`Attempt::previous`].
    pub latest: Option<AttemptIx>,
    pub running: u8,
    /// Attempts that this master has launched.
    pub launched: u32,
    /// Whether the accepted result still stands: its map output is served, or its part is not outdated.
    pub won: bool,
    pub accepted: Option<Accepted>,
    /// The number of the last attempt whose files were taken for the output. Only a higher one may follow,
    /// since a lower one's staged files may have been moved already.
    pub written: Option<u32>,
}

/// The result that counts for a task. It outlasts the loss of a map's output.
pub struct Accepted {
    pub attempt: AttemptIx,
    pub digest: Digest,
    /// Encoded, at a fifth of the size.
    pub counters: Box<[u8]>,
    pub skipped_records: u64,
    pub reused: bool,
}

pub struct Attempt {
    pub task: TaskId,
    pub number: u32,
    pub previous: Option<AttemptIx>,
    pub node: NodeIx,
    pub address: Address,
    pub state: AttemptState,
    pub locality: Option<Locality>,
    pub backup: bool,
    pub started: Millis,
    pub ended: Option<Millis>,
    pub progress: f32,
    /// When `progress` or `input_bytes` last rose.
    pub advanced: Millis,
    pub input_bytes: u64,
    pub status: String,
    pub failure: Option<Box<Failure>>,
    pub stats: Option<Box<TaskStats>>,
}

/// A job's presence on one worker, for as long as that worker's session lasts.
#[derive(Default)]
pub struct Site {
    /// The worker has been sent the job.
    pub introduced: bool,
    /// It is told of every change to the job's sources.
    pub listening: bool,
    /// Present once it serves map output.
    pub source: Option<Source>,
    /// Attempts that run there, and maps that it serves.
    pub attempts: BTreeSet<AttemptIx>,
    /// Since when it has had a slot to spare and no map with input there.
    pub idle_since: Option<Millis>,
    /// Far slower than its peers at this job's tasks.
    pub slow: bool,
    /// Until then it gets no maps, because reduces could not reach it.
    pub shunned_until: Millis,
}

impl Attempt {
    pub fn is_shuffling(&self) -> bool {
        self.task.phase == Phase::Reduce && self.progress <= SHUFFLE_FRACTION
    }
}

impl Stage {
    fn new(tasks: u32) -> Self {
        Self {
            tasks: (0..tasks).map(|_| Task::default()).collect(),
            queue: Queue::new(tasks),
            ..Self::default()
        }
    }

    pub fn total(&self) -> u32 {
        self.tasks.len() as u32
    }

    pub fn is_complete(&self) -> bool {
        self.won == self.total()
    }
}

impl Job {
    pub fn new(Admission { charter, homes, parts }: Admission, cluster: &mut Cluster) -> Self {
        let homes = homes
            .iter()
            .map(|servers| servers.iter().map(|server| cluster.node(&server.node, &server.rack)).collect())
            .collect();
        let mut job = Self {
            maps: Stage::new(charter.context.maps),
            reduces: Stage::new(charter.context.code.reduces),
            input_bytes: charter.spec.splits.iter().map(|split| split.bytes).sum(),
            charter,
            homes,
            shelved: Vec::new(),
            attempts: Vec::new(),
            running: BTreeSet::new(),
            shuffling: BTreeSet::new(),
            sites: BTreeMap::new(),
            complaints: BTreeMap::new(),
            counters: Counters::default(),
            skipped_records: 0,
            map_digest: Digest::default(),
            ledger: Ledger::default(),
            last_launch: 0,
            deprived_since: None,
        };
        for part in parts {
            job.restore(part, cluster);
        }

        // The largest splits go first, so that none of them is left to run alone at the end.
        let mut maps: Vec<u32> = (0..job.maps.total()).collect();
        maps.sort_by_key(|&index| std::cmp::Reverse(job.charter.spec.splits[index as usize].bytes));
        let reduces = (0..job.reduces.total()).map(TaskId::reduce);
        for task in maps.into_iter().map(TaskId::map).chain(reduces) {
            if job[task].accepted.is_none() {
                job.enqueue(task, cluster);
            }
        }
        job
    }

    pub fn stage(&self, phase: Phase) -> &Stage {
        match phase {
            Phase::Map => &self.maps,
            Phase::Reduce => &self.reduces,
        }
    }

    pub fn stage_mut(&mut self, phase: Phase) -> &mut Stage {
        match phase {
            Phase::Map => &mut self.maps,
            Phase::Reduce => &mut self.reduces,
        }
    }

    /// Whether the task's output goes to reduces, and so stays on its worker.
    pub fn feeds_reduces(&self, task: TaskId) -> bool {
        task.phase == Phase::Map && self.reduces.total() > 0
    }

    pub fn may_run_on(&self, node: NodeIx, cluster: &Cluster) -> bool {
        cluster.is_usable(node) && (self.charter.trusted || !cluster.worker(node).admins_only)
    }

    pub fn has_task(&self, task: TaskId) -> bool {
        task.index < self.stage(task.phase).total()
    }

    pub fn site(&mut self, node: NodeIx) -> &mut Site {
        self.sites.entry(node).or_default()
    }

    pub fn attempt_id(&self, at: AttemptIx) -> AttemptId {
        AttemptId {
            job: self.charter.context.id,
            task: self.attempts[at].task,
            number: self.attempts[at].number,
        }
    }

    /// The task's attempts, newest first.
    pub fn history(&self, task: TaskId) -> impl Iterator<Item = (AttemptIx, &Attempt)> {
        std::iter::successors(self[task].latest, |&at| self.attempts[at].previous)
            .map(|at| (at, &self.attempts[at]))
    }

    pub fn find(&self, id: AttemptId) -> Option<AttemptIx> {
        let mut history = self.has_task(id.task).then(|| self.history(id.task))?;
        history.find(|(_, attempt)| attempt.number == id.number).map(|(at, _)| at)
    }

    pub fn find_running(&self, id: AttemptId) -> Option<AttemptIx> {
        self.find(id).filter(|&at| self.attempts[at].state == AttemptState::Running)
    }

    /// Adds an attempt to the task's history. It holds no slot yet.
    pub fn record(
        &mut self,
        (task, number): (TaskId, u32),
        (node, address): (NodeIx, Address),
        started: Millis,
        cluster: &Cluster,
    ) -> AttemptIx {
        let at = self.attempts.len();
        let previous = self[task].latest.replace(at);
        let is_map = task.phase == Phase::Map;
        self.attempts.push(Attempt {
            task,
            number,
            previous,
            node,
            address,
            state: AttemptState::Running,
            locality: is_map.then(|| self.locality(task.index, node, cluster)),
            backup: false,
            started,
            ended: None,
            progress: 0.0,
            advanced: started,
            input_bytes: if is_map { self.charter.spec.splits[task.index as usize].bytes } else { 0 },
            status: String::new(),
            failure: None,
            stats: None,
        });
        at
    }

    pub fn locality(&self, map: u32, node: NodeIx, cluster: &Cluster) -> Locality {
        let homes = &self.homes[map as usize];
        if homes.contains(&node) || self.charter.spec.splits[map as usize].chunks.is_empty() {
            Locality::NodeLocal
        } else if homes.iter().any(|&home| cluster.nodes[home].rack == cluster.nodes[node].rack) {
            Locality::RackLocal
        } else {
            Locality::Remote
        }
    }
}

impl Index<TaskId> for Job {
    type Output = Task;

    fn index(&self, task: TaskId) -> &Task {
        &self.stage(task.phase).tasks[task.index as usize]
    }
}

impl IndexMut<TaskId> for Job {
    fn index_mut(&mut self, task: TaskId) -> &mut Task {
        &mut self.stage_mut(task.phase).tasks[task.index as usize]
    }
}
