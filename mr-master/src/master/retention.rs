//! How long ended jobs, and the files that some of them keep, stay around.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proto::Result;
use proto::job::{JobId, JobReport, JobState};
use proto::units::{self, Millis};

use super::Master;
use crate::history::History;

const HOUR: Millis = 3600 * 1000;
/// A failed job's input stays pinned this long, for `dfs job replay`.
const REPLAY_FOR: Millis = 24 * HOUR;
/// The output of `--output -` stays this long, if its reader dies before releasing it.
const SCRATCH_FOR: Millis = HOUR;
const SWEEP_EVERY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Retention {
    ended: BTreeSet<JobId>,
    /// Jobs that still have files, and when those may go.
    files_until: BTreeMap<JobId, Millis>,
}

impl Retention {
    /// `ended` says of each job whether it still has files.
    pub fn new(ended: BTreeMap<JobId, bool>, history: &History, now: Millis) -> Self {
        let mut retention = Self { ended: ended.keys().copied().collect(), ..Self::default() };
        for (id, _) in ended.into_iter().filter(|&(_, has_files)| has_files) {
            if let Ok(report) = history.report(id) {
                let ended = report.submitted_ms + (report.seconds * 1000.0) as Millis;
                retention.add(&report, true, ended.min(now));
            }
        }
        retention
    }

    pub fn add(&mut self, report: &JobReport, has_files: bool, ended: Millis) {
        self.ended.insert(report.id);
        if has_files {
            let keep = if report.state == JobState::Failed { REPLAY_FOR } else { SCRATCH_FOR };
            self.files_until.insert(report.id, ended + keep);
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.ended.iter().copied()
    }
}

impl Master {
    pub(super) async fn sweep_regularly(&self) {
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!(%error, "cannot clear up after old jobs");
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        let (expired, surplus): (Vec<_>, Vec<_>) = {
            let Retention { ended, files_until } = &self.state.lock().retention;
            let expired = files_until.iter().filter(|&(_, &until)| until <= self.now()).map(|(&id, _)| id);
            let oldest = ended.iter().copied().take(ended.len().saturating_sub(self.history.limit));
            (expired.collect(), oldest.filter(|id| !files_until.contains_key(id)).collect())
        };
        for job in expired {
            self.remove_files(job).await?;
        }
        for job in surplus {
            self.store.forget(job).await?;
            self.state.lock().retention.ended.remove(&job);
            self.history.remove(job);
        }
        // The earlier of the two clocks, so that a step in either direction expires nothing early.
        self.store.tidy(self.now().min(units::now())).await
    }

    pub(super) async fn remove_files(&self, job: JobId) -> Result<()> {
        self.known(self.store.remove_files(job).await)??;
        self.state.lock().retention.files_until.remove(&job);
        Ok(())
    }
}
