//! An attempt's life: its launch, its progress, and what follows from its success or failure.

use proto::auth::Token;
use proto::job::{AttemptId, AttemptState, Counters, Phase, TaskId};
use proto::task::{Assignment, Blame, Digest, Failure, Progress, Skipping, Success};
use proto::units::Millis;
use proto::worker::{Finished, Order, Source, SourceChange};
use proto::{DfsPath, rpc};

use super::cluster::{Cluster, NodeIx};
use super::job::{Accepted, AttemptIx, Job, NUMBERS_PER_GENERATION};

/// Attempts of one task that the cluster may lose before the job gives up: with the pauses between them,
/// about three minutes of an outage. It also stops a task that takes down every worker it meets.
const MAX_FAULTS: u32 = 20;
/// Files from one attempt. They are committed in one batch.
const MAX_FILES: usize = 2000;
/// Bytes of a task's status line, as in Hadoop, and of a counter's name.
const MAX_STATUS: usize = 512;
/// Bytes of a failure's message, and of its stderr.
const MAX_FAILURE_TEXT: usize = 8192;

impl Job {
    /// Sends the job to a worker that does not have it yet.
    pub fn introduce(&mut self, node: NodeIx, cluster: &mut Cluster) {
        if !std::mem::replace(&mut self.site(node).introduced, true) {
            cluster.order(node, self.start_order());
        }
    }

    pub fn renew_token(&mut self, token: Token, cluster: &mut Cluster) {
        self.charter.token = token;
        for (&node, _) in self.sites.iter().filter(|(_, site)| site.introduced && self.needs_workers()) {
            cluster.order(node, self.start_order());
        }
    }

    fn start_order(&self) -> Order {
        Order::StartJob { context: Box::new(self.charter.context.clone()), token: self.charter.token.clone() }
    }

    pub fn launch(&mut self, task: TaskId, node: NodeIx, cluster: &mut Cluster) {
        if self[task].launched == NUMBERS_PER_GENERATION {
            let message =
                format!("task {task} was started {NUMBERS_PER_GENERATION} times and never finished");
            return self.fail(message, self[task].latest, cluster);
        }
        let number = self.charter.generation * NUMBERS_PER_GENERATION + self[task].launched;
        self[task].launched += 1;
        self.last_launch = cluster.now;
        let at =
            self.record((task, number), (node, cluster.worker(node).address.clone()), cluster.now, cluster);
        self.attempts[at].backup = self[task].running > 0;
        self.occupy(at, cluster);

        let split = (task.phase == Phase::Map).then(|| self.charter.spec.splits[task.index as usize].clone());
        let assignment = Assignment { attempt: self.attempt_id(at), split, skipping: self.skipping(task) };
        cluster.order(node, Order::Launch(assignment));
    }

    /// Counts the attempt as running, in a slot of its node.
    pub fn occupy(&mut self, at: AttemptIx, cluster: &mut Cluster) {
        let attempt = &mut self.attempts[at];
        (attempt.state, attempt.ended) = (AttemptState::Running, None);
        let (task, node) = (attempt.task, attempt.node);
        if attempt.is_shuffling() {
            self.shuffling.insert(at);
        }
        self.running.insert(at);
        self.site(node).attempts.insert(at);
        self[task].running += 1;
        cluster.take_slot(node);
        self.introduce(node, cluster);

        let stage = self.stage_mut(task.phase);
        stage.running += 1;
        let was_waiting = stage.queue.contains(task.index);
        stage.queue.remove(task.index);
        match task.phase {
            // Slots that were kept for this map are now open to reduces.
            Phase::Map if was_waiting && stage.queue.waiting() == 0 => cluster.offer_all(),
            Phase::Map => {}
            Phase::Reduce => self.subscribe(node, cluster),
        }
    }

    /// Undoes [`Job::occupy`].
    fn vacate(&mut self, at: AttemptIx, state: AttemptState, cluster: &mut Cluster) {
        let attempt = &mut self.attempts[at];
        assert_eq!(attempt.state, AttemptState::Running);
        (attempt.state, attempt.ended) = (state, Some(cluster.now));
        let (task, node) = (attempt.task, attempt.node);
        self.running.remove(&at);
        self.shuffling.remove(&at);
        self.complaints.extract_if((at, 0)..=(at, u64::MAX), |_, _| true).for_each(drop);
        self.site(node).attempts.remove(&at);
        self[task].running -= 1;
        self.stage_mut(task.phase).running -= 1;
        cluster.free_slot(node);
    }

    /// Kills a running attempt. Its task waits for a slot again if it needs one.
    pub fn stop(&mut self, at: AttemptIx, state: AttemptState, cluster: &mut Cluster) {
        self.vacate(at, state, cluster);
        cluster.order(self.attempts[at].node, Order::Drop { attempt: self.attempt_id(at), damaged: false });
        self.enqueue(self.attempts[at].task, cluster);
    }

    pub fn progressed(&mut self, id: AttemptId, progress: Progress, now: Millis) {
        let Some(at) = self.find_running(id) else { return };
        let attempt = &mut self.attempts[at];
        if progress.fraction > attempt.progress || progress.input_bytes > attempt.input_bytes {
            attempt.advanced = now;
        }
        attempt.progress = attempt.progress.max(progress.fraction).min(1.0);
        attempt.input_bytes = attempt.input_bytes.max(progress.input_bytes);
        attempt.status = clipped(progress.status, MAX_STATUS);
        if !attempt.is_shuffling() {
            self.shuffling.remove(&at);
        }
    }

    /// A report of an attempt that is not running is a repeat, or crossed the order to drop it.
    pub fn finished(&mut self, finished: Finished, node: NodeIx, cluster: &mut Cluster) {
        let Some(at) = self.find_running(finished.attempt).filter(|&at| self.attempts[at].node == node)
        else {
            return;
        };
        match finished.outcome.and_then(checked) {
            Ok(success) => self.succeeded(at, success, finished.elapsed_ms, cluster),
            Err(failure) => self.failed(at, failure, cluster),
        }
    }

    fn succeeded(&mut self, at: AttemptIx, mut success: Success, elapsed: Millis, cluster: &mut Cluster) {
        self.vacate(at, AttemptState::Succeeded, cluster);
        let attempt = &mut self.attempts[at];
        let (task, node) = (attempt.task, attempt.node);
        let hot_keys = std::mem::take(&mut success.stats.hot_keys);
        attempt.ended = Some(cluster.now.min(attempt.started + elapsed));
        attempt.progress = 1.0;
        if task.phase == Phase::Reduce {
            attempt.input_bytes = attempt.input_bytes.max(success.stats.input_bytes);
        }
        attempt.stats = Some(Box::new(success.stats.clone()));
        if self[task].accepted.is_none() {
            self.stage_mut(task.phase).hot_keys.add(hot_keys);
        }
        if !success.reused {
            self.learn_pace(at, cluster.now);
        }
        self.accept(at, &success);
        self.set_won(task, true);
        self.stage_mut(task.phase).last_win = cluster.now;

        for other in self.history(task).map(|(at, _)| at).collect::<Vec<_>>() {
            let attempt = &self.attempts[other];
            match attempt.state {
                AttemptState::Running => {
                    self.note_overtaken(other, cluster.now);
                    self.stop(other, AttemptState::Killed, cluster);
                }
                AttemptState::Failed if attempt.node != node && success.skipped_records == 0 => {
                    cluster.strike(attempt.node);
                }
                _ => {}
            }
        }
        if self.feeds_reduces(task) {
            self.serve(at, cluster);
        }
        self.note_files(at, success, cluster);

        let most_counters = self.charter.policy.counters;
        let (skipped, allowed) = (self.skipped_records, self.charter.policy.skip_bad_records);
        if skipped > allowed {
            self.fail(
                format!("{skipped} records are bad, and only {allowed} may be skipped"),
                Some(at),
                cluster,
            );
        } else if self.counters.0.values().map(|names| names.len()).sum::<usize>() > most_counters {
            self.fail(format!("the job has more than {most_counters} counters"), Some(at), cluster);
        }
    }

    /// Makes this the result that counts for its task, in place of any earlier one.
    pub fn accept(&mut self, at: AttemptIx, success: &Success) {
        let task = self.attempts[at].task;
        let new = Accepted {
            attempt: at,
            digest: success.digest,
            counters: rpc::encode(&success.counters).into(),
            skipped_records: success.skipped_records,
            reused: success.reused,
        };
        let old = self[task].accepted.replace(new);
        self.counters.merge(&success.counters);
        self.skipped_records = self.skipped_records.saturating_add(success.skipped_records);
        if task.phase == Phase::Map {
            self.map_digest += success.digest;
            self.map_digest += Digest(old.as_ref().map_or(0, |old| old.digest.0.wrapping_neg()));
        }
        let Some(old) = old else { return self.stage_mut(task.phase).accepted += 1 };
        let counters: Counters = rpc::decode(&old.counters).expect("encoded above");
        for (group, name, amount) in counters.iter() {
            self.counters.add(group, name, amount.wrapping_neg());
        }
        self.skipped_records -= old.skipped_records;
    }

    pub fn set_won(&mut self, task: TaskId, won: bool) {
        assert_ne!(self[task].won, won, "{task} has one winner at a time");
        self[task].won = won;
        let stage = self.stage_mut(task.phase);
        stage.won = if won { stage.won + 1 } else { stage.won - 1 };
    }

    /// Has a winning map's worker offer its output to the reduces.
    fn serve(&mut self, at: AttemptIx, cluster: &mut Cluster) {
        let (task, node) = (self.attempts[at].task, self.attempts[at].node);
        cluster.order(node, Order::Serve(self.attempt_id(at)));
        if let Some(key) = self.charter.spec.splits[task.index as usize].cache_key {
            cluster.note_cached(key, node);
        }
        let site = self.site(node);
        site.attempts.insert(at);
        if site.source.is_none() {
            let worker = cluster.worker(node);
            let source = Source { id: worker.incarnation, address: worker.address.clone() };
            site.source = Some(source.clone());
            self.announce(SourceChange::Added(source), cluster);
        }
    }

    fn subscribe(&mut self, node: NodeIx, cluster: &mut Cluster) {
        if !std::mem::replace(&mut self.site(node).listening, true) {
            let sources = self.sites.values().filter_map(|site| site.source.clone());
            let changes = sources.map(SourceChange::Added).collect();
            cluster.order(node, Order::Sources { job: self.charter.context.id, changes });
        }
    }

    pub fn announce(&self, change: SourceChange, cluster: &mut Cluster) {
        for (&node, _) in self.sites.iter().filter(|(_, site)| site.listening) {
            cluster
                .order(node, Order::Sources { job: self.charter.context.id, changes: vec![change.clone()] });
        }
    }

    /// The one place where a failure is weighed.
    pub fn failed(&mut self, at: AttemptIx, mut failure: Failure, cluster: &mut Cluster) {
        failure.message = clipped(failure.message, MAX_FAILURE_TEXT);
        failure.stderr = clipped(failure.stderr, MAX_FAILURE_TEXT);
        let (task, node, blame) = (self.attempts[at].task, self.attempts[at].node, failure.blame);
        let cause = failure.message.clone();
        self.attempts[at].failure = Some(Box::new(failure));
        let own_fault = matches!(blame, Blame::Task | Blame::Job);
        self.stop(at, if own_fault { AttemptState::Failed } else { AttemptState::Lost }, cluster);
        if blame == Blame::Node {
            cluster.strike(node);
        }

        let charges = self.charges(task);
        let allowed = match task.phase {
            Phase::Map => self.charter.policy.map_attempts,
            Phase::Reduce => self.charter.policy.reduce_attempts,
        };
        if !own_fault {
            self.bound_faults(at, &cause, cluster);
        } else if blame == Blame::Job || charges >= allowed {
            let times = if charges > 1 { format!(" {charges} times") } else { String::new() };
            self.fail(format!("task {task} failed{times}: {cause}"), Some(at), cluster);
        }
    }

    /// Fails the job if the cluster has let this attempt's task down too often.
    pub fn bound_faults(&mut self, at: AttemptIx, cause: &str, cluster: &mut Cluster) {
        let task = self.attempts[at].task;
        if self.faults(task) >= MAX_FAULTS {
            let message = format!("the cluster could not run task {task} in {MAX_FAULTS} attempts: {cause}");
            self.fail(message, Some(at), cluster);
        }
    }

    pub fn faults(&self, task: TaskId) -> u32 {
        self.history(task).filter(|(_, attempt)| attempt.state == AttemptState::Lost).count() as u32
    }

    fn failures(&self, task: TaskId) -> u32 {
        self.history(task).filter(|(_, attempt)| attempt.state == AttemptState::Failed).count() as u32
    }

    /// Failures that count towards the task's limit. One that starts a search for bad records does not.
    fn charges(&self, task: TaskId) -> u32 {
        self.failures(task).saturating_sub(self.skipping(task).is_some().into())
    }

    /// Searching is slow, so only a map that is known to have a bad record does it.
    fn skipping(&self, task: TaskId) -> Option<Skipping> {
        let own = self[task].accepted.as_ref().map_or(0, |accepted| accepted.skipped_records);
        let budget = self.charter.policy.skip_bad_records.saturating_sub(self.skipped_records - own);
        let searches = task.phase == Phase::Map && budget > 0 && (own > 0 || self.failures(task) > 0);
        searches.then_some(Skipping { budget })
    }
}

pub fn clipped(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text.shrink_to_fit();
    text
}

/// A success comes from the user's process. It will be stored, and its file names become paths.
fn checked(success: Success) -> Result<Success, Failure> {
    let stays_inside = |name: &str| {
        DfsPath::root().join(name).is_ok_and(|path| !path.is_root() && path.as_str()[1..] == *name)
    };
    let problem = match success.files.iter().find(|name| !stays_inside(name)) {
        Some(name) => format!("{name:?} is not a name for an output file"),
        None if success.files.len() > MAX_FILES => format!("a task may write at most {MAX_FILES} files"),
        None if success.counters.iter().any(|(group, name, _)| group.len() + name.len() > MAX_STATUS) => {
            format!("a counter's group and name may have at most {MAX_STATUS} bytes")
        }
        None => return Ok(success),
    };
    Err(Failure::new(Blame::Job, problem))
}
