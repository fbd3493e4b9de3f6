//! Opening a master's directory, founding a file system in it, and restoring one from a backup.
//!
//! The directory holds `member` (this master's id), `snapshot`, and `log/`. A file system is founded by
//! writing its first snapshot, which names this master as its only member. That is one atomic step, and
//! a restore is the same step with the backup's tables.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use openraft::RaftLogReader;
use openraft::storage::RaftLogStorage;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use proto::{ClusterId, Error, Host, IoContext, Result, durable, units};

use super::log::Log;
use super::machine::{Machine, Shared};
use super::network::Network;
use super::{Group, LogId, Member, MemberId, Membership, SnapshotMeta, Types, Vote, blocking, snapshot};
use crate::fs::FileSystem;

const MEMBER_FILE: &str = "member";
const LOG_DIR: &str = "log";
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
    snapshot::read(&mut source, backup)?;
    durable::create_dir(dir)?;
    durable::replace_with(&dir.join(RESTORE_FILE), |file| {
        std::io::Seek::rewind(&mut source)
            .and_then(|()| std::io::copy(&mut source, file))
            .context(backup.display())
    })
    .map(drop)
}

impl Group {
    pub async fn start(host: Host, shared: Arc<Shared>, found: bool) -> Result<Self> {
        let (opening, opened) = (host.clone(), shared.clone());
        let (id, mut log, machine) = blocking(move || open(&opening, opened, found)).await?;
        let place = host.dir.join(LOG_DIR);
        let snapshot = shared.snapshots.open().context(shared.snapshots.path().display())?;
        if log.read_vote().await.context(place.display())?.is_none()
            && let Some(last) = snapshot.and_then(|snapshot| snapshot.meta.last_log_id)
        {
            if last != founding_entry(id) {
                return Err(Error::damaged(place.display(), "it is gone; move the master's directory aside"));
            }
            log.save_vote(&Vote::new_committed(last.leader_id.term, id)).await.context(place.display())?;
        }

        let network = Network { transport: host.transport.clone(), shared: shared.clone() };
        let raft = openraft::Raft::new(id, Arc::new(super::settings()), network, log, machine).await;
        let raft = raft.map_err(|error| Error::damaged(place.display(), error))?;
        Ok(Self { raft, host: Arc::new(host), shared, changing_members: Arc::default() })
    }
}

fn open(host: &Host, shared: Arc<Shared>, found: bool) -> Result<(MemberId, Log, Machine)> {
    let (member_file, backup) = (host.dir.join(MEMBER_FILE), host.dir.join(RESTORE_FILE));
    let place = host.dir.join(LOG_DIR);
    let is_new = !shared.snapshots.path().try_exists().context(host.dir.display())?;
    if is_new && !member_file.exists() {
        durable::replace(&member_file, format!("{}\n", fastrand::u64(..)).as_bytes())?;
    }
    let id = std::fs::read_to_string(&member_file).context(member_file.display())?;
    let id = id.trim().parse().map_err(|error| Error::damaged(member_file.display(), error))?;

    if is_new && backup.exists() {
        let (_, mut fs) = snapshot::read(&mut File::open(&backup).context(backup.display())?, &backup)?;
        fs.declare_restore(units::now());
        // A master that waited here to join a group has left an empty log.
        if place.exists() {
            std::fs::remove_dir_all(&place).context(place.display())?;
        }
        save_first_snapshot(host, &shared, id, &fs)?;
        std::fs::remove_file(&backup).context(backup.display())?;
    } else if is_new && found {
        if place.exists() {
            return Err(Error::damaged(host.dir.display(), "its snapshot is gone; move the directory aside"));
        }
        save_first_snapshot(
            host,
            &shared,
            id,
            &FileSystem::new(ClusterId(fastrand::u64(1..)), units::now()),
        )?;
    }
    Ok((id, Log::open(&place).context(place.display())?, Machine::load(shared)?))
}

fn founding_entry(founder: MemberId) -> LogId {
    LogId::new(alias::LeaderIdOf::<Types>::new(1, founder).to_committed(), 1)
}

fn save_first_snapshot(host: &Host, shared: &Shared, id: MemberId, fs: &FileSystem) -> Result<()> {
    let members = std::collections::BTreeMap::from([(id, Member::of(&host.server))]);
    let last_log_id = Some(founding_entry(id));
    shared.snapshots.save(
        &SnapshotMeta { last_log_id, last_membership: Membership::new(last_log_id, members.into()) },
        fs,
    )
}
