//! Second attempts for stragglers.
//!
//! Once a phase has no task waiting, a running attempt is compared with the phase's finished ones, scaled
//! to its input. It gets a backup only if that backup would very likely finish first, so a healthy job,
//! even a skewed one, launches next to none.

use std::collections::VecDeque;

use proto::job::{AttemptState, Phase};
use proto::units::Millis;

use super::cluster::{Cluster, NodeIx};
use super::job::{AttemptIx, Job};

/// Finished attempts that a phase's pace is taken from.
const SAMPLES: usize = 101;
/// Below this, differences between attempts are noise, and a backup saves nothing that anyone would notice.
const NOTICEABLE: Millis = 1000;
/// Below this many bytes, a task's time says nothing of what a larger one should take.
const SMALL_INPUT: u64 = 16 << 10;
/// With no peer to compare with, a lone reduce must stand still this long, and as long as it had run.
const LONE_STALL: Millis = 10_000;
/// Backups launched in one tick. Placing one looks at every node, and the master must not stall on that.
const BACKUPS_PER_TICK: usize = 8;
/// An attempt that takes this many times what it should marks its node as slow.
const SLOW_FACTOR: u64 = 4;

/// How long a phase's recent winners took, and for how many bytes.
#[derive(Default)]
pub struct Pace {
    samples: VecDeque<(Millis, u64)>,
    /// The median of each, as of the last tick.
    typical: Option<(Millis, u64)>,
}

impl Pace {
    fn refresh(&mut self) {
        let (times, sizes) = self.samples.iter().copied().unzip();
        self.typical = median(times).zip(median(sizes));
    }

    /// Smaller inputs are not expected to be faster, since some of the time does not depend on size.
    fn expected(&self, bytes: u64) -> Option<Millis> {
        let (time, size) = self.typical?;
        Some((time as f64 * (bytes as f64 / size.max(SMALL_INPUT) as f64).max(1.0)) as Millis)
    }
}

/// The lower of the middle two, if their number is even.
pub fn median(mut values: Vec<u64>) -> Option<u64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

impl Job {
    /// A reduce is timed from when it could have had all its input.
    fn clock_start(&self, at: AttemptIx) -> Millis {
        let attempt = &self.attempts[at];
        match attempt.task.phase {
            Phase::Map => attempt.started,
            Phase::Reduce => attempt.started.max(self.maps.last_win),
        }
    }

    fn expected(&self, at: AttemptIx) -> Option<Millis> {
        let attempt = &self.attempts[at];
        self.stage(attempt.task.phase).pace.expected(attempt.input_bytes)
    }

    pub fn learn_pace(&mut self, winner: AttemptIx, now: Millis) {
        let attempt = &self.attempts[winner];
        let took = attempt.ended.unwrap_or(now).saturating_sub(self.clock_start(winner));
        let (phase, node, bytes) = (attempt.task.phase, attempt.node, attempt.input_bytes);
        if let Some(expected) = self.expected(winner) {
            self.site(node).slow = took > NOTICEABLE.max(SLOW_FACTOR * expected);
        }
        let samples = &mut self.stage_mut(phase).pace.samples;
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back((took, bytes));
    }

    /// Called for an attempt that is still running when another has won.
    pub fn note_overtaken(&mut self, loser: AttemptIx, now: Millis) {
        let attempt = &self.attempts[loser];
        let projected = now.saturating_sub(self.clock_start(loser)) as f32 / attempt.progress.max(0.01);
        let slow = self.expected(loser).is_some_and(|expected| projected > (SLOW_FACTOR * expected) as f32);
        if slow && !attempt.backup {
            self.site(attempt.node).slow = true;
        }
    }

    /// A slow node gets no reduces or backups, unless so many are slow that the job needs them.
    pub fn avoids_as_slow(&self, node: NodeIx, cluster: &Cluster) -> bool {
        let open = || cluster.usable().filter(|&node| self.may_run_on(node, cluster));
        self.is_slow(node) && 3 * open().filter(|&node| self.is_slow(node)).count() <= open().count()
    }

    /// Nor does it get a map that the others would be left waiting for.
    pub fn is_too_late_for(&self, node: NodeIx, cluster: &Cluster) -> bool {
        u64::from(self.maps.queue.waiting()) < SLOW_FACTOR * u64::from(cluster.slots)
            && self.avoids_as_slow(node, cluster)
    }

    fn is_slow(&self, node: NodeIx) -> bool {
        self.sites.get(&node).is_some_and(|site| site.slow)
    }

    fn is_straggler(&self, at: AttemptIx, now: Millis) -> bool {
        let attempt = &self.attempts[at];
        let (task, start) = (attempt.task, self.clock_start(at));
        let due = match task.phase {
            Phase::Map => self.charter.policy.map_backups,
            Phase::Reduce => self.charter.policy.reduce_backups && self.maps.is_complete(),
        };
        let had_backup =
            || self.history(task).any(|(_, other)| other.backup && other.state == AttemptState::Failed);
        if !due || self.stage(task.phase).queue.waiting() > 0 || self[task].running > 1 || had_backup() {
            return false;
        }

        let elapsed = now.saturating_sub(start);
        let still = now.saturating_sub(attempt.advanced.max(start));
        let Some(expected) = self.expected(at) else {
            let alone = task.phase == Phase::Reduce && self.reduces.total() == 1;
            return alone && still >= LONE_STALL.max(elapsed - still);
        };
        // What a reduce did while maps still ran says nothing of its speed since.
        let head_start = if attempt.started < start { 0.3 } else { 0.0 };
        let done = attempt.progress - head_start;
        let remaining = elapsed as f32 * (1.0 - attempt.progress) / done;
        let crawling = done > 0.0 && elapsed >= expected && remaining > 1.5 * expected as f32;
        let stalled =
            still >= NOTICEABLE.max(if self.is_slow(attempt.node) { expected } else { 2 * expected });
        elapsed >= NOTICEABLE && (crawling || stalled)
    }

    pub fn launch_backups(&mut self, cluster: &mut Cluster) {
        self.maps.pace.refresh();
        self.reduces.pace.refresh();
        let stragglers: Vec<_> =
            self.running.iter().copied().filter(|&at| self.is_straggler(at, cluster.now)).collect();
        let backups = self.running.iter().filter(|&&at| self.attempts[at].backup).count();
        let room = (cluster.slots as usize / 4).max(2).saturating_sub(backups);

        for at in stragglers.into_iter().take(room.min(BACKUPS_PER_TICK)) {
            let task = self.attempts[at].task;
            let suits = |node: NodeIx| {
                node != self.attempts[at].node
                    && self.welcomes(task.phase, node, cluster)
                    && !self.avoids_as_slow(node, cluster)
                    && !self.has_failed_on(task, node)
            };
            let distance =
                |node| (task.phase == Phase::Map).then(|| self.locality(task.index, node, cluster));
            let free = cluster.free_nodes().into_iter().filter(|&node| suits(node));
            let held = || self.stalled_reduces().map(|reduce| (self.attempts[reduce].node, Some(reduce)));
            let nearest = free.min_by_key(|&node| distance(node)).map(|node| (node, None));
            let Some((node, victim)) = nearest.or_else(|| held().find(|&(node, _)| suits(node))) else {
                continue;
            };
            if let Some(victim) = victim {
                self.stop(victim, AttemptState::Preempted, cluster);
            }
            self.launch(task, node, cluster);
            if !self.is_running() {
                return;
            }
        }
    }
}
