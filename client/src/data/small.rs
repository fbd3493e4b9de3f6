//! Small chunks, many to a request.
//!
//! They go from the client to each replica directly, not through a chain: their cost is in round trips and syncs
//! rather than bytes, and chunks with different chains can then share a request.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use proto::chain::{PATIENCE, blame, watch};
use proto::chunk::{Extent, MAX_SMALL_CHUNKS, Permit, Writable, WriteSmall};
use proto::frame::{self, Frame};
use proto::rpc::Transport;
use proto::{Address, Result, Server, fetch};

use crate::Client;
use crate::lanes::{Errand, Lanes};

type Route = (Transport, Arc<Server>);

/// The lanes to each chunkserver.
pub struct ByServer<E: Errand>(Mutex<HashMap<Address, Arc<Lanes<E>>>>);

impl<E: Errand> Default for ByServer<E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<E: Errand<Route = Route>> ByServer<E> {
    pub async fn run(&self, transport: &Transport, server: &Arc<Server>, errand: E) -> Result<E::Reply> {
        let open = || Lanes::new((transport.clone(), server.clone()));
        let lanes = self.0.lock().entry(server.address.clone()).or_insert_with(open).clone();
        lanes.run(errand).await
    }
}

pub struct SmallRead(pub Extent);

pub struct SmallWrite(Permit, Frame);

impl Errand for SmallRead {
    type Route = Route;
    type Reply = Frame;

    const MOST: usize = MAX_SMALL_CHUNKS;

    fn bytes(&self) -> u64 {
        self.0.length
    }

    async fn send((transport, server): &Route, reads: Vec<Self>) -> Result<Vec<Result<Frame>>> {
        let extents = reads.into_iter().map(|read| read.0).collect();
        watch(transport, server, PATIENCE, fetch::small(transport, &server.address, extents)).await
    }
}

impl Errand for SmallWrite {
    type Route = Route;
    type Reply = ();

    const MOST: usize = MAX_SMALL_CHUNKS;

    fn bytes(&self) -> u64 {
        self.1.len()
    }

    async fn send((transport, server): &Route, writes: Vec<Self>) -> Result<Vec<Result<()>>> {
        let (permits, frames) = writes.into_iter().map(|write| (write.0, write.1)).unzip();
        let request = WriteSmall(permits);
        watch(transport, server, PATIENCE, transport.upload(&server.address, &request, frame::body(frames)))
            .await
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
