//! Asking a job's program for its plan. Splitting and sampling take codecs and the user's own code, so they
//! run in that program, here on the submitter's machine.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use proto::task::{self, FromTask, PROTOCOL_VARIABLE, Plan, PlanRequest, StorageAccess, ToTask, VERSION};
use proto::{Error, IoContext, Result};
use tokio::process::Command;

use super::{Executable, Jobs};

/// What plans built-in jobs.
#[derive(Clone)]
pub enum Builtins {
    /// This `dfs` command. The default is the one on `PATH`.
    Command(PathBuf),
    /// For `dfs` itself, which has them inside. Takes the job's name, and may block.
    Linked(fn(&str, &StorageAccess, PlanRequest) -> Result<Plan>),
}

impl Default for Builtins {
    fn default() -> Self {
        Self::Command("dfs".into())
    }
}

impl Jobs {
    pub(super) async fn plan(&self, program: &Executable, request: PlanRequest) -> Result<Plan> {
        let token = self.master.transport().token().clone();
        let storage = match self.master.locator().cluster() {
            Some(client) => StorageAccess::Cluster { masters: client.master().addresses(), token },
            None => StorageAccess::Local { token },
        };
        let (path, arguments) = match (program, &self.builtins) {
            (Executable::Builtin(name), &Builtins::Linked(plan)) => {
                let name = name.clone();
                let planning = tokio::task::spawn_blocking(move || plan(&name, &storage, request));
                return planning.await.context("planning the job")?;
            }
            (Executable::Builtin(name), Builtins::Command(dfs)) => (dfs.clone(), vec!["task", name]),
            // A bare name must not be looked for on `PATH`.
            (Executable::Binary(path), _) if path.parent() == Some(Path::new("")) => {
                (Path::new(".").join(path), Vec::new())
            }
            (Executable::Binary(path), _) => (path.clone(), Vec::new()),
        };
        ask(&path, &arguments, ToTask::Plan { storage, request }).await
    }
}

async fn ask(path: &Path, arguments: &[&str], request: ToTask) -> Result<Plan> {
    let (mut socket, theirs) = UnixStream::pair().context("a socket for the job's program")?;
    let mut child = Command::new(path)
        .args(arguments)
        .env(PROTOCOL_VARIABLE, VERSION.to_string())
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context(path.display())?;

    let exchange = tokio::task::spawn_blocking(move || -> io::Result<Option<FromTask>> {
        task::send(&mut socket, &request)?;
        // So that a filter, which is no job at all, reaches the end of its input and exits.
        socket.shutdown(Shutdown::Write)?;
        task::receive(&mut socket)
    });
    if let Ok(Ok(Some(FromTask::Planned(plan)))) = exchange.await {
        return plan;
    }
    let status = child.wait().await.context(path.display())?;
    let reason = format!("it ended ({status}) without a plan; a script or filter runs with `dfs job stream`");
    Err(Error::invalid(format!("job program {}", path.display()), reason))
}
