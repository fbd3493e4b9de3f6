//! The clock, the network and the master's shell, with the faults that they can suffer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mr_master::history::History;
use mr_master::scheduler::{Effect, EndedJob, Scheduler, Step};
use mr_master::store::{DfsStore, Store, Ticket, ends_term};
use proto::auth::{Claims, Rank};
use proto::job::{AttemptId, JobId, JobReport, Phase};
use proto::units::Millis;
use proto::worker::{Order, Session};
use proto::{Result, Server};

use crate::dfs::{Dfs, Outage};
use crate::store::StoredJob;
use crate::worker::{Shuffle, Worker};
use crate::workload::{Bug, Workload};

/// Simulated time passes in steps of this length.
pub const STEP: Millis = Scheduler::TICK;
/// A job that takes longer than this is stuck.
const DEADLINE: Millis = 120 * 60 * 1000;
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
    /// What befalls the next step that is stored.
    pub outage: Option<Outage>,
    /// The active master's.
    job_store: DfsStore,
    pub dfs: Dfs,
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
        let dfs = Dfs::new();
        let mut world = Self {
            outage: None,
            job_store: dfs.elect().0,
            dfs,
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
        let id = JobId { seconds: self.now, serial: self.store.len() as u16 };
        let (claims, target) = (Claims::new("ann", Rank::Admin, 0), format!("/out/{id}").parse().ok());
        let ticket = Ticket { id, request: id.serial.into(), claims, submitted: self.now, target };
        let job = StoredJob::new(workload, ticket, self.job_store.workspace(id).unwrap());
        let created = self.dfs.wait(self.job_store.create(job.ticket.clone(), job.spec.clone())).unwrap();
        self.master.admit(job.workload.admission(created, &self.servers));
        self.store.insert(id, job);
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

    /// Another master takes over. Each step that the last had under way arrives before that, or after it.
    pub fn replace_master(&mut self) {
        let (early, late): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.storing).into_iter().partition(|_| self.random.bool());
        for (job, step) in early {
            drop(self.store_step(job, step, None));
        }
        let (successor, lease) = self.dfs.elect();
        let history = History::in_memory();
        let recovered = self.dfs.wait(successor.recover(&history)).unwrap();
        for (id, step) in late {
            let job = self.store.get_mut(&id).unwrap();
            job.write_staged_files(&self.dfs);
            if job.workload.bug == Some(Bug::NoFence) {
                self.job_store = self.dfs.store_of(self.dfs.client.clone(), lease);
            }
            drop(self.dfs.wait(self.job_store.apply(&job.ticket, &job.spec, step)));
        }
        self.job_store = successor;

        self.epoch += 1;
        self.master = Scheduler::new(self.epoch, self.now, HOLD);
        for (id, job) in &mut self.store {
            let ending = history.report(*id).ok();
            assert!(job.ending.is_none() || job.ending == ending, "a job ends once: {ending:?}");
            job.ending = ending;
            job.check(&self.dfs);
        }
        for mut found in recovered.running {
            let job = self.store.get_mut(&found.ticket.id).unwrap();
            job.parts.extend(found.parts.iter().map(|part| (part.attempt.id.task, part.clone())));
            found.parts.retain(|_| job.workload.bug != Some(Bug::ForgottenParts));
            self.master.admit(job.workload.admission(found, &self.servers));
        }
    }

    pub fn is_publishing(&self) -> bool {
        self.storing.iter().any(|(_, step)| matches!(step, Step::Publish(..)))
    }

    fn store_step(&mut self, id: JobId, step: Step, outage: Option<Outage>) -> Result<()> {
        let job = self.store.get_mut(&id).unwrap();
        job.write_staged_files(&self.dfs);
        self.dfs.set_outage(outage);
        let mut outcome = self.dfs.wait(self.job_store.apply(&job.ticket, &job.spec, step.clone()));
        self.dfs.set_outage(None);
        if job.workload.bug == Some(Bug::IgnoredFailure) && outage.is_none() {
            outcome = Ok(());
        }
        if outcome.is_ok() {
            job.stored(step);
            job.check(&self.dfs);
        }
        outcome
    }

    /// As the master's shell does, this ends the term when it cannot tell what was stored.
    fn store_steps(&mut self) {
        let mut is_in_doubt = false;
        for (job, step) in std::mem::take(&mut self.storing) {
            if is_in_doubt || self.lags() {
                self.storing.push((job, step));
                continue;
            }
            let outage = self.outage.take();
            let assumes_failure = self.store[&job].workload.bug == Some(Bug::AssumedFailure);
            match self.store_step(job, step, outage) {
                Err(error) if ends_term(&error) && !assumes_failure => is_in_doubt = true,
                outcome => self.master.stored(job, outcome),
            }
        }
        if is_in_doubt {
            self.replace_master();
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
        self.store_steps();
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
                    let stored = self.store[&ended.report.id].ending.as_ref();
                    assert_eq!(stored, Some(&ended.report), "what is reported is what was stored");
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
