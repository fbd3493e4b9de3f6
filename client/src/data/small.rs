//! Small chunks, many to a request.
//!
//! They go from the client to each replica directly, not through a chain: their cost is in round trips and syncs
//! rather than bytes, and chunks with different chains can then share a request.

use futures_util::future::try_join_all;
use proto::chain::blame;
use proto::chunk::{Extent, Permit, Writable, WriteSmall};
use proto::frame::{self, Frame};
use proto::rpc::Transport;
use proto::{Address, Result, fetch};

use super::lanes::Errand;
use crate::Client;

pub struct SmallRead(pub Extent);

pub struct SmallWrite(Permit, Frame);

impl Errand for SmallRead {
    type Reply = Frame;

    fn bytes(&self) -> u64 {
        self.0.length
    }

    async fn send(transport: &Transport, to: &Address, reads: Vec<Self>) -> Result<Vec<Result<Frame>>> {
        fetch::small(transport, to, reads.into_iter().map(|read| read.0).collect()).await
    }
}

impl Errand for SmallWrite {
    type Reply = ();

    fn bytes(&self) -> u64 {
        self.1.len()
    }

    async fn send(transport: &Transport, to: &Address, writes: Vec<Self>) -> Result<Vec<Result<()>>> {
        let (permits, frames) = writes.into_iter().map(|write| (write.0, write.1)).unzip();
        transport.upload(to, &WriteSmall(permits), frame::body(frames)).await
    }
}

/// Stores a new chunk, all of which is `frame`, on every server of its chain.
pub async fn write(client: &Client, target: &Writable, frame: &Frame) -> Result<()> {
    let to_each = target.chain.iter().map(|server| async {
        let write = SmallWrite(target.permit(), frame.clone());
        client
            .data()
            .small_writes
            .run(client.transport(), server, write)
            .await
            .map_err(|error| blame(server, error))
    });
    try_join_all(to_each).await.map(drop)
}
