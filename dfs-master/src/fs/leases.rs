//! Appending.
//!
//! One session at a time holds a file's lease. A commit names the lease and the file's length, and is
//! refused unless both are current, so a writer that was replaced can add nothing. The last chunk is
//! reopened only after a clean release, so no offset of a chunk is ever written twice. A lease has no timer
//! of its own: it ends with its session.

use proto::auth::Rank;
use proto::chunk::Written;
use proto::namespace::{self, FileRef, Producer};
use proto::{ChunkId, Error, FileId, LeaseId, PathFault, Result, SessionId};
use serde::{Deserialize, Serialize};

use super::access::WRITE;
use super::changes::Actor;
use super::inode::State;
use super::sessions::Held;
use super::{Done, FileSystem};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lease {
    pub file: FileId,
    pub session: SessionId,
    /// Held by a chunkserver that orders appended records, from which another may take it.
    pub by_server: bool,
    /// The chunk that the holder may lengthen.
    pub open: Option<ChunkId>,
}

impl FileSystem {
    pub(super) fn current_lease(&self, id: LeaseId) -> Result<Lease> {
        self.leases.get(&id).copied().filter(|lease| self.is_attached(lease.file)).ok_or(Error::LeaseLost)
    }

    /// A current lease of the actor's session.
    pub(super) fn own_lease(&self, actor: &Actor, id: LeaseId) -> Result<Lease> {
        let lease = self.current_lease(id)?;
        if Some(lease.session) == actor.session { Ok(lease) } else { Err(Error::LeaseLost) }
    }

    pub(super) fn acquire(&mut self, actor: &Actor, file: &FileRef, steal: bool) -> Result<Done> {
        let session = actor.session.ok_or(Error::SessionExpired)?;
        let by_id = matches!(file, FileRef::Id(_));
        if (steal || by_id) && actor.caller.rank < Rank::Server {
            return Err(actor.caller.forbid("take a lease as a server does"));
        }
        let (file, shown) = match file {
            FileRef::Path(path) => {
                let id = self.resolve_file(actor.caller, path)?;
                self.require(actor.caller, id, WRITE, path)?;
                self.refuse_pin(id, path)?;
                (id, path.to_string())
            }
            FileRef::Id(id) => (*id, format!("file {id}")),
        };
        let inode = self.inodes.get(file.0).filter(|inode| !inode.is_dir() && self.is_attached(file));
        let inode = inode.ok_or_else(|| PathFault::NotFound.at(&shown))?.clone();
        if inode.state == State::ReadOnly {
            return Err(PathFault::ReadOnly.at(shown));
        }
        if let Some(&held) = self.leased.get(file.0) {
            // Appended records wait for a plain appender, and never interrupt one.
            if !steal || (by_id && !self.leases[&held].by_server) {
                return Err(PathFault::Leased.at(shown));
            }
            self.end_lease(held);
        }

        let last = inode.pieces().next_back();
        let tail = last.filter(|last| inode.state == State::Reopenable && !self.chunks[last.chunk.0].sealed);
        let tail = tail.map(|piece| {
            self.chunks.update(piece.chunk.0, |chunk| chunk.version += 1);
            (piece, self.chunks[piece.chunk.0].version)
        });
        self.inodes.update(file.0, |inode| inode.state = State::Plain);
        self.last_lease += 1;
        let id = LeaseId(self.last_lease);
        self.leases
            .insert(id, Lease { file, session, by_server: by_id, open: tail.map(|(piece, _)| piece.chunk) });
        self.leased.insert(file.0, id);
        self.by_session.insert((session, Held::Lease(id)), ());
        let lease = namespace::Lease {
            id,
            status: self.status(file),
            tail: None,
            producers: self.producers_of(file),
        };
        Ok(Done::Leased { lease: Box::new(lease), tail })
    }

    pub(super) fn extend(
        &mut self,
        actor: &Actor,
        id: LeaseId,
        offset: u64,
        written: &Written,
        producers: &[(Producer, u64)],
    ) -> Result<()> {
        let lease = self.own_lease(actor, id)?;
        let mut inode = self.inodes[lease.file.0].clone();
        if inode.length() != offset {
            return Err(Error::LeaseLost);
        }
        if lease.open == Some(written.chunk) {
            if self.chunks[written.chunk.0].sealed {
                return Err(Error::ChunkSealed(written.chunk));
            }
            inode.body.pop();
            inode.body.push(self.commit_length(actor, written)?);
        } else if let Some(piece) = self.publish(actor, written)? {
            self.seal(lease.open.as_slice());
            self.leases.insert(id, Lease { open: Some(piece.chunk), ..lease });
            self.hold(piece.chunk, inode.replication);
            inode.body.push(piece);
        }
        inode.body.check_count("one file")?;
        inode.modified = actor.now;
        self.resize(actor, lease.file, inode, self.truncated(lease.file))?;

        for &(producer, count) in producers {
            // Its count has been forgotten, so these records could be here already.
            if !self.sessions.contains_key(&producer.session) {
                return Err(Error::SessionExpired);
            }
            self.producers.insert((lease.file, producer), count);
            self.by_session.insert((producer.session, Held::Producer(lease.file, producer.stream)), ());
        }
        Ok(())
    }

    /// A lease that is already lost needs no release.
    pub(super) fn release(&mut self, actor: &Actor, id: LeaseId, clean: bool) {
        let Some(&lease) = self.leases.get(&id).filter(|lease| Some(lease.session) == actor.session) else {
            return;
        };
        if clean && lease.open.is_some() {
            self.inodes.update(lease.file.0, |inode| inode.state = State::Reopenable);
            self.leases.insert(id, Lease { open: None, ..lease });
        }
        self.end_lease(id);
    }

    /// Seals the open chunk, whose replicas may hold bytes that were never committed.
    pub(super) fn end_lease(&mut self, id: LeaseId) {
        if let Some(lease) = self.leases.remove(id) {
            self.leased.remove(lease.file.0);
            self.by_session.remove((lease.session, Held::Lease(id)));
            self.seal(lease.open.as_slice());
        }
    }

    fn producers_of(&self, file: FileId) -> Vec<(Producer, u64)> {
        let first = (file, Producer { session: SessionId(0), stream: 0 });
        let counts = self.producers.range(first..).take_while(|((other, _), _)| *other == file);
        counts.map(|((_, producer), count)| (*producer, *count)).collect()
    }
}
