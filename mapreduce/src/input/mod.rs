//! From a job's input paths to the records of each map task.
//!
//! [`plan`] lists the files and divides them into [`Split`]s, one for each map. A split carries
//! the chunk lists of its files, so a task reads what was planned whatever has happened to the
//! paths since. [`SplitReader`] turns a split into [`Block`]s of whole records. Every record of
//! the input is in exactly one split, wherever splits, chunks and buffers happen to end.

mod block;
mod cutter;
mod discover;
mod format;
mod framing;
mod identity;
mod lines;
mod plan;
mod reader;
mod sample;
mod source;
mod split;
#[cfg(test)]
mod tests;

pub use block::{Block, Record, Records};
pub use cutter::MAX_RECORD_BYTES;
pub use discover::{refuse_unreadable, stamp};
pub use format::InputFormat;
pub(crate) use lines::Lines;
pub use plan::{Input, PlanOptions, Planned, plan};
pub use reader::{InputError, SplitReader};
pub use sample::sample;
pub use split::{Piece, Split};
