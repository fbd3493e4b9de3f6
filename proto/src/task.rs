//! The protocol between a job's process and its parent: a worker, or the CLI while it plans.
//!
//! The parent starts the program with a Unix socket as its standard input and with [`PROTOCOL_VARIABLE`]
//! set to [`VERSION`]; a program that speaks another version says so on stderr and exits. A built-in job
//! is started as `dfs task NAME`. Each message is a little-endian `u32` length and then postcard.
//!
//! ```text
//! planning   parent: Plan                    child: Planned, and exits
//! running    parent: Job, then for each task
//!            parent: Run, Sources…           child: Progress…, FetchFailed…, Done
//! ```
//!
//! A process serves one job and runs one task at a time. It exits when the socket closes. An attempt is
//! stopped by killing its process group, and a process whose task has failed is not used again.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Address;
use crate::auth::Token;
use crate::chunk::Extent;
use crate::job::{AttemptId, ContentHash, Counters, InputStamp, JobCode, JobId, Settings, Split};
use crate::worker::{FetchFailure, SourceChange};

pub const VERSION: u32 = 1;
pub const PROTOCOL_VARIABLE: &str = "QUERN_TASK_PROTOCOL";
/// Bytes in one message: room for the plan of a job with a million maps.
pub const MAX_MESSAGE: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToTask {
    Plan {
        storage: StorageAccess,
        request: PlanRequest,
    },
    Job {
        storage: StorageAccess,
        context: JobContext,
    },
    Run {
        assignment: Assignment,
        space: TaskSpace,
    },
    /// For a running reduce: all known sources right after `Run`, then each change.
    Sources(Vec<SourceChange>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromTask {
    Planned(crate::Result<Plan>),
    /// At most a few times a second, and only after real progress: silence runs into the task timeout.
    /// A reduce that waits for maps counts that as progress.
    Progress(Progress),
    /// The reduce carries on, and tries that source again; the master decides what to run anew.
    FetchFailed(FetchFailure),
    /// `segments` indexes [`TaskSpace::map_output`], one per partition. It stays with the worker, and is
    /// empty unless a map of a job with reduces has succeeded.
    Done {
        outcome: Outcome,
        segments: Vec<Segment>,
    },
}

/// How the process reaches its files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StorageAccess {
    Cluster {
        masters: Vec<Address>,
        token: Token,
    },
    /// Paths are this machine's. The token is only for the shuffle.
    Local {
        token: Token,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanRequest {
    /// Absolute paths and globs.
    pub inputs: Vec<String>,
    pub settings: Settings,
    /// `None` leaves it to the job, or to the input's size and `slots`.
    pub reduces: Option<u32>,
    pub split_size: Option<u64>,
    /// Task slots in the cluster.
    pub slots: u32,
    /// With `--incremental`: a hash of the program and the shipped files, to go into every cache key.
    pub cache_salt: Option<ContentHash>,
}

/// The parts of a [`crate::job::JobSpec`] that take codecs or user code to work out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The request's settings, with the job's own added.
    pub settings: Settings,
    pub reduces: u32,
    pub shared: Bytes,
    pub splits: Vec<Split>,
    pub pinned: Vec<Extent>,
    pub inputs: Vec<InputStamp>,
}

/// What all tasks of a job share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobContext {
    pub id: JobId,
    pub name: String,
    pub user: String,
    pub code: JobCode,
    pub maps: u32,
    /// The output directory, for information only.
    pub output: String,
    /// The hidden file that holds [`crate::job::JobSpec::pinned`], then the stored blobs.
    pub pinned_input: String,
    /// An existing directory, where attempts write their output under [`JobContext::staged_path`].
    pub staging: String,
}

impl JobContext {
    /// Where an attempt writes its `n`th output file. It must not make missing parents: the staging
    /// directory goes when the job ends, and that is what refuses an attempt that has outlived it.
    pub fn staged_path(&self, attempt: AttemptId, n: usize) -> String {
        format!("{}/{}", self.staging, staged_name(attempt, n))
    }
}

/// The name of a map's output file. All of a job's lie in one directory of their worker.
pub fn map_output_name(map: u32, attempt: u32) -> String {
    format!("{map}_{attempt}")
}

pub fn staged_name(attempt: AttemptId, n: usize) -> String {
    format!("{}_{}.{n}", attempt.task, attempt.number)
}

/// One attempt, as the master hands it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    /// `None` for a reduce.
    pub split: Option<Split>,
    /// `Some` once a map has failed in a job that may skip records: the attempt should find the bad ones.
    pub skipping: Option<Skipping>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Skipping {
    /// Records that this attempt may skip.
    pub budget: u64,
}

/// What the worker lends an attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSpace {
    pub node: String,
    pub rack: String,
    /// Where it differs from the token for storage, as when a reduce is replayed outside the cluster.
    pub shuffle_token: Option<Token>,
    /// The [`crate::worker::Source::id`] of this worker, whose map output a reduce can read in place.
    pub source: u64,
    /// The working directory, which holds the shipped files.
    pub work_dir: PathBuf,
    /// An empty directory for spills, removed after the attempt.
    pub scratch_dir: PathBuf,
    /// The file that a map creates for its output. Not synced.
    pub map_output: PathBuf,
    /// Bytes of memory past which the attempt is killed. The engine's buffers take a part of it.
    pub memory_limit: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// From 0 to 1. For a reduce, the first third is the shuffle: past 0.34 it must hold all its input.
    pub fraction: f32,
    /// The bytes that a reduce has fetched so far, so that a large one is not taken for a slow one.
    pub input_bytes: u64,
    pub status: String,
}

/// One partition's bytes in a map's output file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub offset: u64,
    pub length: u64,
    /// Identifies those bytes. They carry checksums of their own, which the reduce checks as it merges.
    pub checksum: u32,
}

/// Identifies a set of map outputs by their content, in whatever order they were added.
///
/// A map that runs again and gives the same bytes has the same digest, so nothing that read the first
/// output is outdated by the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(pub u64);

impl Digest {
    /// Of one map's whole output.
    pub fn of_map(index: u32, segments: &[Segment]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&index.to_le_bytes());
        for segment in segments {
            hasher.update(&segment.length.to_le_bytes()).update(&segment.checksum.to_le_bytes());
        }
        let mut head = [0; 8];
        hasher.finalize_xof().fill(&mut head);
        Self(u64::from_le_bytes(head))
    }
}

impl std::ops::AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

pub type Outcome = Result<Success, Failure>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Success {
    /// Of a map, [`Digest::of_map`]. Of a reduce, the sum of the digests of the map outputs that it read.
    pub digest: Digest,
    /// The closed files at [`JobContext::staged_path`] 0, 1, …: the name of each in the output directory,
    /// such as `part-00003.gz`, `errors/part-00003` or `_skipped/part-m-00003`. They are committed together.
    /// No other task may use the same name.
    pub files: Vec<String>,
    pub counters: Counters,
    pub stats: TaskStats,
    pub skipped_records: u64,
    /// The worker had this output under the split's cache key, and ran nothing.
    pub reused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub blame: Blame,
    /// One line, such as `the mapper exited with status 3`.
    pub message: String,
    /// The end of stderr, a few kilobytes at most. The worker fills it in.
    pub stderr: String,
}

impl Failure {
    pub fn new(blame: Blame, message: impl Into<String>) -> Self {
        Self { blame, message: message.into(), stderr: String::new() }
    }
}

/// Whose fault a failure is, which decides what happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// A crash, a bad exit status, a timeout or a passed limit. It uses up one of the task's attempts.
    Task,
    /// No attempt can succeed, as with damaged input or a bad setting. The job fails at once.
    Job,
    /// This machine: its disk is full or failing, or it cannot start processes.
    Node,
    /// The DFS or the network.
    Cluster,
}

/// Where an attempt's time went, and how much it moved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskStats {
    pub read_us: u64,
    pub user_us: u64,
    /// Combining, sorting, spilling and merging.
    pub sort_us: u64,
    /// Fetching, and waiting for maps.
    pub shuffle_us: u64,
    pub write_us: u64,
    pub input_records: u64,
    pub input_bytes: u64,
    pub output_records: u64,
    pub output_bytes: u64,
    pub spills: u64,
    pub spilled_bytes: u64,
    pub peak_memory: u64,
    /// At most [`TaskStats::HOT_KEYS`] keys, as short printable text, with their records; hottest first.
    pub hot_keys: Vec<(String, u64)>,
}

impl TaskStats {
    pub const HOT_KEYS: usize = 5;
}

/// A message with its length before it.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = bounded(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// The length of the message that follows these four bytes.
pub fn decode_length(prefix: [u8; 4]) -> io::Result<usize> {
    bounded(u32::from_le_bytes(prefix) as usize)
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

pub fn send(socket: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&encode(message)?)
}

/// The next message, or `None` once the other side has closed the socket.
pub fn receive<T: DeserializeOwned>(socket: &mut impl Read) -> io::Result<Option<T>> {
    let mut prefix = [0; 4];
    match socket.read_exact(&mut prefix) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    }
    let mut body = vec![0; decode_length(prefix)?];
    socket.read_exact(&mut body)?;
    decode(&body).map(Some)
}

fn bounded(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE {
        let message = format!("a task message of {length} bytes is over the limit of {MAX_MESSAGE}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(length)
}
