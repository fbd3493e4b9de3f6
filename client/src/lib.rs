//! The Rust library for Quern's files and jobs. Start with [`Client`].

pub mod checksum;
mod client;
pub mod data;
pub mod glob;
pub mod jobs;
mod lanes;
mod lookup;
mod namespace;
mod profile;
mod session;
mod storage;
pub mod sync;
pub mod transfer;
mod webhdfs;

#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;

pub use proto::{DfsPath, Error, Result};

pub use self::client::Client;
pub use self::profile::{Profile, home_dir};
pub use self::session::Session;
pub use self::storage::local::whoami;
pub use self::storage::{
    ByteStream, Entries, Expansion, FileSink, Listing, LocalStorage, Storage, StoredFile, if_present,
    read_stdin, split_uri,
};
pub use self::webhdfs::{TokenCommand, WebHdfs};
