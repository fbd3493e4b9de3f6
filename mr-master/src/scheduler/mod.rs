//! The scheduler's core: a state machine with no I/O, clock or randomness of its own.
//!
//! Its owner tells it what has happened and what time it is, then takes the [`Effect`]s and carries them
//! out. It promises that:
//!
//! - each task has one winning attempt at a time, and only winners' files and counters count;
//! - a job publishes only when all its parts have read the same map outputs;
//! - all that it knows can be rebuilt from the committed parts and from what workers hold.
//!
//! | File | Decides |
//! |---|---|
//! | `placement` | which job gets a free slot, and which attempt gives one up |
//! | `queue` | which of a job's tasks runs there |
//! | `attempts` | what follows from an attempt's success or failure |
//! | `losses` | what is lost with a worker, and what is taken back when it returns |
//! | `backups` | which attempts are slow |
//! | `commit` | what is written to the store, and when the job ends |

mod attempts;
mod backups;
mod cluster;
mod commit;
mod job;
mod losses;
mod placement;
mod queue;
mod report;

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::auth::Token;
use proto::job::{AttemptReport, JobId, JobProfile, JobReport, JobSpec, Policy, WorkerReport};
use proto::task::JobContext;
use proto::units::Millis;
use proto::worker::{Event, Order, Register, Session};
use proto::{Error, Result, Server};

use self::cluster::{Cluster, NodeIx};
pub use self::commit::{Commit, Part, Step};
use self::job::Job;

/// What never changes of a job while one master has it.
pub struct Charter {
    pub context: JobContext,
    pub spec: Arc<JobSpec>,
    pub policy: Policy,
    pub token: Token,
    /// The submitter is an administrator, and so may use workers that cannot isolate users.
    pub trusted: bool,
    pub submitted: Millis,
    /// How many masters have had the job before.
    pub generation: u32,
}

/// A job that is durable in the store, new or taken over.
pub struct Admission {
    pub charter: Charter,
    /// For each split, the chunkservers that hold most of it.
    pub homes: Vec<Vec<Arc<Server>>>,
    /// What is committed already.
    pub parts: Vec<Part>,
}

pub enum Effect {
    /// Orders to one session are delivered in sequence.
    Order { session: u64, order: Order },
    /// The session's undelivered orders are void.
    SessionEnded(u64),
    /// Apply the step atomically and durably, then call [`Scheduler::stored`]. A job has one at a time.
    Store { job: JobId, step: Step },
    /// The ending is durable, and the scheduler has forgotten the job.
    Ended(Box<EndedJob>),
}

pub struct EndedJob {
    pub report: JobReport,
    pub profile: JobProfile,
    pub attempts: Vec<AttemptReport>,
}

pub struct Scheduler {
    epoch: u64,
    cluster: Cluster,
    jobs: BTreeMap<JobId, Job>,
    /// Until then nothing is launched, so that workers can first say what they have already done.
    hold_until: Millis,
}

impl Scheduler {
    /// Only waits and stragglers depend on ticks; a healthy job waits for none.
    pub const TICK: Millis = 100;

    pub fn new(epoch: u64, now: Millis, hold_for: Millis) -> Self {
        Self { epoch, cluster: Cluster::new(now), jobs: BTreeMap::new(), hold_until: now + hold_for }
    }

    /// Sets the time for the calls that follow. It never goes back.
    pub fn set_time(&mut self, now: Millis) {
        self.cluster.now = self.cluster.now.max(now);
    }

    /// Says how far the wall clock is ahead of that time. Only reports depend on it.
    pub fn set_wall_offset(&mut self, offset: i64) {
        self.cluster.wall_offset = offset;
    }

    /// Replaces a job's token, on the workers too. Attempts that are running keep the old one.
    pub fn renew_token(&mut self, job: JobId, token: Token) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.renew_token(token, &mut self.cluster);
        }
    }

    pub fn admit(&mut self, admission: Admission) {
        self.jobs.insert(admission.charter.context.id, Job::new(admission, &mut self.cluster));
    }

    /// Has no effect on a job that is already ending.
    pub fn kill(&mut self, job: JobId, by: &str) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.kill(by, &mut self.cluster);
        }
    }

    /// The outcome of an [`Effect::Store`]. An error means that nothing of the step was applied.
    pub fn stored(&mut self, id: JobId, outcome: Result<()>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if let Some(ended) = job.stored(outcome, &mut self.cluster) {
            self.cluster.effects.push(Effect::Ended(Box::new(ended)));
            self.jobs.remove(&id);
        }
    }

    pub fn register(&mut self, register: Register) -> Result<Session> {
        if register.epoch > self.epoch {
            return Err(Error::NotLeader { leader: None });
        }
        let node = self.cluster.node(&register.worker.node, &register.worker.rack);
        self.lose_worker(node);
        let id = self.cluster.join(node, register.worker, register.cached);

        for job in register.jobs {
            match self.jobs.get_mut(&job).filter(|job| job.needs_workers()) {
                Some(job) => job.introduce(node, &mut self.cluster),
                None => self.cluster.order(node, Order::EndJob(job)),
            }
        }
        for finished in register.finished {
            if let Some(job) = self.jobs.get_mut(&finished.attempt.job)
                && job.adopt(finished.attempt, node, finished.elapsed_ms, &mut self.cluster)
            {
                job.finished(finished, node, &mut self.cluster);
            }
        }
        for attempt in register.running {
            if let Some(job) = self.jobs.get_mut(&attempt.job) {
                job.adopt(attempt, node, 0, &mut self.cluster);
            }
        }
        Ok(Session { epoch: self.epoch, id })
    }

    /// Takes a worker's news. With none, it only notes that the worker is alive.
    pub fn report(&mut self, session: Session, events: Vec<Event>) -> Result<()> {
        let node = self.node_of(session).ok_or(Error::WorkerSessionEnded)?;
        let (jobs, cluster) = (&mut self.jobs, &mut self.cluster);
        cluster.heard_from(node);
        for event in events {
            match event {
                Event::Progress(attempt, progress) => {
                    if let Some(job) = jobs.get_mut(&attempt.job) {
                        job.progressed(attempt, progress, cluster.now);
                    }
                }
                Event::Finished(finished) => {
                    if let Some(job) = jobs.get_mut(&finished.attempt.job) {
                        job.finished(*finished, node, cluster);
                    }
                }
                Event::FetchFailed(attempt, failure) => {
                    if let Some(job) = jobs.get_mut(&attempt.job) {
                        job.fetch_failed(attempt, failure, cluster);
                    }
                }
                Event::Evicted(keys) => cluster.forget_cached(node, &keys),
                Event::Fault(fault) => cluster.set_fault(node, fault),
            }
        }
        Ok(())
    }

    pub fn disconnected(&mut self, session: Session) {
        if let Some(node) = self.node_of(session) {
            self.lose_worker(node);
        }
    }

    /// Acts on whatever has waited long enough. Call it every [`Scheduler::TICK`] while a job runs.
    pub fn tick(&mut self) {
        for node in self.cluster.silent_workers() {
            self.lose_worker(node);
        }
        self.cluster.offer_all();
        self.advance();
        if self.cluster.now >= self.hold_until {
            self.share_by_force();
            self.launch_backups();
        }
    }

    /// Decides all that follows from the calls so far.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.advance();
        std::mem::take(&mut self.cluster.effects)
    }

    pub fn job(&self, id: JobId) -> Option<JobView<'_>> {
        self.jobs.get(&id).map(|job| JobView { job, cluster: &self.cluster })
    }

    /// Oldest first.
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = JobView<'_>> {
        self.jobs.values().map(|job| JobView { job, cluster: &self.cluster })
    }

    /// False if there are workers, and none of them may run an ordinary user's tasks.
    pub fn serves_ordinary_users(&self) -> bool {
        let isolates = |node| !self.cluster.worker(node).admins_only;
        self.cluster.live_workers() == 0 || self.cluster.live().any(isolates)
    }

    pub fn has_admins_only_worker(&self) -> bool {
        self.cluster.live().any(|node| self.cluster.worker(node).admins_only)
    }

    pub fn workers(&self) -> Vec<WorkerReport> {
        self.cluster.reports()
    }

    /// Stops reporting a worker once it is down. Returns whether there is one of that name.
    pub fn retire(&mut self, node: &str) -> bool {
        self.cluster.retire(node)
    }

    fn advance(&mut self) {
        for job in self.jobs.values_mut() {
            job.advance(&mut self.cluster);
        }
        if self.cluster.now >= self.hold_until {
            self.fill_slots();
            self.make_room_for_maps();
        }
    }

    fn node_of(&self, session: Session) -> Option<NodeIx> {
        self.cluster.node_of(session.id).filter(|_| session.epoch == self.epoch)
    }

    fn lose_worker(&mut self, node: NodeIx) {
        if self.cluster.leave(node) {
            for job in self.jobs.values_mut() {
                job.lose_worker(node, &mut self.cluster);
            }
        }
    }
}

/// A job that has not ended, to report on.
#[derive(Clone, Copy)]
pub struct JobView<'a> {
    job: &'a Job,
    cluster: &'a Cluster,
}

impl<'a> JobView<'a> {
    pub fn report(self) -> JobReport {
        self.job.report(self.cluster)
    }

    /// Whether it waits for something that only an operator may be able to mend.
    pub fn is_stalled(self) -> bool {
        self.job.obstacle(self.cluster).is_some()
    }

    pub fn profile(self) -> JobProfile {
        self.job.profile(self.cluster)
    }

    /// In the order in which they started.
    pub fn attempts(self) -> impl Iterator<Item = AttemptReport> + 'a {
        (0..self.job.attempts.len()).map(move |at| self.job.attempt_report(at, self.cluster))
    }
}
