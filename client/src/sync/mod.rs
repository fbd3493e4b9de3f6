//! Making one tree the same as another, between local files, the cluster and WebHDFS servers.
//!
//! A file is taken to be unchanged if its length and modification time agree. A copy gets its source's time
//! only after it is whole, durable and checked, so that time marks it as done: a sync that is
//! stopped at any point goes on from there when it is run again, with no state of its own.

mod compare;
mod local;
mod overlap;
mod source;
mod verify;

use std::sync::Arc;

use futures_util::TryStreamExt;
use proto::master::MAX_CHANGES;
use proto::namespace::{Change, Properties, Status};
use proto::units::MIB;
use proto::{DfsPath, Error, Result};

pub use self::compare::Difference;
use crate::storage::walk::concerns_one_path;
use crate::transfer::{self, Options, Preserve, Step, run_all, unless_interrupted};
use crate::{Client, LocalStorage, Storage, WebHdfs};

/// Small files are copied and marked as done in groups of up to this many files or bytes.
const GROUP_FILES: usize = 32;
const GROUP_BYTES: u64 = 8 * MIB;

/// A file system at one end of a sync.
#[derive(Clone)]
pub enum End {
    Local,
    Cluster(Client),
    WebHdfs(WebHdfs),
}

#[derive(Clone)]
pub struct Mirror {
    pub from: End,
    pub to: End,
    /// Remove what the source does not have. On a Quern, it goes to the trash.
    pub delete: bool,
    /// Compare the contents of files whose lengths agree, whatever their times.
    pub by_contents: bool,
    /// Check each copy against its source.
    pub verify: bool,
    /// Modification times are kept whatever `preserve` says.
    pub options: Options,
}

impl End {
    pub fn storage(&self) -> Arc<dyn Storage> {
        match self {
            Self::Local => Arc::new(LocalStorage),
            Self::Cluster(client) => Arc::new(client.clone()),
            Self::WebHdfs(server) => Arc::new(server.clone()),
        }
    }

    /// Whether reading a file here takes its extents. Elsewhere a target is looked up without, to see it as it is.
    fn has_extents(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    /// Whether files here can be given to `source`'s owner. Only trying tells for a WebHDFS server, and
    /// for a cluster see [`Mirror::within_rights`].
    fn can_give_to(&self, source: &Status) -> bool {
        match self {
            Self::Local => crate::storage::local::can_give_to(&source.owner, &source.group),
            Self::Cluster(_) | Self::WebHdfs(_) => true,
        }
    }
}

impl Mirror {
    /// Leaves owners alone if the target is a cluster on which the caller is no administrator.
    pub async fn within_rights(mut self) -> Result<Self> {
        if let End::Cluster(client) = &self.to {
            self.options.preserve.owner &= client.identity().await?.claims.is_admin();
        }
        Ok(self)
    }

    /// Makes sure that the ends do not overlap, removes what is in the way, and makes the directories.
    pub async fn prepare(&self, difference: &Difference) -> Result<()> {
        for twins in &difference.twins {
            self.refuse_if_one(twins).await?;
        }
        self.remove(&difference.in_the_way).await?;
        let make = |path: &DfsPath| Change::MakeDir {
            path: path.clone(),
            properties: Properties::default(),
            parents: true,
        };
        let close = difference.closures.iter().map(set);
        self.change(difference.directories.iter().map(make).chain(close).collect()).await
    }

    /// Copies files, and returns the failures of those that could not be. The others are done.
    pub async fn copy(&self, files: Vec<Step>) -> Result<Vec<Error>> {
        // At a low rate, too, an interruption should lose only a moment's work.
        let bytes = self.options.meter.rate().map_or(GROUP_BYTES, |rate| rate.min(GROUP_BYTES));
        // Groups are asked to stop and then waited for. One that was dropped might leave a draft behind.
        let stop = self.options.cancel.child_token();
        let mirror =
            Self { options: Options { cancel: stop.clone(), ..self.options.clone() }, ..self.clone() };
        let jobs = groups(files, GROUP_FILES, bytes).take_while(|_| !stop.is_cancelled()).map(|group| {
            let (mirror, stop) = (mirror.clone(), stop.clone());
            (u64::MAX, async move { Ok(mirror.copy_what_can_be(group).await.inspect_err(|_| stop.cancel())) })
        });
        let outcomes =
            run_all(&Options { parallel: self.options.parallel, ..Options::default() }, jobs).await?;
        let (mut failures, mut cause) = (Vec::new(), stop.is_cancelled().then_some(Error::Interrupted));
        for outcome in outcomes {
            match outcome {
                Ok(failed) => failures.extend(failed),
                Err(Error::Interrupted) => {}
                Err(error) => cause = Some(error),
            }
        }
        cause.map_or(Ok(failures), Err)
    }

    /// Sets the modes, owners and times that differ and, unless `difference` has failures, removes what is surplus.
    pub async fn finish(&self, difference: &Difference) -> Result<()> {
        if !difference.surplus.is_empty() && difference.failures.is_empty() {
            // A file that has moved in the source must have its new name for good before it loses the old.
            self.make_durable(&difference.target).await?;
            self.remove(&difference.surplus).await?;
        }
        self.change(difference.properties.iter().rev().map(set).collect()).await?;
        self.make_durable(&difference.target).await
    }

    /// Covers modes and times, and what an earlier run left unsynced. A cluster's changes are durable once answered.
    async fn make_durable(&self, target: &DfsPath) -> Result<()> {
        if matches!(self.to, End::Local) { local::sync_file_system(target.clone()).await } else { Ok(()) }
    }

    async fn copy_what_can_be(&self, group: Vec<Step>) -> Result<Vec<Error>> {
        let mut failures = Vec::new();
        if self.copy_group(group.clone()).await.is_err() && !self.options.cancel.is_cancelled() {
            for step in group {
                match self.copy_group(vec![Step { exists: true, ..step }]).await {
                    Err(error) if concerns_one_path(&error) => failures.push(error),
                    copied => copied?,
                }
            }
        }
        Ok(failures)
    }

    async fn copy_group(&self, group: Vec<Step>) -> Result<()> {
        self.transfer(group.iter().cloned().map(guarded).collect()).await?;
        if self.verify {
            let checks =
                group.iter().map(|step| (step.source.status.length, self.clone().check(step.clone())));
            run_all(&self.options, checks).await?;
        }
        let done =
            |step: Step| Change::Set { properties: self.properties(&step.source.status), path: step.target };
        self.change(group.into_iter().map(done).collect()).await
    }

    /// Writes the copies durably, with nothing of their sources but the bytes and the mode.
    async fn transfer(&self, steps: Vec<Step>) -> Result<()> {
        let preserve = Preserve { mode: self.options.preserve.mode, ..Preserve::default() };
        let (from, options) = (self.from.storage(), &Options { preserve, ..self.options.clone() });
        match (&self.from, &self.to) {
            (End::Cluster(_), End::Cluster(client)) => transfer::copy_within(client, steps, options).await,
            (_, End::Cluster(client)) => transfer::upload(from, client, steps, options).await,
            (_, End::Local) => transfer::download(from, steps, options).await,
            (_, End::WebHdfs(server)) => {
                let sends = steps.into_iter().map(|step| {
                    (step.source.status.length, send(from.clone(), server.clone(), step, options.clone()))
                });
                run_all(options, sends).await.map(drop)
            }
        }
    }

    async fn check(self, Step { source, target, .. }: Step) -> Result<()> {
        let copy = self.to.storage().lookup(&target, self.to.has_extents()).await?;
        match verify::same_contents((&self.from, &source), (&self.to, &copy)).await? {
            true => Ok(()),
            false => Err(Error::damaged(
                format!("the copy `{target}'"),
                "it differs from its source, which may have changed",
            )),
        }
    }

    /// What a copy of `source` should have.
    fn properties(&self, source: &Status) -> Properties {
        let owner = self.options.preserve.owner && self.to.can_give_to(source);
        Properties {
            accessed: None,
            ..Preserve { times: true, owner, ..self.options.preserve }.properties(source)
        }
    }

    async fn remove(&self, paths: &[DfsPath]) -> Result<()> {
        let remove = |path: &DfsPath| Change::Remove {
            path: path.clone(),
            recursive: true,
            to_trash: true,
            missing_ok: true,
        };
        self.change(paths.iter().map(remove).collect()).await
    }

    async fn change(&self, changes: Vec<Change>) -> Result<()> {
        for batch in changes.chunks(MAX_CHANGES) {
            unless_interrupted(&self.options.cancel, self.to.storage().batch(None, batch.to_vec())).await?;
        }
        Ok(())
    }
}

/// A copy gets its group only once it has been checked. Until then it is its maker's alone, unless anyone may read it.
fn guarded(mut step: Step) -> Step {
    let mode = &mut step.source.status.mode;
    *mode = if *mode & 0o044 == 0o044 { 0o644 } else { 0o600 };
    step
}

fn set((path, properties): &(DfsPath, Properties)) -> Change {
    Change::Set { path: path.clone(), properties: properties.clone() }
}

async fn send(from: Arc<dyn Storage>, to: WebHdfs, step: Step, options: Options) -> Result<()> {
    let mode = options.preserve.properties(&step.source.status).mode;
    let mut sink = to.create_with_mode(&step.target, options.replication, mode).await?;
    let mut bytes = from.read_all(step.source.into());
    while let Some(piece) = bytes.try_next().await? {
        options.meter.pass(piece.len()).await;
        sink.write(piece).await?;
    }
    sink.finish().await
}

/// Cuts `files` into runs that end once they hold `count` files or `bytes` bytes.
pub fn groups(files: Vec<Step>, count: usize, bytes: u64) -> impl Iterator<Item = Vec<Step>> {
    let mut files = files.into_iter();
    std::iter::from_fn(move || {
        let (mut group, mut held) = (Vec::new(), 0);
        while group.len() < count
            && held < bytes
            && let Some(step) = files.next()
        {
            held += step.source.status.length;
            group.push(step);
        }
        (!group.is_empty()).then_some(group)
    })
}
