//! Jobs on local files. The workspace lies beside the output, so that a rename can publish it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use client::{LocalStorage, Storage};
use parking_lot::Mutex;
use proto::job::{JobId, JobSpec};
use proto::{DfsPath, Error, IoContext, Result};
use tempfile::TempDir;

use super::{Store, StoredJob, Ticket, Workspace, check_target};
use crate::scheduler::Step;

pub struct LocalStore {
    /// Where scratch output goes.
    scratch: DfsPath,
    /// Each is removed when it is dropped.
    workspaces: Mutex<HashMap<JobId, TempDir>>,
}

impl LocalStore {
    pub fn new(scratch: &Path) -> Result<Self> {
        Ok(Self { scratch: absolute(scratch)?, workspaces: Mutex::default() })
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn create(&self, ticket: Arc<Ticket>, spec: Arc<JobSpec>) -> Result<StoredJob> {
        let beside = match &ticket.target {
            Some(target) => check_target(&LocalStorage, target, &spec).await?.path,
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
                let changes = [workspace.commit(&commits)?, workspace.publish(ticket, spec)?].concat();
                LocalStorage.batch(None, changes).await?;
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

fn absolute(path: &Path) -> Result<DfsPath> {
    std::path::absolute(path).context(path.display())?.to_string_lossy().parse()
}
