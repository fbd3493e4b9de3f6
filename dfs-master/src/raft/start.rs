//! Opening a master's directory, founding a file system in it, and restoring one from a backup.
//!
//! The directory holds `member` (this master's id), `snapshot`, `log/` and `audit/`. A file system is founded by
//! writing its first snapshot, which names this master as its only member. That is one atomic step, and
//! a restore is the same step with the backup's tables.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use openraft::RaftLogReader;
use openraft::storage::RaftLogStorage;
use openraft::vote::RaftLeaderId;
use proto::{ClusterId, Error, Host, IoContext, Result, durable, units};

use super::log::Log;
use super::machine::{Machine, Shared};
use super::network::Network;
use super::{Group, LogId, Member, MemberId, Membership, SnapshotMeta, Vote, snapshot};
use crate::audit::Audit;
use crate::fs::FileSystem;

const MEMBER_FILE: &str = "member";
const LOG_DIR: &str = "log";
const AUDIT_DIR: &str = "audit";
/// A backup that the next start founds the file system from.
const RESTORE_FILE: &str = "restore";

/// Has the next master that starts in `dir` begin from `backup`, as a group of one.
///
/// Changes made after the backup are given up. The chunks that they wrote are kept, and reported as unknown.
pub fn restore(dir: &Path, backup: &Path) -> Result<()> {
    if snapshot::Store::new(dir).path().exists() {
        let reason = "it holds a file system; stop the master and move the directory aside first";
        return Err(Error::invalid(format!("directory {}", dir.display()), reason));
    }
    let mut source = File::open(backup).context(backup.display())?;
    snapshot::read(&source, backup)?;
    durable::create_dir(dir)?;
    let copy = |file: &mut File| std::io::copy(&mut source, file).context(backup.display());
    durable::replace_with(&dir.join(RESTORE_FILE), copy).map(drop)
}

impl Group {
    pub async fn start(host: Host, shared: Arc<Shared>, found: bool) -> Result<Self> {
        let (dir, place) = (&host.dir, host.dir.join(LOG_DIR));
        let lost = |part| {
            Error::damaged(dir.display(), format_args!("its {part} is gone; move the directory aside"))
        };
        let is_new = !shared.snapshots.path().try_exists().context(dir.display())?;
        let me = member_id(dir, is_new)?;
        shared.snapshots.remove_drafts().context(dir.display())?;
        let mut log = Log::open(&place).context(place.display())?;
        if is_new && log.get_log_state().await.context(place.display())?.last_log_id.is_some() {
            return Err(lost("snapshot"));
        }
        if !is_new && log.read_vote().await.context(place.display())?.is_none() {
            return Err(lost("log"));
        }
        if is_new && let Some(fs) = first_state(dir, found)? {
            // As if this master had led once before, so that it takes the lead again at once.
            let vote = Vote::new_committed(1, me);
            log.save_vote(&vote).await.context(place.display())?;
            let last_log_id = Some(LogId::new(vote.leader_id.to_committed(), 1));
            let members = BTreeMap::from([(me, Member::of(&host.server))]);
            let last_membership = Membership::new(last_log_id, members.into());
            shared.snapshots.save(&SnapshotMeta { last_log_id, last_membership }, &fs)?;
        }
        // There is none unless a restore has just ended.
        let _ = std::fs::remove_file(dir.join(RESTORE_FILE));

        let machine = Machine::load(shared.clone(), me, Audit::open(&dir.join(AUDIT_DIR))?)?;
        let network = Network { transport: host.transport.clone(), shared: shared.clone() };
        let raft = openraft::Raft::new(me, Arc::new(super::settings()), network, log, machine).await;
        let raft = raft.map_err(|error| Error::damaged(place.display(), error))?;
        Ok(Self { raft, host: Arc::new(host), shared, changing_members: Arc::default() })
    }
}

/// A master that has lost its log or its vote must not keep its id, and gets a new one with a new directory.
fn member_id(dir: &Path, is_new: bool) -> Result<MemberId> {
    let file = dir.join(MEMBER_FILE);
    if is_new && !dir.join(LOG_DIR).exists() {
        durable::replace(&file, format!("{}\n", fastrand::u64(..)).as_bytes())?;
    }
    let id = std::fs::read_to_string(&file).context(file.display())?;
    id.trim().parse().map_err(|error| Error::damaged(file.display(), error))
}

/// What a master with no state begins from, unless it is to join others.
fn first_state(dir: &Path, found: bool) -> Result<Option<FileSystem>> {
    let backup = dir.join(RESTORE_FILE);
    if !backup.exists() {
        return Ok(found.then(|| FileSystem::new(ClusterId(fastrand::u64(1..)), units::now())));
    }
    let (_, mut fs) = snapshot::read(&File::open(&backup).context(backup.display())?, &backup)?;
    fs.declare_restore(units::now());
    Ok(Some(fs))
}
