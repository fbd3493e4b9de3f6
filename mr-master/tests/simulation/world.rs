//! The clock, the network and the master's shell, with the faults that they can suffer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mr_master::scheduler::{Effect, EndedJob, Scheduler, Step};
use proto::Server;
use proto::job::{AttemptId, JobId, JobReport, Phase};
use proto::units::Millis;
use proto::worker::{Order, Session};

use crate::store::StoredJob;
use crate::worker::{Shuffle, Worker};
use crate::workload::Workload;

/// Simulated time passes in steps of this length.
pub const STEP: Millis = Scheduler::TICK;
/// A job that takes longer than this is stuck.
const DEADLINE: Millis = 30 * 60 * 1000;
const HOLD: Millis = 1000;

pub struct World {
    pub now: Millis,
    pub random: fastrand::Rng,
    /// The chance that a message or a change to the store is held up for a step.
    pub lag: f32,
    pub workers: Vec<Worker>,
    pub store: BTreeMap<JobId, StoredJob>,
    pub ended: BTreeMap<JobId, EndedJob>,
    pub master: Scheduler,
    servers: Vec<Arc<Server>>,
    epoch: u64,
    storing: Vec<(JobId, Step)>,
    launched: BTreeSet<AttemptId>,
}

impl World {
    /// Nodes are dealt out to the racks in turn.
    pub fn new(seed: u64, nodes: usize, racks: usize, slots: u32) -> Self {
        let server = |at: usize| {
            let address = format!("n{at}:1").parse().unwrap();
            Arc::new(Server { node: format!("n{at}").into(), rack: format!("r{}", at % racks), address })
        };
        let servers: Vec<_> = (0..nodes).map(server).collect();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = Self {
            now: 0,
            lag: 0.0,
            workers: servers.iter().map(|server| Worker::new(server, random.u64(..), slots)).collect(),
            store: BTreeMap::new(),
            ended: BTreeMap::new(),
            master: Scheduler::new(1, 0, 0),
            epoch: 1,
            storing: Vec::new(),
            launched: BTreeSet::new(),
            random,
            servers,
        };
        world.step();
        world
    }

    pub fn submit(&mut self, workload: Workload) -> JobId {
        // Its `seconds` carry the time of submission to later masters.
        let id = JobId { seconds: self.now, serial: self.store.len() as u16 };
        self.master.admit(workload.admission(id, &self.servers, 0, Vec::new()));
        self.store.insert(id, StoredJob { workload, ..StoredJob::default() });
        self.carry_out_effects();
        id
    }

    /// The process dies, and a new one starts after `down_for`.
    pub fn kill_worker(&mut self, at: usize, down_for: Millis) {
        self.hang_up(at);
        let slots = self.workers[at].info.slots;
        self.workers[at] = Worker::new(&self.servers[at], self.random.u64(..), slots);
        self.workers[at].frozen_until = self.now.saturating_add(down_for);
    }

    /// The worker's connection breaks, with whatever was on its way.
    pub fn hang_up(&mut self, at: usize) {
        if let Some(session) = self.workers[at].session.take() {
            self.master.disconnected(session);
            self.carry_out_effects();
        }
    }

    /// The master dies, and another takes over. Its last changes may or may not have been stored.
    pub fn replace_master(&mut self) {
        for (job, step) in std::mem::take(&mut self.storing) {
            if self.random.bool() {
                self.store.get_mut(&job).unwrap().apply(step);
            }
        }
        self.epoch += 1;
        self.master = Scheduler::new(self.epoch, self.now, HOLD);
        for (&id, job) in self.store.iter_mut().filter(|(_, job)| job.ending.is_none()) {
            job.generation += 1;
            let parts = job.parts.values().cloned().collect();
            self.master.admit(job.workload.admission(id, &self.servers, job.generation, parts));
        }
    }

    pub fn step(&mut self) {
        self.now += STEP;
        self.master.set_time(self.now);
        let reachable = |worker: &&Worker| worker.frozen_until.max(worker.unreachable_until) <= self.now;
        let shuffle: Shuffle = self
            .workers
            .iter()
            .filter(reachable)
            .map(|worker| (worker.info.incarnation, worker.served()))
            .collect();
        for at in 0..self.workers.len() {
            if self.workers[at].frozen_until <= self.now {
                self.workers[at].work(&shuffle, &mut self.store);
                if self.workers[at].cut_off_until <= self.now {
                    self.talk(at);
                }
            }
        }
        for (job, step) in std::mem::take(&mut self.storing) {
            if self.lags() {
                self.storing.push((job, step));
            } else {
                self.store.get_mut(&job).unwrap().apply(step);
                self.master.stored(job, Ok(()));
            }
        }
        self.master.tick();
        self.carry_out_effects();
    }

    fn lags(&mut self) -> bool {
        self.random.f32() < self.lag
    }

    fn talk(&mut self, at: usize) {
        let Some(session) = self.workers[at].session else {
            let session = self.master.register(self.workers[at].registration()).unwrap();
            self.workers[at].registered(session);
            return self.carry_out_effects();
        };
        if !self.lags() {
            let events = std::mem::take(&mut self.workers[at].events);
            if self.lags() {
                self.workers[at].events = events.clone();
            }
            if self.master.report(session, events).is_err() {
                self.workers[at].session = None;
            }
            self.carry_out_effects();
        }
        while !self.lags()
            && let Some(order) = self.workers[at].inbox.pop_front()
        {
            let launches = matches!(order, Order::Launch(_));
            let worker = &mut self.workers[at];
            worker.obey(order, &mut self.store);
            assert!(
                !launches || worker.running.len() <= worker.info.slots as usize,
                "too many tasks on n{at}"
            );
        }
    }

    fn carry_out_effects(&mut self) {
        for effect in self.master.take_effects() {
            match effect {
                Effect::Order { session, order } => {
                    if let Order::Launch(assignment) = &order {
                        self.check_launch(assignment.attempt);
                    }
                    let current = Some(Session { epoch: self.epoch, id: session });
                    if let Some(worker) = self.workers.iter_mut().find(|worker| worker.session == current) {
                        worker.inbox.push_back(order);
                    }
                }
                Effect::SessionEnded(_) => {}
                Effect::Store { job, step } => {
                    assert!(self.storing.iter().all(|(other, _)| *other != job), "two steps at once");
                    self.storing.push((job, step));
                }
                Effect::Ended(ended) => {
                    assert_eq!(self.store[&ended.report.id].ending.as_ref(), Some(&ended.report));
                    self.ended.insert(ended.report.id, *ended);
                }
            }
        }
    }

    fn check_launch(&mut self, attempt: AttemptId) {
        assert!(self.launched.insert(attempt), "{attempt} is launched twice");
        let StoredJob { workload, parts, .. } = &self.store[&attempt.job];
        let is_final = workload.reduces == 0 || attempt.task.phase == Phase::Reduce;
        let redone = is_final && !workload.erratic && parts.contains_key(&attempt.task);
        assert!(!redone, "{attempt} repeats a committed task");
    }

    pub fn run_for(&mut self, time: Millis) {
        let end = self.now + time;
        self.run_until(|world| world.now >= end);
    }

    pub fn run_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let deadline = self.now + DEADLINE;
        while !condition(self) {
            assert!(
                self.now < deadline,
                "stuck: {:#?}",
                self.master.jobs().map(|job| job.report()).collect::<Vec<_>>()
            );
            self.step();
        }
    }

    pub fn report(&self, job: JobId) -> JobReport {
        self.store[&job].ending.clone().unwrap_or_else(|| self.master.job(job).unwrap().report())
    }

    /// Runs until the job has ended and no worker that is awake has anything of it.
    pub fn finish(&mut self, job: JobId) -> JobReport {
        self.run_until(|world| world.store[&job].ending.is_some());
        self.run_until(|world| {
            let mut awake = world.workers.iter().filter(|worker| worker.frozen_until <= world.now);
            world.master.job(job).is_none() && awake.all(|worker| !worker.jobs.contains_key(&job))
        });
        self.report(job)
    }

    /// Attempts that workers have started, for all tasks of the job.
    pub fn runs(&self, job: JobId) -> u32 {
        self.store[&job].runs.values().sum()
    }
}
