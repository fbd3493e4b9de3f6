//! Quern's metadata server: the namespace, the chunk table, leases, placement and repair.
//!
//! | Module | Job |
//! |---|---|
//! | `table` | Compact tables that are cheap to clone and to roll back |
//! | `fs` | The replicated state, and the commands that change it |
//! | `replicas` | Where replicas are; placement and repair |
//! | `core` | Those two behind one synchronous interface: [`Core`] |
//! | `raft` | The log, snapshots, and the group of masters |
//! | `audit` | The record of who changed what |
//! | `server` | Routes and timers: [`serve`] |

mod audit;
mod config;
mod core;
#[cfg(test)]
mod formats;
mod fs;
mod raft;
mod replicas;
mod server;
mod table;

pub use self::config::Config;
pub use self::core::{Allocation, Core};
pub use self::fs::{Command, Done, FileSystem, Position, Proposal};
pub use self::raft::restore;
pub use self::replicas::Census;
pub use self::server::serve;
