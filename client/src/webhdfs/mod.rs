//! Another cluster as a [`Storage`], through WebHDFS: a real HDFS, or a second Quern.

mod http;
mod sink;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use hyper::Method;
use proto::auth::Token;
use proto::namespace::{Change, Entry, Kind, Outcome, Properties, Status};
use proto::{DfsPath, Error, FileId, LeaseId, Result};
use serde::Deserialize;

use self::http::Http;
use self::sink::Upload;
use crate::{ByteStream, Entries, FileSink, Listing, Storage, StoredFile, split_uri};

/// Directories listed at once.
const LISTINGS: usize = 16;

/// A batch may make directories, set properties and remove. It is not atomic.
#[derive(Clone)]
pub struct WebHdfs(Arc<Http>);

/// A reply: an object with one field, named for what it holds.
#[derive(Deserialize)]
struct Reply<T> {
    #[serde(alias = "FileStatus", alias = "FileStatuses", alias = "FileChecksum")]
    content: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileStatus {
    path_suffix: String,
    #[serde(default)]
    file_id: u64,
    r#type: String,
    length: u64,
    owner: String,
    group: String,
    permission: String,
    access_time: u64,
    modification_time: u64,
    replication: u16,
}

#[derive(Deserialize)]
struct Checksum {
    bytes: String,
}

impl WebHdfs {
    /// Whether `text` is a `webhdfs://` or `swebhdfs://` URL.
    pub fn serves(text: &str) -> bool {
        matches!(split_uri(text), Some(("webhdfs" | "swebhdfs", ..)))
    }

    /// The server of `[s]webhdfs://[USER@]HOST[:PORT]/…`. The caller is whoever `token` says (a delegation
    /// token, or a Quern's), else `USER`, else `HADOOP_USER_NAME`, else the local user.
    pub fn new(url: &str, token: Option<&Token>) -> Result<Self> {
        let (scheme, authority, _) =
            split_uri(url).filter(|_| Self::serves(url)).ok_or_else(|| not_a_url(url))?;
        let is_secure = scheme == "swebhdfs";
        let (user, host) = match authority.rsplit_once('@') {
            Some((user, host)) => (user.to_owned(), host),
            None => (
                std::env::var("HADOOP_USER_NAME").unwrap_or_else(|_| crate::storage::local::whoami()),
                authority,
            ),
        };
        let address =
            host.parse().or_else(|_| format!("{host}:{}", if is_secure { 9871 } else { 9870 }).parse())?;
        Ok(Self(Arc::new(Http::new(address, is_secure, user, token)?)))
    }

    /// A URL for the same server and, unless a token says who is calling, the same user.
    pub fn url(&self) -> String {
        let user = self.0.user().map(|user| format!("{user}@")).unwrap_or_default();
        self.uri(&DfsPath::root()).replacen("://", &format!("://{user}"), 1)
    }

    /// The server's own checksum of a file.
    pub async fn checksum(&self, path: &DfsPath) -> Result<Option<crate::checksum::FileChecksum>> {
        let Reply::<Checksum> { content } = self.0.get(path, "GETFILECHECKSUM").await?;
        Ok(crate::checksum::FileChecksum::from_hex(&content.bytes))
    }

    /// As [`Storage::create`], for a file that has `mode` from its first byte.
    pub(crate) async fn create_with_mode(
        &self,
        path: &DfsPath,
        replication: Option<u8>,
        mode: Option<u16>,
    ) -> Result<Box<dyn FileSink>> {
        let replication = replication.map(|replicas| ("replication", replicas.to_string()));
        let parameters = Vec::from_iter(replication.into_iter().chain(mode.map(permission)));
        Ok(Box::new(Upload::start(self.0.clone(), path.clone(), &parameters).await?))
    }

    async fn children(&self, dir: DfsPath) -> Result<Vec<Entry>> {
        let reply: Reply<Reply<Vec<FileStatus>>> = self.0.get(&dir, "LISTSTATUS").await?;
        reply.content.content.into_iter().map(|status| self.entry(&dir, status, true)).collect()
    }

    async fn below(self, top: DfsPath, recursive: bool) -> Result<Vec<Entry>> {
        let (mut level, mut found) = (vec![top], Vec::new());
        while !level.is_empty() {
            let listings = stream::iter(level).map(|dir| self.children(dir));
            let entries: Vec<Entry> = listings.buffer_unordered(LISTINGS).try_concat().await?;
            let dirs = entries.iter().filter(|entry| recursive && entry.status.is_dir());
            level = dirs.map(|entry| entry.path.clone()).collect();
            found.extend(entries);
        }
        found.sort_unstable_by(|a, b| a.path.names().cmp(b.path.names()));
        Ok(found)
    }

    /// `status` describes `base` itself, or a name in it.
    fn entry(&self, base: &DfsPath, status: FileStatus, listed: bool) -> Result<Entry> {
        let name = &status.path_suffix;
        // A name from another machine must not lead out of the tree that is being copied.
        if name.contains('/')
            || name == "."
            || name == ".."
            || (name.is_empty() && status.r#type == "DIRECTORY" && listed)
        {
            return Err(self.0.refusal(base, format!("it lists the name `{name}'")));
        }
        let path = base.join(name)?;
        let kind = match status.r#type.as_str() {
            "FILE" => Kind::File,
            "DIRECTORY" => Kind::Directory,
            other => return Err(self.0.refusal(&path, format!("it is a {other}, which cannot be copied"))),
        };
        let mode = u16::from_str_radix(&status.permission, 8)
            .map_err(|_| self.0.refusal(&path, "its mode is not octal"))?;
        let FileStatus { length, owner, group, access_time: accessed, modification_time: modified, .. } =
            status;
        let replication = status.replication.try_into().unwrap_or(u8::MAX);
        let status = Status {
            id: FileId(status.file_id),
            kind,
            length,
            replication,
            children: 0,
            mode: mode & 0o1777,
            owner,
            group,
            modified,
            accessed,
        };
        Ok(Entry { path, status, extents: Vec::new() })
    }

    async fn apply(&self, change: Change) -> Result<()> {
        match change {
            Change::MakeDir { path, .. } => self.0.act(&path, (Method::PUT, "MKDIRS", &[])).await,
            Change::Remove { path, recursive, .. } => {
                self.0.act(&path, (Method::DELETE, "DELETE", &[("recursive", recursive.to_string())])).await
            }
            Change::Set { path, properties: Properties { mode, owner, group, modified, .. } } => {
                let owners = [owner.map(|owner| ("owner", owner)), group.map(|group| ("group", group))];
                // The mode is meant for the new group. The time goes last, as it marks a copy as complete.
                let operations = [
                    ("SETOWNER", owners.into_iter().flatten().collect()),
                    ("SETPERMISSION", Vec::from_iter(mode.map(permission))),
                    ("SETTIMES", Vec::from_iter(modified.map(|time| ("modificationtime", time.to_string())))),
                ];
                for (name, parameters) in operations {
                    if !parameters.is_empty() {
                        self.0.act(&path, (Method::PUT, name, &parameters)).await?;
                    }
                }
                Ok(())
            }
            _ => Err(Error::invalid("change", "it cannot be made through WebHDFS")),
        }
    }
}

#[async_trait]
impl Storage for WebHdfs {
    async fn anchor<'a>(&self, text: &'a str) -> Result<(DfsPath, &'a str)> {
        split_uri(text).map(|(_, _, path)| (DfsPath::root(), path)).ok_or_else(|| not_a_url(text))
    }

    fn uri(&self, path: &DfsPath) -> String {
        format!("{}://{}{path}", if self.0.is_secure { "swebhdfs" } else { "webhdfs" }, self.0.address)
    }

    async fn lookup(&self, path: &DfsPath, _: bool) -> Result<Entry> {
        let Reply { content } = self.0.get(path, "GETFILESTATUS").await?;
        self.entry(path, FileStatus { path_suffix: String::new(), ..content }, false)
    }

    fn list(&self, path: &DfsPath, listing: Listing) -> Entries {
        let entries = self.clone().below(path.clone(), listing.recursive);
        entries.map_ok(|entries| stream::iter(entries).map(Ok)).try_flatten_stream().boxed()
    }

    fn read(&self, file: &StoredFile, range: Range<u64>) -> ByteStream {
        let (http, path, length) =
            (self.0.clone(), file.path.clone(), range.end.min(file.length).saturating_sub(range.start));
        if length == 0 {
            return stream::empty().boxed();
        }
        let open = async move {
            let parameters = [("offset", range.start.to_string()), ("length", length.to_string())];
            let pieces = http.download(&path, (Method::GET, "OPEN", &parameters)).await?;
            // HDFS ends a body without a word when it fails part-way.
            let ends = pieces.map(Some).chain(stream::once(future::ready(None)));
            Ok(ends.scan(0, move |received, piece| {
                future::ready(match piece {
                    Some(piece) => Some(piece.inspect(|piece| *received += piece.len() as u64)),
                    None => (*received != length)
                        .then(|| Err(http.refusal(&path, format!("it sent {received} of {length} bytes")))),
                })
            }))
        };
        open.try_flatten_stream().boxed()
    }

    async fn create(&self, path: &DfsPath, replication: Option<u8>) -> Result<Box<dyn FileSink>> {
        self.create_with_mode(path, replication, None).await
    }

    async fn batch(&self, _: Option<LeaseId>, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        stream::iter(changes).then(|change| self.apply(change).map_ok(|()| Outcome::Done)).try_collect().await
    }
}

fn permission(mode: u16) -> (&'static str, String) {
    ("permission", format!("{mode:o}"))
}

fn not_a_url(text: &str) -> Error {
    Error::invalid(format!("URL `{text}'"), "expected webhdfs://HOST:PORT/PATH")
}
