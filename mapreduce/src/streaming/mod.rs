//! Hadoop Streaming: any program as a mapper, combiner or reducer.
//!
//! Streaming is one more [`Program`](crate::raw::Program) on the engine, described entirely by the
//! job's settings under Hadoop's names. Records go to a script's standard input as lines, and the
//! lines that it prints become keys and values. Splits, partitions, order and separators follow
//! Hadoop, so that the part files hold the same bytes; `tests/differential` checks this.

mod aggregate;
mod background;
mod command;
mod conf;
mod config;
mod environment;
mod key_fields;
mod line_ends;
mod names;
mod partition;
mod piped;
mod program;
mod records;
mod reporter;
mod script;

pub use command::split_words;
pub use conf::read_conf;
pub use names::{current_name, keys};
pub use program::{mapper_input, program};
