//! Watches a running attempt for silence, memory and disk. Nothing waits on these checks.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use proto::blocking;
use proto::job::{Phase, Policy, keys};
use proto::task::{Blame, Failure};
use proto::units::MIB;

use crate::process::{Family, MemoryMeter, tree};
use crate::{Config, disk};

/// Between checks of memory: too short for a task to take more than a few hundred megabytes.
const TICK: Duration = Duration::from_millis(100);
/// Ticks between the costly checks, which search all processes and walk the task's files.
const SURVEY_TICKS: u32 = 10;
/// Bytes that tasks leave free on the disk, for the servers beside them.
const DISK_RESERVE: u64 = 256 * MIB;
/// The least memory that a task gets unasked, however many slots share the machine.
const LEAST_MEMORY: u64 = 512 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    phase: Phase,
    timeout: Option<Duration>,
    pub memory: u64,
    /// The task has all the memory that the worker may give.
    has_all_memory: bool,
    scratch: Option<u64>,
}

/// What an attempt and its watcher tell each other.
#[derive(Default)]
pub struct Vitals {
    pub progressed: AtomicBool,
    pub peak_memory: AtomicU64,
}

impl Limits {
    /// What the job asks for, as far as the worker allows.
    pub fn new(config: &Config, policy: &Policy, phase: Phase) -> Self {
        let asked = if phase == Phase::Map { policy.map_memory } else { policy.reduce_memory };
        let all = config.memory();
        let memory = asked.unwrap_or_else(|| LEAST_MEMORY.max(all / u64::from(config.slots()))).min(all);
        Self {
            phase,
            timeout: policy.timeout,
            memory,
            has_all_memory: memory == all,
            scratch: policy.scratch.into_iter().chain(config.scratch_limit).min(),
        }
    }

    /// Returns once the attempt has passed a limit. `places` are the paths that it writes to.
    pub async fn watch(self, family: Family, places: [PathBuf; 2], vitals: &Vitals) -> Failure {
        // Counted in ticks, so that time for which the whole machine stood still is not held against a task.
        let mut silent = Duration::ZERO;
        let mut ticks = 0_u32;
        let mut members = Vec::new();
        let mut meter = MemoryMeter::new(self.memory);
        loop {
            tokio::time::sleep(TICK).await;
            ticks = ticks.wrapping_add(1);
            silent = if vitals.progressed.swap(false, Relaxed) { Duration::ZERO } else { silent + TICK };
            if let Some(timeout) = self.timeout.filter(|&timeout| silent >= timeout) {
                let message =
                    format!("timed out: no progress for {timeout:?}; -D {} sets the limit", keys::TIMEOUT);
                return Failure::new(Blame::Task, message);
            }

            let mut disk_fault = None;
            // Most processes start with their attempt, so the first survey comes early.
            if ticks % SURVEY_TICKS == 2 {
                let (family, places) = (family.clone(), places.clone());
                (disk_fault, members) = blocking(move || {
                    let members = family.members();
                    (self.check_disk(&members, &places), members)
                })
                .await;
            }
            let memory;
            (memory, meter, members) = blocking(move || (meter.measure(&members), meter, members)).await;
            vitals.peak_memory.fetch_max(memory, Relaxed);
            if let Some(failure) = self.check_memory(memory).or(disk_fault) {
                return failure;
            }
        }
    }

    fn check_memory(&self, used: u64) -> Option<Failure> {
        let key = if self.phase == Phase::Map { keys::MAP_MEMORY_MB } else { keys::REDUCE_MEMORY_MB };
        let source =
            || if self.has_all_memory { "the worker's --memory".into() } else { format!("-D {key}") };
        (used > self.memory).then(|| passed("memory", used, self.memory, &source()))
    }

    fn check_disk(&self, members: &[rustix::process::Pid], places: &[PathBuf; 2]) -> Option<Failure> {
        // A file with other names is a shipped one, which the cache pays for.
        let named = places
            .iter()
            .flat_map(|place| disk::tree(place))
            .filter(|file| file.is_dir() || file.nlink() == 1);
        let files = named.chain(members.iter().copied().flat_map(tree::nameless_files));
        let mut seen = HashSet::new();
        let used: u64 =
            files.filter(|file| seen.insert(file.ino())).map(|file| disk::space_taken(&file)).sum();
        if let Some(limit) = self.scratch.filter(|&limit| used > limit) {
            return Some(passed("scratch disk", used, limit, &format!("-D {}", keys::SCRATCH_MB)));
        }
        let space = rustix::fs::statvfs(&places[0]).ok()?;
        let free = space.f_bavail * space.f_frsize;
        (free < DISK_RESERVE && used > free).then(|| {
            let message = format!(
                "killed while using {} MiB of scratch disk: the node's disk is nearly full",
                used / MIB
            );
            Failure::new(Blame::Node, message)
        })
    }
}

fn passed(resource: &str, used: u64, limit: u64, source: &str) -> Failure {
    let (used, limit) = (used.div_ceil(MIB), limit / MIB);
    let message = format!(
        "killed for using {used} MiB of {resource}, over its limit of {limit} MiB; {source} sets the limit"
    );
    Failure::new(Blame::Task, message)
}

#[cfg(test)]
mod tests {
    use proto::job::Settings;
    use proto::units::GIB;

    use super::*;

    #[test]
    fn a_job_gets_what_it_asks_for_within_the_workers_limits() {
        let config =
            Config { slots: Some(4), memory: Some(8 * GIB), scratch_limit: Some(GIB), ..Config::default() };
        let limits = |key: &str, mebibytes: u64| {
            let mut settings = Settings::default();
            settings.set(key, mebibytes);
            let limits = Limits::new(&config, &Policy::from_settings(&settings).unwrap(), Phase::Map);
            (limits.memory, limits.scratch)
        };
        assert_eq!(limits(keys::REDUCE_MEMORY_MB, 1), (2 * GIB, Some(GIB)));
        assert_eq!(limits(keys::MAP_MEMORY_MB, 4096), (4 * GIB, Some(GIB)));
        assert_eq!(limits(keys::MAP_MEMORY_MB, 99_999), (8 * GIB, Some(GIB)));
        assert_eq!(limits(keys::SCRATCH_MB, 5), (2 * GIB, Some(5 * MIB)));
        assert_eq!(limits(keys::SCRATCH_MB, 99_999), (2 * GIB, Some(GIB)));
    }
}
