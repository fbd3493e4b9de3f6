//! A job's state, as its owner is shown it.

use std::collections::BTreeMap;

use proto::job::{
    AttemptCounts, AttemptReport, AttemptState, JobProfile, JobReport, JobState, Locality, MapCounts, Phase,
    PhaseProfile, ReduceCounts,
};
use proto::task::TaskStats;

use super::attempts::clipped;
use super::backups::median;
use super::cluster::Cluster;
use super::job::{Attempt, AttemptIx, Job, Stage};

/// Attempts of one task that the cluster fails before it counts as stalled. Fewer come with any lost worker.
const FAULTS_WORTH_TELLING: u32 = 3;

/// The hottest keys of a phase, from those of each task.
#[derive(Default)]
pub struct HotKeys(BTreeMap<String, u64>);

impl HotKeys {
    /// Keys followed at once. A key that is hot in the whole job is hot in enough tasks to stay among them.
    const FOLLOWED: usize = 64;
    /// Enough of a key to know it by.
    const KEY_BYTES: usize = 256;

    pub fn add(&mut self, keys: Vec<(String, u64)>) {
        for (key, records) in keys.into_iter().take(TaskStats::HOT_KEYS) {
            let total = self.0.entry(clipped(key, Self::KEY_BYTES)).or_default();
            *total = total.saturating_add(records);
        }
        if self.0.len() > 2 * Self::FOLLOWED {
            self.0 = self.hottest(Self::FOLLOWED).into_iter().collect();
        }
    }

    fn hottest(&self, count: usize) -> Vec<(String, u64)> {
        let mut keys: Vec<_> = self.0.iter().collect();
        keys.sort_by_key(|&(_, &records)| std::cmp::Reverse(records));
        keys.into_iter().take(count).map(|(key, &records)| (key.clone(), records)).collect()
    }
}

impl Job {
    pub fn report(&self, cluster: &Cluster) -> JobReport {
        JobReport {
            id: self.charter.context.id,
            name: self.charter.context.name.clone(),
            user: self.charter.context.user.clone(),
            state: if self.attempts.is_empty() { JobState::Queued } else { JobState::Running },
            priority: self.charter.policy.priority,
            submitted_ms: self.charter.submitted.saturating_add_signed(cluster.wall_offset),
            seconds: cluster.now.saturating_sub(self.charter.submitted) as f64 / 1000.0,
            output: self.charter.context.output.clone(),
            input_bytes: self.input_bytes,
            maps: self.map_counts(),
            reduces: ReduceCounts {
                total: self.reduces.total(),
                done: self.reduces.won,
                running: self.reduces.running,
                progress: self.progress(Phase::Reduce),
            },
            attempts: self.attempt_counts(),
            counters: self.counters.clone(),
            skipped_records: self.skipped_records,
            waiting_for: self
                .obstacle(cluster)
                .or_else(|| self.lacks_a_slot(cluster).then(|| "a free slot".to_owned())),
            failure: None,
        }
    }

    /// What the job waits for, if the cluster is keeping a task from running.
    pub fn obstacle(&self, cluster: &Cluster) -> Option<String> {
        if cluster.slots == 0 {
            return Some("a worker: none is up; check `dfs status`".to_owned());
        }
        if !self.wants_slots() {
            return None;
        }
        if !cluster.live().any(|node| self.may_run_on(node, cluster)) {
            return Some("a worker: none can run its tasks; check `dfs status`".to_owned());
        }
        let task = self.tasks_to_retry().find(|&task| self.faults(task) >= FAULTS_WORTH_TELLING)?;
        let failure = self.history(task).find_map(|(_, attempt)| attempt.failure.as_ref())?;
        Some(format!("another try of {task}, which the cluster keeps failing: {}", failure.message))
    }

    fn lacks_a_slot(&self, cluster: &Cluster) -> bool {
        self.wants_slots()
            && self.running.is_empty()
            && !cluster.live().any(|node| cluster.has_free_slot(node))
    }

    fn map_counts(&self) -> MapCounts {
        let mut counts = MapCounts {
            total: self.maps.total(),
            done: self.maps.accepted,
            running: self.maps.running,
            progress: self.progress(Phase::Map),
            ..MapCounts::default()
        };
        for accepted in self.maps.tasks.iter().filter_map(|task| task.accepted.as_ref()) {
            *match self.attempts[accepted.attempt].locality {
                _ if accepted.reused => &mut counts.reused,
                Some(Locality::NodeLocal) => &mut counts.node_local,
                Some(Locality::RackLocal) => &mut counts.rack_local,
                _ => &mut counts.remote,
            } += 1;
        }
        counts
    }

    fn progress(&self, phase: Phase) -> f32 {
        let stage = self.stage(phase);
        let first_run = |attempt: &&Attempt| {
            attempt.task.phase == phase && !attempt.backup && self[attempt.task].accepted.is_none()
        };
        let running = self.running.iter().map(|&at| &self.attempts[at]).filter(first_run);
        let done = stage.accepted as f32 + running.map(|attempt| attempt.progress).sum::<f32>();
        if stage.total() == 0 { 1.0 } else { (done / stage.total() as f32).min(1.0) }
    }

    fn attempt_counts(&self) -> AttemptCounts {
        let mut counts = AttemptCounts { total: self.attempts.len() as u32, ..AttemptCounts::default() };
        for attempt in &self.attempts {
            counts.backup += u32::from(attempt.backup);
            counts.failed += u32::from(attempt.state == AttemptState::Failed);
            counts.lost += u32::from(attempt.state == AttemptState::Lost);
            counts.preempted += u32::from(attempt.state == AttemptState::Preempted);
        }
        counts
    }

    pub fn attempt_report(&self, at: AttemptIx, cluster: &Cluster) -> AttemptReport {
        let attempt = &self.attempts[at];
        AttemptReport {
            id: self.attempt_id(at),
            node: cluster.nodes[attempt.node].name.clone(),
            address: attempt.address.clone(),
            state: attempt.state,
            locality: attempt.locality,
            backup: attempt.backup,
            started_ms: attempt.started.saturating_sub(self.charter.submitted),
            ended_ms: attempt.ended.map(|ended| ended.saturating_sub(self.charter.submitted)),
            progress: attempt.progress,
            status: attempt.status.clone(),
            input: match attempt.task.phase {
                Phase::Map => self.charter.spec.splits[attempt.task.index as usize].label.clone(),
                Phase::Reduce => String::new(),
            },
            failure: attempt.failure.as_deref().cloned(),
            stats: attempt.stats.as_deref().cloned(),
        }
    }

    pub fn profile(&self, cluster: &Cluster) -> JobProfile {
        let first_start = self.attempts.iter().map(|attempt| attempt.started).min().unwrap_or(cluster.now);
        let counts = |at, attempt: &Attempt| {
            attempt.state == AttemptState::Running
                || self[attempt.task].accepted.as_ref().is_some_and(|accepted| accepted.attempt == at)
        };
        let wasted = self.attempts.iter().enumerate().filter(|(at, attempt)| !counts(*at, attempt));
        JobProfile {
            queued_ms: first_start.saturating_sub(self.charter.submitted),
            slots: cluster.slots,
            maps: self.phase_profile(&self.maps, cluster),
            reduces: self.phase_profile(&self.reduces, cluster),
            wasted_ms: wasted.map(|(_, attempt)| duration(attempt)).sum(),
        }
    }

    fn phase_profile(&self, stage: &Stage, cluster: &Cluster) -> PhaseProfile {
        let winners = stage.tasks.iter().filter_map(|task| Some(task.accepted.as_ref()?.attempt));
        let attempts = winners.clone().map(|at| &self.attempts[at]);
        let input = |attempt: &Attempt| attempt.stats.as_ref().map_or(0, |stats| stats.input_bytes);
        let greatest = |measure: &dyn Fn(&Attempt) -> u64| {
            let at = winners.clone().max_by_key(|&at| measure(&self.attempts[at]))?;
            Some(self.attempt_report(at, cluster))
        };
        let mut total =
            TaskStats { hot_keys: stage.hot_keys.hottest(TaskStats::HOT_KEYS), ..TaskStats::default() };
        for stats in attempts.clone().filter_map(|attempt| attempt.stats.as_ref()) {
            add(&mut total, stats);
        }
        let start = attempts.clone().map(|attempt| attempt.started).min().unwrap_or(0);
        let end = attempts.clone().filter_map(|attempt| attempt.ended).max().unwrap_or(0);
        PhaseProfile {
            wall_ms: end.saturating_sub(start),
            total,
            median_ms: median(attempts.clone().map(duration).collect()).unwrap_or(0),
            median_input_bytes: median(attempts.map(input).collect()).unwrap_or(0),
            slowest: greatest(&duration),
            largest: greatest(&input),
        }
    }
}

fn duration(attempt: &Attempt) -> u64 {
    attempt.ended.map_or(0, |ended| ended.saturating_sub(attempt.started))
}

fn add(total: &mut TaskStats, stats: &TaskStats) {
    for (sum, amount) in [
        (&mut total.read_us, stats.read_us),
        (&mut total.user_us, stats.user_us),
        (&mut total.sort_us, stats.sort_us),
        (&mut total.shuffle_us, stats.shuffle_us),
        (&mut total.write_us, stats.write_us),
        (&mut total.input_records, stats.input_records),
        (&mut total.input_bytes, stats.input_bytes),
        (&mut total.output_records, stats.output_records),
        (&mut total.output_bytes, stats.output_bytes),
        (&mut total.spills, stats.spills),
        (&mut total.spilled_bytes, stats.spilled_bytes),
    ] {
        *sum = sum.saturating_add(amount);
    }
    total.peak_memory = total.peak_memory.max(stats.peak_memory);
}
