//! One replica, open for reading by whichever way suits the read.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use proto::chunk::{Extent, SMALL_CHUNK};
use proto::fetch::Fetch;
use proto::{Result, Server};

use super::local::{self, LocalFile};
use super::small::SmallRead;
use crate::Client;

pub enum Source {
    Closed,
    Local(Arc<LocalFile>),
    Remote(Box<Fetch>),
}

/// What is wanted of a replica.
pub struct Read<'a> {
    pub client: &'a Client,
    pub extent: Extent,
    pub range: Range<u64>,
    /// Bytes that the caller can use at once.
    pub wanted: usize,
    /// Whether enough will be read to repay the cost of getting a descriptor.
    pub is_worth_opening: bool,
}

impl Read<'_> {
    /// The first checked bytes of the range, and the source at the point after them.
    pub async fn first_bytes(&self, server: &Arc<Server>, source: Source) -> Result<(Vec<Bytes>, Source)> {
        let transport = self.client.transport();
        let is_small = self.extent.length <= SMALL_CHUNK;
        let source = match source {
            Source::Closed if is_small && self.range == (0..self.extent.length) => {
                let read = self.client.data().small_reads.run(transport, server, SmallRead(self.extent));
                match read.await {
                    Ok(frame) => return Ok((frame.into_parts(), Source::Closed)),
                    Err(error) if error.is_transient() => return Err(error),
                    // A shared request gives no reasons, and one of its own will.
                    Err(_) => Source::Closed,
                }
            }
            Source::Closed if !is_small && self.is_worth_opening && local::is_here(self.client, server) => {
                LocalFile::open(self.client, server, self.extent).await?.map_or(Source::Closed, Source::Local)
            }
            other => other,
        };
        let fetch = match source {
            Source::Local(file) => {
                return Ok((file.read(&self.range, self.wanted).await?.into_parts(), Source::Local(file)));
            }
            Source::Remote(fetch) => fetch,
            Source::Closed => {
                Fetch::open(transport, &server.address, self.extent, self.range.clone()).await?
            }
        };
        let (frame, rest) = fetch.next().await?;
        Ok((frame.into_parts(), rest.map_or(Source::Closed, Source::Remote)))
    }
}
