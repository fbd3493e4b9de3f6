//! What clients ask of dfs-master. Reads are linearizable, and every change goes through a [`Batch`].

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::auth::Grant;
use crate::chunk::{Extent, Located};
use crate::namespace::{Attributes, Change, Entry, Outcome, Status, Summary};
use crate::units::Millis;
use crate::users::UserTable;
use crate::{Address, ChunkId, DfsPath, Error, FileId, LeaseId, NodeName, Result, Server, SessionId, call};

/// Changes in one batch. Bounds how long a batch holds up other requests.
pub const MAX_CHANGES: usize = 10_000;
/// Paths in one [`Stat`] or [`Open`].
pub const MAX_LOOKUPS: usize = 256;
/// Entries in one page of a listing.
pub const MAX_PAGE: u32 = 5_000;
/// Bytes in one attribute's value.
pub const MAX_ATTRIBUTE: usize = 64 << 10;

/// The cluster's settings that clients follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defaults {
    pub chunk_size: u64,
    pub replication: u8,
    pub trash_lifetime: Duration,
    /// Authorities that `hdfs://NAME/…` may use for this cluster.
    pub names: Vec<String>,
    pub masters: Vec<Address>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GetDefaults;
call!(GetDefaults => Defaults, "/fs/defaults", User);

/// What every server must know, and only the masters can tell it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bulletin {
    pub masters: Vec<Address>,
    pub users: UserTable,
}

/// Answers as soon as the bulletin differs from the caller's, or with `None` after [`AwaitBulletin::WAIT`].
#[derive(Debug, Serialize, Deserialize)]
pub struct AwaitBulletin {
    /// Drawn at random when the caller starts.
    pub subscriber: u64,
    /// Of the table of users that the caller has from this leader.
    pub revision: Option<u64>,
    pub masters: Vec<Address>,
}
call!(AwaitBulletin => Option<Bulletin>, "/server/await-bulletin", Server, Duration::from_secs(12));

impl AwaitBulletin {
    /// Inside the call's deadline, which is how long a server can go on listening to a leader that has hung.
    pub const WAIT: Duration = Duration::from_secs(10);
}

/// Starts a session, which ends if the master hears nothing from it for `ttl`.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenSession {
    pub ttl: Duration,
}
call!(OpenSession => (SessionId, Defaults), "/session/open", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct KeepAlive(pub SessionId);
call!(KeepAlive => (), "/session/keep-alive", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct CloseSession(pub SessionId);
call!(CloseSession => (), "/session/close", User);

/// Changes that all take effect, in order, or none does. The reply follows the sync.
///
/// A batch that is sent again gets its first reply again. Several of a session's may be in flight at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub session: SessionId,
    /// Counts the session's batches from zero.
    pub sequence: u64,
    /// Every batch below this one has been answered or given up, so its reply can be forgotten.
    pub oldest_pending: u64,
    /// Fail with `LeaseLost` unless this lease is current. It may be another session's.
    pub fence: Option<LeaseId>,
    pub changes: Vec<Change>,
}
call!(Batch => Vec<Outcome>, "/fs/batch", User);

/// The umask that a client puts first does not count.
pub fn check_batch_size(changes: &[Change]) -> Result<()> {
    let count = changes.len() - usize::from(matches!(changes.first(), Some(Change::Umask(_))));
    if count > MAX_CHANGES {
        return Err(Error::over_limit(format!("a batch of {count} changes"), MAX_CHANGES));
    }
    Ok(())
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stat(pub Vec<DfsPath>);
call!(Stat => Vec<Result<Status>>, "/fs/stat", User);

/// Files with their extents, to read them. Only the first few are answered if they have very many.
#[derive(Debug, Serialize, Deserialize)]
pub struct Open(pub Vec<DfsPath>);
call!(Open => Vec<Result<Entry>>, "/fs/open", User);

/// One page of a directory in name order or, if `recursive`, of its tree depth first.
/// A file lists as itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct List {
    pub path: DfsPath,
    pub recursive: bool,
    pub with_extents: bool,
    /// The last entry of the page before.
    pub after: Option<DfsPath>,
    pub limit: u32,
}
call!(List => Page, "/fs/list", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Entry>,
    pub more: bool,
}

/// Where extents are now, with fresh grants, in the order asked. `None` for one whose chunk was freed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Locate(pub Vec<Extent>);
call!(Locate => Vec<Option<Located>>, "/fs/locate", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct Summarize(pub DfsPath);
call!(Summarize => Summary, "/fs/summarize", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct GetAttributes(pub DfsPath);
call!(GetAttributes => Attributes, "/fs/attributes", User);

/// The attributes of many paths, in the order asked. `None` for one that does not exist.
#[derive(Debug, Serialize, Deserialize)]
pub struct GetManyAttributes(pub Vec<DfsPath>);
call!(GetManyAttributes => Vec<Option<Attributes>>, "/fs/many-attributes", User);

/// Succeeds if the caller has these `rwx` bits on the path.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckAccess {
    pub path: DfsPath,
    pub bits: u8,
}
call!(CheckAccess => (), "/fs/access", User);

/// Succeeds if the caller could now publish a directory at `path`, as far as rights, snapshots and quotas go.
/// The reply is the entry at `path`, or else the nearest directory above it.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckOutput {
    pub path: DfsPath,
    /// Whether it may replace a tree.
    pub replace: bool,
    /// The fewest entries that it will have, itself included.
    pub names: u64,
}
call!(CheckOutput => Status, "/fs/check-output", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct GetSpace;
call!(GetSpace => Space, "/fs/space", User);

/// Raw bytes, counting every replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub capacity: u64,
    pub used: u64,
    pub available: u64,
}

/// The caller's trash, oldest first: at most [`MAX_PAGE`] items, from the number `first` on.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListTrash {
    pub first: u64,
}
call!(ListTrash => Vec<Trashed>, "/fs/trash", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct Trashed {
    /// Rises with each removal.
    pub number: u64,
    pub path: DfsPath,
    pub removed: Millis,
    pub status: Status,
}

/// Finds the chunkserver that orders a file's appended records. `failed` is one that the caller could not use.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenRecords {
    pub path: DfsPath,
    pub failed: Option<NodeName>,
}
call!(OpenRecords => RecordHolder, "/fs/open-records", User);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordHolder {
    pub file: FileId,
    pub holder: Arc<Server>,
    pub grant: Grant,
}

/// A reader's word that a replica failed its checksum. The master has it checked before it acts.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReportDamage {
    pub chunk: ChunkId,
    pub node: NodeName,
}
call!(ReportDamage => (), "/fs/report-damage", User);
