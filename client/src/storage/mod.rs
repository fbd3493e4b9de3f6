//! What jobs and file commands need of a file system. [`Client`](crate::Client) and [`LocalStorage`] both
//! provide it, so the same code runs on a cluster and on local files.

pub(crate) mod acl;
mod cluster;
pub(crate) mod local;
pub(crate) mod walk;

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use proto::chunk::Located;
use proto::namespace::{Change, Entry, Outcome};
use proto::units::Millis;
use proto::{DfsPath, FileId, LeaseId, PathFault, Result};
use serde::{Deserialize, Serialize};

pub use self::local::{LocalStorage, read_stdin};
use crate::glob;

/// Starts the name of a file or tree that is still being copied. Jobs skip such names.
pub(crate) const DRAFT_PREFIX: &str = "._COPYING_";

/// A new name that starts with [`DRAFT_PREFIX`].
pub(crate) fn draft_name() -> String {
    format!("{DRAFT_PREFIX}{:016x}", fastrand::u64(..))
}

pub type Entries = BoxStream<'static, Result<Entry>>;
/// A file's bytes, in large pieces. Dropping it abandons the rest.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// How much a listing takes in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listing {
    pub recursive: bool,
    /// Needed to read or copy the files that are listed. An entry that has an ACL then shows a mode that is safe without it.
    pub with_extents: bool,
}

impl Listing {
    pub const CHILDREN: Self = Self { recursive: false, with_extents: false };
    pub const TREE: Self = Self { recursive: true, with_extents: false };

    pub const fn with_extents(self) -> Self {
        Self { with_extents: true, ..self }
    }
}

/// What a path or pattern names.
#[derive(Debug)]
pub struct Expansion {
    /// It was a path that exists as typed, and so was not taken for a pattern.
    pub literal: bool,
    /// Sorted by path. Empty if nothing matched.
    pub entries: Vec<Entry>,
}

/// A file as it was when it was looked up: enough for any process to read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub path: DfsPath,
    /// A local file's inode.
    pub id: FileId,
    pub modified: Millis,
    pub length: u64,
    /// Where in the file `extents` begin: zero, unless this is a [`slice`](Self::slice).
    pub start: u64,
    /// None for a local file.
    pub extents: Vec<Located>,
}

#[async_trait]
pub trait Storage: Send + Sync + 'static {
    /// Splits a path as a user writes it (relative, absolute or a URI) into where it starts and the rest.
    async fn anchor<'a>(&self, text: &'a str) -> Result<(DfsPath, &'a str)>;

    /// Where `path` leads from `base`.
    fn join(&self, base: &DfsPath, path: &str) -> Result<DfsPath> {
        base.join(path)
    }

    /// `path` as a URI, as Hadoop shows it to tasks.
    fn uri(&self, path: &DfsPath) -> String;

    /// A file or directory.
    async fn lookup(&self, path: &DfsPath, with_extents: bool) -> Result<Entry>;

    /// A directory in name order, or its tree depth first, without the directory itself. A file lists as itself.
    fn list(&self, path: &DfsPath, listing: Listing) -> Entries;

    /// A directory's children whose names start with `prefix`, and perhaps others.
    fn list_prefixed(&self, dir: &DfsPath, _prefix: &str, with_extents: bool) -> Entries {
        self.list(dir, Listing { recursive: false, with_extents })
    }

    /// The part of `range` that lies within `file`.
    fn read(&self, file: &StoredFile, range: Range<u64>) -> ByteStream;

    /// Starts a file, which appears with its missing parents once it is finished, and replaces any file there.
    async fn create(&self, path: &DfsPath, replication: Option<u8>) -> Result<Box<dyn FileSink>>;

    /// As [`create`](Self::create), but it makes no parents, so removing the directory refuses the file.
    async fn create_in_existing_dir(
        &self,
        path: &DfsPath,
        replication: Option<u8>,
    ) -> Result<Box<dyn FileSink>> {
        self.lookup(&path.join("..")?, false).await?;
        self.create(path, replication).await
    }

    /// See [`Client::batch`](crate::Client::batch), and [`LocalStorage`] for how far local files follow it.
    async fn batch(&self, fence: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>>;

    /// All of `file`, even if that is a pipe.
    fn read_all(&self, file: StoredFile) -> ByteStream {
        self.read(&file, 0..file.length)
    }

    /// The absolute path that a user means by `text`.
    async fn resolve(&self, text: &str) -> Result<DfsPath> {
        let (base, rest) = self.anchor(text).await?;
        self.join(&base, rest)
    }

    /// As [`lookup`](Self::lookup), with `None` if there is nothing at `path`.
    async fn find(&self, path: &DfsPath, with_extents: bool) -> Result<Option<Entry>> {
        if_present(self.lookup(path, with_extents).await)
    }

    /// The entry that `text` names as typed or, failing that, those that it matches as a [`glob`].
    async fn expand(&self, text: &str, with_extents: bool) -> Result<Expansion> {
        let (base, rest) = self.anchor(text).await?;
        let is_pattern = glob::is_pattern(rest);
        let exact = match if_present(self.join(&base, rest)) {
            Ok(Some(path)) => self.find(&path, with_extents).await?,
            Ok(None) => None,
            // Braces can make a pattern longer than any name.
            Err(_) if is_pattern => None,
            Err(error) => return Err(error),
        };
        Ok(match exact {
            None if is_pattern => {
                Expansion { literal: false, entries: glob::find(self, &base, rest, with_extents).await? }
            }
            exact => Expansion { literal: true, entries: exact.into_iter().collect() },
        })
    }
}

/// A file being written. Dropped unfinished, it leaves nothing behind.
#[async_trait]
pub trait FileSink: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Makes the file durable and visible.
    async fn finish(self: Box<Self>) -> Result<()>;
}

/// The scheme, authority and path of `scheme://authority/path` or `scheme:/path`. Nothing is percent-decoded.
pub fn split_uri(text: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) =
        text.split_once(':').filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()))?;
    match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            Some((scheme, authority, path))
        }
        None => (matches!(scheme, "hdfs" | "file") && rest.starts_with('/')).then_some((scheme, "", rest)),
    }
}

/// Turns "there is no such path" into `None`.
pub fn if_present<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if matches!(error.path_fault(), Some(PathFault::NotFound | PathFault::NotDirectory)) => {
            Ok(None)
        }
        found => found.map(Some),
    }
}

impl StoredFile {
    /// Each extent, with the range of the file that it holds.
    pub fn spans(&self) -> impl Iterator<Item = (Range<u64>, &Located)> {
        self.extents.iter().scan(self.start, |offset, located| {
            let start = std::mem::replace(offset, *offset + located.extent.length);
            Some((start..*offset, located))
        })
    }

    /// The same file with only the extents needed to read `range`. Offsets and `length` stay the whole file's.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let mut spans = self
            .spans()
            .skip_while(|(span, _)| span.end <= range.start)
            .take_while(|(span, _)| span.start < range.end)
            .peekable();
        let start = spans.peek().map_or(range.start, |(span, _)| span.start);
        let extents = spans.map(|(_, located)| located.clone()).collect();
        Self { path: self.path.clone(), start, extents, ..*self }
    }
}

impl From<Entry> for StoredFile {
    fn from(Entry { path, status, extents }: Entry) -> Self {
        Self { path, id: status.id, modified: status.modified, length: status.length, start: 0, extents }
    }
}
