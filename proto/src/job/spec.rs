//! What a submitter sends. Paths are absolute: in the DFS, or on this machine under `--local`.

use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{JobId, Settings};
use crate::auth::Claims;
use crate::chunk::Extent;
use crate::namespace::Attributes;
use crate::{ChunkId, rpc};

/// Maps in one job. The scheduler keeps a few hundred bytes for each.
pub const MAX_MAPS: usize = 1_000_000;
/// Reduces in one job. Every map's output has an index entry for each.
pub const MAX_REDUCES: u32 = 100_000;

/// A BLAKE3 hash.
pub type ContentHash = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub code: JobCode,
    /// One map each. None at all is allowed: the reduces then run on no records.
    pub splits: Vec<Split>,
    /// Every extent that any split may read. mr-master joins them, in this order, into one hidden file
    /// ([`crate::task::JobContext::pinned_input`]), so that changing the input does not affect the job.
    pub pinned: Vec<Extent>,
    /// The input as it was planned, for [`Provenance`].
    pub inputs: Vec<InputStamp>,
    pub output: Output,
}

/// All that a task needs to know of its job, apart from its split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobCode {
    pub program: Program,
    pub settings: Settings,
    /// 0 makes a map-only job, whose maps write the output.
    pub reduces: u32,
    /// The planner's note to every task, such as sampled range boundaries. Opaque outside `mapreduce`.
    pub shared: Bytes,
    pub files: Vec<ShippedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Program {
    /// A job inside the worker's own `dfs` binary. Streaming is one of these.
    Builtin(String),
    /// The user's own binary, linked with `mapreduce`.
    Binary { name: String, blob: Blob },
}

impl Program {
    pub fn name(&self) -> &str {
        match self {
            Self::Builtin(name) | Self::Binary { name, .. } => name,
        }
    }
}

/// A file or archive that appears in each task's working directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShippedFile {
    /// Its name there.
    pub link: String,
    /// `Some` unpacks it into a directory.
    pub archive: Option<Archive>,
    pub blob: Blob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Archive {
    Zip,
    Tar,
    TarGz,
}

/// Bytes that workers fetch once and cache by hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub hash: ContentHash,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// Small files travel in the job itself, which spares their upload.
    Inline(Bytes),
    /// mr-master pins these with the input, so the uploaded file may go once the job is accepted.
    Stored(Vec<Extent>),
    /// Only under `--local`.
    Local(PathBuf),
}

/// The input of one map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// Files, ranges and their [`Extent`]s, encoded by the planner. Opaque outside `mapreduce`.
    pub payload: Bytes,
    /// For messages, such as `/logs/a.txt:0+67108864`.
    pub label: String,
    /// Stored bytes that the map reads. A task's speed is judged against this.
    pub bytes: u64,
    /// The chunks that hold those bytes, and how many each. The map goes where most of them are.
    pub chunks: Vec<(ChunkId, u64)>,
    /// With `--incremental`: a hash of all that decides this map's output.
    pub cache_key: Option<ContentHash>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    /// The directory appears here whole, and only on success. Missing parents are made.
    Directory { path: String, overwrite: bool },
    /// For `--output -`: the directory appears at a hidden path, which the report names, and is removed
    /// by [`super::ReleaseJob`] or after an hour.
    Scratch,
}

/// One `--input`, as the planner found it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputStamp {
    /// The absolute path or glob.
    pub pattern: String,
    pub files: u64,
    pub bytes: u64,
    /// Changes when a matching file is added, removed, renamed or written.
    pub fingerprint: ContentHash,
}

/// What made an output directory. mr-master stores it, encoded with postcard, as the directory's attribute
/// [`Provenance::ATTRIBUTE`], so it follows a rename and outlives the job's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub job: JobId,
    pub name: String,
    pub user: String,
    pub program: String,
    /// The hash of the user's binary; `None` for a built-in job, which `version` identifies.
    pub program_hash: Option<ContentHash>,
    /// Of Quern.
    pub version: String,
    pub files: Vec<(String, ContentHash)>,
    pub settings: Settings,
    pub inputs: Vec<InputStamp>,
    /// Inputs and settings left out to fit the attribute.
    pub omitted: u32,
    /// Milliseconds since the Unix epoch.
    pub submitted_ms: u64,
}

impl Provenance {
    pub const ATTRIBUTE: &str = "quern.provenance.v1";

    /// `attributes` as `reader` may see them. Any setting can hold a secret, so the values are for the job's
    /// submitter and administrators. The record names the submitter, so owning a copy of it reveals nothing.
    pub fn redact(mut attributes: Attributes, reader: &Claims) -> Attributes {
        let Some(stored) = attributes.get(Self::ATTRIBUTE).filter(|_| !reader.is_admin()) else {
            return attributes;
        };
        match rpc::decode::<Self>(stored) {
            Ok(record) if record.user == reader.user => {}
            Ok(mut record) => {
                record.settings.0.values_mut().for_each(|value| Settings::HIDDEN.clone_into(value));
                attributes.insert(Self::ATTRIBUTE.to_owned(), rpc::encode(&record).into());
            }
            Err(_) => drop(attributes.remove(Self::ATTRIBUTE)),
        }
        attributes
    }
}
