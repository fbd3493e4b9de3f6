//! Consensus, by openraft. One master is a group of one, on the same code and files as three.
//!
//! This module is the only one that names openraft's types. The rest of the master sees a [`Group`].

mod compaction;
mod log;
mod machine;
mod members;
mod network;
mod recovery;
mod snapshot;
mod start;
mod store;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::LinearizerOption;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ForwardToLeader;
use openraft::type_config::alias;
use proto::{Address, Error, Host, Result, blocking, rpc, units};
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use self::log::Log;
use self::machine::Machine;
pub use self::machine::Shared;
pub use self::network::{routes, stream};
pub use self::recovery::{KEPT_DAMAGED, is_damage, set_aside_once_led, with_next_step};
pub use self::start::restore;
use crate::fs::{Command, Done, Proposal};

/// The leader's heartbeat, in milliseconds.
const HEARTBEAT: u64 = 100;
/// A follower campaigns after a lease of the longer time and then a wait between the two, in milliseconds.
/// So failover takes 1.2 to 1.5 s, and it takes a dozen missed heartbeats to unseat a leader.
const ELECTION_TIMEOUT: (u64, u64) = (450, 750);
/// How old a majority's last answer may be for a read to go ahead without asking again. No follower votes
/// for another within the lease, so this holds unless one clock runs three times as fast as another.
const READ_LEASE: Duration = Duration::from_millis(250);
/// Bytes in one log entry. It has to reach the followers well within an election timeout.
const MAX_ENTRY: usize = 32 << 20;
/// How long a change waits for a majority before its sender is told to try again.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

openraft::declare_raft_types!(
    pub Types:
        D = Encoded,
        R = Result<Vec<Done>>,
        Node = Member,
);

type Raft = openraft::Raft<Types, Machine>;
type Entry = alias::EntryOf<Types>;
type LogId = alias::LogIdOf<Types>;
type Vote = alias::VoteOf<Types>;
type Membership = alias::StoredMembershipOf<Types>;
type SnapshotMeta = alias::SnapshotMetaOf<Types>;
type Snapshot = alias::SnapshotOf<Types, std::fs::File>;

/// Drawn at random for each new directory, so that a wiped master is never taken for its former self.
type MemberId = u64;

/// A [`Proposal`], encoded once and then only passed along.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoded(Bytes);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    node: String,
    address: String,
}

/// This master's place in its group.
#[derive(Clone)]
pub struct Group {
    raft: Raft,
    host: Arc<Host>,
    shared: Arc<Shared>,
    /// Held through a change of members, which takes several entries.
    changing_members: Arc<tokio::sync::Mutex<()>>,
    log: Log,
    /// This master started on its own files, and not on a copy.
    is_original: bool,
    /// Set if this master started on a copy of its files that was behind: the furthest entry that any other had.
    must_reach: Option<LogId>,
}

/// The first error of some kind. openraft keeps only the text of those that pass through it.
#[derive(Clone, Default)]
struct Failure(Arc<SetOnce<Error>>);

impl Failure {
    fn set(&self, error: Error) {
        let _ = self.0.set(error);
    }

    fn is_set(&self) -> bool {
        self.0.initialized()
    }

    fn note<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.set(error.clone()))
    }

    async fn wait(&self) -> Error {
        self.0.wait().await.clone()
    }

    /// The error that was noted, or else what openraft says.
    fn or(&self, fatal: impl fmt::Display) -> Error {
        let stopped =
            || Error::Io { what: "Raft stopped".to_owned(), cause: fatal.to_string(), os_code: None };
        self.0.get().cloned().unwrap_or_else(stopped)
    }
}

impl fmt::Display for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

fn settings() -> openraft::Config {
    openraft::Config {
        heartbeat_interval: HEARTBEAT,
        election_timeout_min: ELECTION_TIMEOUT.0,
        election_timeout_max: ELECTION_TIMEOUT.1,
        enable_pre_vote: Some(true),
        // Reads need not wait for writes that are still being applied.
        enable_relaxed_read: Some(true),
        enable_local_lease_read: Some(true),
        // Snapshots go by the log's size, not by its count of entries.
        snapshot_policy: openraft::SnapshotPolicy::Never,
        install_snapshot_timeout: network::SNAPSHOT_TIMEOUT.as_millis() as u64,
        max_payload_entries: 4096,
        // A follower owns up to a shorter log only once it is safe for it to catch up; see `recovery`.
        allow_log_reversion: Some(true),
        backoff: Some("20ms 50ms ...250ms".to_owned()),
        ..openraft::Config::default()
    }
}

impl Group {
    /// Logs a command, and returns what applying it gave.
    pub async fn propose(&self, command: Command) -> Result<Vec<Done>> {
        self.propose_for(None, command).await
    }

    pub async fn propose_for(&self, operator: Option<String>, command: Command) -> Result<Vec<Done>> {
        let entry = rpc::encode(&Proposal { now: units::now(), operator, command });
        if entry.len() > MAX_ENTRY {
            return Err(Error::over_limit("the size of a batch", format_args!("{MAX_ENTRY} bytes")));
        }
        match tokio::time::timeout(COMMIT_TIMEOUT, self.raft.client_write(Encoded(entry.into()))).await {
            Ok(Ok(written)) => written.data,
            Ok(Err(error)) => Err(self.redirect(error.forward_to_leader())),
            Err(_) => Err(Error::Busy { reason: "no majority of the masters answers".to_owned() }),
        }
    }

    /// Succeeds if the core now holds every change that anyone has been told of.
    pub async fn confirm(&self) -> Result<()> {
        if self.shared.is_alone() {
            return Ok(());
        }
        let recent = LinearizerOption::new(Some(READ_LEASE), true).with_relaxed(true);
        let read = self.raft.get_local_read_linearizer(recent).await;
        let read = read.map_err(|error| self.redirect(error.forward_to_leader()))?;
        read.await_ready(&self.raft).await.map(drop).map_err(|_| self.not_leader())
    }

    pub fn not_leader(&self) -> Error {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let leader = metrics.current_leader.filter(|id| *id != metrics.id);
        Error::NotLeader {
            leader: leader.and_then(|id| self.address_of(metrics.membership_config.get_node(&id)?)),
        }
    }

    fn redirect(&self, forward: Option<&ForwardToLeader<Types>>) -> Error {
        Error::NotLeader {
            leader: forward.and_then(|forward| self.address_of(forward.leader_node.as_ref()?)),
        }
    }

    fn address_of(&self, member: &Member) -> Option<Address> {
        self.shared.address_of(member)
    }

    /// Keeps the core leading exactly while Raft does. Returns only if Raft has stopped, with the cause.
    pub async fn follow_elections(&self) -> Error {
        let mut metrics = self.raft.server_metrics();
        loop {
            let term = {
                let metrics = metrics.borrow_and_update();
                // A group of one has nobody to send heartbeats to, and need not wake for them.
                self.raft.runtime_config().tick(metrics.membership_config.nodes().count() > 1);
                metrics.state.is_leader().then(|| metrics.vote.leader_id.term)
            };
            if term.is_none() || term != self.shared.core.read().leading_term() {
                self.shared.change(|core, now| core.step_down(now));
                self.shared.news.notify_waiters();
                if let Some(term) = term {
                    let claim = self.shared.core.write().claim();
                    if self.propose(claim).await.is_err() && self.raft.is_leader() && self.failure().is_none()
                    {
                        tokio::time::sleep(Duration::from_millis(HEARTBEAT)).await;
                        continue;
                    }
                    if self.raft.is_leader() {
                        tracing::info!(term, "leading");
                        self.shared.change(|core, now| core.lead(term, now));
                    }
                }
            }
            if metrics.changed().await.is_err() {
                return self.shared.failure.or(self.failure().unwrap_or_default());
            }
        }
    }

    fn failure(&self) -> Option<String> {
        self.raft.metrics().borrow_watched().running_state.as_ref().err().map(ToString::to_string)
    }

    /// Starts a snapshot if the log has grown enough since the last.
    pub async fn compact(&self) {
        if self.shared.wants_snapshot() {
            // A failure means that Raft has stopped, which `follow_elections` reports.
            let _ = self.raft.trigger().snapshot().await;
        }
    }

    /// The metadata as of now, in an unnamed file.
    pub async fn backup(&self) -> Result<std::fs::File> {
        let (fs, dir) = (self.shared.core.read().fs.clone(), self.host.dir.clone());
        blocking(move || snapshot::write_backup(&dir, &fs)).await
    }

    /// Returns once nothing more will be written. Says whether it has repaired a log that was found damaged.
    pub async fn stop(&self) -> bool {
        let _ = self.raft.shutdown().await;
        self.shared.change(|core, now| core.step_down(now));
        let (writer, group) = (self.log.close().await, self.clone());
        blocking(move || {
            let snapshot = group.shared.snapshots.close();
            writer.zip(snapshot).is_some_and(|(writer, snapshot)| group.repair_log(writer, snapshot))
        })
        .await
    }
}
