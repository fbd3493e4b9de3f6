//! The active master, for one term: the scheduler behind a lock, and the I/O that its effects ask for.
//!
//! When the outcome of a change to the store is unknown, the term ends. The next one, here or elsewhere,
//! reads back what really happened, so there is one way to recover and it is used often.

mod health;
mod queries;
mod retention;
mod submit;
mod workers;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::job::{JobId, JobSpec, WorkerReport};
use proto::units::{self, Millis, MonotonicClock};
use proto::{Error, Host, Result};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::retention::Retention;
use self::workers::Outbox;
use crate::history::{Detail, History, Summary};
use crate::scheduler::{Effect, EndedJob, Scheduler, Step};
use crate::store::{Recovered, Store, Ticket, ends_term};

/// How often silent workers are looked for while there is no job.
const IDLE_TICK: Duration = Duration::from_millis(1500);
/// By the wall clock, so that neither a long job nor a step of that clock leaves a job with an expired token.
const RENEW_TOKENS_AFTER: Millis = 24 * 3600 * 1000;

pub struct Master {
    store: Arc<dyn Store>,
    history: History,
    host: Host,
    /// The scheduler's time, and that of the retention of files.
    clock: MonotonicClock,
    state: Mutex<State>,
    /// When the store last took a change, unless it has refused something since.
    last_save: Mutex<Option<Instant>>,
    /// Wakes an idle ticker.
    new_job: Notify,
    term_over: CancellationToken,
}

struct State {
    scheduler: Scheduler,
    /// By session.
    outboxes: HashMap<u64, Outbox>,
    jobs: BTreeMap<JobId, ActiveJob>,
    retention: Retention,
    last_id: JobId,
    /// When, by the wall clock, all jobs last got new tokens.
    tokens_renewed: Millis,
    /// How many jobs have ended, by state.
    endings: [u64; 5],
}

/// A job from the start of its submission, before the scheduler has it, to its end.
struct ActiveJob {
    ticket: Arc<Ticket>,
    spec: Arc<JobSpec>,
    ended: CancellationToken,
}

impl Master {
    /// Launches nothing for the first `hold` milliseconds.
    pub fn start(
        host: &Host,
        epoch: u64,
        store: Arc<dyn Store>,
        history: History,
        recovered: Recovered,
        hold: Millis,
    ) -> Result<Arc<Self>> {
        let clock = MonotonicClock::start();
        let now = clock.now();
        let running = recovered.running.iter().map(|job| job.ticket.id);
        let last_id = running.chain(recovered.ended.keys().copied()).max();
        let state = State {
            scheduler: Scheduler::new(epoch, now, hold),
            outboxes: HashMap::new(),
            jobs: BTreeMap::new(),
            retention: Retention::new(recovered.ended, &history, now),
            last_id: last_id.unwrap_or(JobId { seconds: 0, serial: 0 }),
            tokens_renewed: now,
            endings: [0; 5],
        };
        let master = Arc::new(Self {
            store,
            history,
            host: host.clone(),
            clock,
            state: Mutex::new(state),
            last_save: Mutex::new(Some(Instant::now())),
            new_job: Notify::new(),
            term_over: host.shutdown.child_token(),
        });
        for job in recovered.running {
            master.admit(job)?;
        }
        Ok(master)
    }

    /// Keeps time until the term is over. Dropping the future ends the term.
    pub async fn run(self: &Arc<Self>) {
        let _end_term = self.term_over.clone().drop_guard();
        let ticks = async {
            loop {
                let is_idle = self.state.lock().jobs.is_empty();
                let pause = if is_idle { IDLE_TICK } else { Duration::from_millis(Scheduler::TICK) };
                _ = tokio::time::timeout(pause, self.new_job.notified()).await;
                self.update(|state| self.tick(state));
            }
        };
        self.term_over.run_until_cancelled(async { tokio::join!(ticks, self.sweep_regularly()) }).await;
    }

    /// The workers, the number of active jobs, and the endings so far by state.
    pub fn census(&self) -> (Vec<WorkerReport>, usize, [u64; 5]) {
        let state = self.state.lock();
        (state.scheduler.workers(), state.jobs.len(), state.endings)
    }

    fn tick(&self, State { scheduler, jobs, tokens_renewed, .. }: &mut State) {
        let wall = units::now();
        if wall.abs_diff(*tokens_renewed) >= RENEW_TOKENS_AFTER {
            *tokens_renewed = wall;
            for (&id, job) in jobs.iter() {
                scheduler.renew_token(id, self.job_token(&job.ticket));
            }
        }
        let users = self.host.users.read();
        for (&id, job) in jobs.iter() {
            let submitter = &job.ticket.claims;
            let cause = match users.authorize(submitter.clone()) {
                // Its tasks are refused everywhere, and would only be tried again and again.
                Err(_) if users.revoked_tokens.contains(&submitter.token_id()) => {
                    "the revocation of its token"
                }
                Err(_) => "the revocation of its user",
                // Its tasks may be running where they can read the cluster's keys.
                Ok(now) if submitter.is_admin() && !now.is_admin() && scheduler.has_admins_only_worker() => {
                    "the demotion of its user"
                }
                Ok(_) => continue,
            };
            scheduler.kill(id, cause);
        }
        scheduler.tick();
    }

    fn now(&self) -> Millis {
        self.clock.now()
    }

    /// Changes the state, and sets going whatever the scheduler then wants done.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.scheduler.set_time(self.now());
        state.scheduler.set_wall_offset(self.clock.wall_offset());
        let result = change(&mut state);
        for effect in state.scheduler.take_effects() {
            match effect {
                Effect::Order { session, order } => state.outboxes.entry(session).or_default().push(order),
                Effect::SessionEnded(session) => drop(state.outboxes.remove(&session)),
                Effect::Store { job, step } => {
                    let ActiveJob { ticket, spec, .. } = &state.jobs[&job];
                    tokio::spawn(self.clone().store_step(ticket.clone(), spec.clone(), step));
                }
                Effect::Ended(ended) => self.archive(&mut state, *ended),
            }
        }
        result
    }

    async fn store_step(self: Arc<Self>, ticket: Arc<Ticket>, spec: Arc<JobSpec>, step: Step) {
        let outcome = self.store.apply(&ticket, &spec, step).await;
        if let Ok(outcome) = self.known(outcome) {
            self.update(|state| state.scheduler.stored(ticket.id, outcome));
        }
    }

    /// Passes on an outcome that is certain. Any other ends the term.
    fn known<T>(&self, outcome: Result<T>) -> Result<Result<T>> {
        self.note_save(outcome.is_ok());
        match outcome {
            Err(error) if ends_term(&error) => {
                tracing::warn!(%error, "stepping down, to read back what was stored");
                self.term_over.cancel();
                Err(Error::NotLeader { leader: None })
            }
            outcome => Ok(outcome),
        }
    }

    /// Waits for `event` for at most `limit`, and fails if the term ends first.
    async fn wait(&self, limit: Duration, event: impl Future) -> Result<()> {
        let waited = self.term_over.run_until_cancelled(tokio::time::timeout(limit, event)).await;
        waited.map(drop).ok_or(Error::NotLeader { leader: None })
    }

    fn archive(&self, state: &mut State, EndedJob { report, profile, attempts }: EndedJob) {
        let Some(job) = state.jobs.remove(&report.id) else { return };
        // A failure's message can quote a command or a setting, so it stays out of the log.
        tracing::info!(job = %report.id, state = %report.state, seconds = report.seconds, "job ended");
        state.endings[report.state as usize] += 1;
        state.retention.add(&report, job.ticket.keeps_files(report.state), self.now());
        let summary = Summary { request: job.ticket.request, report };
        self.history.insert(&summary, Some(&Detail { profile, attempts }));
        self.history.flush();
        job.ended.cancel();
    }
}
