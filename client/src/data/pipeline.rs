//! Getting a writer's bytes onto replicas, whatever happens to them.
//!
//! Bytes leave in segments, a few at a time, so that one travels while those before it sync. A segment is kept until
//! its whole chain has answered. If a replica fails, the chunk ends at the last answered segment, never to be
//! written again, and the rest is resent into a new chunk on other servers. No chain is ever mended.
//!
//! Under a lease, each answered segment is committed at once. Otherwise the caller publishes them all at the end.
//! Under a quota, room for each segment is reserved before it leaves.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use proto::chunk::{MAX_SEGMENT, SMALL_CHUNK, Writable, Written};
use proto::frame::{self, Frame, Queue};
use proto::namespace::{Change, Destination, Lease, Outcome};
use proto::{ChunkId, Error, IoContext, LeaseId, Result, chain};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::allocator::{NewChunk, Request};
use super::retry::Retry;
use super::small;
use crate::{Client, Session};

/// Segments sent and not yet answered. With the one being filled, they are all that a writer holds.
const WINDOW: usize = 3;
/// How long a writer goes on trying without progress: enough for chunkservers to restart.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Pipeline {
    client: Client,
    session: Arc<Session>,
    destination: Destination,
    /// Whether a quota on space may apply to the destination.
    limited: bool,
    /// The master has not been asked about this very destination.
    unsure: bool,
    replication: u8,
    chunk_size: u64,
    unsent: Queue,
    in_flight: VecDeque<Segment>,
    /// The chunk that has room, and where in it the next segment goes.
    open: Option<(Arc<Writable>, u64)>,
    /// The lease, and the file's committed length.
    lease: Option<(LeaseId, u64)>,
    /// New chunks that no file has taken, to be freed if the writer goes no further.
    unclaimed: Vec<ChunkId>,
    written: Vec<Written>,
    retry: Retry,
    met_full_disk: bool,
    runtime: Handle,
}

struct Segment {
    target: Arc<Writable>,
    range: Range<u64>,
    parts: Vec<Bytes>,
    answer: AbortOnDropHandle<Result<()>>,
}

impl Pipeline {
    pub async fn new(client: Client, destination: Destination, replication: Option<u8>) -> Result<Self> {
        let session = client.session().await?;
        let defaults = client.defaults().await?;
        Ok(Self {
            replication: replication.unwrap_or(defaults.replication),
            chunk_size: defaults.chunk_size,
            client,
            session,
            destination,
            limited: false,
            unsure: false,
            unsent: Queue::default(),
            in_flight: VecDeque::new(),
            open: None,
            lease: None,
            unclaimed: Vec::new(),
            written: Vec::new(),
            retry: Retry::default(),
            met_full_disk: false,
            runtime: Handle::current(),
        })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Makes this the writer of a file that its session has leased.
    pub fn hold(&mut self, lease: Lease, limited: bool) {
        (self.destination, self.limited) = (Destination::Lease(lease.id), limited);
        self.lease = Some((lease.id, lease.status.length));
        self.replication = lease.status.replication;
        let tail = lease.tail.filter(|tail| tail.offset < self.chunk_size);
        self.open = tail.map(|tail| (tail.offset, Arc::new(tail))).map(|(offset, tail)| (tail, offset));
    }

    /// Takes `parts` and sends every full segment. To `flush` is to send the rest too, and wait for all answers.
    pub async fn send(&mut self, parts: Vec<Bytes>, flush: bool) -> Result<()> {
        parts.into_iter().for_each(|part| self.unsent.push(part));
        loop {
            let offset = self.open.as_ref().map_or(0, |(_, offset)| *offset);
            let full = MAX_SEGMENT.min(self.chunk_size - offset);
            let length = full.min(self.unsent.len() as u64);
            let is_ready = length == full || (flush && length > 0);
            if is_ready && self.in_flight.len() < WINDOW {
                self.dispatch(length).await?;
            } else if (is_ready || flush)
                && let Some(oldest) = self.in_flight.pop_front()
            {
                self.settle(oldest).await?;
            } else {
                return Ok(());
            }
        }
    }

    /// Ends a flushed pipeline: gives the lease back, or hands the chunks over.
    pub async fn finish(mut self) -> Result<Vec<Written>> {
        if let Some((lease, _)) = self.lease.take() {
            self.session.batch(None, vec![Change::Release { lease, clean: true }]).await?;
        }
        self.unclaimed.clear();
        Ok(std::mem::take(&mut self.written))
    }

    async fn dispatch(&mut self, length: u64) -> Result<()> {
        let (target, offset) = match self.open.take() {
            Some(open) => open,
            None => (Arc::new(self.allocate(length).await?), 0),
        };
        let range = offset..offset + length;
        match self.reserve(target.chunk, range.end).await {
            // The caller comes back, and with no chunk open gets a new one.
            Err(Error::ChunkSealed(_)) => return Ok(()),
            reserved => reserved?,
        }
        self.open = (range.end < self.chunk_size).then(|| (target.clone(), range.end));
        let parts = self.unsent.take(length as usize);
        let sending = write(self.client.clone(), target.clone(), range.clone(), parts.clone());
        let answer = AbortOnDropHandle::new(tokio::spawn(sending));
        self.in_flight.push_back(Segment { target, range, parts, answer });
        Ok(())
    }

    async fn reserve(&mut self, chunk: ChunkId, length: u64) -> Result<()> {
        if self.limited || (self.unsure && length > SMALL_CHUNK) {
            self.unsure = false;
            let reserve =
                Change::Reserve { destination: self.destination.clone(), chunk, length: length as u32 };
            self.limited =
                self.session.batch(None, vec![reserve]).await? != [Outcome::Room { limited: false }];
        }
        Ok(())
    }

    async fn allocate(&mut self, first_segment: u64) -> Result<Writable> {
        loop {
            let (client, failed) = (&self.client, &self.client.data().failed);
            let avoid = failed.list();
            let may_improve = !avoid.is_empty() || self.retry.has_begun();
            let (session, destination) = (&self.session, &self.destination);
            let request = Request { client, session, destination, replication: self.replication, avoid };
            let outcome =
                if first_segment <= SMALL_CHUNK { request.stashed().await } else { request.fresh().await };
            match outcome {
                Ok(NewChunk { target, limited }) => {
                    self.unclaimed.push(target.chunk);
                    // The stash speaks for the destination that filled it, which will do for one small chunk.
                    self.unsure = first_segment <= SMALL_CHUNK && self.lease.is_none();
                    self.limited |= limited;
                    return Ok(target);
                }
                // Even after a full disk: once the master hears of that, it gives up trash or refuses us itself.
                Err(Error::TooFewServers { .. }) if may_improve && self.retry.again(PATIENCE).await => {
                    failed.clear()
                }
                Err(Error::TooFewServers { .. }) if self.met_full_disk => return Err(Error::ClusterFull),
                Err(error) => {
                    failed.clear();
                    return Err(error);
                }
            }
        }
    }

    async fn settle(&mut self, mut segment: Segment) -> Result<()> {
        let failure = match (&mut segment.answer).await.context("a write")? {
            Ok(()) => match self.commit(&segment).await {
                Err(sealed @ Error::ChunkSealed(_)) => sealed,
                outcome => return outcome,
            },
            Err(error) => error,
        };
        tracing::debug!(%failure, "resending into a new chunk");
        if let Some(node) = chain::culprit(&failure) {
            self.client.data().failed.add(node.clone());
        }
        self.met_full_disk |= matches!(&failure, Error::Replica { cause, .. } if **cause == Error::DiskFull);
        self.in_flight.push_front(segment);
        self.rewind();
        if self.retry.again(PATIENCE).await { Ok(()) } else { Err(failure) }
    }

    async fn commit(&mut self, segment: &Segment) -> Result<()> {
        let written = segment.target.written(segment.range.end);
        if let Some((lease, length)) = &mut self.lease {
            let chunk = written.chunk;
            let extend = Change::Extend { lease: *lease, offset: *length, written, producers: Vec::new() };
            self.session.batch(None, vec![extend]).await?;
            *length += segment.range.end - segment.range.start;
            self.unclaimed.retain(|unclaimed| *unclaimed != chunk);
        } else {
            self.written.pop_if(|last| last.chunk == written.chunk);
            self.written.push(written);
        }
        (self.retry, self.met_full_disk) = Default::default();
        Ok(())
    }

    /// Takes back every unanswered segment, and frees the chunks that got no further than that.
    fn rewind(&mut self) {
        let (mut unsent, mut chunks) = (Queue::default(), Vec::new());
        for segment in self.in_flight.drain(..) {
            chunks.extend((segment.range.start == 0).then_some(segment.target.chunk));
            segment.parts.into_iter().for_each(|part| unsent.push(part));
        }
        self.unsent.take(self.unsent.len()).into_iter().for_each(|part| unsent.push(part));
        (self.unsent, self.open) = (unsent, None);
        self.unclaimed.retain(|chunk| !chunks.contains(chunk));
        self.tidy(Change::Abandon { chunks });
    }

    /// Makes a change that the end of the session would make anyway, so its failure does not matter.
    fn tidy(&self, change: Change) {
        let session = self.session.clone();
        self.runtime.spawn(async move { drop(session.batch(None, vec![change]).await) });
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if let Some((lease, _)) = self.lease {
            self.tidy(Change::Release { lease, clean: false });
        }
        if !self.unclaimed.is_empty() {
            self.tidy(Change::Abandon { chunks: self.unclaimed.clone() });
        }
    }
}

async fn write(client: Client, target: Arc<Writable>, range: Range<u64>, parts: Vec<Bytes>) -> Result<()> {
    if range.start == 0 && range.end <= SMALL_CHUNK {
        return small::write(&client, &target, &Frame::new(0, parts)).await;
    }
    let body = frame::body(Frame::split(range.start, parts));
    chain::write(client.transport(), &target.chain, target.permit(), range, body).await
}
