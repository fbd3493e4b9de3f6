//! A running chunkserver, less its sockets.

use std::sync::Arc;

use axum::Router;
use proto::Host;
use proto::chunk::Ping;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::node::{Node, Spawner};
use crate::orders::{self, Orders};
use crate::store::Store;
use crate::{Config, heartbeat, read, records, scrub, share, write};

/// Its background work ends when it is dropped.
pub struct Chunkserver {
    pub(crate) node: Arc<Node>,
    pub(crate) background: JoinSet<()>,
    orders: mpsc::Sender<Orders>,
}

impl Chunkserver {
    /// With no `spawner`, disks are waited for on tokio's blocking threads.
    pub fn start(host: Host, store: Store, config: &Config, spawner: Option<Spawner>) -> Self {
        let (small_writes, small_queue) = write::small_queue();
        let node = Arc::new(Node::new(host, store, small_writes, spawner));
        let (orders, order_queue) = mpsc::channel(orders::MAX_QUEUED);
        let mut background = JoinSet::new();
        for _ in 0..config.disks.len().max(1) {
            background.spawn(write::commit_small(node.clone(), small_queue.clone()));
        }
        background.spawn(orders::carry_out(node.clone(), order_queue, config.repair_rate));
        background.spawn(scrub::run(node.clone(), config.scrub_every));
        Self { node, background, orders }
    }

    pub fn store(&self) -> &Store {
        &self.node.store
    }

    pub fn routes(&self) -> Router {
        (self.node.host.routes(self.node.clone()))
            .call(|_, _, Ping| async { Ok(()) })
            .upload(write::segment)
            .upload(write::small)
            .upload(records::append)
            .call(records::release)
            .download(read::range)
            .download(read::small)
            .call(share::describe)
            .into()
    }

    /// Ends once the host is shutting down and the masters have been told.
    pub fn send_heartbeats(&self) -> impl Future<Output = ()> + use<> {
        heartbeat::run(self.node.clone(), self.orders.clone())
    }
}
