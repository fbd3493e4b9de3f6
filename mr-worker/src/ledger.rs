//! The state of every attempt, and the news of them that mr-master has yet to hear.
//!
//! One lock covers both, so a registration and the reports after it tell each result exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use proto::job::{AttemptId, JobId};
use proto::task::Progress;
use proto::worker::{Event, Finished};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::shuffle::MapOutput;

#[derive(Default)]
pub struct Ledger {
    entries: Mutex<Entries>,
    changed: Notify,
}

#[derive(Default)]
struct Entries {
    attempts: BTreeMap<AttemptId, Attempt>,
    urgent: Vec<Event>,
    /// Only the latest of each attempt is worth telling.
    progress: BTreeMap<AttemptId, Progress>,
}

enum Attempt {
    Running(CancellationToken),
    Ended(Box<Finished>, Option<Arc<MapOutput>>),
}

impl Ledger {
    /// Returns false if the attempt is already known.
    pub fn start(&self, attempt: AttemptId, stop: CancellationToken) -> bool {
        let attempts = &mut self.entries.lock().attempts;
        !attempts.contains_key(&attempt) && attempts.insert(attempt, Attempt::Running(stop)).is_none()
    }

    pub fn progress(&self, attempt: AttemptId, progress: Progress) {
        self.entries.lock().progress.insert(attempt, progress);
        self.changed.notify_one();
    }

    pub fn announce(&self, event: Event) {
        let urgent = &mut self.entries.lock().urgent;
        if matches!(event, Event::Fault(_)) {
            urgent.retain(|earlier| !matches!(earlier, Event::Fault(_)));
        }
        // A reduce repeats its complaints for as long as there is no master to hear them.
        if !urgent.contains(&event) {
            urgent.push(event);
        }
        self.changed.notify_one();
    }

    /// Returns false, and tells nobody, if the attempt was dropped while it ran.
    pub fn finish(&self, finished: Finished, output: Option<Arc<MapOutput>>) -> bool {
        let Entries { attempts, urgent, progress } = &mut *self.entries.lock();
        progress.remove(&finished.attempt);
        let Some(attempt) = attempts.get_mut(&finished.attempt) else { return false };
        urgent.push(Event::Finished(Box::new(finished.clone())));
        *attempt = Attempt::Ended(Box::new(finished), output);
        self.changed.notify_one();
        true
    }

    /// The master has heard the result. A success is still remembered, for the master after it.
    pub fn acknowledge(&self, attempt: AttemptId) {
        let attempts = &mut self.entries.lock().attempts;
        if matches!(attempts.get(&attempt), Some(Attempt::Ended(finished, _)) if finished.outcome.is_err()) {
            attempts.remove(&attempt);
        }
    }

    pub fn output(&self, attempt: AttemptId) -> Option<Arc<MapOutput>> {
        match self.entries.lock().attempts.get(&attempt)? {
            Attempt::Ended(_, output) => output.clone(),
            Attempt::Running(_) => None,
        }
    }

    /// Stops the attempt if it runs. Returns its output, for the caller to remove.
    pub fn forget(&self, attempt: AttemptId) -> Option<Arc<MapOutput>> {
        match self.entries.lock().attempts.remove(&attempt)? {
            Attempt::Ended(_, output) => output,
            Attempt::Running(stop) => {
                stop.cancel();
                None
            }
        }
    }

    pub fn forget_job(&self, job: JobId) {
        self.entries.lock().attempts.retain(|attempt, _| attempt.job != job);
    }

    /// The running and the finished attempts, which take the place of all news so far.
    pub fn restate(&self) -> (Vec<AttemptId>, Vec<Finished>) {
        let mut entries = self.entries.lock();
        entries.urgent.clear();
        let (mut running, mut finished) = (Vec::new(), Vec::new());
        for (id, attempt) in &entries.attempts {
            match attempt {
                Attempt::Running(_) => running.push(*id),
                Attempt::Ended(result, _) => finished.push(Finished::clone(result)),
            }
        }
        (running, finished)
    }

    pub fn take_news(&self) -> Vec<Event> {
        let Entries { urgent, progress, .. } = &mut *self.entries.lock();
        let progress =
            std::mem::take(progress).into_iter().map(|(attempt, now)| Event::Progress(attempt, now));
        urgent.drain(..).chain(progress).collect()
    }

    pub async fn until_news(&self) {
        self.until(|entries| !entries.urgent.is_empty() || !entries.progress.is_empty()).await;
    }

    pub async fn until_urgent_news(&self) {
        self.until(|entries| !entries.urgent.is_empty()).await;
    }

    async fn until(&self, holds: fn(&Entries) -> bool) {
        while !holds(&self.entries.lock()) {
            self.changed.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use proto::job::TaskId;
    use proto::task::{Blame, Failure, Outcome, Success};

    use super::*;

    fn map(index: u32) -> AttemptId {
        AttemptId { job: JobId { seconds: 1, serial: 1 }, task: TaskId::map(index), number: 0 }
    }

    fn finished(index: u32, outcome: Outcome) -> Finished {
        Finished { attempt: map(index), outcome, elapsed_ms: 1 }
    }

    #[test]
    fn a_new_master_hears_every_success_and_each_unheard_failure_once() {
        let ledger = Ledger::default();
        (0..4).for_each(|index| assert!(ledger.start(map(index), CancellationToken::new())));
        let failure = || Err(Failure::new(Blame::Task, "no"));
        let results = [finished(0, Ok(Success::default())), finished(1, failure()), finished(2, failure())];
        results.iter().for_each(|result| assert!(ledger.finish(result.clone(), None)));
        ledger.acknowledge(map(0));
        ledger.acknowledge(map(1));

        assert_eq!(ledger.restate(), (vec![map(3)], vec![results[0].clone(), results[2].clone()]));
        assert_eq!(ledger.take_news(), []);
        assert!(!ledger.start(map(0), CancellationToken::new()), "a repeated launch runs nothing");
    }

    #[test]
    fn a_dropped_attempt_is_stopped_and_its_late_result_is_not_told() {
        let (ledger, stop) = (Ledger::default(), CancellationToken::new());
        ledger.start(map(0), stop.clone());
        ledger.progress(map(0), Progress::default());
        ledger.forget(map(0));
        assert!(stop.is_cancelled());
        assert!(!ledger.finish(finished(0, Ok(Success::default())), None));
        assert_eq!(ledger.take_news(), []);
    }
}
