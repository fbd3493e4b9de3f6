//! What keeps jobs from running, for `dfs status`.

use std::time::Duration;

use proto::auth::Claims;
use proto::job::{JobHealth, WorkerReport};
use tokio::time::{Instant, timeout};

use super::Master;
use super::queries::shown_to;

/// How long a change to the store shows that jobs can be saved. A trial is logged and audited like any change.
const SAVE_TRUSTED_FOR: Duration = Duration::from_secs(60);
/// Inside the time that `dfs status` waits. A store that stays silent ends the term, which is reported in turn.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(1);
/// Stalled jobs that are named.
const MAX_STALLED: usize = 5;

impl Master {
    pub async fn health(&self, caller: &Claims) -> JobHealth {
        let mut problems = Vec::from_iter(self.store_problem().await);
        let state = self.state.lock();
        let workers = state.scheduler.workers();
        problems.extend(workers.iter().filter_map(worker_problem));
        if !workers.iter().any(|worker| worker.alive && worker.fault.is_none()) {
            problems.push(
                "No mr-worker can take tasks, so jobs wait. Start one; if one is running, its log says what is wrong."
                    .to_owned(),
            );
        }
        let stalled = state.scheduler.jobs().filter(|job| job.is_stalled()).take(MAX_STALLED);
        for report in stalled.map(|job| shown_to(caller, job.report())) {
            problems.extend(report.waiting_for.map(|what| format!("{} is waiting for {what}.", report.id)));
        }
        JobHealth::Active {
            serves_ordinary_users: state.scheduler.serves_ordinary_users(),
            workers,
            problems,
        }
    }

    /// Notes how a change to the store went. After a failure, the next question about health makes a trial.
    pub(super) fn note_save(&self, succeeded: bool) {
        *self.last_save.lock() = succeeded.then(Instant::now);
    }

    async fn store_problem(&self) -> Option<String> {
        if self.last_save.lock().is_some_and(|saved| saved.elapsed() < SAVE_TRUSTED_FOR) {
            return None;
        }
        let outcome = timeout(TRIAL_TIMEOUT, self.store.check_writable()).await.ok()?;
        self.note_save(outcome.is_ok());
        let error = outcome.err()?;
        tracing::error!(%error, "cannot save jobs");
        Some(format!("The mr-master cannot save jobs, so it refuses them: {error}."))
    }
}

fn worker_problem(worker: &WorkerReport) -> Option<String> {
    let node = &worker.node;
    Some(match worker {
        WorkerReport { alive: false, .. } => format!(
            "The mr-worker on {node} is silent, so its tasks run elsewhere. Start it, or run `dfs admin remove {node}`."
        ),
        WorkerReport { fault: Some(cause), .. } => {
            format!("The mr-worker on {node} cannot run tasks: {cause}.")
        }
        WorkerReport { set_aside: true, .. } => format!(
            "The mr-worker on {node} gets no tasks for now, because tasks that fail there succeed elsewhere. Read its log."
        ),
        _ => return None,
    })
}
