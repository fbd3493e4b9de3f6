//! One attempt, from its launch to its result.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use proto::blocking;
use proto::job::Phase;
use proto::task::{Assignment, Blame, Failure, FromTask, Outcome, Segment, Success, TaskSpace, ToTask};
use proto::worker::{Event, Finished};
use tokio_util::sync::CancellationToken;

use crate::disk;
use crate::job::{Job, Site, failure_of};
use crate::limits::{Limits, Vitals};
use crate::logs::Log;
use crate::process::{Channel, TaskProcess};
use crate::runner::Runner;
use crate::shuffle::MapOutput;
use crate::worker::Worker;

/// Bytes of a task's status line or failure message that are passed on.
const MAX_LINE: usize = 1024;

struct Attempt {
    worker: Arc<Worker>,
    job: Arc<Job>,
    assignment: Assignment,
    stop: CancellationToken,
    vitals: Vitals,
}

/// Runs the attempt until it ends or `stop` is cancelled, and enters its result in the ledger.
/// No process of the attempt is left by then.
pub async fn run(
    worker: Arc<Worker>,
    job: Arc<Job>,
    assignment: Assignment,
    mut log: Log,
    stop: CancellationToken,
) {
    let (id, began) = (assignment.attempt, Instant::now());
    let attempt = Attempt { worker, job, assignment, stop, vitals: Vitals::default() };
    let mut litter = Vec::new();
    let (outcome, output) = match attempt.perform(&mut log, &mut litter).await {
        Ok((success, output)) => (Ok(success), output),
        Err(failure) => {
            if matches!(failure.blame, Blame::Node | Blame::Cluster) && !attempt.stop.is_cancelled() {
                tracing::warn!(attempt = %id, cause = failure.message, "an attempt failed through no fault of its own");
            }
            if failure.blame == Blame::Node {
                attempt.worker.health.suspect();
            }
            (Err(Failure { message: one_line(failure.message), stderr: log.excerpt(), ..failure }), None)
        }
    };
    drop(log);

    let finished = Finished { attempt: id, outcome, elapsed_ms: began.elapsed().as_millis() as u64 };
    if !attempt.worker.ledger.finish(finished, output.clone()) {
        litter.extend(output.map(|output| output.path.clone()));
    }
    blocking(move || litter.iter().for_each(|path| disk::remove(path))).await;
}

impl Attempt {
    async fn perform(
        &self,
        log: &mut Log,
        litter: &mut Vec<PathBuf>,
    ) -> Result<(Success, Option<Arc<MapOutput>>), Failure> {
        let (worker, id) = (&self.worker, self.assignment.attempt);
        let site = self.stop.run_until_cancelled(self.job.site(worker)).await.ok_or_else(stopped)??;
        if id.task.phase == Phase::Reduce || self.job.context.code.reduces == 0 {
            return Ok((self.execute(&site, log, litter).await?.0, None));
        }

        let (path, owner) = (site.map_output(id), site.account.clone());
        let cache_key = self.assignment.split.as_ref().and_then(|split| split.cache_key);
        let mut restored = None;
        if let Some(key) = cache_key {
            let (worker, owner, path) = (worker.clone(), owner.clone(), path.clone());
            restored = blocking(move || worker.kept.restore(&owner, key, id.task.index, &path)).await;
        }
        let result = match restored {
            Some(result) => result,
            None => self.execute(&site, log, litter).await.inspect_err(|_| litter.push(path.clone()))?,
        };
        if let Some(key) = cache_key.filter(|_| !result.0.reused) {
            let (keeper, owner, path, result) = (worker.clone(), owner.clone(), path.clone(), result.clone());
            let gone = blocking(move || keeper.kept.keep(&owner, key, &result, &path)).await;
            if !gone.is_empty() {
                worker.ledger.announce(Event::Evicted(gone));
            }
        }
        let (success, segments) = result;
        let output = MapOutput::new(id, path, owner, segments, success.digest, cache_key);
        Ok((success, Some(Arc::new(output))))
    }

    async fn execute(
        &self,
        site: &Arc<Site>,
        log: &mut Log,
        litter: &mut Vec<PathBuf>,
    ) -> Result<(Success, Vec<Segment>), Failure> {
        let (worker, id) = (&self.worker, self.assignment.attempt);
        let token = self.job.token.lock().clone();
        let storage = worker.storage_access(token.clone());
        let environment = worker.commands.environment(&storage);
        let mut runner = worker.runners.take(id.job, &token, site, environment).await.map_err(failure_of)?;
        let limits = Limits::new(&worker.config, &site.policy, id.task.phase);
        let space = TaskSpace {
            node: worker.info.node.to_string(),
            rack: worker.info.rack.clone(),
            shuffle_token: worker.shuffle_token.clone(),
            source: worker.info.incarnation,
            work_dir: runner.work_dir(),
            scratch_dir: runner.scratch_dir(),
            map_output: site.map_output(id),
            memory_limit: limits.memory,
        };
        let introduction = runner.is_new.then(|| ToTask::Job { storage, context: self.job.context.clone() });

        let places = [runner.room.clone(), space.map_output.clone()];
        let Runner { process: TaskProcess { channel, output, family, .. }, .. } = &mut runner;
        let answer = tokio::select! {
            biased;
            () = self.stop.cancelled() => Ok((Err(stopped()), Vec::new())),
            answer = self.converse(channel, introduction, space) => answer,
            failure = limits.watch(family.clone(), places, &self.vitals) => Ok((Err(failure), Vec::new())),
            never = log.follow(output) => match never {},
        };
        let (outcome, segments) = match answer {
            Ok(answer) => answer,
            Err(error) => (Err(self.crash(error, &mut runner.process).await), Vec::new()),
        };
        log.drain(&runner.process.output);
        litter.push(worker.runners.give_back(runner, outcome.is_ok()).await);

        let mut success = outcome?;
        let expected = if id.task.phase == Phase::Map { self.job.context.code.reduces } else { 0 };
        if segments.len() != expected as usize {
            return Err(Failure::new(
                Blame::Task,
                format!("the task wrote {} partitions of {expected}", segments.len()),
            ));
        }
        success.stats.peak_memory = success.stats.peak_memory.max(self.vitals.peak_memory.load(Relaxed));
        Ok((success, segments))
    }

    async fn converse(
        &self,
        channel: &mut Channel,
        introduction: Option<ToTask>,
        space: TaskSpace,
    ) -> io::Result<(Outcome, Vec<Segment>)> {
        let (ledger, id) = (&self.worker.ledger, self.assignment.attempt);
        if let Some(introduction) = introduction {
            channel.send(&introduction).await?;
        }
        channel.send(&ToTask::Run { assignment: self.assignment.clone(), space }).await?;

        let mut sources = self.job.sources.subscribe();
        sources.mark_changed();
        let mut told = 0;
        loop {
            let message = tokio::select! {
                message = channel.receive() => message?,
                Ok(()) = sources.changed(), if id.task.phase == Phase::Reduce => {
                    let changes = sources.borrow_and_update()[told..].to_vec();
                    told += changes.len();
                    channel.send(&ToTask::Sources(changes)).await?;
                    continue;
                }
            };
            self.vitals.progressed.store(true, Relaxed);
            match message {
                FromTask::Progress(mut progress) => {
                    progress.status = one_line(progress.status);
                    ledger.progress(id, progress);
                }
                FromTask::FetchFailed(failure) => ledger.announce(Event::FetchFailed(id, failure)),
                FromTask::Done { outcome, segments } => return Ok((outcome, segments)),
                FromTask::Planned(_) => {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "a plan, unasked"));
                }
            }
        }
    }

    async fn crash(&self, error: io::Error, process: &mut TaskProcess) -> Failure {
        self.worker.health.suspect();
        let ending = match error.kind() {
            io::ErrorKind::InvalidData => format!("broke the task protocol: {error}"),
            _ => process.ending().await,
        };
        Failure::new(Blame::Task, format!("the process of {} {ending}", self.job.context.code.program.name()))
    }
}

/// Never reported: the ledger has already forgotten an attempt that is stopped.
fn stopped() -> Failure {
    Failure::new(Blame::Cluster, "the attempt was stopped")
}

fn one_line(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_LINE));
    text.replace('\n', " ")
}
