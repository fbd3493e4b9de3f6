//! What is lost with a worker or a map's output, and what is taken back when a worker returns.
//!
//! A worker that registers is first treated as lost, and then all that it holds and that is still wanted
//! is adopted. So a broken connection, a pause and a new master are all the same case.

use proto::job::{AttemptId, AttemptState, TaskId};
use proto::task::{Blame, Failure};
use proto::units::Millis;
use proto::worker::{FetchFailure, Order, SourceChange};

use super::cluster::{Cluster, NodeIx};
use super::job::{AttemptIx, Job};

/// How long a reduce fails to reach a live worker before one of them is blamed. Longer than the silence
/// limit, so that a dead worker is found dead first.
const UNREACHABLE_FOR: Millis = 10_000;
/// A longer gap between complaints means that a fetch got through. Over a fetch's own timeout.
const COMPLAINT_GAP: Millis = 8000;
/// How long an unreachable worker gets none of the job's maps.
const SHUNNED_FOR: Millis = 60_000;

/// A run of failed fetches by one reduce from one source.
pub struct Complaint {
    first: Millis,
    last: Millis,
}

impl Job {
    /// The node's session has ended already.
    pub fn lose_worker(&mut self, node: NodeIx, cluster: &mut Cluster) {
        let Some(site) = self.sites.get(&node) else { return };
        for at in site.attempts.clone() {
            match self.attempts[at].state {
                AttemptState::Running => {
                    self.stop(at, AttemptState::Lost, cluster);
                    self.bound_faults(at, "its worker was lost", cluster);
                }
                AttemptState::Succeeded => self.lose_output(at),
                _ => {}
            }
        }
        if let Some(source) = self.sites.remove(&node).and_then(|site| site.source) {
            self.announce(SourceChange::Removed(source.id), cluster);
        }
    }

    fn lose_output(&mut self, at: AttemptIx) {
        let attempt = &mut self.attempts[at];
        attempt.state = AttemptState::Lost;
        let (task, node) = (attempt.task, attempt.node);
        self.site(node).attempts.remove(&at);
        self.set_won(task, false);
        self.shelved.push(task.index);
    }

    /// Runs lost maps again, unless every reduce that is left holds all its input.
    pub fn remake_lost_maps(&mut self, cluster: &mut Cluster) {
        if self.reduces.queue.waiting() > 0 || !self.shuffling.is_empty() {
            for map in std::mem::take(&mut self.shelved) {
                self.enqueue(TaskId::map(map), cluster);
            }
        }
    }

    /// Counts an attempt that a registering worker holds as running, or has the worker drop it.
    pub fn adopt(&mut self, id: AttemptId, node: NodeIx, elapsed: Millis, cluster: &mut Cluster) -> bool {
        let known = self.find(id);
        let wanted = self.is_running()
            && self.has_task(id.task)
            && self.can_use(id)
            && known.map(|at| &self.attempts[at]).is_none_or(|attempt| {
                attempt.state == AttemptState::Lost && attempt.failure.is_none() && attempt.node == node
            });
        if !wanted {
            // While the job publishes, what it has won must stay, in case another master has to finish.
            if self.is_running()
                && !known.is_some_and(|at| self.attempts[at].state == AttemptState::Succeeded)
            {
                cluster.order(node, Order::Drop { attempt: id, damaged: false });
            }
            return false;
        }
        let at = known.unwrap_or_else(|| {
            let started = cluster.now.saturating_sub(elapsed).max(self.charter.submitted);
            self.record((id.task, id.number), (node, cluster.worker(node).address.clone()), started, cluster)
        });
        self.attempts[at].advanced = cluster.now;
        self.occupy(at, cluster);
        true
    }

    fn can_use(&self, id: AttemptId) -> bool {
        let task = &self[id.task];
        let follows = |written| id.number > written || (id.number == written && self.feeds_reduces(id.task));
        !task.won && task.written.is_none_or(follows)
    }

    pub fn fetch_failed(&mut self, reduce: AttemptId, failure: FetchFailure, cluster: &mut Cluster) {
        let Some(reduce) = self.find_running(reduce) else { return };
        match failure {
            FetchFailure::Unreachable { source } => self.cannot_reach(reduce, source, cluster),
            FetchFailure::Damaged { map } => {
                let served = |&at: &AttemptIx| {
                    self.feeds_reduces(map.task) && self.attempts[at].state == AttemptState::Succeeded
                };
                if let Some(at) = self.find(map).filter(served) {
                    cluster.strike(self.attempts[at].node);
                    self.condemn(at, "its output was damaged on the worker", cluster);
                }
            }
        }
    }

    /// Discards a map output that its worker still holds.
    fn condemn(&mut self, at: AttemptIx, cause: &str, cluster: &mut Cluster) {
        self.attempts[at].failure = Some(Box::new(Failure::new(Blame::Node, cause)));
        self.lose_output(at);
        cluster.order(self.attempts[at].node, Order::Drop { attempt: self.attempt_id(at), damaged: true });
        self.bound_faults(at, cause, cluster);
    }

    fn cannot_reach(&mut self, reduce: AttemptIx, source: u64, cluster: &mut Cluster) {
        let sources = || self.sites.iter().filter_map(|(&node, site)| Some((node, site.source.as_ref()?.id)));
        let Some((holder, _)) = sources().find(|&(_, id)| id == source) else {
            // The reduce's worker missed the news, or had this source from an earlier master.
            let changes = vec![SourceChange::Removed(source)];
            return cluster
                .order(self.attempts[reduce].node, Order::Sources { job: self.charter.context.id, changes });
        };
        let now = cluster.now;
        let current = |complaint: &Complaint| now - complaint.last <= COMPLAINT_GAP;
        let first =
            self.complaints.get(&(reduce, source)).filter(|old| current(old)).map_or(now, |old| old.first);
        self.complaints.insert((reduce, source), Complaint { first, last: now });
        if now - first < UNREACHABLE_FOR {
            return;
        }

        let own = self.complaints.range((reduce, 0)..=(reduce, u64::MAX));
        let unreachable = own.filter(|(_, complaint)| current(complaint)).count();
        if unreachable > 1 && 2 * unreachable > sources().count() {
            return self.failed(reduce, Failure::new(Blame::Node, "it cannot reach other workers"), cluster);
        }
        self.complaints.retain(|&(_, about), _| about != source);
        cluster.strike(holder);
        let others = cluster.live_workers() > 1;
        let site = self.site(holder);
        site.source = None;
        site.shunned_until = if others { now + SHUNNED_FOR } else { 0 };
        for at in site.attempts.clone() {
            if self.attempts[at].state == AttemptState::Succeeded {
                self.condemn(at, "reduces cannot reach its worker", cluster);
            }
        }
        self.announce(SourceChange::Removed(source), cluster);
    }
}
