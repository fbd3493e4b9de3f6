//! All that one worker holds, and what each of mr-master's orders does to it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use client::Client;
use parking_lot::Mutex;
use proto::auth::Token;
use proto::job::{AttemptId, JobId};
use proto::task::{Assignment, JobContext, StorageAccess};
use proto::worker::{Order, WorkerInfo};
use proto::{Host, IoContext, Result, blocking};
use tokio_util::task::TaskTracker;

use crate::accounts::Accounts;
use crate::commands::Commands;
use crate::health::Health;
use crate::job::Job;
use crate::kept::Kept;
use crate::ledger::Ledger;
use crate::logs::Logs;
use crate::runner::Runners;
use crate::shipped::Shipped;
use crate::{Config, attempt, disk};

pub struct Worker {
    pub host: Host,
    pub config: Config,
    pub info: WorkerInfo,
    /// `None` under `--local`.
    pub cluster: Option<Client>,
    /// Only outside the cluster, where a job's own token means nothing to this worker.
    pub shuffle_token: Option<Token>,
    pub accounts: Accounts,
    pub commands: Commands,
    pub health: Health,
    pub ledger: Ledger,
    pub logs: Arc<Logs>,
    pub shipped: Shipped,
    pub kept: Kept,
    pub runners: Runners,
    jobs: Mutex<HashMap<JobId, Arc<Job>>>,
    /// Clean-up that must finish before the worker exits.
    chores: TaskTracker,
}

impl Worker {
    pub fn new(mut host: Host, config: Config, cluster: Option<Client>, kept: PathBuf) -> Result<Self> {
        // Tasks are given paths below it, and run elsewhere.
        host.dir = std::path::absolute(&host.dir).context(host.dir.display())?;
        let accounts = Accounts::open(&host.dir, &config)?;
        let admins_only = config.isolate_users && !accounts.isolates();
        let proto::Server { node, rack, address } = host.server.clone();
        let slots = config.slots();
        Ok(Self {
            info: WorkerInfo { node, rack, address, incarnation: fastrand::u64(..), slots, admins_only },
            cluster,
            shuffle_token: None,
            commands: Commands::install(host.dir.join("hadoop"), accounts.isolates())?,
            accounts,
            health: Health::default(),
            ledger: Ledger::default(),
            logs: Logs::open(host.dir.join("logs"))?,
            shipped: Shipped::new(config.cache_limit),
            kept: Kept::open(kept, config.incremental_limit),
            runners: Runners::new(slots),
            jobs: Mutex::default(),
            chores: TaskTracker::new(),
            host,
            config,
        })
    }

    pub fn job(&self, id: JobId) -> Option<Arc<Job>> {
        self.jobs.lock().get(&id).cloned()
    }

    pub fn job_ids(&self) -> Vec<JobId> {
        self.jobs.lock().keys().copied().collect()
    }

    /// How a task that holds `token` reaches its files.
    pub fn storage_access(&self, token: Token) -> StorageAccess {
        match &self.cluster {
            Some(client) => StorageAccess::Cluster { masters: client.master().addresses(), token },
            None => StorageAccess::Local { token },
        }
    }

    /// Never waits: whatever takes time is started, and left to run.
    pub fn carry_out(self: &Arc<Self>, order: Order) {
        match order {
            Order::StartJob { context, token } => self.start_job(*context, token),
            Order::Launch(assignment) => self.launch(assignment),
            Order::Serve(attempt) => {
                if let Some((job, output)) = self.job(attempt.job).zip(self.ledger.output(attempt)) {
                    job.served.add(&output);
                }
            }
            Order::Sources { job, changes } => {
                if let Some(job) = self.job(job) {
                    job.sources.send_modify(|history| history.extend(changes));
                }
            }
            Order::Drop { attempt, damaged } => self.drop_attempt(attempt, damaged),
            Order::EndJob(job) => self.end_job(job),
        }
    }

    pub async fn end_all_jobs(self: &Arc<Self>) {
        self.job_ids().into_iter().for_each(|job| self.end_job(job));
        self.chores.close();
        self.chores.wait().await;
    }

    fn start_job(&self, context: JobContext, token: Token) {
        let mut jobs = self.jobs.lock();
        let job = jobs.entry(context.id).or_insert_with(|| Arc::new(Job::new(context, token.clone())));
        *job.token.lock() = token;
    }

    fn launch(self: &Arc<Self>, assignment: Assignment) {
        let Some(job) = self.job(assignment.attempt.job) else { return };
        let stop = job.ended.child_token();
        if self.ledger.start(assignment.attempt, stop.clone()) {
            let log = self.logs.begin(assignment.attempt, &job.context.user);
            job.attempts.spawn(attempt::run(self.clone(), job.clone(), assignment, log, stop));
        }
    }

    fn drop_attempt(self: &Arc<Self>, attempt: AttemptId, damaged: bool) {
        let Some(output) = self.ledger.forget(attempt) else { return };
        // Before the next order, which may well launch the same map again.
        if let Some(key) = output.cache_key.filter(|_| damaged) {
            self.kept.discard(&output.owner, key);
        }
        self.chores.spawn_blocking(move || disk::remove(&output.path));
    }

    fn end_job(self: &Arc<Self>, id: JobId) {
        let Some(job) = self.jobs.lock().remove(&id) else { return };
        self.ledger.forget_job(id);
        job.ended.cancel();
        job.attempts.close();
        let worker = self.clone();
        self.chores.spawn(async move {
            job.attempts.wait().await;
            worker.runners.retire_all_of(id).await;
            blocking(move || {
                drop(job.vacate());
                worker.shipped.trim();
            })
            .await;
        });
    }
}
