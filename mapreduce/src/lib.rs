//! Quern's job API and task engine.

pub mod codec;
pub mod input;
pub mod output;
