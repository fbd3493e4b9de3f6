//! Applying committed entries to the core, and taking snapshots of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::{Mutex, RwLock};
use proto::units::{Millis, MonotonicClock};
use proto::{Address, NodeName, Result, blocking, rpc};
use tokio::sync::Notify;

use super::compaction::{Compaction, Cost};
use super::snapshot::{self, Store};
use super::{Encoded, Failure, LogId, Member, MemberId, Membership, Snapshot, SnapshotMeta, Types};
use crate::audit::Audit;
use crate::core::Core;
use crate::fs::{Command, Done, FileSystem, Position, Proposal};

/// A batch that visits more entries than this is applied to a clone of the state, so that reads go on.
const HEAVY: u64 = 2_000;

/// What Raft and the request handlers both use.
pub struct Shared {
    pub core: RwLock<Core>,
    pub clock: MonotonicClock,
    /// Wakes the task that does the core's background work.
    pub work: Notify,
    /// Wakes those who wait for a bulletin: the members, the users or the leader may have changed.
    pub news: Notify,
    addresses: BTreeMap<NodeName, Address>,
    pub(super) snapshots: Store,
    pub(super) failure: Failure,
    /// No other master is a member, or about to be, so nobody else can lead.
    alone: AtomicBool,
    compaction: Mutex<Compaction>,
}

pub struct Machine {
    shared: Arc<Shared>,
    me: MemberId,
    audit: Audit,
    applied: Option<LogId>,
    membership: Membership,
}

pub struct Frozen {
    shared: Arc<Shared>,
    meta: SnapshotMeta,
    fs: FileSystem,
}

fn position(id: Option<LogId>) -> Position {
    id.map_or_else(Position::default, |id| Position { term: id.leader_id.term, index: id.index })
}

impl Shared {
    pub fn new(core: Core, dir: &std::path::Path) -> Arc<Self> {
        Arc::new(Self {
            addresses: core.config.addresses.clone(),
            core: RwLock::new(core),
            clock: MonotonicClock::start(),
            work: Notify::new(),
            news: Notify::new(),
            snapshots: Store::new(dir),
            failure: Failure::default(),
            alone: AtomicBool::new(false),
            compaction: Mutex::default(),
        })
    }

    /// Changes the core, and sees to any background work that results.
    pub fn change<T>(&self, change: impl FnOnce(&mut Core, Millis) -> T) -> T {
        let (mut core, now) = (self.core.write(), self.clock.now());
        core.set_wall_offset(self.clock.wall_offset(), now);
        let result = change(&mut core, now);
        if core.has_work(now) {
            self.work.notify_one();
        }
        result
    }

    pub(super) fn address_of(&self, member: &Member) -> Option<Address> {
        self.addresses.get(member.node.as_str()).cloned().or_else(|| member.address.parse().ok())
    }

    pub(super) fn is_alone(&self) -> bool {
        self.alone.load(Ordering::Acquire)
    }

    pub(super) fn wants_snapshot(&self) -> bool {
        self.compaction.lock().is_due()
    }

    pub(super) fn load_snapshot(&self) -> Result<Option<(SnapshotMeta, FileSystem)>> {
        self.with_snapshots(Store::load)
    }

    pub(super) fn save_snapshot(&self, meta: &SnapshotMeta, fs: &FileSystem) -> Result<()> {
        self.failure.note(self.with_snapshots(|store| store.save(meta, fs)))
    }

    /// Saves or loads the snapshot, and notes what that cost.
    fn with_snapshots<T>(&self, work: impl FnOnce(&Store) -> T) -> T {
        let began = Instant::now();
        let result = work(&self.snapshots);
        self.compaction.lock().snapshot = Cost { bytes: self.snapshots.size(), time: began.elapsed() };
        result
    }

    /// Does work that a restart would have to do again, and notes how long it took.
    fn applying<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.compaction.lock().log.time += began.elapsed();
        result
    }
}

impl Machine {
    /// Starts from the snapshot, if there is one.
    pub fn new(
        shared: Arc<Shared>,
        me: MemberId,
        audit: Audit,
        snapshot: Option<(SnapshotMeta, FileSystem)>,
    ) -> Self {
        let mut machine = Self { shared, me, audit, applied: None, membership: Membership::default() };
        if let Some((meta, fs)) = snapshot {
            machine.adopt(meta, fs);
        }
        machine
    }

    fn adopt(&mut self, meta: SnapshotMeta, fs: FileSystem) -> FileSystem {
        self.applied = meta.last_log_id;
        self.set_membership(meta.last_membership);
        self.shared.change(|core, now| core.replace(position(self.applied), fs, Vec::new(), now))
    }

    fn set_membership(&mut self, membership: Membership) {
        self.shared.alone.store(membership.nodes().map(|(id, _)| *id).eq([self.me]), Ordering::Release);
        let addresses = membership.nodes().filter_map(|(_, member)| self.shared.address_of(member));
        self.shared.core.write().set_masters(addresses.collect());
        self.shared.news.notify_waiters();
        self.membership = membership;
    }

    async fn run(&self, encoded: Encoded) -> io::Result<Result<Vec<Done>>> {
        let (at, proposal): (_, Proposal) = (position(self.applied), rpc::decode(&encoded.0)?);
        let (is_news, apart) = match &proposal.command {
            Command::Batch(admitted) => {
                let fs = &self.shared.core.read().fs;
                (!fs.has_answered(&admitted.batch), (fs.weight(admitted) > HEAVY).then(|| fs.clone()))
            }
            _ => (proposal.operator.is_some(), None),
        };
        let changes_users = matches!(proposal.command, Command::Users(_));
        let reply = match apart {
            None => self.shared.change(|core, now| self.shared.applying(|| core.apply(at, proposal, now))),
            Some(mut fs) => {
                let shared = self.shared.clone();
                blocking(move || {
                    let (reply, events) = shared.applying(|| fs.apply(at, proposal));
                    drop(shared.change(|core, now| core.replace(at, fs, events, now)));
                    reply
                })
                .await
            }
        };
        if changes_users {
            self.shared.news.notify_waiters();
        }
        if is_news {
            self.audit.record(at.index, encoded.0, reply.as_ref().err()).await;
        }
        Ok(reply)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = Frozen;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied = Some(entry.log_id);
            self.shared.compaction.lock().log.bytes += super::log::size_of_entry(&entry) as u64;
            let mut reply = Ok(Vec::new());
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(encoded) => reply = self.run(encoded).await?,
                EntryPayload::Membership(members) => {
                    self.set_membership(Membership::new(self.applied, members))
                }
            }
            if let Some(responder) = responder {
                responder.send(reply);
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Frozen {
        self.shared.compaction.lock().log = Cost::default();
        let meta = SnapshotMeta { last_log_id: self.applied, last_membership: self.membership.clone() };
        Frozen { shared: self.shared.clone(), meta, fs: self.shared.core.read().fs.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: File) -> io::Result<()> {
        let (shared, saved) = (self.shared.clone(), meta.clone());
        let fs = blocking(move || {
            let (_, fs) = snapshot::read(&file, "the leader's snapshot".as_ref())?;
            shared.save_snapshot(&saved, &fs).map(|()| fs)
        });
        let old = self.adopt(meta.clone(), fs.await?);
        blocking(move || drop(old)).await;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        match self.shared.snapshots.open() {
            Err(error) if super::is_damage(&error) => {
                tracing::error!(%error, "writing the snapshot again from memory");
                self.get_snapshot_builder().await.build_snapshot().await.map(Some)
            }
            opened => Ok(self.shared.failure.note(opened)?),
        }
    }
}

impl RaftSnapshotBuilder<Types> for Frozen {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (shared, meta, fs) = (self.shared.clone(), self.meta.clone(), std::mem::take(&mut self.fs));
        blocking(move || {
            shared.save_snapshot(&meta, &fs)?;
            shared.snapshots.open()?.ok_or_else(|| io::ErrorKind::NotFound.into())
        })
        .await
    }
}
