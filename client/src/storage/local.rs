//! This machine's files as a [`Storage`].

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::namespace::{Change, Entry, Existing, Kind, Outcome, Status};
use proto::units::{MIB, Millis};
use proto::{DfsPath, Error, FileId, IoContext, LeaseId, PathFault, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::{ByteStream, Entries, FileSink, Listing, Storage, StoredFile};

/// Bytes in one read: large enough to hide the hop to a blocking thread, small enough to stay in cache.
const READ_SIZE: u64 = MIB;
/// Entries that a listing fetches in one hop.
const LIST_SIZE: usize = 1000;

/// Local files. Relative paths start in the working directory, and symbolic links are followed.
///
/// A batch may make directories and empty files, rename, copy files and remove. Each change is atomic, but
/// a batch that fails keeps its earlier changes, and fences are ignored. Syncing is left to the system.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalStorage;

struct LocalSink {
    path: DfsPath,
    /// Away while a write is on a blocking thread, and for good if that write fails.
    draft: Option<NamedTempFile>,
}

#[async_trait]
impl Storage for LocalStorage {
    async fn anchor<'a>(&self, text: &'a str) -> Result<(DfsPath, &'a str)> {
        let refuse = |reason| Err(Error::invalid(format!("path `{text}'"), reason));
        match super::split_uri(text) {
            None if text.is_empty() => refuse("it is empty"),
            None if text.starts_with('/') => Ok((DfsPath::root(), text)),
            None => Ok((to_path(&std::env::current_dir().context("the working directory")?)?, text)),
            Some(("file", "" | "localhost", path)) => Ok((DfsPath::root(), path)),
            Some(_) => refuse("it is not on this machine"),
        }
    }

    fn uri(&self, path: &DfsPath) -> String {
        format!("file:{path}")
    }

    async fn lookup(&self, path: &DfsPath, _: bool) -> Result<Entry> {
        Ok(entry(path.clone(), &fs::metadata(path.as_str()).at(path)?))
    }

    fn list(&self, path: &DfsPath, listing: Listing) -> Entries {
        let depth = if listing.recursive { usize::MAX } else { 1 };
        let walk = WalkDir::new(path.as_str()).max_depth(depth).follow_links(true).sort_by_file_name();
        let entries = walk.into_iter().filter_map(|found| listed(found).transpose());
        let pages = stream::unfold(entries, |mut entries| {
            blocking(move || {
                let page: Vec<_> = entries.by_ref().take(LIST_SIZE).collect();
                (!page.is_empty()).then(|| (stream::iter(page), entries))
            })
        });
        pages.flatten().boxed()
    }

    fn read(&self, file: &StoredFile, range: Range<u64>) -> ByteStream {
        let start = (file.path.clone(), None, range.start..range.end.min(file.length));
        let pieces = stream::try_unfold(start, |(path, open, left): (DfsPath, Option<File>, Range<u64>)| {
            blocking(move || {
                if left.is_empty() {
                    return Ok(None);
                }
                let file = open.map_or_else(|| File::open(path.as_str()), Ok).at(&path)?;
                let wanted = READ_SIZE.min(left.end - left.start) as usize;
                let mut piece = Vec::with_capacity(wanted);
                rustix::io::pread(&file, rustix::buffer::spare_capacity(&mut piece), left.start).at(&path)?;
                piece.truncate(wanted);
                if piece.is_empty() {
                    return Err(Error::damaged(&path, "it shrank while it was being read"));
                }
                let left = left.start + piece.len() as u64..left.end;
                Ok(Some((Bytes::from(piece), (path, Some(file), left))))
            })
        });
        pieces.into_stream().boxed()
    }

    async fn create(&self, path: &DfsPath, _: Option<u8>) -> Result<Box<dyn FileSink>> {
        let dir = make_parents(path)?;
        let mut draft = tempfile::Builder::new();
        let draft =
            draft.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir.as_str()).at(path)?;
        Ok(Box::new(LocalSink { path: path.clone(), draft: Some(draft) }))
    }

    async fn batch(&self, _: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        blocking(|| changes.into_iter().map(|change| apply(change).map(|()| Outcome::Done)).collect()).await
    }
}

impl LocalSink {
    fn take_draft(&mut self) -> Result<NamedTempFile> {
        self.draft.take().ok_or_else(|| Error::damaged(&self.path, "an earlier write to it failed"))
    }
}

#[async_trait]
impl FileSink for LocalSink {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut draft = self.take_draft()?;
        self.draft = Some(
            blocking(move || draft.as_file_mut().write_all(&bytes).map(|()| draft)).await.at(&self.path)?,
        );
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        self.take_draft()?.persist(self.path.as_str()).map(drop).at(&self.path)
    }
}

fn apply(change: Change) -> Result<()> {
    match change {
        Change::MakeDir { path, parents, .. } => {
            fs::DirBuilder::new().recursive(parents).create(path.as_str()).at(&path)
        }
        Change::Create { path, content, existing, parents, .. } if content.is_empty() => {
            if parents {
                make_parents(&path)?;
            }
            let create = if existing == Existing::Refuse { File::create_new } else { File::create };
            create(path.as_str()).map(drop).at(&path)
        }
        Change::Rename { from, to, existing } => rename(&from, &to, existing),
        Change::Copy { from, to, existing, .. } => {
            if existing == Existing::Refuse {
                File::create_new(to.as_str()).at(&to)?;
            }
            fs::copy(from.as_str(), to.as_str()).map(drop).at(&from)
        }
        Change::Remove { path, recursive, missing_ok, .. } => match remove(&path, recursive) {
            Err(error) if missing_ok && error.is_not_found() => Ok(()),
            removed => removed,
        },
        _ => Err(Error::invalid("change", "it needs a cluster, and these are local files")),
    }
}

fn rename(from: &DfsPath, to: &DfsPath, existing: Existing) -> Result<()> {
    fs::symlink_metadata(from.as_str()).at(from)?;
    let rename_with = |flags| renameat_with(CWD, from.as_str(), CWD, to.as_str(), flags);
    let taken = fs::symlink_metadata(to.as_str()).is_ok();
    let renamed = match existing {
        Existing::Refuse if taken => Err(Errno::EXIST),
        Existing::Refuse => rename_with(RenameFlags::NOREPLACE),
        Existing::ReplaceTree if taken => match rename_with(RenameFlags::EXCHANGE) {
            Ok(()) => return remove(from, true),
            Err(Errno::INVAL) => remove(to, true).map(|()| Err(Errno::INVAL))?,
            failed => failed,
        },
        Existing::Replace | Existing::ReplaceTree => rename_with(RenameFlags::empty()),
    };
    // NFS takes no flags.
    renamed
        .or_else(|errno| if errno == Errno::INVAL { rename_with(RenameFlags::empty()) } else { Err(errno) })
        .at(to)
}

fn remove(path: &DfsPath, recursive: bool) -> Result<()> {
    match (fs::symlink_metadata(path.as_str()).at(path)?.is_dir(), recursive) {
        _ if path.is_root() => Err(PathFault::IsRoot.at(path)),
        (false, _) => fs::remove_file(path.as_str()).at(path),
        (true, false) => fs::remove_dir(path.as_str()).at(path),
        (true, true) => fs::remove_dir_all(path.as_str()).at(path),
    }
}

fn make_parents(path: &DfsPath) -> Result<DfsPath> {
    let dir = path.parent().ok_or_else(|| PathFault::IsRoot.at(path))?;
    fs::create_dir_all(dir.as_str()).at(&dir)?;
    Ok(dir)
}

/// `None` for what a listing leaves out: the directory itself, links to nothing, sockets, pipes and devices.
fn listed(found: walkdir::Result<walkdir::DirEntry>) -> Result<Option<Entry>> {
    let error = match found.and_then(|found| Ok((found.metadata()?, found))) {
        Ok((metadata, found)) if metadata.is_file() || (metadata.is_dir() && found.depth() > 0) => {
            return Ok(Some(entry(to_path(found.path())?, &metadata)));
        }
        Ok(_) => return Ok(None),
        Err(error) => error,
    };
    let (path, depth) = (error.path().unwrap_or(Path::new("")).display().to_string(), error.depth());
    match error.into_io_error() {
        Some(cause) if depth > 0 && cause.kind() == io::ErrorKind::NotFound => {
            tracing::warn!("`{path}' leads nowhere, and is left out");
            Ok(None)
        }
        Some(cause) => Err(cause).at(path),
        None => Err(Error::invalid(format!("link `{path}'"), "it leads to a directory above itself")),
    }
}

fn entry(path: DfsPath, metadata: &Metadata) -> Entry {
    let millis = |seconds: i64, nanos: i64| (seconds * 1000 + nanos / 1_000_000).max(0) as Millis;
    let status = Status {
        id: FileId(metadata.ino()),
        kind: if metadata.is_dir() { Kind::Directory } else { Kind::File },
        length: if metadata.is_dir() { 0 } else { metadata.len() },
        replication: 1,
        children: 0,
        mode: (metadata.mode() & 0o1777) as u16,
        owner: metadata.uid().to_string(),
        group: metadata.gid().to_string(),
        modified: millis(metadata.mtime(), metadata.mtime_nsec()),
        accessed: millis(metadata.atime(), metadata.atime_nsec()),
    };
    Entry { path, status, extents: Vec::new() }
}

fn to_path(path: &Path) -> Result<DfsPath> {
    path.to_str()
        .ok_or_else(|| Error::invalid(format!("name `{}'", path.display()), "it is not UTF-8"))?
        .parse()
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Gives a local failure the form that the same failure has on the cluster.
pub(crate) trait AtPath<T> {
    fn at(self, path: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> AtPath<T> for Result<T, E> {
    fn at(self, path: impl std::fmt::Display) -> Result<T> {
        self.map_err(Into::into).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => PathFault::NotFound.at(path),
            io::ErrorKind::AlreadyExists => PathFault::Exists.at(path),
            io::ErrorKind::IsADirectory => PathFault::IsDirectory.at(path),
            io::ErrorKind::NotADirectory => PathFault::NotDirectory.at(path),
            io::ErrorKind::DirectoryNotEmpty => PathFault::NotEmpty.at(path),
            io::ErrorKind::PermissionDenied => PathFault::PermissionDenied.at(path),
            _ => Error::io(format!("`{path}'"), error),
        })
    }
}
