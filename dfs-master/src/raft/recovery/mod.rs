//! What a master does when it cannot trust its files.
//!
//! Raft is safe only if no member forgets an entry or a vote. Say that A leads, and commits an entry with B while
//! C lags. A dies, and B restarts without the entry. If B now votes for C, the entry is lost.
//!
//! **A damaged master** takes no part. Once the others have a leader without it, it sets its files aside and joins
//! as a new member. Until then it changes nothing, and tells whoever asks what is wrong.
//!
//! **A master on a copy of its files** may have forgotten something, or nothing. It first hears from a leader or
//! from every other voter, one of which holds whatever it helped to commit. A voter that is damaged or wiped does not
//! count as heard. It takes the highest of their votes. Then, until its log is as long as the longest of theirs, it
//! does not campaign or vote for a shorter log.
//!
//! **A master that was rolled back unawares** is told by the leader, with each message, what it has acknowledged.
//! If it lacks that, it is damaged.
//!
//! **A master that finds damage while it runs** still has the state in memory. It takes a snapshot, writes the rest
//! of its log to new files, and starts again. It also looks for damage when it is told to stop.

mod aside;
mod probe;
mod scrub;

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use proto::rpc::Listener;
use proto::{Address, Error, Host, Result};

pub use self::aside::KEPT_DAMAGED;
use self::aside::set_aside;
pub use self::probe::{Answer, Probe};
use self::probe::{Progress, Waiting, probe_others};
use super::Group;
use super::store::{self, origin};

/// An operator makes this file to say that a copy is the latest.
pub const TRUST_FILE: &str = "trust";
/// The pause between rounds of asking the other masters.
const PROBE_PAUSE: Duration = Duration::from_millis(100);

/// Whether an error from a master's own files means that what was written there cannot be read.
pub fn is_damage(error: &Error) -> bool {
    const EIO: i32 = 5;
    matches!(error, Error::Damaged { .. } | Error::Io { os_code: Some(EIO), .. })
}

/// Adds what the operator should do.
pub fn with_next_step(mut error: Error, step: impl std::fmt::Display) -> Error {
    if let Error::Damaged { reason: text, .. } | Error::Io { cause: text, .. } = &mut error {
        *text = format!("{text}; {step}");
    }
    error
}

/// A master whose disk is full must still start, and failing here only makes its next start more careful.
pub fn record_origin(dir: &Path) {
    if let Err(error) = origin::record(dir) {
        tracing::warn!(%error, "cannot record that this master's files are its own");
    }
}

/// Waits for the other masters to have a leader, and then empties the directory. Fails if there are no others.
pub async fn set_aside_once_led(host: &Host, listener: Listener, damage: Error) -> Result<()> {
    let dir = host.dir.display();
    let machine = host.dir.parent().unwrap_or(&host.dir).display();
    let restore = format!("run `dfs admin restore FILE --dir {machine}` with the last backup");
    let waiting = Waiting::new(host, Progress::default());
    let wait = async {
        loop {
            let answers = probe_others(host).await;
            if answers.is_empty() {
                let step = format_args!(
                    "no other master has the metadata, so put a sound copy back, or move {dir} aside and {restore}"
                );
                return Err(with_next_step(damage.clone(), step));
            }
            if answers.values().flatten().any(|answer| answer.leads.is_some()) {
                return Ok(());
            }
            waiting.report(format!(
                "{damage}; it rebuilds itself once a majority of the masters runs without it. \
                 If they cannot, stop them all, empty every master's dfs-master folder by moving the files aside, \
                 and {restore}"
            ));
            tokio::time::sleep(PROBE_PAUSE).await;
        }
    };
    waiting.answer_during(host, listener, wait).await?;
    let kept = set_aside(&host.dir)?;
    tracing::error!(%damage, kept = %kept.display(), "set this master's files aside; it rejoins as a new member");
    Ok(())
}

/// The furthest progress of any master, once it is sure to cover all that this one has ever acknowledged.
pub async fn survey(
    host: &Host,
    listener: Listener,
    log: &store::Reader,
    voters: &[Address],
) -> Result<Progress> {
    let (waiting, trust) = (Waiting::new(host, Progress::of(log)), host.dir.join(TRUST_FILE));
    host.masters.learn(voters.iter().cloned());
    let wait = async {
        loop {
            let answers = probe_others(host).await;
            let heard = || answers.values().flatten();
            let has_log = |answer: &Answer| answer.progress.last.is_some();
            let silent = voters.iter().filter(|voter| {
                answers.get(voter).is_some_and(|answer| !answer.as_ref().is_some_and(has_log))
            });
            let silent: Vec<_> = silent.map(Address::to_string).collect();
            let is_trusted = store::remove_if_present(&host.dir, TRUST_FILE)?;
            if silent.is_empty() || is_trusted || heard().any(|answer| answer.leads.is_some()) {
                return Ok(heard().map(|answer| answer.progress).fold(Progress::of(log), Progress::furthest));
            }
            waiting.report(format!(
                "its directory was copied or upgraded, and may lack changes that it acknowledged, so it waits to hear \
                 from {}; start them, or if they are gone or damaged and this is its latest state, run `touch {}`",
                silent.join(" and "),
                trust.display()
            ));
            tokio::time::sleep(PROBE_PAUSE).await;
        }
    };
    waiting.answer_during(host, listener, wait).await
}

impl Group {
    /// Finishes recovering from a copy, and returns only if this master must stop.
    pub async fn watch_files(&self) -> Error {
        let checks = async {
            tokio::try_join!(self.finish_recovering_copy().map(Ok), self.check_not_replaced())?;
            std::future::pending::<Result<Infallible>>().await
        };
        tokio::select! {
            failure = self.shared.failure.wait() => failure,
            Err(failure) = checks => failure,
            damage = self.snapshot_once_damaged() => damage,
            never = self.scrub() => match never {},
        }
    }

    fn has_caught_up(&self) -> bool {
        self.log.stored().last() >= self.must_reach
    }

    /// Whether the files are known to hold all that this master has acknowledged. Alone, only chunkservers can tell.
    fn is_current(&self) -> bool {
        let is_confirmed =
            || self.members().len() > 1 || self.shared.core.read().is_confirmed(self.shared.clock.now());
        !self.shared.failure.is_set() && (self.is_original || (self.has_caught_up() && is_confirmed()))
    }

    async fn finish_recovering_copy(&self) {
        if self.is_original {
            return;
        }
        while !self.has_caught_up() {
            tokio::time::sleep(PROBE_PAUSE).await;
        }
        self.raft.runtime_config().elect(true);
        while !self.is_current() {
            tokio::time::sleep(PROBE_PAUSE).await;
        }
        record_origin(&self.host.dir);
        tracing::info!("caught up with all that this master may have acknowledged");
    }

    /// Files from before this master last rejoined have an id that the leader no longer sends anything to.
    async fn check_not_replaced(&self) -> Result<()> {
        if !self.has_joined() {
            return Ok(());
        }
        loop {
            let answers = probe_others(&self.host).await;
            if let Some(members) = answers.into_values().flatten().find_map(|answer| answer.leads) {
                if !members.contains_key(self.raft.node_id())
                    && members.values().any(|one| self.is_at_my_address(one))
                {
                    return Err(self.rolled_back("it is a copy from before this master last rejoined"));
                }
                return Ok(());
            }
            if self.raft.is_leader() {
                return Ok(());
            }
            tokio::time::sleep(PROBE_PAUSE).await;
        }
    }

    /// The error that stops this master. If it is restarted before it has healed, it still does not vote.
    pub(super) fn rolled_back(&self, evidence: &str) -> Error {
        if let Err(error) = origin::forget(&self.host.dir) {
            tracing::warn!(%error, "cannot record that the directory was rolled back");
        }
        Error::damaged(self.host.dir.display(), evidence)
    }
}
