//! A job's durable state, and the changes that commit and publish its output.

mod dfs;
mod local;
mod overwrite;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use proto::auth::Claims;
use proto::job::{JobId, JobSpec, JobState, Output, Policy};
use proto::namespace::{Change, Existing, Properties};
use proto::task::staged_name;
use proto::units::Millis;
use proto::{DfsPath, Error, Result, Server};
use serde::{Deserialize, Serialize};

pub use self::dfs::DfsStore;
pub use self::local::LocalStore;
use crate::scheduler::{Commit, Part, Step};

/// Who submitted a job, when, and for where.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub id: JobId,
    pub request: u128,
    pub claims: Claims,
    pub submitted: Millis,
    /// `None` for scratch output, which stays where it was assembled.
    pub target: Option<DfsPath>,
}

pub struct StoredJob {
    pub ticket: Arc<Ticket>,
    pub spec: Arc<JobSpec>,
    pub homes: Vec<Vec<Arc<Server>>>,
    pub generation: u32,
    pub parts: Vec<Part>,
}

/// What earlier masters have left.
#[derive(Default)]
pub struct Recovered {
    pub running: Vec<StoredJob>,
    /// With whether each still has files.
    pub ended: BTreeMap<JobId, bool>,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Checks that the output can be written, pins the input, and makes the workspace.
    async fn create(&self, ticket: Arc<Ticket>, spec: Arc<JobSpec>) -> Result<StoredJob>;

    fn workspace(&self, job: JobId) -> Result<Workspace>;

    async fn apply(&self, ticket: &Ticket, spec: &JobSpec, step: Step) -> Result<()>;

    /// `None` once the job's input is no longer pinned.
    async fn load(&self, job: JobId) -> Result<Option<(Ticket, JobSpec)>>;

    /// Removes what an ended job has kept: see [`Ticket::keeps_files`].
    async fn remove_files(&self, job: JobId) -> Result<()>;

    /// Removes the last trace of an ended job.
    async fn forget(&self, job: JobId) -> Result<()>;

    /// Makes and takes back a change like the one that saves a job.
    async fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Brings what is kept across jobs within its limits. Ages are counted up to `now`.
    async fn tidy(&self, _now: Millis) -> Result<()> {
        Ok(())
    }
}

impl Ticket {
    /// A failed job keeps its input for replay, and scratch output waits for its reader.
    pub fn keeps_files(&self, ending: JobState) -> bool {
        ending == JobState::Failed || (ending == JobState::Succeeded && self.target.is_none())
    }
}

/// A hidden directory of the submitter's, where a job's output is put together.
#[derive(Clone)]
pub struct Workspace {
    pub root: DfsPath,
    pub input: DfsPath,
    pub staging: DfsPath,
    pub output: DfsPath,
}

impl Workspace {
    pub fn at(root: DfsPath) -> Result<Self> {
        Ok(Self {
            input: root.join("input")?,
            staging: root.join("staging")?,
            output: root.join("output")?,
            root,
        })
    }

    fn prepare(&self) -> [Change; 2] {
        [&self.staging, &self.output].map(|dir| make_dir(dir, Properties::default()))
    }

    /// Moves winners' files from staging to their names in the output.
    fn commit(&self, commits: &[Commit]) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let mut dirs = BTreeSet::from([self.output.clone()]);
        for Commit { part, replaces } in commits {
            for name in replaces {
                changes.push(remove(&self.output.join(name)?));
            }
            for (n, name) in part.success.files.iter().enumerate() {
                let (from, to) =
                    (self.staging.join(&staged_name(part.attempt.id, n))?, self.output.join(name)?);
                let new_dir = to.parent().filter(|dir| dirs.insert(dir.clone()));
                changes.extend(new_dir.map(|dir| make_dir(&dir, Properties::default())));
                changes.push(Change::Rename { from, to, existing: Existing::Refuse });
            }
        }
        Ok(changes)
    }

    /// Marks the output complete and moves it to its path.
    fn publish(&self, ticket: &Ticket, spec: &JobSpec) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        if Policy::from_settings(&spec.code.settings)?.mark_success {
            changes.push(empty_file(&self.output.join("_SUCCESS")?, Properties::default()));
        }
        if let Some(target) = &ticket.target {
            let existing = if overwrites(spec) { Existing::ReplaceTree } else { Existing::Refuse };
            changes.extend(target.parent().map(|dir| make_dir(&dir, Properties::default())));
            changes.push(Change::Rename { from: self.output.clone(), to: target.clone(), existing });
        }
        Ok(changes)
    }
}

/// Whether an error is the master's trouble and no job's: what was stored is unknown, or the lease is gone.
pub fn ends_term(error: &Error) -> bool {
    error.is_transient() || matches!(error, Error::LeaseLost | Error::SessionExpired)
}

fn overwrites(spec: &JobSpec) -> bool {
    matches!(spec.output, Output::Directory { overwrite: true, .. })
}

fn make_dir(path: &DfsPath, properties: Properties) -> Change {
    Change::MakeDir { path: path.clone(), properties, parents: true }
}

fn empty_file(path: &DfsPath, properties: Properties) -> Change {
    Change::Create {
        path: path.clone(),
        content: Vec::new(),
        properties,
        existing: Existing::Replace,
        parents: false,
    }
}

fn remove(path: &DfsPath) -> Change {
    Change::Remove { path: path.clone(), recursive: true, to_trash: false, missing_ok: true }
}
