//! What a chunkserver's handlers and background tasks share.

use std::sync::Arc;

use proto::auth::{Grant, Scope};
use proto::{Error, Host, Result, blocking, units};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc, oneshot};

use crate::heartbeat::Reports;
use crate::metrics::Traffic;
use crate::records::Holders;
use crate::share;
use crate::store::Store;
use crate::write::SmallWrite;

/// Writes and copies under way, each of which may hold a few MiB.
const MAX_WRITES: usize = 1024;

/// Runs work that waits for a disk, at a time of its own choosing. A simulation gives one in place of threads.
pub type Spawner = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub struct Node {
    pub host: Host,
    pub store: Store,
    pub reports: Reports,
    pub holders: Holders,
    pub traffic: Traffic,
    pub small_writes: mpsc::Sender<SmallWrite>,
    /// Wakes segments that wait for the one before them.
    pub segment_committed: Notify,
    /// Where readers on this machine get descriptors.
    pub socket_name: String,
    writes: Semaphore,
    spawner: Option<Spawner>,
}

impl Node {
    pub fn new(
        host: Host,
        store: Store,
        small_writes: mpsc::Sender<SmallWrite>,
        spawner: Option<Spawner>,
    ) -> Self {
        Self {
            host,
            store,
            reports: Reports::default(),
            holders: Holders::default(),
            traffic: Traffic::default(),
            small_writes,
            segment_committed: Notify::new(),
            socket_name: share::socket_name(),
            writes: Semaphore::new(MAX_WRITES),
            spawner,
        }
    }

    pub fn check(&self, grant: &Grant, scope: Scope<'_>) -> Result<()> {
        self.host.secret.check(grant, scope, units::now())
    }

    pub fn begin_write(&self) -> Result<SemaphorePermit<'_>> {
        self.writes
            .try_acquire()
            .map_err(|_| Error::Busy { reason: format!("{MAX_WRITES} writes are under way") })
    }

    pub fn load(&self) -> u32 {
        (MAX_WRITES - self.writes.available_permits()) as u32
    }

    /// Uses the store on a thread that may wait for a disk.
    pub async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let node = self.clone();
        let Some(spawn) = &self.spawner else { return blocking(move || work(&node.store)).await };
        let (done, result) = oneshot::channel();
        spawn(Box::new(move || drop(done.send(work(&node.store)))));
        result.await.expect("a spawner runs what it is given")
    }
}
