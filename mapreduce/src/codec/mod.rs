//! How records are stored in files: compression, and the binary formats.

pub(crate) mod binary;
mod compression;
mod java;
pub(crate) mod sequence;

pub use compression::Codec;
pub(crate) use compression::Encoder;
pub(crate) use java::{java_decimal, stock_class};
