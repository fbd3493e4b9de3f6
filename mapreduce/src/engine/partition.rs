//! Which reducer a record goes to.

use std::rc::Rc;

use super::buffer::Unindexed;

/// How a job divides its records among the reducers.
pub enum Partitioning {
    /// By a hash of the key.
    Hash,
    /// By ranges of keys, chosen from a sample of the map output, so that the parts are in order.
    Ranges,
    /// By the job's own rule.
    Custom(Box<dyn Partitioner>),
}

/// A job's own rule for dividing records.
pub trait Partitioner {
    /// The partition of a record, below `partitions`.
    fn partition(&self, key: &[u8], value: &[u8], partitions: u32) -> u32;

    /// Indexes a batch of records, so that [`Partitioner::partition`] is compiled into the loop.
    #[doc(hidden)]
    fn index(&self, batch: Unindexed<'_>, partitions: u32) -> Result<(), BadPartition> {
        batch.index(partitions, |key, value| self.partition(key, value, partitions))
    }
}

/// A partitioner named a reducer that the job does not have.
#[derive(Debug, thiserror::Error)]
#[error("the partitioner chose partition {chosen}, but the job has only {partitions}")]
pub struct BadPartition {
    pub(super) chosen: u32,
    pub(super) partitions: u32,
}

/// A job's [`Partitioning`], with its sampled ranges.
#[derive(Clone)]
pub(crate) enum Router {
    Each {
        partitioner: Rc<dyn Partitioner>,
        partitions: u32,
    },
    /// The first key of each partition but the first. Sorted records are cut at these, at no cost per record.
    Ranges(Vec<Vec<u8>>),
}

impl Router {
    pub fn new(partitioning: Partitioning, partitions: u32, bounds: &[Vec<u8>]) -> Router {
        match partitioning {
            _ if partitions == 1 => Router::Ranges(Vec::new()),
            Partitioning::Ranges => Router::Ranges(bounds.to_vec()),
            Partitioning::Hash => Router::Each { partitioner: Rc::new(WholeKey), partitions },
            Partitioning::Custom(partitioner) => Router::Each { partitioner: partitioner.into(), partitions },
        }
    }

    pub(super) fn route(&self, key: &[u8], value: &[u8]) -> Result<usize, BadPartition> {
        match self {
            Router::Each { partitioner, partitions } => {
                checked(partitioner.partition(key, value, *partitions), *partitions).map(|p| p as usize)
            }
            Router::Ranges(bounds) => Ok(bounds.partition_point(|bound| bound.as_slice() <= key)),
        }
    }
}

#[inline(always)]
pub(super) fn checked(chosen: u32, partitions: u32) -> Result<u32, BadPartition> {
    if chosen < partitions { Ok(chosen) } else { Err(BadPartition { chosen, partitions }) }
}

struct WholeKey;

impl Partitioner for WholeKey {
    #[inline]
    fn partition(&self, key: &[u8], _value: &[u8], partitions: u32) -> u32 {
        hash_partition(key, partitions)
    }
}

/// Spreads `bytes` evenly over `partitions`. The result is the same on every machine and in every release,
/// so outputs with the same number of parts are partitioned alike.
#[inline]
pub fn hash_partition(bytes: impl AsRef<[u8]>, partitions: u32) -> u32 {
    let bytes = bytes.as_ref();
    let (words, tail) = bytes.as_chunks();
    let last = tail.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let hash = words.iter().fold(bytes.len() as u64, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    (((mix(hash, last) >> 32) * u64::from(partitions)) >> 32) as u32
}

/// Folds `word` into `hash`, with fixed constants.
#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    folded_product(hash.wrapping_mul(GOLDEN_RATIO).wrapping_add(GOLDEN_RATIO) ^ word, GOLDEN_RATIO)
}

/// Both halves of a full product, so that every input bit reaches every output bit.
#[inline(always)]
pub(super) fn folded_product(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}
