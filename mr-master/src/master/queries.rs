//! Clients' calls about a job, running or ended.
//!
//! Anyone may see that a job exists and how far it is. What could show its data (counters, failures,
//! attempts, hot keys) is for its owner and administrators, and so is killing it.

use std::sync::Arc;
use std::time::Duration;

use proto::auth::Claims;
use proto::job::{
    AttemptId, AttemptReport, JobId, JobProfile, JobReport, ListAttempts, ListJobs, Phase, Replay,
    ReplayTask, TaskId, WatchJob,
};
use proto::task::Assignment;
use proto::{Error, Result};

use super::Master;

/// Jobs in one listing.
const MAX_LISTED: u32 = 10_000;
/// How long a kill waits for the job's end to be stored.
const KILL_WAIT: Duration = Duration::from_secs(20);

impl Master {
    pub async fn watch(&self, caller: &Claims, WatchJob { job, wait_ms }: WatchJob) -> Result<JobReport> {
        self.await_end(job, Duration::from_millis(wait_ms.min(WatchJob::MAX_WAIT_MS).into())).await?;
        Ok(shown_to(caller, self.report_of(job)?))
    }

    pub async fn kill(self: &Arc<Self>, caller: &Claims, job: JobId) -> Result<JobReport> {
        self.owned_by(caller, job, "kill")?;
        self.update(|state| state.scheduler.kill(job, &caller.user));
        self.await_end(job, KILL_WAIT).await?;
        self.report_of(job)
    }

    pub async fn release(&self, caller: &Claims, job: JobId) -> Result<()> {
        if !self.owned_by(caller, job, "release")?.state.has_ended() {
            return Err(Error::invalid("release", format_args!("{job} has not ended")));
        }
        self.remove_files(job).await
    }

    pub fn list(&self, caller: &Claims, call: &ListJobs) -> Vec<JobReport> {
        let mut ids: Vec<JobId> = {
            let state = self.state.lock();
            state.retention.ids().chain(state.jobs.keys().copied()).collect()
        };
        ids.sort_unstable();
        let ids = ids.into_iter().rev().filter(|&id| call.before.is_none_or(|before| id < before));
        let reports = ids.filter_map(|id| self.report_of(id).ok()).take(call.limit.min(MAX_LISTED) as usize);
        reports.map(|report| JobReport { counters: Default::default(), ..shown_to(caller, report) }).collect()
    }

    pub fn attempts(&self, caller: &Claims, call: &ListAttempts) -> Result<Vec<AttemptReport>> {
        let report = self.owned_by(caller, call.job, "see the attempts of")?;
        let page = |attempts: &mut dyn Iterator<Item = AttemptReport>| {
            let of_task = attempts.filter(|attempt| call.task.is_none_or(|task| task == attempt.id.task));
            let wanted = of_task.filter(|attempt| !call.failed_only || attempt.failure.is_some());
            wanted.skip(call.offset as usize).take(call.limit.min(ListAttempts::MAX_LIMIT) as usize).collect()
        };
        if let Some(job) = self.state.lock().scheduler.job(call.job) {
            return Ok(page(&mut job.attempts()));
        }
        Ok(match self.history.detail(call.job) {
            Some(detail) => page(&mut detail.attempts.into_iter()),
            None => page(&mut report.failure.and_then(|failure| failure.attempt).into_iter()),
        })
    }

    pub fn profile(&self, caller: &Claims, job: JobId) -> Result<JobProfile> {
        self.owned_by(caller, job, "see the profile of")?;
        let running = self.state.lock().scheduler.job(job).map(|job| job.profile());
        let gone =
            || Error::invalid("job", format_args!("the timings of {job} were kept by an earlier mr-master"));
        running.or_else(|| self.history.detail(job).map(|detail| detail.profile)).ok_or_else(gone)
    }

    pub async fn replay(&self, caller: &Claims, ReplayTask { job, task }: ReplayTask) -> Result<Replay> {
        let report = self.owned_by(caller, job, "replay")?;
        let refuse = |reason: &str| Error::invalid(format_args!("replay of {job}"), reason);
        let culprit = report.failure.and_then(|failure| failure.attempt).map(|attempt| attempt.id);
        let attempt = match task {
            Some(task) => culprit.filter(|id| id.task == task).unwrap_or(AttemptId { job, task, number: 0 }),
            None => culprit.ok_or_else(|| refuse("no task has failed it; name one with --task"))?,
        };
        let kept = self.store.load(job).await?;
        let (ticket, spec) =
            kept.ok_or_else(|| refuse("its input is kept only while it runs, and for a day if it fails"))?;

        let map = |index: u32| {
            let split = Some(spec.splits.get(index as usize)?.clone());
            Some(Assignment {
                attempt: AttemptId { task: TaskId::map(index), ..attempt },
                split,
                skipping: None,
            })
        };
        let (task, maps) = match attempt.task.phase {
            Phase::Map => (map(attempt.task.index), Vec::new()),
            Phase::Reduce => {
                let reduce = Assignment { attempt, split: None, skipping: None };
                ((attempt.task.index < spec.code.reduces).then_some(reduce), (0..).map_while(map).collect())
            }
        };
        let task = task.ok_or_else(|| refuse(&format!("it has no task {}", attempt.task)))?;
        Ok(Replay { context: self.context(&ticket, &spec)?, task, maps })
    }

    async fn await_end(&self, job: JobId, limit: Duration) -> Result<()> {
        let ended = self.state.lock().jobs.get(&job).map(|job| job.ended.clone());
        match ended {
            Some(ended) if !limit.is_zero() => self.wait(limit, ended.cancelled()).await,
            _ => Ok(()),
        }
    }

    fn report_of(&self, id: JobId) -> Result<JobReport> {
        let mut state = self.state.lock();
        state.scheduler.set_time(self.now());
        state.scheduler.job(id).map_or_else(|| self.history.report(id), |job| Ok(job.report()))
    }

    fn owned_by(&self, caller: &Claims, job: JobId, action: &str) -> Result<JobReport> {
        let report = self.report_of(job)?;
        if owns(caller, &report) { Ok(report) } else { Err(caller.forbid(format_args!("{action} {job}"))) }
    }
}

fn owns(caller: &Claims, report: &JobReport) -> bool {
    caller.is_admin() || caller.user == report.user
}

pub(super) fn shown_to(caller: &Claims, report: JobReport) -> JobReport {
    if owns(caller, &report) {
        report
    } else {
        let waiting_for =
            report.waiting_for.as_ref().and_then(|what| what.split(':').next()).map(String::from);
        JobReport { counters: Default::default(), failure: None, waiting_for, ..report }
    }
}
