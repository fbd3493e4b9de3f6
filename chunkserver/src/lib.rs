//! Quern's chunkserver: it keeps replicas on its disks, passes writes down the chain, serves reads, and does what the
//! leading master orders. The [`store`] holds the bytes, and the rest is the asynchronous shell around it.

mod heartbeat;
mod metrics;
mod node;
mod orders;
mod read;
mod records;
mod repair;
mod reporter;
mod scrub;
mod server;
mod share;
pub mod store;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use proto::rpc::Listener;
use proto::units::{GIB, MIB};
use proto::{Host, Result, blocking};

pub use self::node::Spawner;
use self::reporter::Reporter;
pub use self::server::Chunkserver;
use self::store::{Directory, Disk, Limits, Store};

#[derive(Clone, Debug)]
pub struct Config {
    /// A directory on each disk. With none, chunks go inside the server's own directory.
    pub disks: Vec<PathBuf>,
    /// Bytes to leave free on each disk, up to a quarter of it.
    pub reserved: u64,
    /// The most bytes to store on each disk.
    pub capacity: Option<u64>,
    /// Bytes a second that this server fetches for repair.
    pub repair_rate: u64,
    /// The time in which every replica is read back once.
    pub scrub_every: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let scrub_every = Duration::from_secs(7 * 24 * 3600);
        Self { disks: Vec::new(), reserved: GIB, capacity: None, repair_rate: 200 * MIB, scrub_every }
    }
}

/// Runs a chunkserver until `host.shutdown` is cancelled.
pub async fn serve(host: Host, listener: Listener, config: Config) -> Result<()> {
    let paths = if config.disks.is_empty() { vec![host.dir.join("chunks")] } else { config.disks.clone() };
    let limits = Limits { reserved: config.reserved, capacity: config.capacity };
    let store = blocking(move || {
        let disks = paths.into_iter().map(|path| Ok(Arc::new(Directory::claim(path)?) as Arc<dyn Disk>));
        Store::open(disks.collect::<Result<_>>()?, limits)
    });
    let mut server = Chunkserver::start(host, store.await?, &config, None);
    let node = server.node.clone();
    metrics::register(&node);
    server.background.spawn(share::serve(node.clone(), share::bind(&node.socket_name)?));

    let shutdown = &node.host.shutdown;
    let serving =
        async { listener.serve(server.routes(), shutdown).await.inspect_err(|_| shutdown.cancel()) };
    tokio::join!(serving, server.send_heartbeats()).0
}
