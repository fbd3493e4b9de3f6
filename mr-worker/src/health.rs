//! Whether this worker can run tasks at all.
//!
//! It tries what every attempt needs: writing to its disk, and starting a process as a task's user. While either
//! fails, mr-master gives it no tasks, and `dfs status` shows the cause. No attempt waits for these checks.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::auth::SERVER_USER;
use proto::worker::Event;
use proto::{Error, IoContext, Result, blocking};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::accounts::Account;
use crate::disk;
use crate::process::{Executable, TaskProcess};
use crate::worker::Worker;

/// Between checks of the disk.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Between checks, however many attempts fail.
const LEAST_INTERVAL: Duration = Duration::from_millis(500);
/// A check that takes this long has met a disk that hangs.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
/// Too many bytes for a file system to keep in the inode.
const PROBE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Health {
    fault: Mutex<Option<String>>,
    suspected: Notify,
}

impl Health {
    /// Why no task can run here, if none can.
    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    /// Asks for a full check, after a failure that may be this worker's fault.
    pub fn suspect(&self) {
        self.suspected.notify_one();
    }
}

pub async fn monitor(worker: &Arc<Worker>) -> Infallible {
    let mut start_process = true;
    loop {
        let mut checking = std::pin::pin!(check(worker, start_process));
        let outcome = match timeout(CHECK_TIMEOUT, &mut checking).await {
            Ok(outcome) => outcome,
            Err(_) => {
                record(worker, Some(format!("a check of its disk has hung for {CHECK_TIMEOUT:?}")));
                checking.await
            }
        };
        record(worker, outcome.as_ref().err().map(Error::to_string));
        sleep(LEAST_INTERVAL).await;
        let is_suspected =
            timeout(CHECK_INTERVAL - LEAST_INTERVAL, worker.health.suspected.notified()).await.is_ok();
        start_process = is_suspected || outcome.is_err();
    }
}

fn record(worker: &Worker, fault: Option<String>) {
    if std::mem::replace(&mut *worker.health.fault.lock(), fault.clone()) == fault {
        return;
    }
    match &fault {
        Some(cause) => tracing::error!(cause, "this worker cannot run tasks"),
        None => tracing::info!("this worker can run tasks again"),
    }
    worker.ledger.announce(Event::Fault(fault));
}

async fn check(worker: &Arc<Worker>, start_process: bool) -> Result<()> {
    const STARTING: &str = "starting a task process";
    let worker = worker.clone();
    let process = blocking(move || {
        let account = worker.accounts.of(SERVER_USER)?;
        check_disk(&account).context(format_args!("writing to {}", worker.host.dir.display()))?;
        let start = || TaskProcess::start(&Executable::Probe, &account.dir, account.uid, Vec::new());
        start_process.then(start).transpose().context(STARTING)
    });
    match process.await? {
        Some(mut process) => process.succeeds().await.context(STARTING),
        None => Ok(()),
    }
}

fn check_disk(account: &Account) -> io::Result<()> {
    let dir = account.dir.join("probe");
    let written = fs::create_dir_all(&dir)
        .and_then(|()| account.give(&dir))
        .and_then(|()| fs::write(dir.join("file"), [1; PROBE_BYTES]));
    disk::remove(&dir);
    written
}
