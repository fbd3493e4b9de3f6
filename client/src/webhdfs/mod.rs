//! Another cluster as a [`Storage`], through WebHDFS: a real HDFS, or a second Quern.

mod datanodes;
mod http;
mod read;
mod server;
mod sink;
mod status;
#[cfg(test)]
mod tests;
mod token;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use hyper::Method;
use proto::auth::Token;
use proto::namespace::{Change, Entry, Outcome, Properties};
use proto::{Address, DfsPath, Error, LeaseId, Result, tls};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Semaphore;

use self::datanodes::Excluded;
use self::http::Http;
use self::server::Server;
use self::sink::Upload;
use self::status::Described;
use self::token::Identity;
pub use self::token::TokenCommand;
use crate::storage::walk;
use crate::{ByteStream, Entries, FileSink, Listing, Storage, StoredFile, split_uri};

/// Entries that are inspected at once, in all directories together.
const INSPECTIONS: usize = 16;

/// A batch may make directories, set properties and remove. It is not atomic.
///
/// An entry that is asked for with its extents is one to be copied: its length is all that can be read of a file that
/// is still open, and its mode is safe without its ACL. That takes a request for each file.
#[derive(Clone)]
pub struct WebHdfs {
    server: Arc<Server>,
    excluded: Arc<Excluded>,
    inspections: Arc<Semaphore>,
}

impl WebHdfs {
    /// Whether `text` is a `webhdfs://` or `swebhdfs://` URL.
    pub fn serves(text: &str) -> bool {
        matches!(split_uri(text), Some(("webhdfs" | "swebhdfs", ..)))
    }

    /// The servers of `[s]webhdfs://[USER@]HOST[:PORT][,HOST[:PORT]]…/…`. The caller is whoever `token` says (a
    /// delegation token, or a Quern's), else `USER`, else `HADOOP_USER_NAME`, else the local user.
    pub fn new(url: &str, token: Option<&Token>) -> Result<Self> {
        Self::with_token_command(url, token, None)
    }

    /// As [`new`](Self::new). Whenever the server refuses the token, `command` is run for another.
    pub fn with_token_command(
        url: &str,
        token: Option<&Token>,
        command: Option<TokenCommand>,
    ) -> Result<Self> {
        let (scheme, authority, _) =
            split_uri(url).filter(|_| Self::serves(url)).ok_or_else(|| not_a_url(url))?;
        let is_secure = scheme == "swebhdfs";
        let (user, hosts) = match authority.rsplit_once('@') {
            Some((user, hosts)) => (user.to_owned(), hosts),
            None => (std::env::var("HADOOP_USER_NAME").unwrap_or_else(|_| crate::whoami()), authority),
        };
        let port = if is_secure { 9871 } else { 9870 };
        let address = |host: &str| host.parse().or_else(|_| format!("{host}:{port}").parse());
        let addresses = hosts.split(',').map(address).collect::<Result<_>>()?;

        let pinned = token.map(tls::pinned_by).transpose()?.flatten();
        if pinned.is_some() && !is_secure {
            return Err(Error::invalid(format!("address `{hosts}'"), "this token is for swebhdfs://"));
        }
        let http = Http::new(pinned.map_or_else(|| system_trust(is_secure), Ok)?);
        let identity = match token {
            Some(token) => Identity::Token { current: token.clone().into(), command },
            None => Identity::User(user),
        };
        Ok(Self {
            server: Arc::new(Server::new(http, addresses, is_secure, identity)),
            excluded: Arc::default(),
            inspections: Arc::new(Semaphore::new(INSPECTIONS)),
        })
    }

    /// A URL for the same servers and, unless a token says who is calling, the same user.
    pub fn url(&self) -> String {
        let url = self.uri(&DfsPath::root());
        match &self.server.identity {
            Identity::User(user) => url.replacen("://", &format!("://{user}@"), 1),
            Identity::Token { .. } => url,
        }
    }

    /// The token that is now in use.
    pub async fn token(&self) -> Option<Token> {
        let Identity::Token { current, .. } = &self.server.identity else { return None };
        Some(current.lock().await.clone())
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
        Ok(Box::new(Upload::start(self.clone(), path.clone(), &parameters).await?))
    }

    /// With `to_copy`, the entry as a copy of it must be: as long as all that can be read, and with a mode that is
    /// safe without its ACL. The NameNode's own status tells neither.
    async fn inspect(&self, Described { mut entry, has_acl }: Described, to_copy: bool) -> Result<Entry> {
        if !to_copy {
            return Ok(entry);
        }
        let _turn = self.inspections.acquire().await;
        if has_acl {
            entry.status.mode = status::mode_without_acl(&self.server, &entry).await?;
        }
        if !entry.status.is_dir() {
            let (path, is_open) = (&entry.path, status::is_open(&self.server, &entry.path).await?);
            if is_open != Some(false) {
                entry.status.length = self.visible_length(path, entry.status.length).await?;
            }
            if is_open == Some(true) {
                let length = entry.status.length;
                tracing::warn!("`{path}' is still open for writing; {length} bytes can be read so far");
            }
        }
        Ok(entry)
    }

    async fn children(&self, dir: DfsPath, to_copy: bool) -> Result<Vec<Result<Entry>>> {
        let children = stream::iter(status::children(&self.server, &dir).await?);
        walk::gather(
            children.map(|child| async move { self.inspect(child?, to_copy).await }).buffered(INSPECTIONS),
        )
        .await
    }

    async fn remove(&self, path: &DfsPath, recursive: bool, to_trash: bool) -> Result<()> {
        // Only a Quern knows `skiptrash`. HDFS ignores it, and deletes for good.
        let parameters = [("recursive", recursive.to_string()), ("skiptrash", (!to_trash).to_string())];
        self.server.attempt(path, (Method::DELETE, "DELETE", &parameters)).await.map(drop)
    }

    async fn apply(&self, change: Change) -> Result<()> {
        match change {
            Change::MakeDir { path, .. } => self.server.act(&path, (Method::PUT, "MKDIRS", &[])).await,
            Change::Remove { path, recursive, to_trash, .. } => self.remove(&path, recursive, to_trash).await,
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
                        self.server.act(&path, (Method::PUT, name, &parameters)).await?;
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
        let hosts = Vec::from_iter(self.server.addresses.iter().map(Address::as_str)).join(",");
        format!("{}://{hosts}{path}", if self.server.is_secure { "swebhdfs" } else { "webhdfs" })
    }

    async fn lookup(&self, path: &DfsPath, with_extents: bool) -> Result<Entry> {
        self.inspect(status::describe(&self.server, path).await?, with_extents).await
    }

    fn list(&self, path: &DfsPath, listing: Listing) -> Entries {
        let (hdfs, top) = (self.clone(), path.clone());
        let entries = async move {
            let children = |dir| hdfs.children(dir, listing.with_extents).boxed();
            if listing.recursive { walk::tree(top, children).await } else { children(top).await }
        };
        entries.map_ok(stream::iter).try_flatten_stream().boxed()
    }

    fn read(&self, file: &StoredFile, range: Range<u64>) -> ByteStream {
        self.download(file, range)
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

/// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
fn system_trust(is_needed: bool) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if is_needed {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    tls::trusting(roots)
}
