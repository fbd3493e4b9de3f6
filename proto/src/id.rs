//! The names of things, each a type of its own so that one is never taken for another.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::units::Millis;

macro_rules! numeric_id {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

numeric_id! {
    /// A 32-bit prefix drawn at random by a leader, then a 32-bit counter. Never reused.
    ChunkId, "{:016x}"
}
numeric_id! {
    /// Drawn when a file system is created. A chunkserver serves only the one it first joined.
    ClusterId, "{:016x}"
}
numeric_id! {
    /// A file or directory, whatever it is renamed to.
    FileId, "{}"
}
numeric_id! {
    /// The right to extend one file. A later lease has a larger id, so an id also serves as an epoch.
    LeaseId, "{}"
}
numeric_id! {
    /// A client's session with the master, which owns its leases and unpublished chunks.
    SessionId, "{}"
}
numeric_id! {
    /// Names a token, and every token derived from it, without giving it away.
    TokenId, "{:016x}"
}

impl TokenId {
    pub fn of(user: &str, issued: Millis) -> Self {
        let hash = blake3::Hasher::new().update(&issued.to_le_bytes()).update(user.as_bytes()).finalize();
        // Servers save ids in TOML, whose integers are signed.
        Self(u64::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i])) >> 1)
    }
}

/// A machine's name. Its chunkserver and its worker share it, which is how tasks find their data.
pub type NodeName = Arc<str>;
