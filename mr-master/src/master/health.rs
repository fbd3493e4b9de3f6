//! What keeps jobs from running, for `dfs status`.

use proto::auth::Claims;
use proto::job::{JobHealth, WorkerReport};

use super::Master;
use super::queries::shown_to;

/// Stalled jobs that are named.
const MAX_STALLED: usize = 5;

impl Master {
    pub fn health(&self, caller: &Claims) -> JobHealth {
        let state = self.state.lock();
        let workers = state.scheduler.workers();
        let mut problems: Vec<_> = workers.iter().filter_map(worker_problem).collect();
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
