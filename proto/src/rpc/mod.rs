//! The one HTTP transport.
//!
//! A control call is a POST whose body and reply are postcard messages. Bulk bytes never sit inside a
//! message: an [`Upload`] streams them after a head, and a [`Download`] streams them back. Every request
//! carries the caller's token and the protocol version, and every failure is an [`Error`].

mod leader;
mod listener;
mod probes;
mod routes;
mod transport;

use std::time::Duration;

pub use axum::body::Body;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::leader::Leader;
pub use self::listener::Listener;
pub use self::routes::{Routes, status_of};
pub use self::transport::{Incoming, Transport, broken, within};
use crate::auth::Rank;
use crate::{Error, Result};

/// Raised whenever a message changes shape. Peers of another version are refused.
pub const PROTOCOL_VERSION: u32 = 3;

/// Bytes in one message: room for the splits of a job with a million input files.
pub const MAX_MESSAGE: usize = 256 << 20;

const VERSION_HEADER: &str = "quern-protocol";
const HEAD_HEADER: &str = "quern-head";

/// A message that starts an exchange. Declare one with [`call!`](crate::call),
/// [`upload!`](crate::upload) or [`download!`](crate::download).
pub trait Request: Serialize + DeserializeOwned + Send + Sync + 'static {
    const ROUTE: &'static str;
    /// The least rank that may send it.
    const RANK: Rank;
    /// How long the sender waits for the reply to begin. A long poll must answer sooner.
    const TIMEOUT: Duration = Duration::from_secs(30);
}

/// A request that is answered by a message.
pub trait Call: Request {
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// A small request that is followed by a stream of bytes, and answered by a message.
pub trait Upload: Request {
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// A request that is answered by a stream of bytes.
pub trait Download: Request {}

#[doc(hidden)]
#[macro_export]
macro_rules! request {
    ($request:ty, $route:literal, $rank:ident $(, $timeout:expr)?) => {
        impl $crate::rpc::Request for $request {
            const ROUTE: &'static str = $route;
            const RANK: $crate::auth::Rank = $crate::auth::Rank::$rank;
            $(const TIMEOUT: ::std::time::Duration = $timeout;)?
        }
    };
}

/// Declares a [`Call`]: `call!(Stat => Status, "/fs/stat", User)`, optionally followed by a timeout.
#[macro_export]
macro_rules! call {
    ($request:ty => $reply:ty, $($terms:tt)+) => {
        $crate::request!($request, $($terms)+);
        impl $crate::rpc::Call for $request {
            type Reply = $reply;
        }
    };
}

/// Declares an [`Upload`], in the form of [`call!`].
#[macro_export]
macro_rules! upload {
    ($request:ty => $reply:ty, $($terms:tt)+) => {
        $crate::request!($request, $($terms)+);
        impl $crate::rpc::Upload for $request {
            type Reply = $reply;
        }
    };
}

/// Declares a [`Download`]: `download!(ReadChunk, "/chunk/read", User)`.
#[macro_export]
macro_rules! download {
    ($request:ty, $($terms:tt)+) => {
        $crate::request!($request, $($terms)+);
        impl $crate::rpc::Download for $request {}
    };
}

pub fn encode<T: Serialize + ?Sized>(message: &T) -> Vec<u8> {
    postcard::to_stdvec(message).expect("postcard can encode every message of ours")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::invalid("message", error))
}

/// The innermost cause, which is the one that says something.
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
