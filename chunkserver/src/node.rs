//! What a chunkserver's handlers and background tasks share.

use std::sync::Arc;

use proto::auth::{Grant, Scope};
use proto::{Error, Host, Result, blocking, units};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc};

use crate::heartbeat::Reports;
use crate::metrics::Traffic;
use crate::records::Holders;
use crate::store::Store;
use crate::write::SmallWrite;

/// Writes and copies under way, each of which may hold a few MiB.
const MAX_WRITES: usize = 1024;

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
}

impl Node {
    pub fn new(
        host: Host,
        store: Store,
        small_writes: mpsc::Sender<SmallWrite>,
        socket_name: String,
    ) -> Self {
        let (reports, holders, traffic, segment_committed) = Default::default();
        let writes = Semaphore::new(MAX_WRITES);
        Self { host, store, reports, holders, traffic, small_writes, segment_committed, socket_name, writes }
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
        blocking(move || work(&node.store)).await
    }
}
