//! When to write a snapshot and drop the log before it.
//!
//! Size alone does not bound the time of a restart: an entry of a hundred bytes may copy a million files. So
//! the time that entries took to apply counts too. Both limits grow with the snapshot, which bounds the share
//! of all work that goes to snapshots.

use std::time::Duration;

use proto::units::MIB;

/// A log below both of these is not worth compacting, however small the snapshot.
const MIN_LOG: Cost = Cost { bytes: 8 * MIB, time: Duration::from_secs(1) };
/// The log may take this fraction of the snapshot's bytes, and this of its time.
const BYTES_DIVISOR: u64 = 8;
const TIME_DIVISOR: u32 = 3;

/// Room on disk, and time to read back.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub bytes: u64,
    pub time: Duration,
}

#[derive(Default)]
pub struct Compaction {
    /// Of the entries since the last snapshot began.
    pub log: Cost,
    /// Its time is that of writing or loading it, whichever was last.
    pub snapshot: Cost,
}

impl Compaction {
    pub fn is_due(&self) -> bool {
        self.log.bytes > MIN_LOG.bytes.max(self.snapshot.bytes / BYTES_DIVISOR)
            || self.log.time > MIN_LOG.time.max(self.snapshot.time / TIME_DIVISOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_compacted_once_it_is_large_or_slow_beside_its_snapshot() {
        let cost = |(mib, seconds)| Cost { bytes: mib * MIB, time: Duration::from_secs_f32(seconds) };
        let is_due = |log, snapshot| Compaction { log: cost(log), snapshot: cost(snapshot) }.is_due();
        assert!(!is_due((7, 0.9), (0, 0.0)));
        assert!(is_due((9, 0.0), (0, 0.0)) && is_due((0, 1.1), (0, 0.0)));
        assert!(!is_due((99, 1.9), (800, 6.0)));
        assert!(is_due((101, 0.0), (800, 6.0)) && is_due((0, 2.1), (800, 6.0)));
    }
}
