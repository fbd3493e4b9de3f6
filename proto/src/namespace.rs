//! Files and directories, and the changes that a batch can make to them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::auth::Claims;
use crate::chunk::{Extent, Located, Writable, Written};
use crate::units::Millis;
use crate::{ChunkId, DfsPath, FileId, LeaseId, NodeName, SessionId};

/// Holds the cluster's own files, such as those of running jobs. Listings of `/` leave it out.
pub const SYSTEM_DIR: &str = "/.quern";
/// The replication of a file that a server creates only to keep other files' chunks alive, with the copies that
/// they have. It takes no other properties.
pub const PIN: u8 = 0;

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
    pub quota: Quota,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub names: Option<u64>,
    /// Counts every replica, as HDFS does.
    pub bytes: Option<u64>,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existing {
    Refuse,
    /// Replace a file by a file, or an empty directory by a directory.
    Replace,
    /// Replace whatever is there, a whole tree included.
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
    /// Makes a whole file appear.
    Create {
        path: DfsPath,
        content: Vec<Content>,
        properties: Properties,
        existing: Existing,
        parents: bool,
    },
    /// With `parents`, a directory that is already there is no error.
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
