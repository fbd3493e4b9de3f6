//! What operators ask of dfs-master: how the cluster is, and changes to its servers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::master::Space;
use crate::{Address, ClusterId, DfsPath, NodeName, call, download};

/// Files that one [`Checkup`] names.
pub const MAX_NAMED_FILES: usize = 10_000;

/// Answered by any master, about itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct GetRole;
call!(GetRole => Role, "/admin/role", User, Duration::from_secs(2));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub leader: bool,
    /// False while a master that started on an empty directory waits to be let into a group.
    pub joined: bool,
    /// Why it takes no part in its group, and what to do.
    pub problem: Option<String>,
}

/// Returns once this many masters vote and this many live chunkservers have reported all that they hold.
#[derive(Debug, Serialize, Deserialize)]
pub struct AwaitReady {
    pub masters: usize,
    pub chunkservers: usize,
}
call!(AwaitReady => (), "/admin/await-ready", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct GetOverview;
call!(GetOverview => Overview, "/admin/overview", User);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub cluster: ClusterId,
    pub masters: Vec<Master>,
    pub chunkservers: Vec<Chunkserver>,
    pub space: Space,
    pub files: u64,
    /// On a large cluster this may be half a minute old.
    pub health: Health,
    /// Copies under way.
    pub copying: u64,
    pub rebalancing: bool,
    /// What is wrong and what to do about it, a sentence each.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Master {
    pub node: NodeName,
    pub address: Address,
    /// False while it catches up.
    pub voter: bool,
    pub leader: bool,
    pub reachable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunkserver {
    pub server: crate::Server,
    pub mode: Mode,
    pub alive: bool,
    pub silent_for: Duration,
    pub space: Space,
    /// While it is being drained, only those that it has to stay for.
    pub replicas: u64,
    pub failed_disks: Vec<String>,
}

/// What an operator wants of a chunkserver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    InService,
    /// Takes no new chunks. While it is away, only chunks that are down to one copy are repaired.
    Maintenance,
    /// Its chunks move elsewhere.
    Draining,
}

/// Counts of chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub chunks: u64,
    /// Readable, with fewer good copies on live servers than were asked for.
    pub under_replicated: u64,
    /// With no good copy on a live server.
    pub missing: u64,
    /// With a copy that failed its checksums.
    pub corrupt: u64,
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        self.under_replicated == 0 && self.missing == 0 && self.corrupt == 0
    }
}

/// Has every replica read back and checked.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartVerify;
call!(StartVerify => (), "/admin/start-verify", Admin);

/// Waits a while for the verification to end, and says whether it has.
#[derive(Debug, Serialize, Deserialize)]
pub struct AwaitVerify;
call!(AwaitVerify => bool, "/admin/await-verify", Admin);

/// Checks every chunk against what chunkservers have reported.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fsck {
    /// Counts what the last verification found as corrupt, even if it has been repaired since.
    pub verified: bool,
}
call!(Fsck => Checkup, "/admin/fsck", Admin, Duration::from_secs(300));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkup {
    pub health: Health,
    /// The worst first.
    pub files: Vec<(DfsPath, Ailment)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ailment {
    Missing,
    Corrupt,
    UnderReplicated,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetMode {
    pub node: NodeName,
    pub mode: Mode,
}
call!(SetMode => (), "/admin/set-mode", Admin);

/// Forgets a chunkserver that has stopped. Whatever it held is copied again at once.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoveChunkserver(pub NodeName);
call!(RemoveChunkserver => (), "/admin/remove-chunkserver", Admin);

/// Takes a master out of the group.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoveMaster(pub NodeName);
call!(RemoveMaster => (), "/admin/remove-master", Admin);

/// Starts moving chunks from fuller chunkservers to emptier ones.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rebalance;
call!(Rebalance => (), "/admin/rebalance", Admin);

/// The metadata as of now, as one file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Backup;
download!(Backup, "/admin/backup", Admin, Duration::from_secs(600));

/// Declares that the masters' metadata, though older than what chunkservers have seen, is to be used.
#[derive(Debug, Serialize, Deserialize)]
pub struct AcceptMetadata;
call!(AcceptMetadata => (), "/admin/accept-metadata", Admin);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    pub admin: bool,
    /// Tokens with a lower [`issued`](crate::auth::Claims::issued) are refused.
    pub since: u64,
    pub revoked: bool,
}
