//! The memory of a task's processes: resident pages that no file on disk backs, each counted once.
//!
//! The sum of their resident sizes (RSS) is cheap to read, but counts a page once for each process that shares it,
//! as forks do. The sum of their proportional sizes (PSS) is exact, but the kernel walks every page for it. So
//! each check reads RSS, and takes off what the last walk found to be counted twice. Only a fresh walk can put
//! several processes over their limit.

use std::fs;
use std::time::Instant;

use proto::units::{KIB, MIB};
use rustix::process::Pid;

/// Less than this, counted twice, is not worth a walk.
const NEGLIGIBLE: u64 = 16 * MIB;
/// Routine walks are this many times their own length apart.
const WALK_SPACING: u32 = 50;

pub struct MemoryMeter {
    limit: u64,
    counted_twice: u64,
    next_walk: Instant,
}

impl MemoryMeter {
    pub fn new(limit: u64) -> Self {
        Self { limit, counted_twice: 0, next_walk: Instant::now() }
    }

    /// The bytes that `processes` use. Blocks while it walks their pages.
    pub fn measure(&mut self, processes: &[Pid]) -> u64 {
        let sizes: Vec<_> = processes.iter().copied().map(resident).collect();
        let (sum, largest) = (sizes.iter().sum::<u64>(), sizes.iter().copied().max().unwrap_or(0));
        let estimate = sum.saturating_sub(self.counted_twice).max(largest);
        let began = Instant::now();
        // A write to a shared page takes memory and changes no RSS, so walks are also routine.
        let is_due = began >= self.next_walk && sum - largest > NEGLIGIBLE;
        if estimate <= self.limit && !is_due {
            return estimate;
        }
        let exact =
            processes.iter().map(|&process| proportional(process).unwrap_or_else(|| resident(process)));
        let exact = exact.sum::<u64>().max(largest);
        self.counted_twice = sum.saturating_sub(exact);
        self.next_walk = began + began.elapsed() * WALK_SPACING;
        exact
    }
}

/// A process that has gone uses nothing.
fn resident(process: Pid) -> u64 {
    total(&format!("/proc/{process}/status"), &["RssAnon:", "RssShmem:"]).unwrap_or(0)
}

/// `None` before Linux 5.3, and without the right to inspect the process.
fn proportional(process: Pid) -> Option<u64> {
    total(&format!("/proc/{process}/smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:"])
}

/// The sum of a file's lines such as `RssAnon:  112 kB`, in bytes.
fn total(path: &str, labels: &[&str]) -> Option<u64> {
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let size = |label: &&str| {
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        Some(rest.split_whitespace().next()?.parse::<u64>().ok()? * KIB)
    };
    labels.iter().map(size).sum()
}
