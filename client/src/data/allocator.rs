//! Getting new chunks from the master. Small ones come from a stash, so that a small file costs one round trip.

use std::collections::BTreeMap;
use std::time::Duration;

use proto::chunk::Writable;
use proto::namespace::{Change, Destination, Outcome};
use proto::{Error, NodeName, Result, SessionId};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Client, Session};

/// Each refill is this many times the last, so a client that writes one file asks for one chunk.
const GROWTH: u32 = 4;
const MAX_REFILL: u32 = 1024;
/// How long a stashed chunk's placement is trusted.
const SHELF_LIFE: Duration = Duration::from_secs(60);
/// The same for a chain that lacks a server, which may soon be back.
const SHORT_CHAIN_LIFE: Duration = Duration::from_secs(1);

/// Unused chunks, by replication.
#[derive(Default)]
pub struct Stash(Mutex<BTreeMap<u8, Shelf>>);

struct Shelf {
    session: SessionId,
    chunks: Vec<Writable>,
    /// As the master said of the destination for which the shelf was filled. A client's small files seldom lie under
    /// different quotas, and each is checked against its own when it is published.
    limited: bool,
    refill: u32,
    expires: Instant,
}

/// What a writer wants of a new chunk.
pub struct Request<'a> {
    pub client: &'a Client,
    pub session: &'a Session,
    pub destination: &'a Destination,
    pub replication: u8,
    pub avoid: Vec<NodeName>,
}

pub struct NewChunk {
    pub target: Writable,
    /// Whether a quota applies, so that room must be reserved for its bytes.
    pub limited: bool,
}

impl Request<'_> {
    /// A chunk placed just now.
    pub async fn fresh(self) -> Result<NewChunk> {
        let (mut chunks, limited) = self.allocate(1, Vec::new()).await?;
        Ok(NewChunk { target: chunks.pop().ok_or_else(no_chunks)?, limited })
    }

    pub async fn stashed(self) -> Result<NewChunk> {
        let mut shelves = self.client.data().stash.0.lock().await;
        let shelf = shelves.remove(&self.replication).filter(|shelf| shelf.session == self.session.id());
        let mut shelf = match shelf {
            Some(shelf) if self.can_use(&shelf) => shelf,
            old => self.refill(old).await?,
        };
        let chunk = shelf.chunks.pop().map(|target| NewChunk { target, limited: shelf.limited });
        shelves.insert(self.replication, shelf);
        chunk.ok_or_else(no_chunks)
    }

    fn can_use(&self, shelf: &Shelf) -> bool {
        let suits = |chunk: &Writable| chunk.chain.iter().all(|server| !self.avoid.contains(&server.node));
        // A step of the clock can end a grant long before its time on the shelf.
        let is_granted = |chunk: &Writable| chunk.grant.expires > proto::units::now();
        Instant::now() < shelf.expires
            && shelf.chunks.last().is_some_and(|chunk| suits(chunk) && is_granted(chunk))
    }

    async fn refill(&self, old: Option<Shelf>) -> Result<Shelf> {
        let (last_refill, unused) = old.map_or((0, Vec::new()), |shelf| (shelf.refill, shelf.chunks));
        let refill = ((last_refill - unused.len() as u32) * GROWTH).clamp(1, MAX_REFILL);
        let (mut chunks, limited) = self.allocate(refill, unused).await?;
        chunks.reverse();
        let is_short = |chunk: &Writable| chunk.chain.len() < self.replication.into();
        let life = if chunks.iter().any(is_short) { SHORT_CHAIN_LIFE } else { SHELF_LIFE };
        Ok(Shelf { session: self.session.id(), chunks, limited, refill, expires: Instant::now() + life })
    }

    async fn allocate(&self, count: u32, unused: Vec<Writable>) -> Result<(Vec<Writable>, bool)> {
        let (replication, near, avoid) = (self.replication, self.client.node().cloned(), self.avoid.clone());
        let changes = vec![
            Change::Abandon { chunks: unused.iter().map(|unused| unused.chunk).collect() },
            Change::Allocate { count, replication, near, avoid },
            Change::MakeRoom { destination: self.destination.clone(), bytes: 0 },
        ];
        match <[Outcome; 3]>::try_from(self.session.batch(None, changes).await?) {
            Ok([_, Outcome::Allocated(chunks), Outcome::Room { limited }])
                if chunks.len() <= count as usize =>
            {
                Ok((chunks, limited))
            }
            _ => Err(no_chunks()),
        }
    }
}

fn no_chunks() -> Error {
    Error::invalid("reply from the master", "it does not have the chunks asked for")
}
