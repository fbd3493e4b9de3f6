//! Opening a master's directory, founding a file system in it, and restoring one from a backup.
//!
//! The directory holds `member` (this master's id), `origin`, `snapshot`, `wal/` and `audit/`. A file system is
//! founded by writing its first snapshot, which names this master as its only member. That is one atomic step,
//! and a restore is the same step with the backup's tables.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use openraft::StorageHelper;
use openraft::storage::RaftLogStorage;
use openraft::vote::RaftLeaderId;
use proto::rpc::Listener;
use proto::{ClusterId, Error, Host, IoContext, Result, durable, units};

use super::log::Log;
use super::machine::{Machine, Shared};
use super::network::Network;
use super::store::{self, MEMBER_FILE, origin};
use super::{Group, LogId, Member, Membership, SnapshotMeta, Vote, recovery, snapshot};
use crate::audit::Audit;
use crate::fs::FileSystem;

pub const AUDIT_DIR: &str = "audit";
/// The right to found a file system, which `dfs init` and `dfs up` give.
pub const FOUNDER_FILE: &str = "founder";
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
    /// Answers on `listener` only while it waits to hear from other masters.
    pub async fn start(host: Host, listener: Listener, shared: Arc<Shared>, found: bool) -> Result<Self> {
        let dir = &host.dir;
        let is_original = !dir.join(MEMBER_FILE).exists() || origin::is_original(dir);
        shared.snapshots.remove_drafts().context(dir.display())?;
        let mut state = shared.load_snapshot()?;
        let (me, writer) = store::open(dir, state.as_ref().map(|(meta, _)| meta))?;
        let mut log = Log::start(writer, shared.failure.clone()).context(dir.display())?;
        if state.is_none()
            && let Some(fs) = first_state(dir, found)?
        {
            // As if this master had led once before, so that it takes the lead again at once.
            let vote = Vote::new_committed(1, me);
            log.save_vote(&vote).await.context(dir.display())?;
            let last_log_id = Some(LogId::new(vote.leader_id.to_committed(), 1));
            let members = BTreeMap::from([(me, Member::of(&host.server))]);
            let meta =
                SnapshotMeta { last_log_id, last_membership: Membership::new(last_log_id, members.into()) };
            shared.save_snapshot(&meta, &fs)?;
            state = Some((meta, fs));
        }
        // Each is good for one use. Left here, it would found a second file system if this one's files were lost.
        for name in [RESTORE_FILE, FOUNDER_FILE] {
            store::remove_if_present(dir, name)?;
        }
        let mut machine = Machine::new(shared.clone(), me, Audit::open(&dir.join(AUDIT_DIR))?, state);

        let mut must_reach = None;
        if is_original {
            // It would vouch for every copy that is made from now on.
            store::remove_if_present(dir, recovery::TRUST_FILE)?;
            recovery::record_origin(dir);
        } else {
            shared.core.write().note_started_on_copy();
            must_reach = recover_copy(&host, listener, &shared, &mut log, &mut machine).await?;
        }

        let may_campaign = must_reach.is_none();
        let settings = openraft::Config {
            enable_elect: may_campaign,
            enable_leader_restore: Some(may_campaign),
            ..super::settings()
        };
        let network = Network::new(host.transport.clone(), shared.clone());
        let raft = openraft::Raft::new(me, Arc::new(settings), network, log.clone(), machine).await;
        let raft = raft.map_err(|fatal| shared.failure.or(fatal))?;
        // Raft answers only once it has published its members. Until then this master would think that it is new.
        raft.with_raft_state(|_| ()).await.map_err(|fatal| shared.failure.or(fatal))?;
        Ok(Self {
            raft,
            host: Arc::new(host),
            shared,
            changing_members: Arc::default(),
            log,
            is_original,
            must_reach,
        })
    }
}

/// Takes the other masters' highest vote. Returns their furthest entry, if this log falls short of it.
async fn recover_copy(
    host: &Host,
    listener: Listener,
    shared: &Shared,
    log: &mut Log,
    machine: &mut Machine,
) -> Result<Option<LogId>> {
    let membership = StorageHelper::new(log, machine).get_membership().await;
    let membership = membership.map_err(|error| shared.failure.or(error))?.effective().clone();
    let others = membership.voter_ids().filter_map(|id| membership.get_node(&id));
    let others = others.filter(|member| *member.node != *host.server.node);
    let mut voters: Vec<_> = others.filter_map(|member| shared.address_of(member)).collect();
    if membership.nodes().next().is_none() {
        // The copy is from before it joined.
        voters = host.masters.addresses();
    }
    let furthest = recovery::survey(host, listener, log.stored(), &voters).await?;
    if let Some(vote) = furthest.vote {
        log.save_vote(&vote).await.context(host.dir.display())?;
    }
    Ok(furthest.last.filter(|last| Some(*last) > log.stored().last()))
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
