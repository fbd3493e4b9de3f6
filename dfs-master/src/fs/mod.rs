//! The file system's metadata: the state that Raft replicates.
//!
//! It changes only by [`FileSystem::apply`], which reads no clock and draws no random number, so every
//! master that applies the same log holds the same state. A command takes effect whole or not at all: each
//! table keeps undo records, and a failure rolls them all back. Where replicas are is not part of this state.

mod access;
mod changes;
mod chunks;
mod command;
mod copy;
mod history;
mod inode;
mod leases;
mod query;
mod sessions;
#[cfg(test)]
mod tests;
mod trash;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::admin::{Mode, User};
use proto::auth::SERVER_USER;
use proto::chunk::Written;
use proto::namespace::{Attributes, Producer};
use proto::units::Millis;
use proto::{ChunkId, ClusterId, FileId, LeaseId, NodeName, Result, Server, SessionId};
use serde::{Deserialize, Serialize};

pub use self::chunks::{Chunk, check_replication};
pub use self::command::{Admitted, Command, Done, Position, Proposal, Rules};
pub use self::history::History;
pub use self::inode::Piece;
use self::inode::{Body, Directory, Inode, Owners};
use self::leases::Lease;
use self::sessions::Session;
use self::trash::Trashed;
use crate::table::{IdMap, Names, Undoable};

const ROOT: FileId = FileId(1);
/// The parent of the root, and of the top of a removed tree.
const NOWHERE: FileId = FileId(0);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileSystem {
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
    sessions: BTreeMap<SessionId, Arc<Session>>,
    owners: Owners,
    last_file: u64,
    last_lease: u64,
    last_trashed: u64,
    pub history: History,
    pub chunkservers: BTreeMap<NodeName, (Server, Mode)>,
    pub users: BTreeMap<String, User>,
    #[serde(skip)]
    events: Vec<Event>,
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
        let mut fs = Self { history: History::new(cluster), ..Self::default() };
        let owner = fs.owners.intern(SERVER_USER, "supergroup");
        assert_eq!(fs.add_inode(Inode::new(Body::Directory, owner, now)), ROOT);
        fs.settle(true);
        fs
    }

    /// Errors are replies: every master reaches the same one, and nothing has changed.
    pub fn apply(&mut self, at: Position, proposal: Proposal) -> (Result<Vec<Done>>, Vec<Event>) {
        let Proposal { now, command, .. } = proposal;
        let mut reply = Ok(Vec::new());
        match command {
            Command::Lead { reign } => self.history.begin_reign(reign, at),
            Command::Outdated(seen) => self.history.doubt(&seen, at),
            Command::AcceptMetadata => self.declare_restore(now),
            Command::OpenSession { id, user, ttl } => self.open_session(id, user, ttl),
            Command::EndSessions(ids) => self.end_sessions(&ids),
            Command::Batch(admitted) => reply = self.apply_batch(*admitted, now),
            Command::Seal(chunks) => self.seal(&chunks),
            Command::Sweep { trash_before } => self.expire_trash(trash_before),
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
            Command::AddUser(user) => reply = self.add_user(user, now).map(|()| Vec::new()),
            Command::RevokeUser(name) => self.revoke_user(&name, now),
        }
        self.settle(reply.is_ok());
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
        if !keep {
            self.events.clear();
        }
    }
}
