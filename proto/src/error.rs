//! Everything that can go wrong, in a form that crosses the wire and that callers can match on.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::job::{JobId, JobState};
use crate::{Address, ChunkId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line that names the cause and, where there is one, the next step.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    // The transport. These come first, so that their encoding holds across protocol versions.
    #[error(
        "the server speaks protocol {server} and this program speaks {client}; install the same release on both"
    )]
    Incompatible { server: u32, client: u32 },
    #[error("the token was refused: it is {0}; check DFS_TOKEN or log in again")]
    BadToken(crate::auth::TokenFault),
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: Address, cause: String },
    #[error("the connection to {address} broke: {cause}")]
    Disconnected { address: Address, cause: String },
    #[error("{address} did not answer within {seconds} s")]
    TimedOut { address: Address, seconds: u64 },
    #[error("no master is leading; check `dfs status`")]
    NotLeader { leader: Option<Address> },
    /// The server cannot do this yet, and soon will.
    #[error("try again shortly: {reason}")]
    Busy { reason: String },

    // The request.
    #[error("invalid {what}: {reason}")]
    Invalid { what: String, reason: String },
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: String, limit: String },
    #[error("permission denied: {user} may not {action}")]
    Forbidden { user: String, action: String },
    #[error("the grant for this data is expired or not valid")]
    BadGrant,

    // The namespace.
    #[error("`{path}': {fault}")]
    Path { path: String, fault: PathFault },
    #[error("the pattern `{pattern}' matches 0 files")]
    NoMatch { pattern: String },
    #[error("the session with the master expired, so the outcome of the last change is unknown")]
    SessionExpired,
    #[error("the lease was lost to another writer or has expired")]
    LeaseLost,

    /// By a WebHDFS server.
    #[error("`{path}' on {address}: {reason}")]
    Refused { address: Address, path: String, reason: String },

    // Stored bytes.
    #[error(
        "the cluster is full; remove files, add disks, or have an administrator run `dfs trash empty --all`"
    )]
    ClusterFull,
    #[error("a write needs {needed} chunkservers and {available} can take it; check `dfs status`")]
    TooFewServers { needed: u8, available: u8 },
    #[error("chunk {0} is gone: its file was removed")]
    ChunkFreed(ChunkId),
    #[error("no disk has room")]
    DiskFull,
    #[error("it has no current replica of chunk {0}")]
    NoReplica(ChunkId),
    /// A write names the one chunkserver that failed it, so that the writer can go on without that one.
    #[error("chunkserver {node}: {cause}")]
    Replica { node: crate::NodeName, cause: Box<Error> },
    #[error("no replica of chunk {chunk} can be read ({answers}); run `dfs fsck`")]
    Unreadable { chunk: ChunkId, answers: String },
    #[error("chunk {0} was sealed for repair and takes no more bytes")]
    ChunkSealed(ChunkId),
    #[error(
        "the master's metadata is older than what chunkservers have seen; bring back its latest directory, \
         or run `dfs admin accept-metadata` to give up the later changes"
    )]
    OutdatedMaster,

    // Jobs.
    #[error("there is no job {0}; see `dfs job list`")]
    NoSuchJob(JobId),
    #[error("the output `{path}' is taken by {job}, which is still running")]
    OutputTaken { path: String, job: JobId },
    #[error("the worker's session with mr-master has ended; it must register again")]
    WorkerSessionEnded,
    #[error("no mr-master is answering ({cause}); check `dfs status`")]
    NoScheduler { cause: String },
    #[error("{job} {state}: {cause}")]
    JobUnsuccessful { job: JobId, state: JobState, cause: String },

    // This machine.
    #[error("no cluster is known; start one with `dfs up`, or use `dfs login` or DFS_CLUSTER and DFS_TOKEN")]
    NoCluster,
    #[error("interrupted")]
    Interrupted,
    #[error("{what}: {cause}")]
    Io { what: String, cause: String, os_code: Option<i32> },
    #[error("{what} is damaged: {reason}")]
    Damaged { what: String, reason: String },

    // Errors are stored by position, so new ones go here.
    #[error("{0}")]
    OverQuota(Box<crate::namespace::OverQuota>),
    #[error(
        "the masters' memory is full: the metadata may take {limit} bytes; remove files and empty the trash, \
         or raise `metadata-memory` on the masters"
    )]
    MetadataFull { limit: u64 },
}

/// What is wrong with a path, in the words of `hadoop fs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum PathFault {
    #[error("No such file or directory")]
    NotFound,
    #[error("File exists")]
    Exists,
    #[error("Is a directory")]
    IsDirectory,
    #[error("Is not a directory")]
    NotDirectory,
    #[error("Directory is not empty")]
    NotEmpty,
    #[error("Permission denied")]
    PermissionDenied,
    #[error("Is in a read-only snapshot")]
    ReadOnly,
    #[error("Is being written by another client")]
    Leased,
    #[error("Quota exceeded")]
    QuotaExceeded,
    #[error("Cannot be moved or copied below itself")]
    IntoItself,
    #[error("Is the root directory")]
    IsRoot,
    #[error("Is shorter than the length asked for")]
    TooShort,
    #[error("Is not an absolute path")]
    NotAbsolute,
    #[error("Has a name longer than 255 bytes")]
    NameTooLong,
    #[error("Is longer than 8000 bytes")]
    PathTooLong,
    #[error("Has a NUL in its name")]
    NulInName,
}

impl PathFault {
    pub fn at(self, path: impl Display) -> Error {
        Error::Path { path: path.to_string(), fault: self }
    }
}

impl Error {
    pub fn invalid(what: impl Display, reason: impl Display) -> Self {
        Self::Invalid { what: what.to_string(), reason: reason.to_string() }
    }

    pub fn over_limit(what: impl Display, limit: impl Display) -> Self {
        Self::OverLimit { what: what.to_string(), limit: limit.to_string() }
    }

    pub fn damaged(what: impl Display, reason: impl Display) -> Self {
        Self::Damaged { what: what.to_string(), reason: reason.to_string() }
    }

    /// Describes an I/O failure on `what`, unless it only carries one of our errors through `std::io`.
    pub fn io(what: impl Display, error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Io {
            what: what.to_string(),
            cause: error.to_string(),
            os_code: error.raw_os_error(),
        })
    }

    pub fn path_fault(&self) -> Option<PathFault> {
        match self {
            Self::Path { fault, .. } => Some(*fault),
            Self::OverQuota(_) => Some(PathFault::QuotaExceeded),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.path_fault() == Some(PathFault::NotFound)
    }

    /// Whether the same request may succeed later or elsewhere. It may also have taken effect already.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Disconnected { .. }
                | Self::TimedOut { .. }
                | Self::NotLeader { .. }
                | Self::Busy { .. }
        )
    }

    pub fn io_kind(&self) -> io::ErrorKind {
        match self {
            Self::Io { os_code: Some(code), .. } => io::Error::from_raw_os_error(*code).kind(),
            Self::Path { fault: PathFault::NotFound, .. } => io::ErrorKind::NotFound,
            Self::Path { fault: PathFault::Exists, .. } => io::ErrorKind::AlreadyExists,
            Self::Path { fault: PathFault::PermissionDenied, .. } => io::ErrorKind::PermissionDenied,
            Self::OverQuota(_) => io::ErrorKind::QuotaExceeded,
            Self::ClusterFull => io::ErrorKind::StorageFull,
            Self::TimedOut { .. } => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        }
    }
}

/// For `Read` and `Write` implementations. [`Error::io`] gets the original back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.io_kind(), error)
    }
}

/// Says what an I/O error happened to: `File::open(&path).context(path.display())?`.
pub trait IoContext<T> {
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::io(what, error.into()))
    }
}
