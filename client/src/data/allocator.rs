//! Getting new chunks from the master. Small ones come from a stash, so that a small file costs one round trip.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proto::chunk::Writable;
use proto::namespace::{Change, Outcome};
use proto::{Error, NodeName, Result, SessionId};
use tokio::sync::Mutex;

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
    refill: u32,
    expires: Instant,
}

/// What a writer wants of a new chunk.
pub struct Request<'a> {
    pub client: &'a Client,
    pub session: &'a Session,
    pub replication: u8,
    pub avoid: Vec<NodeName>,
}

impl Request<'_> {
    /// A chunk placed just now.
    pub async fn fresh(self) -> Result<Writable> {
        self.allocate(1, Vec::new()).await?.pop().ok_or_else(no_chunks)
    }

    pub async fn stashed(self) -> Result<Writable> {
        let mut shelves = self.client.data().stash.0.lock().await;
        let shelf = shelves.remove(&self.replication).filter(|shelf| shelf.session == self.session.id());
        let mut shelf = match shelf {
            Some(shelf) if self.can_use(&shelf) => shelf,
            old => self.refill(old).await?,
        };
        let chunk = shelf.chunks.pop().ok_or_else(no_chunks);
        shelves.insert(self.replication, shelf);
        chunk
    }

    fn can_use(&self, shelf: &Shelf) -> bool {
        let suits = |chunk: &Writable| chunk.chain.iter().all(|server| !self.avoid.contains(&server.node));
        Instant::now() < shelf.expires && shelf.chunks.last().is_some_and(suits)
    }

    async fn refill(&self, old: Option<Shelf>) -> Result<Shelf> {
        let (last_refill, unused) = old.map_or((0, Vec::new()), |shelf| (shelf.refill, shelf.chunks));
        let refill = ((last_refill - unused.len() as u32) * GROWTH).clamp(1, MAX_REFILL);
        let mut chunks = self.allocate(refill, unused).await?;
        chunks.reverse();
        let is_short = |chunk: &Writable| chunk.chain.len() < self.replication.into();
        let life = if chunks.iter().any(is_short) { SHORT_CHAIN_LIFE } else { SHELF_LIFE };
        Ok(Shelf { session: self.session.id(), chunks, refill, expires: Instant::now() + life })
    }

    async fn allocate(&self, count: u32, unused: Vec<Writable>) -> Result<Vec<Writable>> {
        let (replication, near, avoid) = (self.replication, self.client.node().cloned(), self.avoid.clone());
        let changes = vec![
            Change::Abandon { chunks: unused.iter().map(|unused| unused.chunk).collect() },
            Change::Allocate { count, replication, near, avoid },
        ];
        match self.session.batch(None, changes).await?.pop() {
            Some(Outcome::Allocated(chunks)) if chunks.len() <= count as usize => Ok(chunks),
            _ => Err(no_chunks()),
        }
    }
}

fn no_chunks() -> Error {
    Error::invalid("reply from the master", "it does not have the chunks asked for")
}
