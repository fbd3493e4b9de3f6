//! Committing parts, and ending a job.
//!
//! A winner's staged files are renamed into the job's hidden output directory, together with a [`Part`]
//! that records them; winners that arrive while a step is being stored share the next one. The last step
//! also renames that directory to the output path. Parts are the job's checkpoint.
//!
//! A map that runs twice may give different output each time. Every reduce therefore reports a digest of
//! what it read, and the job publishes only when all agree. If they do not, the parts that differ from the
//! present map outputs run again, and replace their files.

use std::collections::{BTreeMap, HashMap};

use proto::Result;
use proto::job::{AttemptReport, AttemptState, JobFailure, JobReport, JobState, TaskId};
use proto::task::Success;
use proto::worker::Order;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::job::{AttemptIx, Job};
use super::{Effect, EndedJob};

/// Files and parts in one step, past which it takes no more. Keeps a step within one batch of the DFS.
const STEP_SIZE: usize = 500;

/// A task's committed result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub attempt: AttemptReport,
    pub success: Success,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub part: Part,
    /// The files of the task's earlier part, to be removed first.
    pub replaces: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Commit(Vec<Commit>),
    /// Commits the last parts, makes the output appear, and records the job's success.
    Publish(Vec<Commit>, Box<JobReport>),
    /// Discards the output, and records why.
    Abandon(Box<JobReport>),
}

/// What a job has written to the store, and has yet to.
#[derive(Default)]
pub struct Ledger {
    course: Course,
    due: BTreeMap<TaskId, Part>,
    committed: HashMap<TaskId, Vec<String>>,
    storing: bool,
}

#[derive(Default)]
enum Course {
    #[default]
    Running,
    /// Every task is done, and nothing but the store can change the outcome.
    Complete,
    Publishing(Box<JobReport>),
    /// Failed or killed, while another step is still being stored.
    Doomed(Box<JobReport>),
    Abandoning(Box<JobReport>),
}

impl Job {
    pub fn is_running(&self) -> bool {
        matches!(self.ledger.course, Course::Running)
    }

    /// Workers keep their results until the output has appeared.
    pub fn needs_workers(&self) -> bool {
        !matches!(self.ledger.course, Course::Doomed(_) | Course::Abandoning(_))
    }

    /// Takes in a part that is committed already.
    pub fn restore(&mut self, Part { attempt: report, success }: Part, cluster: &mut Cluster) {
        let (task, number) = (report.id.task, report.id.number);
        let node = cluster.node(&report.node, "");
        let at = self.record(
            (task, number),
            (node, report.address),
            self.charter.submitted + report.started_ms,
            cluster,
        );
        let served = self.feeds_reduces(task);
        let attempt = &mut self.attempts[at];
        attempt.state = if served { AttemptState::Lost } else { AttemptState::Succeeded };
        attempt.ended = report.ended_ms.map(|ended| self.charter.submitted + ended);
        (attempt.locality, attempt.backup, attempt.progress) = (report.locality, report.backup, 1.0);
        attempt.stats = report.stats.map(Box::new);
        self.accept(at, &success);
        self[task].written = Some(number);
        self.ledger.committed.insert(task, success.files);
        if served {
            self.shelved.push(task.index);
        } else {
            self.set_won(task, true);
        }
    }

    /// Queues a winner's files for the next step.
    pub fn note_files(&mut self, at: AttemptIx, success: Success, cluster: &Cluster) {
        let (task, number) = (self.attempts[at].task, self.attempts[at].number);
        let written = self[task].written;
        let writes = !self.feeds_reduces(task) || !success.files.is_empty() || written.is_some();
        if writes && written != Some(number) {
            self[task].written = Some(number);
            self.ledger.due.insert(task, Part { attempt: self.attempt_report(at, cluster), success });
        }
    }

    pub fn kill(&mut self, by: &str, cluster: &mut Cluster) {
        if self.is_running() {
            let failure = JobFailure { message: format!("killed by {by}"), attempt: None };
            self.doom(JobState::Killed, failure, cluster);
        }
    }

    pub fn fail(&mut self, message: String, culprit: Option<AttemptIx>, cluster: &mut Cluster) {
        if self.needs_workers() {
            let attempt = culprit.map(|at| self.attempt_report(at, cluster));
            self.doom(JobState::Failed, JobFailure { message, attempt }, cluster);
        }
    }

    fn doom(&mut self, state: JobState, failure: JobFailure, cluster: &mut Cluster) {
        self.stop_all(cluster);
        self.dismiss_workers(cluster);
        let report = JobReport { state, failure: Some(failure), waiting_for: None, ..self.report(cluster) };
        self.ledger.course = Course::Doomed(Box::new(report));
    }

    fn stop_all(&mut self, cluster: &mut Cluster) {
        for at in self.running.clone() {
            self.stop(at, AttemptState::Killed, cluster);
        }
    }

    fn dismiss_workers(&mut self, cluster: &mut Cluster) {
        for (&node, site) in &mut self.sites {
            if std::mem::take(&mut site.introduced) {
                cluster.order(node, Order::EndJob(self.charter.context.id));
            }
        }
    }

    /// Moves the job as a whole on, after its tasks have changed.
    pub fn advance(&mut self, cluster: &mut Cluster) {
        if self.is_running() && self.every_task_has_a_result() {
            self.compare_parts(cluster);
        }
        if self.is_running() {
            self.remake_lost_maps(cluster);
        }
        if !self.ledger.storing
            && let Some(step) = self.next_step(cluster)
        {
            self.ledger.storing = true;
            cluster.effects.push(Effect::Store { job: self.charter.context.id, step });
        }
    }

    fn every_task_has_a_result(&self) -> bool {
        self.reduces.is_complete() && self.maps.accepted == self.maps.total()
    }

    fn compare_parts(&mut self, cluster: &mut Cluster) {
        let results = self.reduces.tasks.iter().filter_map(|task| task.accepted.as_ref());
        let read: Vec<_> = results.map(|accepted| (accepted.attempt, accepted.digest)).collect();
        if read.windows(2).all(|pair| pair[0].1 == pair[1].1) {
            self.stop_all(cluster);
            self.ledger.course = Course::Complete;
            return;
        }
        for (at, digest) in read {
            if digest != self.map_digest {
                let task = self.attempts[at].task;
                self.attempts[at].state = AttemptState::Lost;
                self.set_won(task, false);
                self.enqueue(task, cluster);
                self.bound_faults(at, "the map outputs that it read kept changing", cluster);
            }
        }
    }

    fn next_step(&mut self, cluster: &Cluster) -> Option<Step> {
        match &self.ledger.course {
            Course::Running => (!self.ledger.due.is_empty()).then(|| Step::Commit(self.ledger.take_due())),
            Course::Complete => {
                let commits = self.ledger.take_due();
                if !self.ledger.due.is_empty() {
                    return Some(Step::Commit(commits));
                }
                let report =
                    JobReport { state: JobState::Succeeded, waiting_for: None, ..self.report(cluster) };
                self.ledger.course = Course::Publishing(Box::new(report.clone()));
                Some(Step::Publish(commits, Box::new(report)))
            }
            Course::Doomed(report) => {
                let report = report.clone();
                self.ledger.course = Course::Abandoning(report.clone());
                Some(Step::Abandon(report))
            }
            Course::Publishing(_) | Course::Abandoning(_) => None,
        }
    }

    /// Returns the job's remains if this step was its last.
    pub fn stored(&mut self, outcome: Result<()>, cluster: &mut Cluster) -> Option<EndedJob> {
        self.ledger.storing = false;
        let report = match (&self.ledger.course, outcome) {
            (Course::Publishing(report), Ok(())) | (Course::Abandoning(report), _) => (**report).clone(),
            (_, Ok(())) => return None,
            (_, Err(error)) => {
                self.fail(format!("cannot commit the output: {error}"), None, cluster);
                return None;
            }
        };
        self.dismiss_workers(cluster);
        let attempts = (0..self.attempts.len()).map(|at| self.attempt_report(at, cluster)).collect();
        Some(EndedJob { report, profile: self.profile(cluster), attempts })
    }
}

impl Ledger {
    fn take_due(&mut self) -> Vec<Commit> {
        let (mut commits, mut size) = (Vec::new(), 0);
        while size < STEP_SIZE
            && let Some((task, part)) = self.due.pop_first()
        {
            let replaces = self.committed.insert(task, part.success.files.clone()).unwrap_or_default();
            size += 1 + replaces.len() + part.success.files.len();
            commits.push(Commit { part, replaces });
        }
        commits
    }
}
