//! The memory of a task's processes: resident pages that no file on disk backs, each counted once.
//!
//! The sum of their resident sizes (RSS) is cheap to read, but counts a page once for each process that shares it,
//! as forks do. The sum of their proportional sizes (PSS) is exact, but the kernel walks every page for it. So
//! each check reads RSS, and takes off what the last walk found to be counted twice. Only two walks in a row can put
//! several processes over their limit, since one counts pages twice if a process exits during it, or is in `vfork`.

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
    /// The last check found too much.
    was_over: bool,
}

impl MemoryMeter {
    pub fn new(limit: u64) -> Self {
        Self { limit, counted_twice: 0, next_walk: Instant::now(), was_over: false }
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
            return self.confirm(estimate, largest);
        }
        let exact =
            processes.iter().map(|&process| proportional(process).unwrap_or_else(|| resident(process)));
        let exact = exact.sum::<u64>().max(largest);
        self.counted_twice = sum.saturating_sub(exact);
        self.next_walk = began + began.elapsed() * WALK_SPACING;
        self.confirm(exact, largest)
    }

    /// Holds `total` to the limit the first time that it passes it, unless the `largest` process does so alone.
    fn confirm(&mut self, total: u64, largest: u64) -> u64 {
        let was_over = std::mem::replace(&mut self.was_over, total > self.limit);
        if was_over || largest > self.limit { total } else { total.min(self.limit) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_processes_must_pass_the_limit_twice_in_a_row() {
        let mut meter = MemoryMeter::new(100);
        assert_eq!([120, 60, 120, 120].map(|total| meter.confirm(total, 60)), [100, 60, 100, 120]);
        assert_eq!(MemoryMeter::new(100).confirm(120, 110), 120);
    }
}
