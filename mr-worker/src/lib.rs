//! Quern's task runner: takes orders from mr-master, runs attempts in child processes, and serves their
//! map output and logs.
//!
//! A worker decides nothing and syncs nothing. All that it holds can be made again, so it starts each life
//! empty, apart from logs and the output kept for `--incremental`. [`proto::worker`] has the protocol.

mod accounts;
mod attempt;
mod commands;
mod config;
mod disk;
mod health;
mod job;
mod kept;
mod ledger;
mod limits;
mod link;
mod logs;
mod privileges;
mod process;
mod rehearsal;
mod runner;
mod shipped;
mod shuffle;
mod unpack;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use client::Client;
use client::jobs::Locator;
use proto::rpc::Listener;
use proto::worker::ReadLog;
use proto::{Address, Host, Result};

pub use self::commands::HADOOP_PROGRAMS;
pub use self::config::Config;
pub use self::process::guard;
pub use self::rehearsal::Rehearsal;
use self::worker::Worker;

/// Works for the cluster's active mr-master until `host` is shut down.
pub async fn serve(host: Host, listener: Listener, config: Config) -> Result<()> {
    let client = Client::from_host(&host)?;
    let kept = host.dir.join("kept");
    let worker = Worker::new(host, config, Some(client.clone()), kept)?;
    work(worker, listener, Locator::Cluster(client)).await
}

/// As [`serve`], on this machine's files, for `--local`. `kept` holds output for later `--incremental` runs.
pub async fn serve_local(
    host: Host,
    listener: Listener,
    config: Config,
    master: Address,
    kept: PathBuf,
) -> Result<()> {
    work(Worker::new(host, config, None, kept)?, listener, Locator::Fixed(master)).await
}

async fn work(worker: Worker, listener: Listener, master: Locator) -> Result<()> {
    let worker = Arc::new(worker);
    let shutdown = &worker.host.shutdown;
    let read_log =
        async |worker: Arc<Worker>, caller, request: ReadLog| worker.logs.read(&caller, request).await;
    let routes = worker.host.routes(worker.clone()).download(shuffle::fetch).with_job_check().call(read_log);
    let serving = async {
        let _stop_working_too = shutdown.clone().drop_guard();
        listener.serve(routes, shutdown).await
    };
    let working = async {
        // Under `--local` nobody would mend a fault, so there the job fails instead of waiting.
        let running = async {
            tokio::select! {
                never = link::maintain(&worker, &master) => never,
                never = health::monitor(&worker), if worker.cluster.is_some() => never,
            }
        };
        shutdown.run_until_cancelled(running).await;
        worker.end_all_jobs().await;
    };
    tokio::join!(serving, working).0
}
