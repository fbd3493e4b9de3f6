//! Sessions, and the batches that they send.
//!
//! A session keeps the reply to each batch until the client says that it has it, so a batch that is sent
//! twice, even to two leaders, is applied once. When a session ends, so does everything that it holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proto::auth::Claims;
use proto::master::Batch;
use proto::namespace::{Change, Producer};
use proto::units::Millis;
use proto::{ChunkId, Error, FileId, LeaseId, Result, SessionId};
use serde::{Deserialize, Serialize};

use super::changes::Actor;
use super::{Admitted, Done, FileSystem, ROOT};

/// Replies kept for one session: how far its batches may run ahead of its oldest unanswered one.
const MAX_REPLIES: usize = 100_000;
/// Entries that a batch may create, beyond as many as there are: any tree can be copied, but not over and over.
const MAX_NEW_ENTRIES: u64 = 100_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    user: String,
    ttl: Duration,
    oldest_pending: u64,
    replies: BTreeMap<u64, Result<Vec<Done>>>,
}

/// Something that ends with a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Held {
    Chunk(ChunkId),
    Scratch(FileId),
    Lease(LeaseId),
    /// The count of one stream's records in a file.
    Producer(FileId, u32),
}

/// Lets a session end without a search through what all the others hold.
pub type SessionIndex = BTreeMap<(SessionId, Held), ()>;

impl FileSystem {
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = (SessionId, Duration)> {
        self.sessions.iter().map(|(id, session)| (*id, session.ttl))
    }

    pub fn has_session(&self, id: SessionId) -> bool {
        self.sessions.contains_key(&id)
    }

    pub fn check_session(&self, caller: &Claims, id: SessionId) -> Result<()> {
        let session = self.sessions.get(&id).ok_or(Error::SessionExpired)?;
        if caller.is_admin() || session.user == caller.user {
            return Ok(());
        }
        Err(caller.forbid("use another user's session"))
    }

    /// Whether a batch has been applied before.
    pub fn has_answered(&self, batch: &Batch) -> bool {
        self.sessions.get(&batch.session).is_some_and(|session| {
            batch.sequence < session.oldest_pending || session.replies.contains_key(&batch.sequence)
        })
    }

    pub(super) fn open_session(&mut self, id: SessionId, user: String, ttl: Duration) {
        let session = Session { user, ttl, oldest_pending: 0, replies: BTreeMap::new() };
        self.sessions.entry(id).or_insert_with(|| Arc::new(session));
    }

    pub(super) fn end_session(&mut self, session: SessionId) {
        self.sessions.remove(&session);
        let rows = self.by_session.range((session, Held::Chunk(ChunkId(0)))..);
        let rows = rows.take_while(|((other, _), ())| *other == session);
        for held in rows.map(|((_, held), ())| *held).collect::<Vec<_>>() {
            match held {
                Held::Chunk(chunk) => self.free(chunk),
                Held::Scratch(dir) => {
                    if let Some(name) = self.end_scratch(dir).filter(|_| self.is_attached(dir)) {
                        self.unlink(&name, dir);
                        self.garbage.insert(dir.0, ());
                    }
                }
                Held::Lease(lease) => self.end_lease(lease),
                Held::Producer(file, stream) => {
                    self.producers.remove((file, Producer { session, stream }));
                    self.by_session.remove((session, held));
                }
            }
        }
    }

    /// Stops a user's appends to the files that they could write with the rights `before`, and cannot `after`.
    pub(super) fn stop_appends(&mut self, before: &Claims, after: &Claims) {
        let has_lost = |session: &SessionId, file| {
            self.sessions.get(session).is_some_and(|session| session.user == after.user)
                && self.may_write(before, file)
                && !self.may_write(after, file)
        };
        let leases = self.leases.iter().filter(|(_, lease)| has_lost(&lease.session, lease.file));
        let leases: Vec<_> = leases.map(|(id, _)| *id).collect();
        // Records are committed under a chunkserver's lease, for as long as their producer's session lives.
        let producers = self.producers.keys().filter(|(file, producer)| has_lost(&producer.session, *file));
        let sessions: Vec<_> = producers.map(|(_, producer)| producer.session).collect();
        leases.into_iter().for_each(|lease| self.end_lease(lease));
        sessions.into_iter().for_each(|session| self.end_session(session));
    }

    /// Makes a scratch directory an ordinary one, and returns its name.
    pub(super) fn end_scratch(&mut self, dir: FileId) -> Option<String> {
        let (session, name) = self.scratch.remove(dir.0)?;
        self.by_session.remove((session, Held::Scratch(dir)));
        Some(name)
    }

    pub(super) fn index_sessions(&self) -> SessionIndex {
        let chunks = self.unpublished.iter().map(|(id, session)| (*session, Held::Chunk(ChunkId(id))));
        let scratch = self.scratch.iter().map(|(id, (session, _))| (*session, Held::Scratch(FileId(id))));
        let leases = self.leases.iter().map(|(id, lease)| (lease.session, Held::Lease(*id)));
        let producers =
            self.producers.keys().map(|(file, by)| (by.session, Held::Producer(*file, by.stream)));
        chunks.chain(scratch).chain(leases).chain(producers).map(|row| (row, ())).collect()
    }

    pub(super) fn apply_batch(&mut self, admitted: Admitted, now: Millis) -> Result<Vec<Done>> {
        let batch = &admitted.batch;
        self.check_session(&admitted.caller, batch.session)?;
        let session = self.session_mut(batch.session);
        if let Some(reply) = session.replies.get(&batch.sequence) {
            return reply.clone();
        }
        if batch.sequence < session.oldest_pending {
            return Err(Error::invalid("batch", "its session has given it up"));
        }
        session.oldest_pending = session.oldest_pending.max(batch.oldest_pending);
        while session.replies.first_key_value().is_some_and(|(oldest, _)| *oldest < session.oldest_pending) {
            session.replies.pop_first();
        }
        if session.replies.len() >= MAX_REPLIES {
            return Err(Error::Busy { reason: format!("the session has {MAX_REPLIES} replies outstanding") });
        }
        let reply = self.run_batch(&admitted, now);
        if !reply.as_ref().is_err_and(Error::is_transient) {
            self.session_mut(batch.session).replies.insert(batch.sequence, reply.clone());
        }
        reply
    }

    fn session_mut(&mut self, id: SessionId) -> &mut Session {
        Arc::make_mut(self.sessions.get_mut(&id).expect("the session was checked"))
    }

    fn run_batch(&mut self, admitted: &Admitted, now: Millis) -> Result<Vec<Done>> {
        let Admitted { caller, batch, rules, refusal } = admitted;
        if let Some(refusal) = refusal {
            return Err(refusal.clone());
        }
        if let Some(fence) = batch.fence {
            self.current_lease(fence)?;
        }
        let mut actor = Actor { caller, session: Some(batch.session), umask: None, rules: *rules, now };
        let mut outcomes = Vec::with_capacity(batch.changes.len());
        let (first, room) = (self.last_file, MAX_NEW_ENTRIES + self.usage(ROOT).names() as u64);
        for change in &batch.changes {
            if let Change::ActAs(other) = change {
                actor.caller = other.as_ref().unwrap_or(caller);
                if !caller.is_admin() || actor.caller.rank > caller.rank {
                    return Err(caller.forbid(format_args!("act as {}", actor.caller.user)));
                }
                self.check_not_revoked(actor.caller)?;
            }
            if let Change::Umask(umask) = change {
                actor.umask = umask.map(|umask| umask & 0o777);
            }
            let before = self.footprint;
            outcomes.push(self.change(&actor, change)?);
            // Removing takes a little memory until the trash is emptied, and must always be possible.
            if self.footprint > before && !matches!(change, Change::Remove { .. }) {
                self.check_memory(caller)?;
            }
            if self.last_file - first > room {
                return Err(Error::over_limit("the number of entries that a batch creates", room));
            }
        }
        Ok(outcomes)
    }
}
