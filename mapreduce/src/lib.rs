//! Quern's job API and task engine.
//!
//! A job is a program whose `main` calls [`main`]. This one counts words:
//!
//! ```
//! use mapreduce::{Context, Job, Mapper, Record, Result, Settings};
//!
//! struct Words;
//!
//! impl Mapper<String, u64> for Words {
//!     fn map(&mut self, line: Record, cx: &mut Context<String, u64>) -> Result<()> {
//!         line.text()?.split_whitespace().try_for_each(|word| cx.emit(word, 1))
//!     }
//! }
//!
//! fn job(_: &Settings) -> Result<Job<String, u64>> {
//!     Ok(Job::new(Words).combine(|total, count| *total += count))
//! }
//!
//! # mod binary { use super::job;
//! fn main() -> std::process::ExitCode {
//!     mapreduce::main(job)
//! }
//! # }
//! # fn main() -> Result<()> {
//! # let output = mapreduce::testing::Test::new().input("a", "fig pear\nfig\n").run(job)?;
//! # assert_eq!(output.text(), "fig\t2\npear\t1\n");
//! # Ok(()) }
//! ```
//!
//! Run it with `dfs job run ./wordcount --input IN --output OUT`, adding `--local` to try it on local files.
//! The mapper, the combiner and the reducer are compiled into the engine's loops.
//!
//! | To | See |
//! |---|---|
//! | Choose types for keys and values | [`Data`] |
//! | Join inputs, partition, or sort by a second key | [`Job`] |
//! | Count, read settings and shipped files, or write several outputs | [`Context`] |
//! | Test a job | [`testing`] |
//! | Work on bytes alone | [`raw`] |

mod api;
pub mod codec;
mod engine;
pub mod input;
pub mod output;
pub mod raw;
mod runtime;
pub mod streaming;
pub mod testing;
mod unsupported;

#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;

pub use proto::job::Settings;

pub use self::api::context::Context;
pub use self::api::data::{Data, DataError, Emit, Encode};
pub use self::api::job::{Job, main};
pub use self::api::mapper::{Identity, Mapper};
pub use self::api::ordered::Serde;
pub use self::api::reducer::{Groups, Reducer, Values};
pub use self::api::words::words;
pub use self::codec::Codec;
pub use self::engine::partition::hash_partition;
pub use self::input::{Block, InputFormat, Record};
pub use self::output::OutputFormat;
pub use self::runtime::is_task;

/// Any error, so that `?` works on whatever a job calls. Its message becomes the cause of the failure.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a job's code.
pub type Result<T, E = Error> = std::result::Result<T, E>;
