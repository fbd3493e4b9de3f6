//! Asking a job's program for its plan. Splitting and sampling take codecs and the user's own code, so they
//! run in that program, here on the submitter's machine.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;

use proto::task::{self, FromTask, PROTOCOL_VARIABLE, Plan, PlanRequest, StorageAccess, ToTask, VERSION};
use proto::{Error, IoContext, Result};
use tokio::process::Command;

use super::Executable;

pub async fn ask(
    program: &Executable,
    dfs: &Path,
    storage: StorageAccess,
    request: PlanRequest,
) -> Result<Plan> {
    let (path, arguments) = match program {
        Executable::Builtin(name) => (dfs.to_owned(), vec!["task", name]),
        // Joined, so that a bare name is not looked for on `PATH`.
        Executable::Binary(path) => (Path::new(".").join(path), Vec::new()),
    };
    let (mut socket, theirs) = UnixStream::pair().context("a socket for the job's program")?;
    let mut child = Command::new(&path)
        .args(arguments)
        .env(PROTOCOL_VARIABLE, VERSION.to_string())
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context(path.display())?;

    let exchange = tokio::task::spawn_blocking(move || -> io::Result<Option<FromTask>> {
        task::send(&mut socket, &ToTask::Plan { storage, request })?;
        // So that a filter, which is no job at all, reaches the end of its input and exits.
        socket.shutdown(Shutdown::Write)?;
        task::receive(&mut socket)
    });
    if let Ok(Ok(Some(FromTask::Planned(plan)))) = exchange.await {
        return plan;
    }
    let status = child.wait().await.context(path.display())?;
    let reason = format!("it ended ({status}) without a plan; a script or filter runs with `dfs job stream`");
    Err(Error::invalid(format!("job program {}", program.name()), reason))
}
