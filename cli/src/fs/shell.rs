//! What the file commands share: turning operands into files, printing, and going on after a path fails.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::sync::Arc;

use client::{Client, Listing, LocalStorage, Storage, StoredFile, split_uri};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use proto::namespace::{Change, Entry, Status};
use proto::{DfsPath, Error, IoContext, PathFault, Result};

use super::args::parse_replication;
use crate::connect::Cluster;
use crate::output::{STDOUT, note};

/// Operands looked up at once.
const LOOKUPS: usize = 32;
/// Independent changes that share one batch, and so one sync.
pub const GROUP: usize = 1000;

/// Why a command gave up.
pub enum Stop {
    Usage(String),
    /// In Hadoop's own words.
    Refused(String),
    Failed(Error),
}

pub type Done = Result<(), Stop>;

pub struct Shell<'a> {
    command: &'static str,
    cluster: &'a Cluster,
    settings: BTreeMap<String, String>,
    out: RefCell<BufWriter<io::Stdout>>,
    /// How many elements of a JSON array have been printed, if one is open.
    elements: Cell<Option<u64>>,
    failed: Cell<bool>,
}

/// The file system that an operand is on, and the form it was typed in, which its paths are shown in too.
#[derive(Clone)]
pub struct Origin {
    /// `None` for this machine's files.
    client: Option<Client>,
    form: Arc<Form>,
}

enum Form {
    /// After a scheme and authority, if those were typed.
    Absolute(String),
    RelativeTo(DfsPath),
}

/// A file or directory that an operand led to.
#[derive(Clone)]
pub struct Item {
    pub origin: Origin,
    pub entry: Entry,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<String> for Stop {
    fn from(mistake: String) -> Self {
        Self::Usage(mistake)
    }
}

impl<'a> Shell<'a> {
    pub fn new(command: &'static str, cluster: &'a Cluster, settings: BTreeMap<String, String>) -> Self {
        let out = RefCell::new(BufWriter::new(io::stdout()));
        Self { command, cluster, settings, out, elements: Cell::new(None), failed: Cell::new(false) }
    }

    pub fn client(&self) -> Result<Client> {
        self.cluster.client()
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// The replication that `-D dfs.replication` asks for.
    pub fn replication(&self) -> Result<Option<u8>, String> {
        self.settings.get("dfs.replication").map(|text| parse_replication(text)).transpose()
    }

    /// The size that `-D dfs.blocksize` gives HDFS's blocks.
    pub fn block_size(&self) -> Result<Option<u64>> {
        self.settings.get("dfs.blocksize").map(|text| proto::units::parse_size(text)).transpose()
    }

    /// Where an operand is: on the cluster, unless it or `-fs` says `file:`.
    pub async fn origin(&self, operand: &str) -> Result<Origin> {
        let default = self.settings.get("fs.defaultFS").filter(|_| split_uri(operand).is_none());
        if split_uri(default.map_or(operand, String::as_str)).is_some_and(|(scheme, ..)| scheme == "file") {
            return Origin::local(operand).await;
        }
        let client = self.client()?;
        if let Some(default) = default {
            client.resolve(default).await?;
        }
        Origin::new(Some(client), operand).await
    }

    /// The one path that an operand names, which need not exist.
    pub async fn place(&self, operand: &str) -> Result<(Origin, DfsPath)> {
        let origin = self.origin(operand).await?;
        let path = origin.storage().resolve(operand).await?;
        Ok((origin, path))
    }

    /// What an operand names or matches, which may be nothing.
    pub async fn matches(&self, operand: &str, with_extents: bool) -> Result<Vec<Item>> {
        let origin = self.origin(operand).await?;
        let found =
            origin.storage().expand(operand, with_extents).await.map_err(|error| origin.reword(error))?;
        Ok(found.entries.into_iter().map(|entry| Item { origin: origin.clone(), entry }).collect())
    }

    /// What the operands name or match. One that leads to nothing is reported.
    pub async fn expand(&self, operands: &[String], with_extents: bool) -> Result<Vec<Item>> {
        self.expand_or(operands, with_extents, |operand| Err(PathFault::NotFound.at(operand))).await
    }

    pub async fn expand_or(
        &self,
        operands: &[String],
        with_extents: bool,
        missing: impl Fn(&str) -> Result<()>,
    ) -> Result<Vec<Item>> {
        let lookups = operands
            .iter()
            .map(|operand| async move { (operand, self.matches(operand, with_extents).await) });
        let (mut lookups, mut items) = (stream::iter(lookups).buffered(LOOKUPS), Vec::new());
        while let Some((operand, found)) = lookups.next().await {
            match found {
                Ok(found) if found.is_empty() => missing(operand).or_else(|error| self.report(error))?,
                Ok(found) => items.extend(found),
                Err(error) => self.report(error)?,
            }
        }
        Ok(items)
    }

    /// Does `work` for each item, and reports those for which it fails.
    pub async fn each(&self, items: &[Item], mut work: impl AsyncFnMut(&Item) -> Result<()>) -> Result<()> {
        for item in items {
            self.check(&item.origin, work(item).await)?;
        }
        Ok(())
    }

    /// Makes the change that `decide` gives for each item, if any, and tells `made` of those that succeed.
    pub async fn change_each(
        &self,
        items: &[Item],
        decide: impl Fn(&Item) -> Result<Option<Change>>,
        made: impl Fn(&Item) -> Result<()>,
    ) -> Result<()> {
        let mut wanted = Vec::new();
        for item in items {
            wanted.extend(self.check(&item.origin, decide(item))?.flatten().map(|change| (item, change)));
        }
        let on_cluster = wanted.chunk_by(|(a, _), (b, _)| !a.origin.is_local() && !b.origin.is_local());
        for group in on_cluster.flat_map(|run| run.chunks(GROUP)) {
            // A batch that is refused changes nothing, so its changes can then be tried one by one.
            let together = group.len() > 1 && {
                let changes = group.iter().map(|(_, change)| change.clone()).collect();
                match group[0].0.origin.storage().batch(None, changes).await {
                    Err(error) if ends_the_command(&error) => return Err(error),
                    outcome => outcome.is_ok(),
                }
            };
            for (item, change) in group {
                if together || self.check(&item.origin, item.origin.apply(change.clone()).await)?.is_some() {
                    made(item)?;
                }
            }
        }
        Ok(())
    }

    /// Reports a failure that concerns one path, and passes on one that would fail every path alike.
    pub fn report(&self, error: Error) -> Result<()> {
        if ends_the_command(&error) {
            return Err(error);
        }
        self.complain(error)
    }

    pub fn check<T>(&self, origin: &Origin, result: Result<T>) -> Result<Option<T>> {
        result.map(Some).or_else(|error| self.report(origin.reword(error)).map(|()| None))
    }

    pub fn complain(&self, message: impl Display) -> Result<()> {
        self.fail();
        self.flush()?;
        note!("{}: {message}", self.command);
        Ok(())
    }

    /// Makes the exit status 1.
    pub fn fail(&self) {
        self.failed.set(true);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.out.borrow_mut().write_all(bytes).context(STDOUT)
    }

    pub fn line(&self, line: impl Display) -> Result<()> {
        writeln!(self.out.borrow_mut(), "{line}").context(STDOUT)
    }

    /// Makes the output a JSON array, which [`Self::element`] adds to.
    pub fn begin_array(&self) {
        self.elements.set(Some(0));
    }

    pub fn element(&self, value: &serde_json::Value) -> Result<()> {
        let before = self.elements.get().unwrap_or(0);
        self.elements.set(Some(before + 1));
        write!(self.out.borrow_mut(), "{}{value}", if before == 0 { "[" } else { ",\n" }).context(STDOUT)
    }

    pub fn flush(&self) -> Result<()> {
        self.out.borrow_mut().flush().context(STDOUT)
    }

    pub fn finish(&self) -> Result<ExitCode> {
        if let Some(elements) = self.elements.get() {
            self.line(if elements == 0 { "[]" } else { "]" })?;
        }
        self.flush()?;
        Ok(if self.failed.get() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    pub fn abort(&self, error: Error) -> Result<ExitCode> {
        if is_output(&error) {
            return Err(error);
        }
        self.complain(error).map(|()| ExitCode::FAILURE)
    }
}

fn is_output(error: &Error) -> bool {
    matches!(error, Error::Io { what, .. } if what == STDOUT)
}

fn ends_the_command(error: &Error) -> bool {
    use Error::{BadToken, Incompatible, Interrupted, NoCluster, SessionExpired};
    let for_all =
        matches!(error, BadToken(_) | Incompatible { .. } | Interrupted | NoCluster | SessionExpired);
    for_all || error.is_transient() || is_output(error)
}

impl Origin {
    pub async fn local(operand: &str) -> Result<Self> {
        Self::new(None, operand).await
    }

    async fn new(client: Option<Client>, operand: &str) -> Result<Self> {
        let storage: &dyn Storage = client.as_ref().map_or(&LocalStorage, |client| client);
        let form = match storage.anchor(operand).await? {
            (base, rest) if rest == operand && !rest.starts_with('/') => Form::RelativeTo(base),
            (_, rest) => Form::Absolute(operand[..operand.len() - rest.len()].to_owned()),
        };
        Ok(Self { client, form: Arc::new(form) })
    }

    pub fn is_local(&self) -> bool {
        self.client.is_none()
    }

    pub fn storage(&self) -> Arc<dyn Storage> {
        self.client.clone().map_or(Arc::new(LocalStorage), |client| Arc::new(client))
    }

    /// For what only the cluster can do.
    pub fn client(&self) -> Result<&Client> {
        self.client
            .as_ref()
            .ok_or_else(|| Error::invalid("path", "this command works only on the cluster's files"))
    }

    /// Whether `path` is the user's home, which is made when it is first needed.
    pub fn is_home(&self, path: &DfsPath) -> bool {
        self.client.as_ref().is_some_and(|client| client.home().is_ok_and(|home| home == *path))
    }

    pub async fn apply(&self, change: Change) -> Result<()> {
        self.storage().batch(None, vec![change]).await.map(drop)
    }

    pub fn show(&self, path: &DfsPath) -> String {
        match &*self.form {
            Form::Absolute(prefix) => format!("{prefix}{path}"),
            Form::RelativeTo(base) => {
                let shared = base.names().zip(path.names()).take_while(|(a, b)| a == b).count();
                let names: Vec<_> =
                    base.names().skip(shared).map(|_| "..").chain(path.names().skip(shared)).collect();
                if names.is_empty() { ".".to_owned() } else { names.join("/") }
            }
        }
    }

    /// Hadoop's words for a path whose parent is missing.
    pub fn no_parent(&self, path: &DfsPath) -> String {
        format!("{}: `{}'", PathFault::NotFound.at(self.show(path)), self.storage().uri(path))
    }

    /// Puts the path that an error names in the form that was typed.
    pub fn reword(&self, error: Error) -> Error {
        match &error {
            Error::Path { path, fault } => {
                path.parse().map_or(error.clone(), |path| fault.at(self.show(&path)))
            }
            _ => error,
        }
    }
}

impl Item {
    pub fn path(&self) -> &DfsPath {
        &self.entry.path
    }

    pub fn status(&self) -> &Status {
        &self.entry.status
    }

    /// It must have been looked up with its extents.
    pub fn file(&self) -> Result<StoredFile> {
        if self.status().is_dir() {
            Err(PathFault::IsDirectory.at(self.path()))
        } else {
            Ok(self.entry.clone().into())
        }
    }

    /// What is in a directory. A file lists as itself.
    pub fn list(&self, listing: Listing) -> impl Stream<Item = Result<Item>> + Unpin {
        let entries = self.origin.storage().list(self.path(), listing);
        entries.map_ok(|entry| Item { origin: self.origin.clone(), entry })
    }

    /// This item and, if `recursive`, everything below it, depth first.
    pub fn tree(&self, recursive: bool) -> impl Stream<Item = Result<Item>> + Unpin {
        let below = (recursive && self.status().is_dir()).then(|| self.list(Listing::TREE));
        stream::iter([Ok(self.clone())]).chain(stream::iter(below).flatten())
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.origin.show(self.path()))
    }
}
