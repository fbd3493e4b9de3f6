//! What Quern's processes agree on: ids, paths, errors, messages and the one HTTP transport.

mod address;
pub mod admin;
pub mod auth;
mod blocking;
mod buffer;
pub mod chain;
pub mod chunk;
pub mod durable;
mod error;
pub mod fetch;
#[cfg(test)]
mod formats;
pub mod frame;
pub mod heartbeat;
mod host;
mod id;
pub mod job;
pub mod master;
pub mod metrics;
pub mod namespace;
mod pace;
mod path;
pub mod rpc;
pub mod task;
pub mod tls;
pub mod umask;
pub mod units;
pub mod users;
pub mod worker;

#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;

pub use address::Address;
pub use blocking::{blocking, read_cached};
pub use buffer::Buffer;
pub use error::{Error, IoContext, PathFault, Result};
pub use host::{Host, Join, Server};
pub use id::{ChunkId, ClusterId, FileId, LeaseId, NodeName, SessionId, TokenId};
pub use pace::Pace;
pub use path::DfsPath;
