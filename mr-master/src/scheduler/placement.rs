//! Sharing the slots among jobs.
//!
//! A free slot is offered first to the job that runs least for its priority. That is enough while tasks
//! are short. When they are not, slots are taken: from reduces that wait for a map which has none, and
//! from a job that keeps another below its share.

use proto::job::{AttemptState, JobId, TaskId};
use proto::units::Millis;

use super::Scheduler;
use super::cluster::{Cluster, NodeIx};
use super::job::{AttemptIx, Job};
use super::queue::Patience;

/// How long a job goes without any slot before it takes one.
const STARVED_FOR: Millis = 1000;
/// How long it stays below its share before it takes the rest. Most tasks end by themselves before that.
const DEPRIVED_FOR: Millis = 15_000;
/// A task that has been started this often is left to finish.
const SPARED_AFTER: u32 = 20;

impl Job {
    /// Running attempts, scaled so that jobs with equal loads have their fair shares.
    fn load(&self, attempts: usize) -> usize {
        (attempts << 4) >> self.charter.policy.priority as u32
    }

    /// Reduces that can do nothing more until some map ends, the newest first.
    pub(super) fn stalled_reduces(&self) -> impl Iterator<Item = AttemptIx> {
        self.shuffling.iter().rev().copied().take(if self.maps.is_complete() { 0 } else { usize::MAX })
    }

    /// Running attempts, those whose loss costs least first.
    fn cheapest_attempts(&self) -> impl Iterator<Item = AttemptIx> {
        let newest = self.running.iter().rev().copied();
        let backups = newest.clone().filter(|&at| self.attempts[at].backup);
        let all = backups.chain(self.stalled_reduces()).chain(newest);
        all.filter(|&at| self[self.attempts[at].task].launched < SPARED_AFTER)
    }
}

impl Scheduler {
    pub(super) fn fill_slots(&mut self) {
        let cluster = &mut self.cluster;
        let mut hungry: Vec<&mut Job> = self.jobs.values_mut().filter(|job| job.wants_slots()).collect();
        while let Some(node) = cluster.next_offer() {
            hungry.sort_by_key(|job| (job.load(job.running.len()), job.last_launch));
            for job in hungry.iter_mut().filter(|job| job.wants_slots()) {
                if let Some(task) = job.choose(node, Patience::Wait, cluster) {
                    job.launch(task, node, cluster);
                    // One slot at a time from each node spreads a job over the machines.
                    cluster.offer(node);
                    break;
                }
            }
        }
    }

    /// Keeps reduces from holding the slots that the maps they wait for need.
    pub(super) fn make_room_for_maps(&mut self) {
        let outnumbered = |job: &Job| {
            job.is_running()
                && job.maps.queue.waiting() > 0
                && job.shuffling.len() > job.maps.running as usize
        };
        let ids: Vec<JobId> =
            self.jobs.iter().filter(|(_, job)| outnumbered(job)).map(|(&id, _)| id).collect();
        for id in ids {
            while outnumbered(&self.jobs[&id]) {
                let stalled = self.jobs[&id].stalled_reduces().map(|at| (id, at)).collect();
                if !self.place_map(id, stalled) {
                    break;
                }
            }
        }
    }

    /// Launches one of the job's maps in a free slot or, failing that, in place of one of `victims`.
    fn place_map(&mut self, id: JobId, victims: Vec<(JobId, AttemptIx)>) -> bool {
        let Some(job) = self.jobs.get_mut(&id) else { return false };
        for node in self.cluster.free_nodes() {
            if let Some(map) = job.choose_map(node, Patience::None, &self.cluster) {
                job.launch(TaskId::map(map), node, &mut self.cluster);
                return true;
            }
        }
        self.displace(id, victims, |job, node, cluster| {
            job.choose_map(node, Patience::None, cluster).map(TaskId::map)
        })
    }

    /// Gives the job the slot of the first victim on whose node it can `choose` a task.
    fn displace(
        &mut self,
        id: JobId,
        victims: Vec<(JobId, AttemptIx)>,
        choose: fn(&mut Job, NodeIx, &Cluster) -> Option<TaskId>,
    ) -> bool {
        for (victim_id, at) in victims {
            let node = self.jobs[&victim_id].attempts[at].node;
            let job = self.jobs.get_mut(&id);
            let Some(task) = job.and_then(|job| choose(job, node, &self.cluster)) else { continue };
            if let Some(victim) = self.jobs.get_mut(&victim_id) {
                victim.stop(at, AttemptState::Preempted, &mut self.cluster);
            }
            if let Some(job) = self.jobs.get_mut(&id) {
                job.launch(task, node, &mut self.cluster);
            }
            return true;
        }
        false
    }

    pub(super) fn share_by_force(&mut self) {
        let now = self.cluster.now;
        let crowded = self.cluster.free_nodes().is_empty();
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            let deprived = crowded && self.jobs[&id].wants_slots() && self.richest_rival(id).is_some();
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            job.deprived_since = deprived.then(|| job.deprived_since.unwrap_or(now));
            let waited = job.deprived_since.map_or(0, |since| now - since);

            // Two jobs' reduces must not each hold the only slots in which the other's maps can run.
            if job.is_running() && job.maps.queue.waiting() > 0 && job.maps.running == 0 {
                let stalled = self.jobs.iter().filter(|(_, other)| other.maps.running == 0);
                let stalled: Vec<_> = stalled
                    .flat_map(|(&id, other)| other.stalled_reduces().map(move |at| (id, at)))
                    .collect();
                if !stalled.is_empty() {
                    self.place_map(id, stalled);
                }
            }
            while waited >= if self.jobs[&id].running.is_empty() { STARVED_FOR } else { DEPRIVED_FOR }
                && self.jobs[&id].wants_slots()
                && let Some(rival) = self.richest_rival(id)
            {
                let victims = self.jobs[&rival].cheapest_attempts().map(|at| (rival, at)).collect();
                if !self.displace(id, victims, |job, node, cluster| job.choose(node, Patience::None, cluster))
                {
                    break;
                }
            }
        }
    }

    /// The job that is furthest above its share, if it would still be no worse off after giving up a slot.
    fn richest_rival(&self, id: JobId) -> Option<JobId> {
        let job = &self.jobs[&id];
        let rivals = self.jobs.iter().filter(|&(&other, rival)| other != id && rival.running.len() > 1);
        let (&richest, rival) = rivals.max_by_key(|(_, rival)| rival.load(rival.running.len() - 1))?;
        let fair = rival.load(rival.running.len() - 1) >= job.load(job.running.len() + 1);
        (fair || job.running.is_empty()).then_some(richest)
    }

    pub(super) fn launch_backups(&mut self) {
        for job in self.jobs.values_mut().filter(|job| job.is_running()) {
            job.launch_backups(&mut self.cluster);
        }
    }
}
