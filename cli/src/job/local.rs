//! `--local`: the cluster's own scheduler and worker, inside this command, on this machine's files.

use client::jobs::Jobs;
use proto::auth::{Claims, Rank, Secret};
use proto::rpc::Transport;
use proto::{Host, IoContext, Result, units};

/// The one node, and the user whose jobs run on it.
const NAME: &str = "local";

/// Starts the servers on loopback under a secret of their own, does `work`, and leaves nothing behind.
pub async fn with_local_cluster<T, F: Future<Output = Result<T>>>(work: impl FnOnce(Jobs) -> F) -> Result<T> {
    let dir = tempfile::Builder::new().prefix("quern-local-").tempdir().context("a temporary directory")?;
    let secret = Secret::generate()?;
    let (master, master_port) = Host::on_loopback(NAME, dir.path().to_owned(), secret.clone(), Vec::new())?;
    let (worker, worker_port) = Host::on_loopback(NAME, dir.path().to_owned(), secret.clone(), Vec::new())?;
    let address = master.server.address.clone();
    let token = secret.issue(&Claims::new(NAME, Rank::Admin, units::now()));
    let config = mr_worker::Config::default();
    let jobs =
        Jobs::local(address.clone(), Transport::new(&token)?, config.slots()).with_builtins(super::BUILTINS);
    let kept = client::home_dir().unwrap_or_else(|_| dir.path().to_owned()).join("incremental");

    let (stop_master, stop_worker) =
        (master.shutdown.clone().drop_guard(), worker.shutdown.clone().drop_guard());
    let scheduling = tokio::spawn(mr_master::serve_local(master, master_port));
    let mut working = tokio::spawn(mr_worker::serve_local(worker, worker_port, config, address, kept));
    let outcome = tokio::select! {
        outcome = work(jobs) => outcome,
        Ok(Err(error)) = &mut working => return Err(error),
    };
    drop((stop_worker, stop_master));
    let (_worker_is_done, _master_is_done) = tokio::join!(working, scheduling);
    outcome
}
