//! Finding damage while the state is still in memory, and writing the files again from there.

use std::convert::Infallible;
use std::time::Duration;

use openraft::RaftMetrics;
use openraft::async_runtime::WatchReceiver;
use proto::units::MIB;
use proto::{Error, Result, blocking};

use super::{is_damage, record_origin};
use crate::raft::{Group, LogId, Types, store};

/// How long to wait for a snapshot before asking for it again.
const SNAPSHOT_RETRY: Duration = Duration::from_secs(1);
/// A master that is stopping reads only the head of a larger snapshot than this.
const QUICK_SNAPSHOT: u64 = 64 * MIB;

impl Group {
    /// Reads the files back now and then. Otherwise damage could gather on a majority before any of them restarts.
    pub(super) async fn scrub(&self) -> Infallible {
        let interval = self.shared.core.read().config.scrub_every;
        loop {
            tokio::time::sleep(interval).await;
            if let Some(damage) = damage_in(self.verify_snapshot().await) {
                tracing::error!(%damage, "writing the snapshot again from memory");
                // A failure means that Raft has stopped, which `follow_elections` reports.
                let _ = self.raft.trigger().snapshot().await;
            }
            if let Some(damage) = damage_in(self.verify_log().await) {
                self.log.unreadable.set(damage);
            }
        }
    }

    /// The last chance to save what is in memory. If a file is damaged, [`Group::stop`] then replaces the log.
    pub async fn scrub_before_stopping(&self) {
        let snapshot = if self.shared.snapshots.size() <= QUICK_SNAPSHOT {
            self.verify_snapshot().await
        } else {
            let shared = self.shared.clone();
            blocking(move || shared.snapshots.open().map(drop)).await
        };
        if let Some(damage) = damage_in(self.verify_log().await).or(damage_in(snapshot)) {
            self.log.unreadable.set(damage);
        }
        if self.log.unreadable.is_set() {
            self.snapshot_once_damaged().await;
        }
    }

    async fn verify_log(&self) -> Result<()> {
        let (dir, log) = (self.host.dir.clone(), self.log.stored().clone());
        blocking(move || store::verify(&dir, &log)).await
    }

    async fn verify_snapshot(&self) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || {
            shared.snapshots.verify();
            shared.snapshots.open().map(drop)
        })
        .await
    }

    /// Returns the damage once the log has some, and a sound snapshot holds all that had been applied by then.
    pub(super) async fn snapshot_once_damaged(&self) -> Error {
        let damage = self.log.unreadable.wait().await;
        tracing::error!(%damage, "replacing the log with a snapshot of what is in memory");
        let applied = self.raft.metrics().borrow_watched().last_applied;
        let is_covered = |metrics: &RaftMetrics<Types>| metrics.snapshot >= applied;
        // The trigger does nothing while an earlier snapshot is being written.
        while self.raft.trigger().snapshot().await.is_ok() {
            let covered = self.raft.wait(Some(SNAPSHOT_RETRY)).metrics(is_covered, "a snapshot").await;
            if covered.is_ok() && self.verify_snapshot().await.is_ok() {
                break;
            }
            tokio::time::sleep(SNAPSHOT_RETRY).await;
        }
        damage
    }

    /// Replaces a damaged log with one that starts after `snapshot`. Says whether it has.
    pub(in crate::raft) fn repair_log(&self, writer: store::Writer, snapshot: LogId) -> bool {
        self.log.unreadable.is_set()
            && self
                .rewrite_log(writer, snapshot)
                .inspect_err(|error| tracing::error!(%error, "cannot repair the log"))
                .is_ok()
    }

    fn rewrite_log(&self, writer: store::Writer, snapshot: LogId) -> Result<()> {
        let kept = self.log.entries(snapshot.index + 1, u64::MAX, usize::MAX)?;
        store::rewrite(&self.host.dir, writer, snapshot, kept)?;
        // The new files would be taken for a copy.
        if self.is_current() {
            record_origin(&self.host.dir);
        }
        Ok(())
    }
}

/// Other errors, such as too many open files, only put the check off until the next round.
fn damage_in(checked: Result<()>) -> Option<Error> {
    let error = checked.err()?;
    if is_damage(&error) {
        return Some(error);
    }
    tracing::warn!(%error, "cannot scrub this master's files");
    None
}
