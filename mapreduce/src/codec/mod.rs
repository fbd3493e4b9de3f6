//! How records are stored in files: compression, and the binary record format.

pub(crate) mod binary;
mod compression;

pub use compression::Codec;
pub(crate) use compression::Encoder;

/// The last part of the name of one of Hadoop's own classes. Any other name is left whole, so
/// that a user's `com.example.TextInputFormat` is not taken for Hadoop's.
pub(crate) fn stock_class(name: &str) -> &str {
    let name = name.trim();
    name.strip_prefix("org.apache.hadoop.").and_then(|class| class.rsplit('.').next()).unwrap_or(name)
}
