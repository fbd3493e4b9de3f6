//! Where a job's time went, and what would make it faster.

use proto::job::{JobId, JobProfile, JobReport, JobState, Phase, PhaseProfile, keys};
use proto::units::MIB;
use serde::Serialize;

/// Milliseconds below which a cost is not worth anybody's attention.
const NOTICEABLE_MS: u64 = 1000;
/// How many times the median a task must take, or read, to stand out.
const OUTLIER: f64 = 3.0;
/// Records below which skew costs nothing.
const MANY_RECORDS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub id: JobId,
    pub name: String,
    pub state: JobState,
    pub seconds: f64,
    /// Before the first task started.
    pub queued_seconds: f64,
    /// Summed over the winning attempts, so it can exceed `seconds`.
    pub time: Vec<TimeSpent>,
    /// In attempts that failed, were lost or lost a race.
    pub wasted_seconds: f64,
    pub maps: PhaseSummary,
    pub reduces: PhaseSummary,
    pub node_local: u32,
    pub rack_local: u32,
    pub remote: u32,
    pub reused: u32,
    /// With their records, hottest first.
    pub hot_keys: Vec<(String, u64)>,
    /// Locality, skew, hot keys and spills, in whole sentences.
    pub findings: Vec<String>,
    /// Whole sentences. Empty if nothing stands out.
    pub suggestions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimeSpent {
    pub part: &'static str,
    pub seconds: f64,
    /// From 0 to 1.
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PhaseSummary {
    pub tasks: u32,
    pub seconds: f64,
    pub median_seconds: f64,
    pub slowest_seconds: f64,
    pub input_records: u64,
    pub input_bytes: u64,
    pub output_records: u64,
    pub output_bytes: u64,
    /// The largest task's input over the median's.
    pub skew: f64,
    pub spills: u64,
    pub spilled_bytes: u64,
    /// `None` if every task ended before its memory was first measured.
    pub peak_memory: Option<u64>,
}

impl Explanation {
    pub fn new(report: &JobReport, profile: &JobProfile) -> Self {
        let (maps, reduces) = (&profile.maps.total, &profile.reduces.total);
        let parts = [
            ("read", maps.read_us + reduces.read_us),
            ("user code", maps.user_us + reduces.user_us),
            ("sort", maps.sort_us + reduces.sort_us),
            ("shuffle", maps.shuffle_us + reduces.shuffle_us),
            ("write", maps.write_us + reduces.write_us),
        ];
        let all = parts.iter().map(|(_, micros)| micros).sum::<u64>().max(1) as f64;
        let spent = |(part, micros): (_, u64)| TimeSpent {
            part,
            seconds: micros as f64 / 1e6,
            share: micros as f64 / all,
        };
        let mut explanation = Self {
            id: report.id,
            name: report.name.clone(),
            state: report.state,
            seconds: report.seconds,
            queued_seconds: seconds(profile.queued_ms),
            time: parts.map(spent).into(),
            wasted_seconds: seconds(profile.wasted_ms),
            maps: PhaseSummary::new(report.maps.total, &profile.maps),
            reduces: PhaseSummary::new(report.reduces.total, &profile.reduces),
            node_local: report.maps.node_local,
            rack_local: report.maps.rack_local,
            remote: report.maps.remote,
            reused: report.maps.reused,
            hot_keys: if reduces.hot_keys.is_empty() { &maps.hot_keys } else { &reduces.hot_keys }.clone(),
            findings: Vec::new(),
            suggestions: Vec::new(),
        };
        explanation.findings = explanation.findings();
        let suggestions = [
            explanation.on_queueing(profile),
            explanation.on_skew(),
            explanation.on_idle_slots(Phase::Map, profile),
            explanation.on_idle_slots(Phase::Reduce, profile),
            explanation.on_small_maps(profile),
            explanation.on_spills(Phase::Map),
            explanation.on_spills(Phase::Reduce),
            explanation.on_locality(profile),
            explanation.on_failures(report, profile),
            explanation.on_user_code(),
        ];
        explanation.suggestions = suggestions.into_iter().flatten().collect();
        explanation
    }

    fn findings(&self) -> Vec<String> {
        let Self { node_local, rack_local, remote, reused, maps, reduces, .. } = self;
        let mut findings = vec![format!(
            "Maps: {node_local} node-local, {rack_local} rack-local, {remote} remote, {reused} reused."
        )];
        for (phase, summary) in [(Phase::Map, maps), (Phase::Reduce, reduces)] {
            if summary.tasks > 1 {
                findings
                    .push(format!("Skew: the largest {phase} read {:.1} times the median.", summary.skew));
            }
        }
        if !self.hot_keys.is_empty() {
            let keys: Vec<_> =
                self.hot_keys.iter().map(|(key, records)| format!("{key:?} ({records})")).collect();
            findings.push(format!("Hottest keys, with their records: {}.", keys.join(", ")));
        }
        findings.push(match maps.spills + reduces.spills {
            0 => "Spills: none.".to_owned(),
            spills => format!(
                "Spills: {spills}, of {} MiB in all.",
                (maps.spilled_bytes + reduces.spilled_bytes) / MIB
            ),
        });
        findings
    }

    fn phase(&self, phase: Phase) -> &PhaseSummary {
        if phase == Phase::Map { &self.maps } else { &self.reduces }
    }

    fn on_queueing(&self, profile: &JobProfile) -> Option<String> {
        (profile.queued_ms >= NOTICEABLE_MS && self.queued_seconds > self.seconds / 4.0).then(|| {
            format!(
                "The job waited {:.1} s for a slot. Try --priority high, or add workers.",
                self.queued_seconds
            )
        })
    }

    fn on_skew(&self) -> Option<String> {
        let PhaseSummary { tasks, input_records, skew, .. } = self.reduces;
        if tasks < 2 || input_records < MANY_RECORDS {
            return None;
        }
        let fair_share = input_records / u64::from(tasks);
        match self.hot_keys.first() {
            Some((key, records)) if *records > fair_share * 3 / 2 => Some(format!(
                "The key {key:?} has {}% of the records, and one reducer must take them all. \
                 Add a combiner, drop the key, or spread it by adding a suffix.",
                records * 100 / input_records
            )),
            _ => (skew >= OUTLIER).then(|| {
                format!("One reducer read {skew:.1} times the median. Partition on more of the key, or use more --reducers.")
            }),
        }
    }

    fn on_idle_slots(&self, phase: Phase, profile: &JobProfile) -> Option<String> {
        let PhaseSummary { tasks, slowest_seconds, .. } = *self.phase(phase);
        let slots = profile.slots;
        // A reduce that started early spent that time waiting for maps.
        let working = if phase == Phase::Map {
            slowest_seconds
        } else {
            self.seconds - self.queued_seconds - self.maps.seconds
        };
        let remedy = match phase {
            Phase::Map => "Try a smaller --split-size; a compressed file is always one map.".to_owned(),
            Phase::Reduce => format!("Try --reducers {slots}."),
        };
        (tasks > 0 && tasks * 2 <= slots && working >= seconds(5 * NOTICEABLE_MS))
            .then(|| format!("The {phase} phase used only {tasks} of {slots} slots. {remedy}"))
    }

    fn on_small_maps(&self, profile: &JobProfile) -> Option<String> {
        let (tasks, median) = (self.maps.tasks, profile.maps.median_input_bytes);
        (tasks > 10 * profile.slots && median < MIB && profile.maps.wall_ms >= NOTICEABLE_MS).then(|| {
            format!("Most of the {tasks} maps read under 1 MiB. Use a larger split size, or pack small files together.")
        })
    }

    fn on_spills(&self, phase: Phase) -> Option<String> {
        let PhaseSummary { tasks, spills, spilled_bytes, .. } = *self.phase(phase);
        let limit = if phase == Phase::Map { keys::MAP_MEMORY_MB } else { keys::REDUCE_MEMORY_MB };
        (spills > 2 * u64::from(tasks)).then(|| {
            let size = spilled_bytes / MIB;
            format!(
                "The {phase}s ran out of buffer and spilled {spills} times ({size} MiB). \
                 Raise -D mapreduce.task.io.sort.mb, and keep it within half of their memory limit, {limit}."
            )
        })
    }

    fn on_locality(&self, profile: &JobProfile) -> Option<String> {
        let (away, all) = (self.rack_local + self.remote, self.node_local + self.rack_local + self.remote);
        (away * 2 > all && profile.maps.total.read_us / 1000 >= NOTICEABLE_MS).then(|| {
            format!(
                "{away} of {all} maps read their input over the network. \
                 Run workers on the chunkservers' machines, or raise the input's replication with `dfs setrep`."
            )
        })
    }

    fn on_failures(&self, report: &JobReport, profile: &JobProfile) -> Option<String> {
        (report.attempts.failed > 0).then(|| {
            let (failed, wasted) = (report.attempts.failed, seconds(profile.wasted_ms));
            format!("Failed attempts: {failed}, with {wasted:.1} s of work thrown away. See `dfs job logs {} --failed`.", self.id)
        })
    }

    fn on_user_code(&self) -> Option<String> {
        let user = self.time.iter().find(|spent| spent.part == "user code")?;
        (user.share >= 0.75 && user.seconds >= seconds(5 * NOTICEABLE_MS)).then(|| {
            format!(
                "{:.0}% of the tasks' time is in the job's own code. \
                 Profile it with --local, or use --incremental if most of the input stays the same.",
                user.share * 100.0
            )
        })
    }
}

impl PhaseSummary {
    fn new(tasks: u32, profile: &PhaseProfile) -> Self {
        let total = &profile.total;
        let slowest =
            profile.slowest.as_ref().and_then(|attempt| attempt.ended_ms?.checked_sub(attempt.started_ms));
        let largest = profile.largest.as_ref().and_then(|attempt| attempt.stats.as_ref());
        Self {
            tasks,
            seconds: seconds(profile.wall_ms),
            median_seconds: seconds(profile.median_ms),
            slowest_seconds: seconds(slowest.unwrap_or(0)),
            input_records: total.input_records,
            input_bytes: total.input_bytes,
            output_records: total.output_records,
            output_bytes: total.output_bytes,
            skew: largest.map_or(1.0, |stats| {
                stats.input_bytes.max(1) as f64 / profile.median_input_bytes.max(1) as f64
            }),
            spills: total.spills,
            spilled_bytes: total.spilled_bytes,
            peak_memory: Some(total.peak_memory).filter(|&bytes| bytes > 0),
        }
    }
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1000.0
}
