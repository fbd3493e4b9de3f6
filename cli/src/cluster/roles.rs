//! The five kinds of server.

use std::fmt;

use serde::{Deserialize, Serialize};

/// In the order of their ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    DfsMaster,
    Chunkserver,
    MrMaster,
    MrWorker,
    Gateway,
}

impl Role {
    pub const ALL: [Self; 5] =
        [Self::DfsMaster, Self::Chunkserver, Self::MrMaster, Self::MrWorker, Self::Gateway];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
