//! Copying a replica from other servers, within a rate limit.
//!
//! A copy goes on from where it got to when a source fails. If no source can supply the next frame, they are asked
//! for a single block, so that replicas which are damaged in different places still add up to a whole one.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use proto::chunk::Extent;
use proto::fetch::Fetch;
use proto::frame::{BLOCK, Frame};
use proto::{Error, Pace, Result, Server, chain, units};
use tokio::sync::Semaphore;

use crate::node::Node;
use crate::store::SmallChunk;

/// Large copies at once: enough to fetch one while another syncs.
const LARGE_AT_ONCE: usize = 3;
const SMALL_AT_ONCE: usize = 16;
/// Small copies under one sync.
const SMALL_GROUP: usize = 64;

pub struct Copy {
    pub extent: Extent,
    pub sources: Vec<Arc<Server>>,
}

pub struct Repairer {
    node: Arc<Node>,
    turns: Semaphore,
    pace: Pace,
}

/// A copy under way.
struct Copying<'a> {
    repairer: &'a Repairer,
    copy: Copy,
    offset: u64,
    /// From the first source.
    open: Option<Box<Fetch>>,
}

impl Repairer {
    pub fn new(node: Arc<Node>, rate: u64) -> Self {
        Self { node, turns: Semaphore::new(LARGE_AT_ONCE), pace: Pace::new(rate) }
    }

    pub async fn copy_large(&self, copy: Copy) {
        let _turn = self.turns.acquire().await;
        let Extent { chunk, length, .. } = copy.extent;
        let copied = async {
            let _load = self.node.begin_write()?;
            let mut copying = self.begin(copy);
            let mut draft = self.node.on_disk(move |store| store.draft(chunk, length)).await?;
            while let Some(frame) = copying.next().await? {
                draft = self.node.on_disk(move |_| draft.write(&frame).map(|()| draft)).await?;
            }
            self.node.on_disk(move |store| store.install(draft)).await
        };
        complain(copied.await);
    }

    pub async fn copy_small(&self, copies: Vec<Copy>) {
        let _turn = self.turns.acquire().await;
        let fetched =
            stream::iter(copies).map(|copy| self.begin(copy).whole()).buffer_unordered(SMALL_AT_ONCE);
        let mut groups = fetched.chunks(SMALL_GROUP);
        while let Some(group) = groups.next().await {
            let chunks: Vec<_> = group.into_iter().filter_map(complain).collect();
            complain(self.node.on_disk(move |store| store.install_small(&chunks)).await);
        }
    }

    fn begin(&self, mut copy: Copy) -> Copying<'_> {
        // The sound blocks of a damaged replica here may be the last ones.
        if self.node.store.require(copy.extent.chunk, copy.extent.length).is_ok() {
            copy.sources.push(Arc::new(self.node.host.server.clone()));
        }
        Copying { repairer: self, copy, offset: 0, open: None }
    }
}

fn complain<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::warn!(%error, "a copy failed; the master will order another")).ok()
}

impl Copying<'_> {
    async fn whole(mut self) -> Result<SmallChunk> {
        let mut whole = Frame::default();
        while let Some(frame) = self.next().await? {
            whole.extend(frame);
        }
        Ok(SmallChunk { chunk: self.copy.extent.chunk, version: 0, frame: whole })
    }

    async fn next(&mut self) -> Result<Option<Frame>> {
        let Extent { chunk, length, .. } = self.copy.extent;
        if self.offset == length {
            return Ok(None);
        }
        let mut answers = Vec::new();
        for end in [length, length.min(self.offset + BLOCK)] {
            answers.clear();
            for _ in 0..self.copy.sources.len() {
                let (source, transport) = (self.copy.sources[0].clone(), &self.repairer.node.host.transport);
                match chain::watch(transport, &source, chain::PATIENCE, self.read(&source, end)).await {
                    Ok(frame) => {
                        self.offset += frame.len();
                        self.repairer.node.traffic.copied.inc_by(frame.len());
                        self.repairer.pace.pay_for(frame.len()).await;
                        return Ok(Some(frame));
                    }
                    Err(error) => answers.push(format!("{}: {error}", source.node)),
                }
                self.copy.sources.rotate_left(1);
            }
        }
        Err(Error::Unreadable { chunk, answers: answers.join("; ") })
    }

    async fn read(&mut self, source: &Server, end: u64) -> Result<Frame> {
        let fetch = match self.open.take() {
            Some(open) => open,
            None => {
                // The order may have waited for longer than its grant lasts.
                let (host, ordered) = (&self.repairer.node.host, self.copy.extent);
                let extent = Extent { grant: host.secret.grant(ordered.scope(), units::now()), ..ordered };
                Fetch::open(&host.transport, &source.address, extent, self.offset..end).await?
            }
        };
        let (frame, rest) = fetch.next().await?;
        self.open = rest;
        Ok(frame)
    }
}
