//! Moving file bytes between this client and the chunkservers. The master never carries any.
//!
//! ```no_run
//! # async fn example(client: client::Client) -> client::Result<()> {
//! let path = "/logs/today".parse()?;
//! let mut log = client.append(&path).await?;
//! log.write_slice(b"one more line\n").await?;
//! log.finish().await?;
//!
//! let reader = client.open(&path).await?;
//! let first_kilobyte = reader.read_range(0..1024).await?;
//! # Ok(()) }
//! ```

mod allocator;
mod extent;
mod local;
mod pipeline;
mod rank;
mod reader;
mod records;
mod retry;
mod small;
mod source;
mod suspects;
mod writer;

pub use proto::Buffer;

use self::allocator::Stash;
pub use self::reader::{FileReader, RangeReader};
pub use self::records::RecordAppender;
pub(crate) use self::retry::Retry;
use self::small::{ByServer, SmallRead, SmallWrite};
use self::suspects::Suspects;
pub use self::writer::FileWriter;

/// What all of one client's readers and writers have in common.
#[derive(Default)]
pub(crate) struct Shared {
    stash: Stash,
    small_reads: ByServer<SmallRead>,
    small_writes: ByServer<SmallWrite>,
    /// Servers that lately failed a read or lost a race, and are asked last.
    slow: Suspects,
    /// Servers that lately failed a write, and are left out of new chains.
    failed: Suspects,
    producers: std::sync::atomic::AtomicU32,
}
