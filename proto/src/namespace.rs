//! Files and directories, and the changes that a batch can make to them.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::auth::Claims;
use crate::chunk::{Extent, Located, Writable, Written};
use crate::units::Millis;
use crate::{ChunkId, DfsPath, FileId, LeaseId, NodeName, SessionId};

/// Holds the cluster's own files, such as those of running jobs. Listings of `/` leave it out.
pub const SYSTEM_DIR: &str = "/.quern";
/// The replication of a file that a server has only to keep other files' chunks alive, with the copies that
/// they have. It takes no other properties.
pub const PIN: u8 = 0;
/// The bits that new files and directories lack, unless a batch has a [`Change::Umask`].
pub const DEFAULT_UMASK: u16 = 0o022;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub id: FileId,
    pub kind: Kind,
    /// The committed length; zero for a directory.
    pub length: u64,
    pub replication: u8,
    pub children: u64,
    /// Permission bits, with the sticky bit.
    pub mode: u16,
    pub owner: String,
    pub group: String,
    pub modified: Millis,
    pub accessed: Millis,
}

impl Status {
    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }
}

/// A file or directory, as a lookup, listing or walk finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: DfsPath,
    pub status: Status,
    /// A file's extents in order, if they were asked for.
    pub extents: Vec<Located>,
}

/// Small named values kept with a file or directory.
pub type Attributes = BTreeMap<String, Bytes>;

/// Totals over a tree, its top included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub directories: u64,
    pub files: u64,
    pub bytes: u64,
    pub bytes_with_replicas: u64,
    /// What else a quota on space here counts: bytes that are being written, staged, pinned, truncated away or in
    /// the trash.
    pub charged: u64,
    pub quota: Quota,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub names: Option<u64>,
    /// Counts every replica, as HDFS does.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Names,
    Space,
}

/// Why a quota refused a change. Space is in bytes, counting every replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OverQuota {
    pub directory: String,
    pub resource: Resource,
    pub limit: u64,
    pub used: u64,
    pub needed: u64,
    // The parts of `used` that a listing of the directory does not show.
    pub pending: u64,
    pub pinned: u64,
    pub truncated: u64,
    pub others_trash: u64,
}

impl OverQuota {
    pub fn new(resource: Resource, limit: u64, used: u64, needed: u64) -> Self {
        let directory = String::new();
        Self {
            directory,
            resource,
            limit,
            used,
            needed,
            pending: 0,
            pinned: 0,
            truncated: 0,
            others_trash: 0,
        }
    }

    /// By how much the limit would be passed.
    pub fn excess(&self) -> u64 {
        self.used + self.needed - self.limit
    }
}

impl fmt::Display for OverQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { directory, limit, used, needed, .. } = self;
        let unit = match self.resource {
            Resource::Names => "files and directories",
            Resource::Space => "bytes, counting replicas",
        };
        write!(f, "`{directory}': Quota exceeded: the limit is {limit} {unit}; {used} are in use")?;
        let unlisted = [
            (self.pending, "being written"),
            (self.pinned, "kept for jobs"),
            (self.truncated, "cut off by truncate"),
            (self.others_trash, "in other users' trash"),
        ];
        let unlisted: Vec<_> = unlisted
            .iter()
            .filter(|(bytes, _)| *bytes > 0)
            .map(|(bytes, why)| format!("{bytes} {why}"))
            .collect();
        if !unlisted.is_empty() {
            write!(f, " ({})", unlisted.join(", "))?;
        }
        if *needed > 0 { write!(f, ", and this needs {needed} more") } else { Ok(()) }
    }
}

/// What bytes are being written for, which decides the quotas that they count against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Path(DfsPath),
    /// The file that this lease is on.
    Lease(LeaseId),
    /// They count against the writer's home until they are published.
    Unknown,
}

/// What to set on a new or existing entry. `None` keeps the present value or takes the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties {
    pub mode: Option<u16>,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub modified: Option<Millis>,
    pub accessed: Option<Millis>,
    pub replication: Option<u8>,
}

/// Where a piece of a new file comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// A chunk that this session was allocated and has written.
    Written(Written),
    /// A piece of another file, shared and not copied. Its grant may have expired.
    Shared(Extent),
}

/// What to do when a change's target is already there.
///
/// What is replaced goes to the caller's trash, and is never a snapshot. The new entry takes over its quota, and is no
/// more open than it was. A new file that names no group or mode of its own takes the old one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existing {
    Refuse,
    /// Replace a file by a file, or an empty directory by a directory.
    Replace,
    /// Replace whatever is there, a whole tree included. A tree that is moved there takes the old one's group and mode.
    ReplaceTree,
}

/// One of a session's streams of appended records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Producer {
    pub session: SessionId,
    pub stream: u32,
}

/// One step of a [`Batch`](crate::master::Batch). Unless it says otherwise, its outcome is [`Outcome::Done`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Hands out new chunks: [`Outcome::Allocated`]. They are the session's until a file takes them, and
    /// are freed when it ends.
    Allocate {
        count: u32,
        replication: u8,
        near: Option<NodeName>,
        avoid: Vec<NodeName>,
    },
    /// Frees allocated chunks that no file has taken.
    Abandon {
        chunks: Vec<ChunkId>,
    },
    /// Makes a whole file appear. Missing parents are as open as the nearest directory above them, less the umask.
    Create {
        path: DfsPath,
        content: Vec<Content>,
        properties: Properties,
        existing: Existing,
        parents: bool,
    },
    /// With `parents`, a directory that is already there is no error, and missing ones get this one's mode.
    MakeDir {
        path: DfsPath,
        properties: Properties,
        parents: bool,
    },
    /// `to` is the new name itself, never a directory to move into.
    Rename {
        from: DfsPath,
        to: DfsPath,
        existing: Existing,
    },
    Remove {
        path: DfsPath,
        recursive: bool,
        to_trash: bool,
        missing_ok: bool,
    },
    /// Copies a file or tree by sharing its chunks. A snapshot is a `read_only` copy.
    Copy {
        from: DfsPath,
        to: DfsPath,
        existing: Existing,
        preserve: bool,
        read_only: bool,
    },
    /// Moves the contents of `sources` to the end of `target`, and removes them.
    Concat {
        target: DfsPath,
        sources: Vec<DfsPath>,
    },
    Truncate {
        path: DfsPath,
        length: u64,
    },
    Set {
        path: DfsPath,
        properties: Properties,
    },
    /// `None` removes the attribute.
    SetAttribute {
        path: DfsPath,
        name: String,
        value: Option<Bytes>,
    },
    SetQuota {
        path: DfsPath,
        quota: Quota,
    },
    /// Puts back what was last moved to the trash from `path`.
    Restore {
        path: DfsPath,
    },
    EmptyTrash,
    /// Lets an administrator or server make the changes that follow as this user, or again as itself.
    ActAs(Option<Claims>),
    /// Takes the lease on a file for this session: [`Outcome::Leased`]. Only a server may `steal` one.
    Acquire {
        file: FileRef,
        steal: bool,
    },
    /// Commits appended bytes. `offset` is the file's length before them; `written` is the lease's open chunk,
    /// now longer, or a newly allocated one, which seals the open one. Fails with `ChunkSealed` if repair
    /// has sealed the open chunk: the lease holds, and the bytes must go into a new chunk.
    Extend {
        lease: LeaseId,
        offset: u64,
        written: Written,
        producers: Vec<(Producer, u64)>,
    },
    /// Gives a lease back. Only after a `clean` release, with no bytes written past the committed length,
    /// may the last chunk be reopened.
    Release {
        lease: LeaseId,
        clean: bool,
    },
    /// Makes a new directory and its missing parents. Unless it has been renamed by then, it is removed with
    /// all that it holds when the session ends.
    MakeScratchDir {
        path: DfsPath,
    },
    /// Sets the umask of the changes that follow, or the default again. It leaves alone a mode that a change names.
    Umask(Option<u16>),
    /// Charges the destination's quotas for a chunk to grow to `length`, before the bytes are sent: [`Outcome::Room`].
    /// The chunk is one of the session's, or the lease's open chunk. Fails with `ChunkSealed` if the bytes must go
    /// into a new one.
    Reserve {
        destination: Destination,
        chunk: ChunkId,
        length: u32,
    },
    /// Fails unless the destination's quotas have room for `bytes`, which count replicas: [`Outcome::Room`]. Like any
    /// change that needs room, it first gives up the caller's own trash there.
    MakeRoom {
        destination: Destination,
        bytes: u64,
    },
    /// As `Restore`, and replaces what is there now.
    RestoreOver {
        path: DfsPath,
    },
    /// For administrators. `None` is every user.
    EmptyTrashOf {
        user: Option<String>,
    },
    /// For servers: the bytes below a directory, and the pins that are there now, count against the quotas over `to`.
    Charge {
        path: DfsPath,
        to: DfsPath,
    },
    /// For servers: lets the master remove a charged file or tree when `user` is short of room.
    MarkExpendable {
        path: DfsPath,
        user: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileRef {
    Path(DfsPath),
    /// For servers, which act on a grant and not on a path.
    Id(FileId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Allocated(Vec<Writable>),
    Leased(Box<Lease>),
    /// Unless the destination is `limited` by a quota on space, its writer need not reserve any.
    Room {
        limited: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: LeaseId,
    pub status: Status,
    /// The file's last chunk, reopened, if it has room, was closed cleanly and has all its replicas.
    pub tail: Option<Writable>,
    /// How many records of each live producer the file already holds.
    pub producers: Vec<(Producer, u64)>,
}
