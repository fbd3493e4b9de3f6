//! One job's presence on this worker.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use proto::auth::Token;
use proto::job::{AttemptId, Policy, Program};
use proto::task::{Blame, Failure, JobContext, map_output_name};
use proto::worker::SourceChange;
use proto::{Error, IoContext, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::accounts::{Account, make_passage};
use crate::disk;
use crate::process::Executable;
use crate::shipped::{Cached, Fetcher};
use crate::shuffle::Served;
use crate::worker::Worker;

pub struct Job {
    pub context: JobContext,
    pub token: Mutex<Token>,
    pub served: Served,
    /// Every change so far to the workers that hold this job's map output.
    pub sources: watch::Sender<Vec<SourceChange>>,
    pub attempts: TaskTracker,
    pub ended: CancellationToken,
    site: Mutex<Option<Arc<Site>>>,
    /// Lets one attempt at a time try to make the site.
    settling: tokio::sync::Mutex<()>,
}

/// The job's directory, with its program and files at hand. Dropping it removes the directory.
pub struct Site {
    pub account: Account,
    pub policy: Policy,
    pub dir: PathBuf,
    pub executable: Executable,
    /// Each shipped file, with its name in a working directory.
    pub files: Vec<(String, Arc<Cached>)>,
    /// Keeps the binary in the cache.
    _program: Option<Arc<Cached>>,
}

impl Job {
    pub fn new(context: JobContext, token: Token) -> Self {
        Self {
            context,
            token: Mutex::new(token),
            served: Served::default(),
            sources: watch::Sender::default(),
            attempts: TaskTracker::new(),
            ended: CancellationToken::new(),
            site: Mutex::default(),
            settling: tokio::sync::Mutex::default(),
        }
    }

    /// The job's files, with the rights of its submitter.
    fn fetcher(&self, worker: &Worker) -> Result<Fetcher> {
        Ok(match &worker.cluster {
            Some(client) => Fetcher::Cluster(client.with_token(&self.token.lock())?),
            None => Fetcher::Local,
        })
    }

    /// Made by the first attempt that needs it. If that fails, the next tries again.
    pub async fn site(&self, worker: &Worker) -> Result<Arc<Site>, Failure> {
        let _turn = self.settling.lock().await;
        if let Some(site) = self.site.lock().clone() {
            return Ok(site);
        }
        let site = Arc::new(self.settle(worker).await.map_err(failure_of)?);
        Ok(self.site.lock().insert(site).clone())
    }

    pub fn vacate(&self) -> Option<Arc<Site>> {
        self.site.lock().take()
    }

    async fn settle(&self, worker: &Worker) -> Result<Site> {
        let code = &self.context.code;
        let claims = self.token.lock().claims()?;
        let claims = worker.host.users.read().authorize(claims)?;
        if worker.info.admins_only && !claims.is_admin() {
            return Err(claims.forbid("run tasks on a worker that cannot isolate them"));
        }
        let policy = Policy::from_settings(&code.settings)?;
        let account = worker.accounts.of(&self.context.user)?;
        let fetcher = self.fetcher(worker)?;

        let (executable, program) = match &code.program {
            Program::Builtin(name) => (Executable::Builtin(name.clone()), None),
            Program::Binary { name, blob } => {
                let binary = worker.shipped.get(&account, &fetcher, name, blob, None).await?;
                (Executable::File(binary.path.clone()), Some(binary))
            }
        };
        let mut files = Vec::new();
        for file in &code.files {
            client::jobs::check_link(&file.link)?;
            let cached = worker.shipped.get(&account, &fetcher, &file.link, &file.blob, file.archive).await?;
            files.push((file.link.clone(), cached));
        }

        // The same job may start here again while its last directory is still being removed.
        let dir = account.dir.join(format!("{}.{:08x}", self.context.id, fastrand::u32(..)));
        let site = Site { account, policy, dir, executable, files, _program: program };
        let outputs = site.dir.join(OUTPUTS);
        make_passage(&site.dir)
            .and_then(|()| std::fs::create_dir(&outputs))
            .and_then(|()| site.account.give(&outputs))
            .context(outputs.display())?;
        Ok(site)
    }
}

/// The directory of a site that holds map output.
const OUTPUTS: &str = "outputs";

impl Site {
    /// Reduces on this worker find the file by this name too.
    pub fn map_output(&self, attempt: AttemptId) -> PathBuf {
        self.dir.join(OUTPUTS).join(map_output_name(attempt.task.index, attempt.number))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        disk::remove(&self.dir);
    }
}

/// Whose fault it is that the worker could not get an attempt ready.
pub fn failure_of(error: Error) -> Failure {
    let blame = match error {
        Error::Io { .. } => Blame::Node,
        Error::Invalid { .. } | Error::OverLimit { .. } | Error::Forbidden { .. } => Blame::Job,
        _ => Blame::Cluster,
    };
    Failure::new(blame, error.to_string())
}
