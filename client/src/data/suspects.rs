//! A short memory of servers that gave trouble, which bridges the time until the master notices.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use proto::NodeName;
use tokio::time::Instant;

/// Longer than the master takes to notice a silent or full server.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Suspects(Mutex<BTreeMap<NodeName, Instant>>);

impl Suspects {
    pub fn add(&self, node: NodeName) {
        self.0.lock().insert(node, Instant::now());
    }

    pub fn list(&self) -> Vec<NodeName> {
        let mut suspects = self.0.lock();
        suspects.retain(|_, since| since.elapsed() < MEMORY);
        suspects.keys().cloned().collect()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
