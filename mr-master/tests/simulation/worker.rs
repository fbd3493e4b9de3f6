//! A worker and its tasks, as `proto::worker` describes them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use proto::Server;
use proto::job::{AttemptId, ContentHash, Counters, JobId, Phase};
use proto::task::{Assignment, Blame, Digest, Failure, Outcome, Progress, Success, TaskStats};
use proto::units::{MIB, Millis};
use proto::worker::{Event, FetchFailure, Finished, Order, Register, Session, SourceChange, WorkerInfo};

use crate::store::{Contents, StoredJob};
use crate::workload::{Bug, Flaw};
use crate::world::STEP;

/// How much of a reduce's progress is its shuffle.
const SHUFFLE: f32 = 1.0 / 3.0;

pub struct Worker {
    pub info: WorkerInfo,
    /// Until then it does nothing at all: it is dead or paused.
    pub frozen_until: Millis,
    /// Until then it cannot reach the master, and its tasks run on.
    pub cut_off_until: Millis,
    /// Until then no reduce elsewhere can fetch from it.
    pub unreachable_until: Millis,
    /// How many times longer its tasks take.
    pub slowness: f32,
    /// Every task fails here.
    pub broken: Option<Blame>,
    pub damaged: BTreeSet<AttemptId>,
    /// Milliseconds that its slots have been in use.
    pub busy: Millis,

    pub session: Option<Session>,
    pub inbox: VecDeque<Order>,
    pub events: Vec<Event>,
    pub jobs: BTreeMap<JobId, JobHere>,
    pub running: BTreeMap<AttemptId, Run>,
    pub finished: BTreeMap<AttemptId, Finished>,
    cached: BTreeSet<ContentHash>,
    epoch: u64,
}

#[derive(Default)]
pub struct JobHere {
    pub served: BTreeSet<AttemptId>,
    sources: BTreeSet<u64>,
}

pub struct Run {
    assignment: Assignment,
    flaw: Option<Flaw>,
    elapsed: Millis,
    /// From 0 to 1, not counting a reduce's shuffle.
    work: f32,
    read: Contents,
}

/// What each reachable worker serves, by its source id: each map attempt, and whether it is damaged.
pub type Shuffle = BTreeMap<u64, Vec<(AttemptId, bool)>>;

impl Worker {
    pub fn new(server: &Arc<Server>, incarnation: u64, slots: u32) -> Self {
        let Server { node, rack, address } = (**server).clone();
        Self {
            info: WorkerInfo { node, rack, address, incarnation, slots, admins_only: false },
            frozen_until: 0,
            cut_off_until: 0,
            unreachable_until: 0,
            slowness: 1.0,
            broken: None,
            damaged: BTreeSet::new(),
            busy: 0,
            session: None,
            inbox: VecDeque::new(),
            events: Vec::new(),
            jobs: BTreeMap::new(),
            running: BTreeMap::new(),
            finished: BTreeMap::new(),
            cached: BTreeSet::new(),
            epoch: 0,
        }
    }

    pub fn registration(&self) -> Register {
        Register {
            worker: self.info.clone(),
            epoch: self.epoch,
            jobs: self.jobs.keys().copied().collect(),
            running: self.running.keys().copied().collect(),
            finished: self.finished.values().cloned().collect(),
            cached: self.cached.iter().copied().collect(),
        }
    }

    pub fn registered(&mut self, session: Session) {
        (self.session, self.epoch) = (Some(session), session.epoch);
        self.inbox.clear();
        self.events.clear();
    }

    pub fn obey(&mut self, order: Order, store: &mut BTreeMap<JobId, StoredJob>) {
        match order {
            Order::StartJob { context, .. } => _ = self.jobs.entry(context.id).or_default(),
            Order::Launch(assignment) => {
                let attempt = assignment.attempt;
                assert!(self.jobs.contains_key(&attempt.job), "{attempt} is launched before its job");
                let job = store.get_mut(&attempt.job).unwrap();
                let runs = job.runs.entry(attempt.task).or_default();
                *runs += 1;
                let flaw = job.workload.flaws.get(&attempt.task).filter(|(flawed, _)| *runs <= *flawed);
                let flaw = self.broken.map(Flaw::Fails).or(flaw.map(|&(_, flaw)| flaw));
                self.running
                    .insert(attempt, Run { assignment, flaw, elapsed: 0, work: 0.0, read: Contents::new() });
            }
            Order::Serve(attempt) => {
                assert!(self.finished.contains_key(&attempt), "{attempt} has won, but is not held");
                self.jobs.get_mut(&attempt.job).unwrap().served.insert(attempt);
            }
            Order::Sources { job, changes } => {
                let Some(job) = self.jobs.get_mut(&job) else { return };
                for change in changes {
                    match change {
                        SourceChange::Added(source) => job.sources.insert(source.id),
                        SourceChange::Removed(id) => job.sources.remove(&id),
                    };
                }
            }
            Order::Drop { attempt, .. } => self.forget(|held| held == attempt),
            Order::EndJob(job) => {
                self.forget(|held| held.job == job);
                self.jobs.remove(&job);
            }
        }
    }

    fn forget(&mut self, doomed: impl Fn(AttemptId) -> bool) {
        self.running.retain(|&attempt, _| !doomed(attempt));
        self.finished.retain(|&attempt, _| !doomed(attempt));
        self.jobs.values_mut().for_each(|job| job.served.retain(|&attempt| !doomed(attempt)));
    }

    pub fn served(&self) -> Vec<(AttemptId, bool)> {
        let served = self.jobs.values().flat_map(|job| &job.served);
        served.map(|attempt| (*attempt, self.damaged.contains(attempt))).collect()
    }

    /// Runs every task for one step.
    pub fn work(&mut self, shuffle: &Shuffle, store: &mut BTreeMap<JobId, StoredJob>) {
        for (attempt, mut run) in std::mem::take(&mut self.running) {
            self.busy += STEP;
            run.elapsed += STEP;
            let job = store.get_mut(&attempt.job).unwrap();
            let fetched = run.read.len() + usize::from(job.workload.bug == Some(Bug::ShortShuffle));
            if attempt.task.phase == Phase::Reduce && fetched < job.workload.homes.len() {
                self.fetch(&mut run, shuffle, job);
            } else if let Some(outcome) = self.compute(&mut run, job) {
                let finished = Finished { attempt, outcome, elapsed_ms: run.elapsed };
                self.events.push(Event::Finished(Box::new(finished.clone())));
                self.finished.insert(attempt, finished);
                continue;
            }
            self.running.insert(attempt, run);
        }
    }

    fn fetch(&mut self, run: &mut Run, shuffle: &Shuffle, job: &StoredJob) {
        let (reduce, own) = (run.assignment.attempt, self.served());
        for &source in &self.jobs[&reduce.job].sources {
            let served = if source == self.info.incarnation { Some(&own) } else { shuffle.get(&source) };
            let Some(served) = served else {
                self.events.push(Event::FetchFailed(reduce, FetchFailure::Unreachable { source }));
                continue;
            };
            for &(map, damaged) in served.iter().filter(|(map, _)| map.job == reduce.job) {
                if !damaged {
                    run.read.entry(map.task.index).or_insert_with(|| job.workload.map_output(map));
                } else if !run.read.contains_key(&map.task.index) {
                    self.events.push(Event::FetchFailed(reduce, FetchFailure::Damaged { map }));
                }
            }
        }
        let fraction = SHUFFLE * run.read.len() as f32 / job.workload.homes.len() as f32;
        self.events.push(Event::Progress(reduce, Progress { fraction, ..Progress::default() }));
    }

    fn compute(&mut self, run: &mut Run, job: &mut StoredJob) -> Option<Outcome> {
        let Assignment { attempt, split, skipping } = &run.assignment;
        let (attempt, workload) = (*attempt, &job.workload);
        let cache_key = split.as_ref().and_then(|split| split.cache_key);
        let reused = cache_key.is_some_and(|key| self.cached.contains(&key));
        let size = workload.size(attempt.task);
        let input_bytes = size * MIB;
        run.work += STEP as f32 / (self.slowness * (workload.task_time * size) as f32);
        match run.flaw {
            Some(Flaw::Fails(blame)) => return Some(Err(Failure::new(blame, "it was made to fail"))),
            Some(Flaw::BadRecord) if skipping.is_none() => {
                return Some(Err(Failure::new(Blame::Task, "a bad record")));
            }
            Some(Flaw::Stalls) => run.work = run.work.min(0.5),
            _ => {}
        }
        if run.work < 1.0 && !reused {
            let fraction = if split.is_some() { run.work } else { SHUFFLE + (1.0 - SHUFFLE) * run.work };
            self.events
                .push(Event::Progress(attempt, Progress { fraction, input_bytes, ..Progress::default() }));
            return None;
        }

        if split.is_some() {
            run.read.insert(attempt.task.index, workload.map_output(attempt));
        }
        let writes = split.is_none() || workload.reduces == 0 || workload.side_files;
        let digest = run.read.values().fold(0u64, |sum, &output| sum.wrapping_add(output));
        let mut counters = Counters::default();
        counters.add(
            "tasks",
            &attempt.task.phase.to_string(),
            1 + i64::from(workload.bug == Some(Bug::DoubleCount)),
        );
        let success = Success {
            digest: Digest(if matches!(workload.bug, Some(Bug::NoDigests | Bug::ShortShuffle)) {
                0
            } else {
                digest
            }),
            files: writes.then(|| attempt.task.to_string()).into_iter().collect(),
            counters,
            skipped_records: (run.flaw == Some(Flaw::BadRecord)).into(),
            stats: TaskStats { input_bytes, ..TaskStats::default() },
            reused,
        };
        self.cached.extend(cache_key);
        if writes {
            job.staged.insert(attempt, std::mem::take(&mut run.read));
        }
        Some(Ok(success))
    }
}
