//! The chunkserver's Prometheus counters. Space and replica health come from the master, which sees all servers.

use prometheus_client::metrics::counter::Counter;

use crate::node::Node;

/// Bytes since the server started.
#[derive(Default)]
pub struct Traffic {
    pub written: Counter,
    pub sent: Counter,
    pub copied: Counter,
    pub verified: Counter,
}

pub fn register(node: &Node) {
    let Traffic { written, sent, copied, verified } = &node.traffic;
    let mut registry = proto::metrics::REGISTRY.lock();
    registry.register("chunk_written_bytes", "Bytes stored for writers", written.clone());
    registry.register("chunk_sent_bytes", "Bytes sent to readers over the network", sent.clone());
    registry.register("chunk_copied_bytes", "Bytes fetched for repair", copied.clone());
    registry.register("chunk_verified_bytes", "Bytes read back and found sound", verified.clone());
}
