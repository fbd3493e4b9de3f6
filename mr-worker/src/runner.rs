//! Task processes with their directories, and the pool in which they wait for their job's next attempt.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use proto::auth::Token;
use proto::job::JobId;
use proto::{IoContext, Result, blocking};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::accounts::make_passage;
use crate::job::Site;
use crate::process::TaskProcess;

/// The directories of a room.
const WORK: &str = "work";
const SCRATCH: &str = "scratch";

pub struct Runners {
    /// Longest idle first.
    idle: Mutex<VecDeque<Runner>>,
    /// One for each slot, so that idle processes never add to the memory that the slots are given.
    places: Arc<Semaphore>,
}

pub struct Runner {
    pub process: TaskProcess,
    /// Made afresh for each attempt, at one path, since the process's environment names it.
    pub room: PathBuf,
    /// Has yet to be told of its job.
    pub is_new: bool,
    job: JobId,
    token: Token,
    place: Option<OwnedSemaphorePermit>,
}

impl Runners {
    pub fn new(slots: u32) -> Self {
        Self { idle: Mutex::default(), places: Arc::new(Semaphore::new(slots as usize)) }
    }

    /// An idle process of the job that holds `token`, or else a new one with `environment`, in a clean room.
    pub async fn take(
        &self,
        job: JobId,
        token: &Token,
        site: &Arc<Site>,
        environment: Vec<(&'static str, OsString)>,
    ) -> Result<Runner> {
        let (site, token) = (site.clone(), token.clone());
        if let Some(runner) = self.take_idle(job, &token) {
            return blocking(move || {
                furnish(&runner.room, &site).context(runner.room.display()).map(|()| runner)
            })
            .await;
        }
        let mut place = self.places.clone().try_acquire_owned().ok();
        if place.is_none() {
            // With no idle process to replace, a stopped attempt is just giving up its place.
            place = self.idle.lock().pop_front().and_then(|oldest| oldest.place);
        }
        blocking(move || {
            let room = site.dir.join(format!("room.{:08x}", fastrand::u32(..)));
            furnish(&room, &site).context(room.display())?;
            let process =
                TaskProcess::start(&site.executable, &room.join(WORK), site.account.uid, environment);
            Ok(Runner {
                process: process.context("starting a task process")?,
                room,
                is_new: true,
                job,
                token,
                place,
            })
        })
        .await
    }

    fn take_idle(&self, job: JobId, token: &Token) -> Option<Runner> {
        let mut idle = self.idle.lock();
        idle.retain_mut(|runner| runner.process.is_running());
        let position = idle.iter().rposition(|runner| runner.job == job && runner.token == *token)?;
        idle.remove(position)
    }

    /// Ends an attempt's use of `runner`. Returns a directory for the caller to remove once it has reported.
    pub async fn give_back(&self, mut runner: Runner, succeeded: bool) -> PathBuf {
        runner.place = runner.place.or_else(|| self.places.clone().try_acquire_owned().ok());
        let used = runner.room.with_extension(format!("used.{:016x}", fastrand::u64(..)));
        // Anything that the attempt has left running must die with it.
        let reusable = succeeded && runner.place.is_some() && runner.process.family.members().len() == 1;
        if reusable && fs::rename(&runner.room, &used).is_ok() {
            runner.is_new = false;
            self.idle.lock().push_back(runner);
            return used;
        }
        runner.process.stop().await;
        runner.room
    }

    pub async fn retire_all_of(&self, job: JobId) {
        let mut retiring: VecDeque<_>;
        {
            let mut idle = self.idle.lock();
            (retiring, *idle) = idle.drain(..).partition(|runner| runner.job == job);
        }
        futures_util::future::join_all(retiring.iter_mut().map(|runner| runner.process.stop())).await;
    }
}

impl Runner {
    pub fn work_dir(&self) -> PathBuf {
        self.room.join(WORK)
    }

    pub fn scratch_dir(&self) -> PathBuf {
        self.room.join(SCRATCH)
    }
}

fn furnish(room: &std::path::Path, site: &Site) -> io::Result<()> {
    make_passage(room)?;
    let (work, scratch) = (room.join(WORK), room.join(SCRATCH));
    fs::create_dir(&work)?;
    fs::create_dir(&scratch)?;
    for (name, file) in &site.files {
        file.link_as(&work.join(name))?;
    }
    site.account.give(&work)?;
    site.account.give(&scratch)
}
