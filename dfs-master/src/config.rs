//! A master's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use proto::units::{KIB, MIB};
use proto::{Address, Error, NodeName, Result};

/// Lets the tables hold a chunk's length in 32 bits.
pub(crate) const MAX_CHUNK_SIZE: u32 = 1 << 30;
/// One checksummed block.
const MIN_CHUNK_SIZE: u64 = 64 * KIB;

#[derive(Clone, Debug)]
pub struct Config {
    pub chunk_size: u64,
    /// For files that ask for no other.
    pub replication: u8,
    /// How long a chunkserver may be away before its chunks are copied again.
    pub repair_after: Duration,
    pub trash_lifetime: Duration,
    /// Bytes that the metadata may grow to. Past it, nothing new is created.
    pub metadata_memory: u64,
    /// How often the snapshot and the log are read back and checked.
    pub scrub_every: Duration,
    /// Authorities that `hdfs://NAME/…` may use for this cluster.
    pub names: Vec<String>,
    /// Creates a file system if the directory holds none. Without it, a master with an empty directory
    /// waits to join the group of the masters that its host names.
    pub found: bool,
    /// Where masters listen now, by node name. Overrides the addresses with which they joined.
    pub addresses: BTreeMap<NodeName, Address>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            chunk_size: 64 * MIB,
            replication: 3,
            repair_after: Duration::from_secs(10 * 60),
            trash_lifetime: Duration::from_secs(24 * 60 * 60),
            metadata_memory: u64::MAX,
            scrub_every: Duration::from_secs(60 * 60),
            names: Vec::new(),
            found: false,
            addresses: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        if !(MIN_CHUNK_SIZE..=MAX_CHUNK_SIZE.into()).contains(&self.chunk_size) {
            return Err(Error::invalid(format!("chunk size {}", self.chunk_size), "expected 64K to 1G"));
        }
        crate::fs::check_replication(self.replication).map(drop)
    }
}
