//! The file system's metadata: the state that Raft replicates.
//!
//! It changes only by [`FileSystem::apply`], which reads no clock and draws no random number, so every
//! master that applies the same log holds the same state. A command takes effect whole or not at all: each
//! table keeps undo records, and a failure rolls them all back. Where replicas are is not part of this state.

mod access;
mod changes;
mod charges;
mod chunks;
mod command;
mod copy;
mod cost;
mod create;
mod edit;
mod garbage;
mod history;
mod inode;
mod leases;
mod pieces;
mod pins;
mod query;
mod quota;
mod replace;
mod sessions;
#[cfg(test)]
mod tests;
mod trash;
mod tree;
mod users;
pub mod v2;

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::admin::Mode;
use proto::auth::SERVER_USER;
use proto::chunk::Written;
use proto::namespace::{Attributes, Producer};
use proto::units::Millis;
use proto::{ChunkId, ClusterId, FileId, LeaseId, NodeName, Result, Server, SessionId};
use serde::{Deserialize, Serialize};

use self::charges::{Account, AccountId, Charge, Reservation};
pub use self::chunks::{Chunk, check_replication};
pub use self::command::{Admitted, Command, Done, Position, Proposal, Rules};
pub use self::history::History;
use self::inode::{Body, Directory, Inode, Owners};
use self::leases::Lease;
pub use self::pieces::Piece;
use self::pins::{Expendable, PinnedChunk};
use self::quota::Limit;
use self::sessions::{Session, SessionIndex};
use self::trash::{TrashIndex, Trashed};
pub use self::users::UserChange;
use self::users::Users;
use crate::table::{IdMap, Names, Undoable};

/// Of the snapshot's layout, and of the rules by which the log is applied.
pub const VERSION: u8 = 3;

const ROOT: FileId = FileId(1);
/// The parent of the root, and of the top of a removed tree.
const NOWHERE: FileId = FileId(0);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileSystem {
    /// Whose rules the log follows at this point.
    version: u8,
    inodes: Undoable<IdMap<Inode>>,
    directories: Undoable<IdMap<Directory>>,
    names: Undoable<Names>,
    attributes: Undoable<IdMap<Arc<Attributes>>>,
    chunks: Undoable<IdMap<Chunk>>,
    /// Only for chunks whose references do not all ask for the replication that they have.
    demands: Undoable<IdMap<chunks::Demand>>,
    /// Allocated chunks that no file has taken yet.
    unpublished: Undoable<IdMap<SessionId>>,
    /// Directories that end with a session, and the name of each.
    scratch: Undoable<IdMap<(SessionId, String)>>,
    leases: Undoable<BTreeMap<LeaseId, Lease>>,
    leased: Undoable<IdMap<LeaseId>>,
    /// How many of each live producer's records a file holds.
    producers: Undoable<BTreeMap<(FileId, Producer), u64>>,
    /// In order of removal.
    trash: Undoable<IdMap<Trashed>>,
    /// Tops of removed trees that are still to be taken apart.
    garbage: Undoable<IdMap<()>>,
    by_session: Undoable<SessionIndex>,
    trash_index: Undoable<TrashIndex>,
    /// By file: bytes that its chunks hold beyond its pieces.
    truncated: Undoable<IdMap<u64>>,
    accounts: Undoable<IdMap<Account>>,
    /// By directory, for those that have taken over another's quota.
    inherited_accounts: Undoable<IdMap<AccountId>>,
    /// By chunk.
    reservations: Undoable<IdMap<Reservation>>,
    /// By key in the trash.
    trash_charges: Undoable<IdMap<Charge>>,
    /// By directory: the quotas elsewhere that its bytes count against.
    charged_to: Undoable<IdMap<Vec<Limit>>>,
    /// By file, for the pins that are under quotas.
    pins: Undoable<IdMap<Vec<AccountId>>>,
    pinned: Undoable<IdMap<PinnedChunk>>,
    expendable: Undoable<IdMap<Expendable>>,
    expendable_by_account: Undoable<BTreeMap<(AccountId, FileId), ()>>,
    /// An estimate of the bytes of memory that the tables take.
    footprint: u64,
    max_footprint: u64,
    sessions: BTreeMap<SessionId, Arc<Session>>,
    owners: Owners,
    last_file: u64,
    last_lease: u64,
    last_trashed: u64,
    pub history: History,
    pub chunkservers: BTreeMap<NodeName, (Server, Mode)>,
    pub users: Users,
    #[serde(skip)]
    events: Vec<Event>,
    /// What the batch that is being applied may still spend.
    #[serde(skip)]
    steps_left: u64,
    /// The last key in the trash from before the command that is being applied.
    #[serde(skip)]
    settled_trash: u64,
    /// The footprint from before that command.
    #[serde(skip)]
    settled_footprint: u64,
}

/// What a command did that bears on replicas and sessions.
#[derive(Clone, Debug)]
pub enum Event {
    Written(Written),
    Freed(ChunkId),
    /// Its replication changed, or it was sealed for repair.
    Changed(ChunkId),
    Chunkserver(NodeName),
}

impl FileSystem {
    pub fn new(cluster: ClusterId, now: Millis) -> Self {
        let mut fs = Self {
            version: VERSION,
            max_footprint: u64::MAX,
            history: History::new(cluster),
            ..Self::default()
        };
        let owner = fs.owners.intern(SERVER_USER, "supergroup");
        assert_eq!(fs.add_inode(Inode::new(Body::Directory, owner, 0o755, now)), ROOT);
        fs.settle(true);
        fs
    }

    /// Errors are replies: every master reaches the same one, and nothing has changed.
    pub fn apply(&mut self, at: Position, proposal: Proposal) -> (Result<Vec<Done>>, Vec<Event>) {
        let Proposal { now, command, .. } = proposal;
        let mut reply = Ok(Vec::new());
        self.settled_footprint = self.footprint;
        self.reset_budget();
        self.settled_trash = self.last_trashed;
        match command {
            Command::Lead { reign } => self.history.begin_reign(reign, at),
            Command::BeginTerm { reign, version, max_footprint } => {
                self.history.begin_reign(reign, at);
                (self.version, self.max_footprint) = (version, max_footprint);
            }
            Command::Outdated(seen) => self.history.doubt(&seen, at),
            Command::AcceptMetadata => self.declare_restore(now),
            Command::OpenSession { id, user, ttl } => self.open_session(id, user, ttl),
            Command::EndSessions(ids) => ids.into_iter().for_each(|id| self.end_session(id)),
            Command::Batch(admitted) => reply = self.apply_batch(*admitted, now),
            Command::Seal(chunks) => self.seal(&chunks),
            Command::Sweep { trash_before } => self.expire_trash(|_, removed| removed < trash_before),
            Command::ExpireTrash { through } => self.expire_trash(|number, _| number <= through),
            Command::ShrinkTrash { user, bytes } => self.shrink_trash(&user, bytes),
            Command::Register(server) => {
                self.events.push(Event::Chunkserver(server.node.clone()));
                let mode = self.chunkservers.get(&server.node).map_or(Mode::InService, |(_, mode)| *mode);
                self.chunkservers.insert(server.node.clone(), (server, mode));
            }
            Command::SetMode(node, mode) => {
                self.chunkservers.entry(node.clone()).and_modify(|(_, old)| *old = mode);
                self.events.push(Event::Chunkserver(node));
            }
            Command::Forget(node) => {
                self.chunkservers.remove(&node);
                self.events.push(Event::Chunkserver(node));
            }
            Command::Users(change) => reply = self.change_users(change, now).map(|()| Vec::new()),
            Command::AddUser(user) => reply = self.add_user(user, now).map(|()| Vec::new()),
            Command::RevokeUser(name) => self.revoke_user(&name, now),
        }
        self.settle(reply.is_ok());
        if reply.is_err() {
            self.footprint = self.settled_footprint;
        }
        self.collect_garbage();
        self.settle(true);
        (reply, std::mem::take(&mut self.events))
    }

    /// Accepts that changes after this state are lost. Ids that those changes may have used are skipped.
    pub fn declare_restore(&mut self, now: Millis) {
        const LOST_IDS: u64 = 1 << 40;
        self.history.declare_restore(now);
        self.last_file += LOST_IDS;
        self.last_lease += LOST_IDS;
    }

    /// For a snapshot, which stores the names apart.
    pub(crate) fn replace_names(&mut self, names: Names) -> Names {
        self.names.replace(names)
    }

    fn settle(&mut self, keep: bool) {
        self.inodes.settle(keep);
        self.directories.settle(keep);
        self.names.settle(keep);
        self.attributes.settle(keep);
        self.chunks.settle(keep);
        self.demands.settle(keep);
        self.unpublished.settle(keep);
        self.scratch.settle(keep);
        self.leases.settle(keep);
        self.leased.settle(keep);
        self.producers.settle(keep);
        self.trash.settle(keep);
        self.garbage.settle(keep);
        self.by_session.settle(keep);
        self.trash_index.settle(keep);
        self.truncated.settle(keep);
        self.accounts.settle(keep);
        self.inherited_accounts.settle(keep);
        self.reservations.settle(keep);
        self.trash_charges.settle(keep);
        self.charged_to.settle(keep);
        self.pins.settle(keep);
        self.pinned.settle(keep);
        self.expendable.settle(keep);
        self.expendable_by_account.settle(keep);
        if !keep {
            self.events.clear();
        }
    }
}
