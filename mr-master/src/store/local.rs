//! Jobs on local files. The workspace lies beside the output, so that a rename can publish it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use client::{LocalStorage, Storage};
use parking_lot::Mutex;
use proto::job::{JobId, JobSpec};
use proto::{DfsPath, Error, IoContext, PathFault, Result};
use tempfile::TempDir;

use super::{Store, StoredJob, Ticket, Workspace, overwrite, overwrites};
use crate::scheduler::Step;

pub struct LocalStore {
    /// Where scratch output goes.
    scratch: DfsPath,
    /// Each is removed when it is dropped.
    workspaces: Mutex<HashMap<JobId, TempDir>>,
}

impl LocalStore {
    pub fn new(scratch: &Path) -> Result<Self> {
        Ok(Self {
            scratch: absolute(&scratch.canonicalize().context(scratch.display())?)?,
            workspaces: Mutex::default(),
        })
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn create(&self, ticket: Arc<Ticket>, spec: Arc<JobSpec>) -> Result<StoredJob> {
        let beside = match &ticket.target {
            Some(target) => check_target(target, &spec).await?,
            None => self.scratch.clone(),
        };
        let dir = TempDir::with_prefix_in(".quern-", beside.as_str()).context(&beside)?;
        LocalStorage.batch(None, Workspace::at(absolute(dir.path())?)?.prepare().into()).await?;
        self.workspaces.lock().insert(ticket.id, dir);
        let homes = vec![Vec::new(); spec.splits.len()];
        Ok(StoredJob { ticket, spec, homes, generation: 0, parts: Vec::new() })
    }

    fn workspace(&self, job: JobId) -> Result<Workspace> {
        Workspace::at(absolute(self.workspaces.lock().get(&job).ok_or(Error::NoSuchJob(job))?.path())?)
    }

    async fn apply(&self, ticket: &Ticket, spec: &JobSpec, step: Step) -> Result<()> {
        let workspace = self.workspace(ticket.id)?;
        match step {
            Step::Commit(commits) => LocalStorage.batch(None, workspace.commit(&commits)?).await.map(drop),
            Step::Publish(commits, _) => {
                LocalStorage.batch(None, workspace.commit(&commits)?).await?;
                if let Some(target) = &ticket.target {
                    // Something else may have appeared there while the job ran.
                    check_target(target, spec).await?;
                }
                LocalStorage.batch(None, workspace.publish(ticket, spec)?).await?;
                if ticket.target.is_some() { self.remove_files(ticket.id).await } else { Ok(()) }
            }
            Step::Abandon(_) => self.remove_files(ticket.id).await,
        }
    }

    async fn load(&self, _: JobId) -> Result<Option<(Ticket, JobSpec)>> {
        Ok(None)
    }

    async fn remove_files(&self, job: JobId) -> Result<()> {
        let Some(dir) = self.workspaces.lock().remove(&job) else { return Ok(()) };
        // A task that is being killed may still add a file. Under another name it cannot.
        let doomed = dir.path().with_extension("ended");
        if tokio::fs::rename(dir.path(), &doomed).await.is_ok()
            && let Err(error) = tokio::fs::remove_dir_all(&doomed).await
        {
            tracing::warn!(%error, "cannot remove {}", doomed.display());
        }
        Ok(())
    }

    async fn forget(&self, _: JobId) -> Result<()> {
        Ok(())
    }
}

/// Refuses a target that is in the way, and returns the nearest directory above it that exists.
async fn check_target(target: &DfsPath, spec: &JobSpec) -> Result<DfsPath> {
    match LocalStorage.find(target, false).await? {
        Some(old) if overwrites(spec) => overwrite::check(&LocalStorage, target, &old.status, spec).await?,
        Some(_) => return Err(PathFault::Exists.at(target)),
        None => {}
    }
    for dir in std::iter::successors(target.parent(), DfsPath::parent) {
        match LocalStorage.find(&dir, false).await? {
            Some(entry) if entry.status.is_dir() => return Ok(entry.path),
            Some(_) => return Err(PathFault::NotDirectory.at(dir)),
            None => {}
        }
    }
    Err(PathFault::IsRoot.at(target))
}

fn absolute(path: &Path) -> Result<DfsPath> {
    std::path::absolute(path).context(path.display())?.to_string_lossy().parse()
}
