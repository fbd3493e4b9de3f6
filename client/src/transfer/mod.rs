//! Copying files and trees into the cluster, out of it, and within it.
//!
//! A [`Plan`] is made first, so conflicts are known before a byte moves. [`upload`] writes every file's
//! chunks, many files at once, and only then gives them names; if it fails, the namespace is as it was.
//! [`download`] writes each file under a temporary name, so a local file is never seen half-written.

mod download;
mod plan;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use proto::namespace::{Properties, Status};
use proto::units::MIB;
use proto::{Error, Pace, Result};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::download::download;
pub use self::plan::{Plan, Step};
pub use self::upload::{copy_within, upload, upload_stream};

/// The most memory that one file in flight holds, in bytes: a writer's window.
const LARGE_FILE: u64 = 32 * MIB;
/// Small files that take the place of one large one. They share requests and syncs.
const SMALL_PER_LARGE: u64 = 64;

/// How to copy.
#[derive(Clone, Debug)]
pub struct Options {
    /// Large files in flight at once.
    pub parallel: usize,
    /// For files written to the cluster. `None` takes its default.
    pub replication: Option<u8>,
    pub preserve: Preserve,
    pub meter: Arc<Meter>,
    /// Stops the copy, unless its files are already being given their names.
    pub cancel: CancellationToken,
}

/// What a copy keeps of its source, besides the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preserve {
    pub times: bool,
    pub mode: bool,
    pub owner: bool,
}

/// Counts the bytes that pass, for a progress bar, and holds them to a rate if one is set.
#[derive(Debug, Default)]
pub struct Meter {
    bytes: AtomicU64,
    pace: Option<Pace>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            parallel: 4,
            replication: None,
            preserve: Preserve::default(),
            meter: Arc::default(),
            cancel: CancellationToken::new(),
        }
    }
}

impl Preserve {
    pub const ALL: Self = Self { times: true, mode: true, owner: true };

    /// What to set on a copy of `source`.
    pub fn properties(self, source: &Status) -> Properties {
        Properties {
            mode: self.mode.then_some(source.mode),
            owner: self.owner.then(|| source.owner.clone()),
            group: self.owner.then(|| source.group.clone()),
            modified: self.times.then_some(source.modified),
            accessed: self.times.then_some(source.accessed),
            replication: None,
        }
    }
}

impl Meter {
    pub fn limited(bytes_per_second: u64) -> Self {
        Self { bytes: AtomicU64::new(0), pace: Some(Pace::new(bytes_per_second)) }
    }

    /// The limit, in bytes per second.
    pub fn rate(&self) -> Option<u64> {
        self.pace.as_ref().map(Pace::bytes_per_second)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(crate) async fn pass(&self, bytes: usize) {
        if let Some(pace) = &self.pace {
            pace.pay_for(bytes as u64).await;
        }
        self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

/// Runs `work`, unless `cancel` stops it first.
pub async fn unless_interrupted<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    cancel.run_until_cancelled(work).await.unwrap_or(Err(Error::Interrupted))
}

/// Runs jobs, each given with the bytes that it moves, in the memory of a few large files.
/// Returns their results in order, or the first failure, which cancels the rest.
pub(crate) fn run_all<'a, T: Send + 'static>(
    options: &'a Options,
    jobs: impl Iterator<Item = (u64, impl Future<Output = Result<T>> + Send + 'static)> + Send + 'a,
) -> BoxFuture<'a, Result<Vec<T>>> {
    Box::pin(run_boxed(
        options,
        Box::new(
            jobs.map(|(bytes, job)| (bytes.clamp(LARGE_FILE / SMALL_PER_LARGE, LARGE_FILE), job.boxed())),
        ),
    ))
}

type Jobs<'a, T> = Box<dyn Iterator<Item = (u64, BoxFuture<'static, Result<T>>)> + Send + 'a>;

async fn run_boxed<T: Send + 'static>(options: &Options, jobs: Jobs<'_, T>) -> Result<Vec<T>> {
    let (mut running, mut results) = (JoinSet::new(), Vec::new());
    let mut room = LARGE_FILE * options.parallel.max(1) as u64;
    let mut jobs = jobs.peekable();
    loop {
        while let Some((weight, job)) = jobs.next_if(|(weight, _)| *weight <= room) {
            let index = results.len();
            results.push(None);
            room -= weight;
            running.spawn(async move { Ok((index, weight, job.await?)) });
        }
        let finished = match options.cancel.run_until_cancelled(running.join_next()).await {
            Some(None) => return Ok(results.into_iter().flatten().collect()),
            Some(Some(joined)) => {
                joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
            }
            None => Err(Error::Interrupted),
        };
        match finished {
            Ok((index, weight, result)) => (results[index], room) = (Some(result), room + weight),
            Err(error) => {
                // Waiting lets the others remove their temporary files.
                running.shutdown().await;
                return Err(error);
            }
        }
    }
}
