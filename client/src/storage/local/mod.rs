//! This machine's files as a [`Storage`].

mod change;
mod draft;
mod durable;
mod owners;
mod protections;
mod read;

use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use proto::namespace::{Change, Entry, Kind, Outcome, Properties, Status};
use proto::units::Millis;
use proto::{DfsPath, Error, FileId, IoContext, LeaseId, PathFault, Result, blocking};
use rustix::io::Errno;
use walkdir::WalkDir;

pub(crate) use self::draft::Draft;
pub(crate) use self::durable::sync_all;
pub(crate) use self::owners::can_give_to;
pub use self::owners::whoami;
pub use self::read::read_stdin;
use super::acl::{self, AclEntry};
use super::{ByteStream, Entries, FileSink, Listing, Storage, StoredFile};

/// Entries that a listing fetches in one hop.
const LIST_SIZE: usize = 1000;
const ACL_XATTR: &str = "system.posix_acl_access";
/// Bytes in an extended attribute on Linux.
const MAX_XATTR: usize = 64 << 10;

/// Local files. Relative paths start in the working directory, and symbolic links are followed.
///
/// A batch may make directories and empty files, rename, copy files, set properties and remove. Each change is atomic, but
/// a batch that fails keeps its earlier changes, and fences are ignored. New files and changed names are synced.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalStorage;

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

    /// As for the kernel, `..` after a link is the parent of where the link leads.
    fn join(&self, base: &DfsPath, path: &str) -> Result<DfsPath> {
        let mut joined = if path.starts_with('/') { DfsPath::root() } else { base.clone() };
        for name in path.split('/') {
            if name == ".." {
                let here = Path::new(joined.as_str());
                if !fs::metadata(here).at(&joined)?.is_dir() {
                    return Err(PathFault::NotDirectory.at(joined));
                }
                if here.is_symlink() {
                    joined = to_path(&here.canonicalize().at(&joined)?)?;
                }
            }
            joined = joined.join(name)?;
        }
        Ok(joined)
    }

    fn uri(&self, path: &DfsPath) -> String {
        format!("file:{path}")
    }

    async fn lookup(&self, path: &DfsPath, with_extents: bool) -> Result<Entry> {
        entry(path.clone(), &fs::metadata(path.as_str()).at(path)?, with_extents)
    }

    fn list(&self, path: &DfsPath, listing: Listing) -> Entries {
        let depth = if listing.recursive { usize::MAX } else { 1 };
        let walk = WalkDir::new(path.as_str()).max_depth(depth).follow_links(true).sort_by_file_name();
        let entries =
            walk.into_iter().filter_map(move |found| listed(found, listing.with_extents).transpose());
        let pages = stream::unfold(entries, |mut entries| {
            blocking(move || {
                let page: Vec<_> = entries.by_ref().take(LIST_SIZE).collect();
                (!page.is_empty()).then(|| (stream::iter(page), entries))
            })
        });
        pages.flatten().boxed()
    }

    fn read(&self, file: &StoredFile, range: Range<u64>) -> ByteStream {
        read::range(file, range)
    }

    async fn create(&self, path: &DfsPath, _: Option<u8>) -> Result<Box<dyn FileSink>> {
        let parent =
            Change::MakeDir { path: path.join("..")?, properties: Properties::default(), parents: true };
        self.batch(None, vec![parent]).await?;
        self.create_in_existing_dir(path, None).await
    }

    async fn create_in_existing_dir(&self, path: &DfsPath, _: Option<u8>) -> Result<Box<dyn FileSink>> {
        Ok(Box::new(draft::DraftSink(Arc::new(Draft::new(path.clone(), Properties::default())?))))
    }

    fn read_all(&self, file: StoredFile) -> ByteStream {
        read::whole(file)
    }

    async fn batch(&self, _: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        blocking(|| {
            let (mut outcomes, mut touched) = (Vec::new(), Vec::new());
            for change in changes {
                touched.extend(durable::touched_by(&change));
                change::apply(change)?;
                outcomes.push(Outcome::Done);
            }
            sync_all(touched).map(|()| outcomes)
        })
        .await
    }
}

/// `None` for what a listing leaves out: the directory itself, links to nothing, sockets, pipes and devices.
fn listed(found: walkdir::Result<walkdir::DirEntry>, to_copy: bool) -> Result<Option<Entry>> {
    let error = match found.and_then(|found| Ok((found.metadata()?, found))) {
        Ok((metadata, found)) if metadata.is_file() || (metadata.is_dir() && found.depth() > 0) => {
            return entry(to_path(found.path())?, &metadata, to_copy).map(Some);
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

fn entry(path: DfsPath, metadata: &Metadata, to_copy: bool) -> Result<Entry> {
    let mode = (metadata.mode() & 0o1777) as u16;
    let millis = |seconds: i64, nanos: i64| (seconds * 1000 + nanos / 1_000_000).max(0) as Millis;
    let status = Status {
        id: FileId(metadata.ino()),
        kind: if metadata.is_dir() { Kind::Directory } else { Kind::File },
        length: if metadata.is_dir() { 0 } else { metadata.len() },
        replication: 1,
        children: 0,
        mode: if to_copy { mode_without_acl(&path, mode)? } else { mode },
        owner: owners::user_name(metadata.uid()),
        group: owners::group_name(metadata.gid()),
        modified: millis(metadata.mtime(), metadata.mtime_nsec()),
        accessed: millis(metadata.atime(), metadata.atime_nsec()),
    };
    Ok(Entry { path, status, extents: Vec::new() })
}

/// See [`acl::narrow`].
fn mode_without_acl(path: &DfsPath, mode: u16) -> Result<u16> {
    // Few files have one, so the first call only asks whether there is any.
    if let Err(Errno::NODATA | Errno::NOTSUP) = rustix::fs::getxattr(path.as_str(), ACL_XATTR, &mut [0u8; 0])
    {
        return Ok(mode);
    }
    let mut value = vec![0; MAX_XATTR];
    let size = rustix::fs::getxattr(path.as_str(), ACL_XATTR, &mut value[..]).at(path)?;
    let entries = AclEntry::from_xattr(&value[..size]);
    Ok(acl::narrow(mode, entries.ok_or_else(|| Error::damaged(path, "its ACL is in an unknown form"))?))
}

fn to_path(path: &Path) -> Result<DfsPath> {
    path.to_str()
        .ok_or_else(|| Error::invalid(format!("name `{}'", path.display()), "it is not UTF-8"))?
        .parse()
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
