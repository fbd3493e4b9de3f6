//! Sessions, and the batches that they send.
//!
//! A session keeps the reply to each batch until the client says that it has it, so a batch that is sent
//! twice, even to two leaders, is applied once. When a session ends, so does everything that it holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proto::auth::Claims;
use proto::master::Batch;
use proto::namespace::Change;
use proto::units::Millis;
use proto::{ChunkId, Error, FileId, Result, SessionId};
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

impl FileSystem {
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = (SessionId, Duration)> {
        self.sessions.iter().map(|(id, session)| (*id, session.ttl))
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

    pub(super) fn end_sessions(&mut self, ids: &[SessionId]) {
        for id in ids {
            self.sessions.remove(id);
        }
        let chunks = self.unpublished.iter().filter(|(_, session)| ids.contains(session));
        for chunk in chunks.map(|(chunk, _)| ChunkId(chunk)).collect::<Vec<_>>() {
            self.free(chunk);
        }
        let scratch = self.scratch.iter().filter(|(_, (session, _))| ids.contains(session));
        for (dir, name) in scratch.map(|(dir, (_, name))| (FileId(dir), name.clone())).collect::<Vec<_>>() {
            self.scratch.remove(dir.0);
            if self.is_attached(dir) {
                self.unlink(&name, dir);
                self.garbage.insert(dir.0, ());
            }
        }
        let leases = self.leases.iter().filter(|(_, lease)| ids.contains(&lease.session));
        for lease in leases.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.end_lease(lease);
        }
        let producers = self.producers.keys().filter(|(_, producer)| ids.contains(&producer.session));
        for producer in producers.copied().collect::<Vec<_>>() {
            self.producers.remove(producer);
        }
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
        let mut actor = Actor { caller, session: Some(batch.session), rules: *rules, now };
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
            outcomes.push(self.change(&actor, change)?);
            if self.last_file - first > room {
                return Err(Error::over_limit("the number of entries that a batch creates", room));
            }
        }
        Ok(outcomes)
    }
}
