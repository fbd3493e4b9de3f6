//! One spell of holding a file's lease, in a session of its own. Dropping it ends the session, which frees the lease
//! and seals the open chunk.

use std::collections::VecDeque;
use std::time::Duration;

use proto::chunk::{MAX_SEGMENT, Writable};
use proto::frame::{self, Frame};
use proto::master::{self, CloseSession, OpenSession};
use proto::namespace::{Change, Destination, FileRef, Lease, Outcome};
use proto::rpc::Leader;
use proto::{Error, FileId, NodeName, Result, SessionId, chain};

use super::group::{Batch, Counts, Group, next_group};
use crate::node::Node;

/// A holder that has nothing to commit lets go long before this, so it needs no keep-alives.
const SESSION_TTL: Duration = Duration::from_secs(20);

pub struct Tenure {
    session: Session,
    node: NodeName,
    chunk_size: u64,
    /// Kept current: its length and its tail move on with each commit.
    lease: Lease,
    counts: Counts,
    /// Until the master says that no quota applies, room is reserved for each group.
    limited: bool,
}

struct Session {
    master: Leader,
    id: SessionId,
    sequence: u64,
}

impl Session {
    async fn change(&mut self, change: Change) -> Result<Option<Outcome>> {
        let (session, sequence) = (self.id, self.sequence);
        self.sequence += 1;
        let batch =
            master::Batch { session, sequence, oldest_pending: sequence, fence: None, changes: vec![change] };
        Ok(self.master.call(&batch).await?.pop())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let (master, close) = (self.master.clone(), CloseSession(self.id));
        tokio::spawn(async move { drop(master.call(&close).await) });
    }
}

impl Tenure {
    pub async fn begin(node: &Node, file: FileId) -> Result<Self> {
        let master = node.host.master().expecting_an_answer();
        master.learn(node.reports.members());
        let (id, defaults) = master.call(&OpenSession { ttl: SESSION_TTL }).await?;
        let mut session = Session { master, id, sequence: 0 };
        let acquire = Change::Acquire { file: FileRef::Id(file), steal: true };
        let Some(Outcome::Leased(mut lease)) = session.change(acquire).await? else {
            return Err(Error::LeaseLost);
        };
        let counts = lease.producers.drain(..).collect();
        Ok(Self {
            session,
            node: node.host.server.node.clone(),
            chunk_size: defaults.chunk_size,
            lease: *lease,
            counts,
            limited: true,
        })
    }

    /// Whether a producer has got further than we know, which means that another holder has had the file since.
    pub fn is_behind(&self, batch: &Batch) -> bool {
        batch.records.start > self.counts.get(&batch.producer).copied().unwrap_or(0)
    }

    /// Commits and answers batches from the front of `waiting`, or ends a chunk that has no room for the first.
    pub async fn append(&mut self, waiting: &mut VecDeque<Batch>, avoid: &[NodeName]) -> Result<()> {
        let used = self.lease.tail.as_ref().map_or(0, |tail| tail.offset);
        let mut group =
            next_group(waiting, &self.counts, MAX_SEGMENT.min(self.chunk_size.saturating_sub(used)));
        if group.answers.is_empty() && self.lease.tail.take().is_none() {
            group.answers.push(Err(Error::over_limit(
                "a batch of records",
                format_args!("{} bytes", self.chunk_size),
            )));
        }
        let answers = std::mem::take(&mut group.answers);
        if group.length > 0 {
            self.commit(group, avoid).await?;
        }
        waiting.drain(..answers.len()).zip(answers).for_each(|(batch, answer)| batch.answer(answer));
        Ok(())
    }

    async fn commit(&mut self, group: Group, avoid: &[NodeName]) -> Result<()> {
        let tail = match self.lease.tail.take() {
            Some(tail) => tail,
            None => self.allocate(avoid).await?,
        };
        let end = tail.offset + group.length;
        if self.limited {
            let destination = Destination::Lease(self.lease.id);
            let reserve = Change::Reserve { destination, chunk: tail.chunk, length: end as u32 };
            self.limited = self.session.change(reserve).await? != Some(Outcome::Room { limited: false });
        }
        let body = frame::body(Frame::split(tail.offset, group.parts));
        chain::write(self.session.master.transport(), &tail.chain, tail.permit(), tail.offset..end, body)
            .await?;

        let (lease, offset) = (self.lease.id, self.lease.status.length);
        let producers = group.counts.clone().into_iter().collect();
        self.session.change(Change::Extend { lease, offset, written: tail.written(end), producers }).await?;
        self.counts.extend(group.counts);
        self.lease.status.length += group.length;
        self.lease.tail = Some(Writable { offset: end, ..tail });
        Ok(())
    }

    async fn allocate(&mut self, avoid: &[NodeName]) -> Result<Writable> {
        let (replication, near) = (self.lease.status.replication, Some(self.node.clone()));
        match self
            .session
            .change(Change::Allocate { count: 1, replication, near, avoid: avoid.to_vec() })
            .await?
        {
            Some(Outcome::Allocated(mut chunks)) => chunks.pop().ok_or(Error::LeaseLost),
            _ => Err(Error::LeaseLost),
        }
    }

    /// Gives the lease back so that the next writer may go on in the same chunk.
    pub async fn release(mut self) {
        drop(self.session.change(Change::Release { lease: self.lease.id, clean: true }).await);
    }
}
