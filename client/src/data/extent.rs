//! Reading a range of one extent from whichever replica can supply it.
//!
//! Each frame is a race. The replica that supplied the last one starts alone; another joins whenever one fails or all
//! are slow, and the first with checked bytes wins. If none can, the master is asked where the replicas are now, and
//! reading goes on a block at a time, so that copies which are damaged in different places still add up to a whole.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use proto::chunk::Located;
use proto::frame::{BLOCK, MAX_FRAME};
use proto::master::{Locate, ReportDamage};
use proto::rpc::within;
use proto::{Error, Result, Server, units};
use tokio::time::sleep;

use super::local::LocalFile;
use super::rank::rank;
use super::retry::Retry;
use super::source::{Read, Source};
use crate::Client;

/// The wait for a frame after which another replica is asked too. Several seeks of a busy disk.
const HEDGE_AFTER: Duration = Duration::from_millis(200);
/// The wait for a frame after which a replica has failed.
const FRAME_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for a replica to come back when none is in reach: a restart and a few heartbeats.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct ExtentReader {
    client: Client,
    /// Replicas are in the order in which to try them.
    located: Located,
    /// What is left to read.
    range: Range<u64>,
    /// Open on the first replica.
    source: Source,
    is_worth_opening: bool,
    block_by_block_until: u64,
}

type Failures = Vec<(Arc<Server>, Error)>;

impl ExtentReader {
    pub fn new(client: Client, located: Located, range: Range<u64>, is_worth_opening: bool) -> Self {
        let mut reader = Self {
            client,
            located,
            range,
            source: Source::Closed,
            is_worth_opening,
            block_by_block_until: 0,
        };
        reader.rank_replicas();
        reader
    }

    /// Starts from a file that an earlier reader opened.
    pub fn resume(&mut self, file: Arc<LocalFile>) {
        self.prefer(file.server.clone());
        self.source = Source::Local(file);
    }

    pub fn located(&self) -> &Located {
        &self.located
    }

    pub fn local_file(&self) -> Option<&Arc<LocalFile>> {
        if let Source::Local(file) = &self.source { Some(file) } else { None }
    }

    pub fn is_done(&self) -> bool {
        self.range.is_empty()
    }

    /// Fills the start of `buffer` if that can be done at once, with no copy in between.
    pub fn read_into(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let read = self.local_file()?.read_into(&self.range, buffer)?;
        self.range.start += read as u64;
        Some(read)
    }

    /// The next bytes, of which the caller can use `wanted` at once. Safe to cancel.
    pub async fn next(&mut self, wanted: usize) -> Result<Vec<Bytes>> {
        let mut retry = Retry::default();
        if self.located.replicas.is_empty() || self.located.extent.grant.expires <= units::now() {
            self.relocate().await?;
        }
        loop {
            let failures = match self.race(wanted).await {
                Ok(parts) => {
                    self.range.start += parts.iter().map(|part| part.len() as u64).sum::<u64>();
                    return Ok(parts);
                }
                Err(failures) => failures,
            };
            let may_return = failures.is_empty() || failures.iter().any(|(_, error)| error.is_transient());
            if (retry.has_begun() && !may_return) || !retry.again(PATIENCE).await {
                return Err(self.unreadable(&failures));
            }
            self.block_by_block_until = self.range.start + MAX_FRAME as u64;
            self.relocate().await?;
        }
    }

    async fn race(&mut self, wanted: usize) -> Result<Vec<Bytes>, Failures> {
        let mut range = self.range.clone();
        if range.start < self.block_by_block_until {
            range.end = range.end.min((range.start + 1).next_multiple_of(BLOCK));
        }
        let (client, extent) = (self.client.clone(), self.located.extent);
        let read = &Read { client: &client, extent, range, wanted, is_worth_opening: self.is_worth_opening };
        let attempt = |server: Arc<Server>, source| async move {
            let outcome = within(FRAME_TIMEOUT, &server.address, read.first_bytes(&server, source)).await;
            (server, outcome)
        };

        let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
        let mut untried = self.located.replicas.clone().into_iter();
        let mut started = 0;
        loop {
            if let Some(server) = untried.next() {
                running.push(attempt(server, std::mem::replace(&mut self.source, Source::Closed)));
                started += 1;
            }
            let (server, outcome) = tokio::select! {
                biased;
                finished = running.next() => match finished {
                    Some(finished) => finished,
                    None => return Err(failures),
                },
                () = sleep(HEDGE_AFTER), if untried.len() > 0 => continue,
            };
            match outcome {
                Ok((parts, source)) => {
                    let overtaken =
                        self.located.replicas[..started].iter().take_while(|other| **other != server);
                    overtaken.for_each(|loser| client.data().slow.add(loser.node.clone()));
                    self.prefer(server);
                    self.source = source;
                    return Ok(parts);
                }
                Err(error) => {
                    self.report(&server, &error);
                    failures.push((server, error));
                }
            }
        }
    }

    fn prefer(&mut self, server: Arc<Server>) {
        self.located.replicas.retain(|other| *other != server);
        self.located.replicas.insert(0, server);
    }

    fn rank_replicas(&mut self) {
        rank(&self.client, self.located.extent.chunk, &mut self.located.replicas);
    }

    async fn relocate(&mut self) -> Result<()> {
        let extent = self.located.extent;
        let found = self.client.master().call(&Locate(vec![extent])).await?.pop().flatten();
        let known =
            std::mem::replace(&mut self.located, found.ok_or(Error::ChunkFreed(extent.chunk))?).replicas;
        self.source = Source::Closed;
        self.rank_replicas();
        // The master leaves out replicas that it knows to be damaged, but their other blocks may be needed.
        let replicas = &mut self.located.replicas;
        let dropped = known.into_iter().filter(|old| replicas.iter().all(|new| new.node != old.node));
        replicas.extend(dropped.collect::<Vec<_>>());
        Ok(())
    }

    /// A chunkserver finds damage in what it sends, but cannot know what a local read met.
    fn report(&self, server: &Server, error: &Error) {
        tracing::debug!(node = &*server.node, %error, "a read moves to another replica");
        if matches!(error, Error::Damaged { .. } | Error::Io { .. }) {
            let report = ReportDamage { chunk: self.located.extent.chunk, node: server.node.clone() };
            let master = self.client.master().clone();
            tokio::spawn(async move { drop(master.call(&report).await) });
        }
    }

    fn unreadable(&self, failures: &Failures) -> Error {
        let answers: Vec<_> =
            failures.iter().map(|(server, error)| format!("{}: {error}", server.node)).collect();
        let answers =
            if answers.is_empty() { "no live chunkserver holds it".to_owned() } else { answers.join("; ") };
        Error::Unreadable { chunk: self.located.extent.chunk, answers }
    }
}
