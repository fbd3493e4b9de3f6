//! The leader's part in a change: admitting it before it is logged, and completing its reply afterwards.

use std::time::Duration;

use proto::auth::{Claims, Scope};
use proto::chunk::Writable;
use proto::master::{Batch, check_batch_size};
use proto::namespace::{Change, Content, Outcome};
use proto::units::Millis;
use proto::{ChunkId, Error, NodeName, Result, SessionId};

use super::Core;
use super::reads::awaiting_reports;
use crate::fs::{Admitted, Chunk, Command, Done, Rules};
use crate::replicas::Wanted;

/// Sessions open at once: one for every task of a thousand large machines.
const MAX_SESSIONS: usize = 200_000;
/// Bounds how long a dead client can hold a lease.
const MAX_TTL: Duration = Duration::from_secs(60 * 60);
/// Chunks that one batch may allocate.
const MAX_ALLOCATED: u64 = 100_000;
/// How long a new leader expects chunkservers that it has never heard of: two heartbeats.
const FIRST_BEATS: Millis = 2_000;

/// An `Allocate` change, kept while its batch is in the log. Its chunks are placed only afterwards.
pub struct Allocation {
    count: u32,
    replication: u8,
    near: Option<NodeName>,
    avoid: Vec<NodeName>,
}

impl Core {
    pub fn open_session(&mut self, caller: &Claims, ttl: Duration) -> Result<(SessionId, Command)> {
        if self.fs.sessions().len() >= MAX_SESSIONS {
            return Err(Error::over_limit("the number of sessions", MAX_SESSIONS));
        }
        if ttl > MAX_TTL {
            return Err(Error::over_limit("a session's time to live", format_args!("{MAX_TTL:?}")));
        }
        // Random, so that not even a restored master gives a new client an old one's id.
        let id = SessionId(self.random.u64(..));
        Ok((id, Command::OpenSession { id, user: caller.user.clone(), ttl }))
    }

    pub fn keep_alive(&mut self, caller: &Claims, session: SessionId, now: Millis) -> Result<()> {
        self.fs.check_session(caller, session)?;
        let leading = self.leading()?;
        leading.heard.insert(session, now);
        if let Some(job) = &caller.job {
            leading.job_sessions.entry(job.clone()).or_default().insert(session);
        }
        Ok(())
    }

    /// An error here means that nothing was logged. Pass the allocations on to [`Core::complete`].
    pub fn admit(&mut self, caller: Claims, batch: Batch, now: Millis) -> Result<(Command, Vec<Allocation>)> {
        if self.fs.history.is_outdated() {
            return Err(Error::OutdatedMaster);
        }
        let allocations: Vec<_> = batch.changes.iter().filter_map(Allocation::of).collect();
        check_batch_size(&batch.changes)?;
        if allocations.iter().map(|allocation| u64::from(allocation.count)).sum::<u64>() > MAX_ALLOCATED {
            return Err(Error::over_limit("the number of chunks that a batch allocates", MAX_ALLOCATED));
        }
        // Only the log can say that a session has expired: this master may have been deposed.
        let _ = self.keep_alive(&caller, batch.session, now);

        let mut verdict = self.check_grants(&batch).and_then(|()| self.check_survival(&batch));
        for allocation in &allocations {
            verdict = verdict.and_then(|()| self.check_room(allocation, &caller.user, now));
        }
        let refusal = match verdict {
            Err(error) if error.is_transient() => return Err(error),
            verdict => verdict.err(),
        };
        let rules = Rules { chunk_size: self.config.chunk_size as u32, replication: self.config.replication };
        Ok((Command::Batch(Box::new(Admitted { caller, batch, rules, refusal })), allocations))
    }

    /// Adds chains and grants to what a batch did.
    pub fn complete(
        &mut self,
        done: Vec<Done>,
        allocations: &[Allocation],
        now: Millis,
    ) -> Result<Vec<Outcome>> {
        let mut allocations = allocations.iter();
        let mut outcomes = Vec::with_capacity(done.len());
        for done in done {
            let (secret, wall) = (&self.secret, self.wall.at(now));
            let writable = |chunk, version, offset, chain| Writable {
                chunk,
                version,
                offset,
                grant: secret.grant(Scope::Write { chunk, version }, wall),
                chain,
            };
            outcomes.push(match done {
                Done::Changed => Outcome::Done,
                Done::Room { limited } => Outcome::Room { limited },
                Done::Allocated { first } => {
                    let reused = || Error::invalid("batch", "its number was used for another");
                    let allocation = allocations.next().ok_or_else(reused)?;
                    // The batch has been applied, so a failure now can only ask for it to be sent again.
                    let chains = self.replicas.place(&self.wanted(allocation), allocation.count);
                    let chains = chains.map_err(|error| Error::Busy { reason: error.to_string() })?;
                    let new = |(id, chain)| writable(ChunkId(id), Chunk::FIRST_VERSION, 0, chain);
                    Outcome::Allocated((first.0..).zip(chains).map(new).collect())
                }
                Done::Leased { mut lease, tail } => {
                    lease.tail = tail.and_then(|(piece, version)| {
                        let chunk = self.fs.chunk(piece.chunk).filter(|chunk| !chunk.sealed)?;
                        let chain = self.replicas.chain_to_reopen(piece, chunk.replication)?;
                        Some(writable(piece.chunk, version, piece.length.into(), chain))
                    });
                    Outcome::Leased(lease)
                }
            });
        }
        Ok(outcomes)
    }

    fn check_grants(&self, batch: &Batch) -> Result<()> {
        for change in &batch.changes {
            let Change::Create { content, .. } = change else { continue };
            for part in content {
                if let Content::Shared(extent) = part {
                    self.secret.check_renewable(&extent.grant, extent.scope())?;
                }
            }
        }
        Ok(())
    }

    /// A chunk is not repaired until it is published, so a slow writer's first ones may be gone by now.
    /// The writer is made to wait, as their servers may return.
    fn check_survival(&self, batch: &Batch) -> Result<()> {
        if self.fs.has_answered(batch) {
            return Ok(());
        }
        for change in &batch.changes {
            let Change::Create { path, content, .. } = change else { continue };
            for part in content {
                if let Content::Written(written) = part
                    && written.length > 0
                    && self.fs.chunk(written.chunk).is_some()
                    && self.replicas.has_lost(&self.fs, written)
                {
                    let nodes = written.replicas.join(", ");
                    let reason = format!(
                        "every copy of a part of `{path}' is lost, damaged or on a chunkserver that is down \
                         ({nodes}); bring one back, or write the file again"
                    );
                    return Err(Error::Busy { reason });
                }
            }
        }
        Ok(())
    }

    fn check_room(&mut self, allocation: &Allocation, user: &str, now: Millis) -> Result<()> {
        let just_began = now < self.leading()?.began + FIRST_BEATS;
        let more_to_come = self.replicas.expects_servers()
            || (just_began && self.fs.chunkservers.len() < self.config.replication.into());
        match self.replicas.copies_for(&self.wanted(allocation)) {
            Ok(copies) if copies == usize::from(allocation.replication) || !more_to_come => Ok(()),
            _ if more_to_come => Err(awaiting_reports()),
            Err(Error::ClusterFull) => Err(self.make_room(user, now)),
            verdict => verdict.map(drop),
        }
    }

    /// Says so if a file of the default replication could not be written for want of chunkservers.
    pub(super) fn shortage(&self) -> Option<String> {
        let usual =
            Allocation { count: 1, replication: self.config.replication, near: None, avoid: Vec::new() };
        match self.replicas.copies_for(&self.wanted(&usual)) {
            Err(Error::TooFewServers { needed, available }) if !self.replicas.expects_servers() => {
                let or_else = if available == 1 { ", or set `replication = 1` on the masters" } else { "" };
                Some(format!(
                    "a write needs {needed} chunkservers and {available} can take it; start another{or_else}"
                ))
            }
            _ => None,
        }
    }

    /// Gives up the writer's own oldest trash, and has the writer wait while space is coming back.
    fn make_room(&mut self, user: &str, now: Millis) -> Error {
        let freeing = Error::Busy { reason: "the cluster is full, and is freeing space".to_owned() };
        if self.needs_sweep(now) || self.replicas.is_freeing_space(now) {
            return freeing;
        }
        match &mut self.leading {
            Some(leading) if self.fs.has_trash(user) => {
                leading.short_of_room.insert(user.to_owned());
                freeing
            }
            _ => Error::ClusterFull,
        }
    }

    /// Two copies are enough to accept a write. One is, if it is all that was asked for or that the cluster has.
    fn wanted<'a>(&self, allocation: &'a Allocation) -> Wanted<'a> {
        let single = self.config.replication == 1 && self.fs.chunkservers.len() <= 1;
        let least = if single { 1 } else { allocation.replication.min(2) };
        Wanted {
            replication: allocation.replication,
            least,
            near: allocation.near.as_ref(),
            avoid: &allocation.avoid,
        }
    }
}

impl Allocation {
    fn of(change: &Change) -> Option<Self> {
        let Change::Allocate { count, replication, near, avoid } = change else { return None };
        Some(Self { count: *count, replication: *replication, near: near.clone(), avoid: avoid.clone() })
    }
}
