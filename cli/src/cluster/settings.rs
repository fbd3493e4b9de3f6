//! A machine's settings, each of which can come from a flag, the environment or `quern.toml`, in that order.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use proto::{Address, Error, NodeName, Result, units};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::roles::Role;

const DEFAULT_PORT: u16 = 7400;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The servers to run [default: chunkserver,mr-worker,gateway]
    #[arg(long, env = "DFS_ROLES", value_delimiter = ',')]
    pub roles: Option<Vec<Role>>,
    /// This machine's name in the cluster [default: its host name]
    #[arg(long, env = "DFS_NODE")]
    pub node: Option<String>,
    /// Replicas are spread over racks [default: r1]
    #[arg(long, env = "DFS_RACK")]
    pub rack: Option<String>,
    /// The name or address by which other machines reach this one [default: its host name]
    #[arg(long, env = "DFS_ADVERTISE", value_name = "HOST")]
    pub advertise: Option<String>,
    /// The address to listen on [default: 0.0.0.0]
    #[arg(long, env = "DFS_LISTEN", value_name = "IP")]
    pub listen: Option<IpAddr>,
    /// The first of five ports, one for each role [default: 7400]
    #[arg(long, env = "DFS_PORT", value_parser = clap::value_parser!(u16).range(1..65531))]
    pub port: Option<u16>,
    /// One or more of the cluster's dfs-masters
    #[arg(long, env = "DFS_MASTERS", value_delimiter = ',', value_name = "HOST:PORT")]
    pub masters: Option<Vec<Address>>,
    /// Addresses, by node name, that replace the ones which the masters remember of each other.
    #[arg(skip)]
    pub master_addresses: Option<BTreeMap<NodeName, Address>>,
    /// Write logs here, one file a day, and not to the standard error; the last 14 are kept
    #[arg(long, env = "DFS_LOG_DIR", value_name = "DIR", value_parser = absolute)]
    pub log_dir: Option<PathBuf>,
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, env = "DFS_LOG_LEVEL", value_name = "LEVEL")]
    pub log_level: Option<String>,

    /// A folder on each disk that holds chunks [default: inside --dir]
    #[arg(long, env = "DFS_DISKS", value_delimiter = ',', value_name = "DIR", help_heading = "chunkserver")]
    #[arg(value_parser = absolute)]
    pub disks: Option<Vec<PathBuf>>,
    /// Space to leave free on each disk [default: 1G]
    #[arg(long, env = "DFS_RESERVED", help_heading = "chunkserver")]
    pub reserved: Option<Size>,
    /// The most to store on each disk
    #[arg(long, env = "DFS_CAPACITY", help_heading = "chunkserver")]
    pub capacity: Option<Size>,
    /// Bytes a second to spend on copying lost replicas [default: 200M]
    #[arg(long, env = "DFS_REPAIR_RATE", help_heading = "chunkserver")]
    pub repair_rate: Option<Size>,
    /// How often to read back every replica, and a dfs-master's files [default: 7d and 1h]
    #[arg(long, env = "DFS_SCRUB_EVERY", help_heading = "chunkserver")]
    pub scrub_every: Option<Span>,

    /// Ended jobs to remember [default: 10000]
    #[arg(long, env = "DFS_JOB_HISTORY", help_heading = "mr-master", value_parser = clap::value_parser!(u32).range(1..))]
    pub job_history: Option<u32>,

    /// Tasks at once [default: one a core]
    #[arg(long, env = "DFS_SLOTS", help_heading = "mr-worker", value_parser = clap::value_parser!(u32).range(1..))]
    pub slots: Option<u32>,
    /// Memory for all tasks together [default: three quarters of the machine's]
    #[arg(long, env = "DFS_MEMORY", help_heading = "mr-worker")]
    pub memory: Option<Size>,
    /// Local disk for one task [default: all but 256M]
    #[arg(long, env = "DFS_SCRATCH", help_heading = "mr-worker")]
    pub scratch: Option<Size>,
    /// Local disk for jobs' shipped binaries, files and archives, and so the most for any one [default: 10G]
    #[arg(long, env = "DFS_FILE_CACHE", help_heading = "mr-worker")]
    pub file_cache: Option<Size>,
    /// Local disk for each user's map output that is kept for --incremental [default: 10G]
    #[arg(long, env = "DFS_INCREMENTAL_CACHE", help_heading = "mr-worker")]
    pub incremental_cache: Option<Size>,

    /// The most that one chunk holds [default: 64M]
    #[arg(long, env = "DFS_CHUNK_SIZE", help_heading = "dfs-master")]
    pub chunk_size: Option<Size>,
    /// Copies of a new file [default: 3]
    #[arg(long, env = "DFS_REPLICATION", help_heading = "dfs-master", value_parser = clap::value_parser!(u8).range(1..))]
    pub replication: Option<u8>,
    /// How long a chunkserver may be away before its chunks are copied elsewhere [default: 10m]
    #[arg(long, env = "DFS_REPAIR_AFTER", help_heading = "dfs-master")]
    pub repair_after: Option<Span>,
    /// How long removed files can be restored [default: 1d]
    #[arg(long, env = "DFS_TRASH_LIFETIME", help_heading = "dfs-master")]
    pub trash_lifetime: Option<Span>,
    /// What the metadata may grow to [default: half of the master's memory beyond 320M]
    #[arg(long, env = "DFS_METADATA_MEMORY", help_heading = "dfs-master")]
    pub metadata_memory: Option<Size>,
    /// The names that hdfs://NAME/… may use for this cluster
    #[arg(long, env = "DFS_NAMES", value_delimiter = ',', help_heading = "dfs-master")]
    pub names: Option<Vec<String>>,
}

impl Settings {
    pub fn roles(&self) -> &[Role] {
        self.roles.as_deref().unwrap_or(&[Role::Chunkserver, Role::MrWorker, Role::Gateway])
    }

    pub fn node(&self) -> NodeName {
        self.node.clone().unwrap_or_else(host_name).into()
    }

    /// A gateway keeps a directory of its node's name in the file system, so that must be a name and no path.
    pub fn checked(self) -> Result<Self> {
        let node = self.node();
        if ["", ".", ".."].contains(&&*node) || node.contains('/') {
            return Err(Error::invalid(
                format!("node name `{node}'"),
                "it must be a name, such as host1, and not a path",
            ));
        }
        Ok(self)
    }

    pub fn rack(&self) -> String {
        self.rack.clone().unwrap_or_else(|| "r1".to_owned())
    }

    pub fn port(&self, role: Role) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT).saturating_add(role as u16)
    }

    /// With the relative paths of a settings file taken to start from its `folder`.
    pub fn anchored_at(mut self, folder: &Path) -> Self {
        for path in self.disks.iter_mut().flatten().chain(&mut self.log_dir) {
            *path = folder.join(&path);
        }
        self
    }

    pub fn address(&self, role: Role) -> Result<Address> {
        let host = self.advertise.clone().unwrap_or_else(host_name);
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok(std::net::SocketAddr::new(ip, self.port(role)).into()),
            Err(_) => format!("{host}:{}", self.port(role)).parse(),
        }
    }
}

/// Flags are saved, and the next start may be from another directory.
fn absolute(path: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(path)
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Takes each optional field from `over` if it is set there, and otherwise from `under`.
pub fn overlay<T: Serialize + DeserializeOwned>(over: &T, under: &T) -> Result<T> {
    let table = |value| toml::Table::try_from(value).map_err(|error| Error::invalid("settings", error));
    let mut merged = table(under)?;
    merged.extend(table(over)?);
    merged.try_into().map_err(|error: toml::de::Error| Error::invalid("settings", error.message()))
}

/// A value that keeps the spelling it was given, so that a saved file reads as it was typed.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident($value:ty), $parse:path) => {
        $(#[$doc])*
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name {
            pub value: $value,
            text: String,
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Ok(Self { value: $parse(text)?, text: text.to_owned() })
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(spelled: $name) -> Self {
                spelled.text
            }
        }
    };
}

spelled! {
    /// Bytes, such as `64M`.
    Size(u64), units::parse_size
}
spelled! {
    /// A length of time, such as `10m`.
    Span(Duration), units::parse_duration
}
