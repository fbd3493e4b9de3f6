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
mod share;
pub mod store;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use proto::chunk::Ping;
use proto::rpc::Listener;
use proto::units::{GIB, MIB};
use proto::{Host, Result, blocking};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::node::Node;
pub use self::reporter::Reporter;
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
    let paths = if config.disks.is_empty() { vec![host.dir.join("chunks")] } else { config.disks };
    let (disk_count, limits) = (paths.len(), Limits { reserved: config.reserved, capacity: config.capacity });
    let store = blocking(move || {
        let disks = paths.into_iter().map(|path| Ok(Arc::new(Directory::claim(path)?) as Arc<dyn Disk>));
        Store::open(disks.collect::<Result<_>>()?, limits)
    });
    let (small_writes, small_queue) = write::small_queue();
    let (socket_name, socket) = share::bind()?;
    let node = Arc::new(Node::new(host, store.await?, small_writes, socket_name));
    metrics::register(&node);

    let (orders, order_queue) = mpsc::channel(orders::MAX_QUEUED);
    let mut background = JoinSet::new();
    for _ in 0..disk_count {
        background.spawn(write::commit_small(node.clone(), small_queue.clone()));
    }
    background.spawn(share::serve(node.clone(), socket));
    background.spawn(orders::carry_out(node.clone(), order_queue, config.repair_rate));
    background.spawn(scrub::run(node.clone(), config.scrub_every));

    let routes = (node.host.routes(node.clone()))
        .call(|_, _, Ping| async { Ok(()) })
        .upload(write::segment)
        .upload(write::small)
        .upload(records::append)
        .call(records::release)
        .download(read::range)
        .download(read::small)
        .call(share::describe);
    let shutdown = &node.host.shutdown;
    let serving = async { listener.serve(routes, shutdown).await.inspect_err(|_| shutdown.cancel()) };
    tokio::join!(serving, heartbeat::run(node.clone(), orders)).0
}
