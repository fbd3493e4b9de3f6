//! Whom tasks run as, and the one directory that each user's tasks can reach.
//!
//! With isolation, each user gets a uid and gid that nothing else on the machine has, and a directory
//! that only that gid may enter. Every directory that the worker finds by path is its own; a task owns
//! only the leaves. So a task cannot swap a path for a link, and what the worker reads from a leaf it opens
//! with [`Account::open`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use proto::{Error, IoContext, Result};
use rustix::fs::{Mode, OFlags};

use crate::{Config, disk, privileges};

/// A user's uid comes from a hash of their name, so it is the same after a restart and on every worker.
const UID_RANGE: u32 = 100_000_000;
/// Far above the uids of people and of containers.
const FIRST_UID: u32 = 1_900_000_000;

pub struct Accounts {
    root: PathBuf,
    /// Otherwise every task runs as the worker's own user.
    isolates: bool,
    known: Mutex<HashMap<String, Account>>,
}

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: Option<u32>,
    /// Stands for the user in file names.
    pub tag: String,
    pub dir: PathBuf,
}

impl Accounts {
    /// Starts afresh in `worker_dir`: nothing there is of use once its worker has gone.
    pub fn open(worker_dir: &Path, config: &Config) -> Result<Self> {
        let root = worker_dir.join("tasks");
        disk::remove(&root);
        make_passage(&root).context(root.display())?;
        let obstacle =
            config.isolate_users.then(|| privileges::obstacle(FIRST_UID..FIRST_UID + UID_RANGE)).flatten();
        if let Some(cause) = &obstacle {
            tracing::warn!(cause, "this worker cannot isolate tasks, so it runs only administrators' jobs");
        }
        let isolates = config.isolate_users && obstacle.is_none();
        if isolates {
            disk::set_mode(worker_dir, 0o711).context(worker_dir.display())?;
            check_reachable(worker_dir)?;
        }
        Ok(Self { root, isolates, known: Mutex::default() })
    }

    pub fn isolates(&self) -> bool {
        self.isolates
    }

    pub fn of(&self, user: &str) -> Result<Account> {
        let mut known = self.known.lock();
        if let Some(account) = known.get(user) {
            return Ok(account.clone());
        }
        let hash = blake3::hash(user.as_bytes());
        let start = u32::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i])) % UID_RANGE;
        let uid = self.isolates.then(|| {
            let mut candidates = (start..UID_RANGE).chain(0..start).map(|offset| FIRST_UID + offset);
            let free = candidates.find(|&uid| known.values().all(|account| account.uid != Some(uid)));
            free.expect("there are fewer users than uids")
        });
        let tag = hash.to_hex()[..32].to_owned();
        let account = Account { uid, dir: self.root.join(&tag), tag };
        account.make_gate().context(format_args!("the task directory of {user}"))?;
        known.insert(user.to_owned(), account.clone());
        Ok(account)
    }
}

impl Account {
    fn make_gate(&self) -> io::Result<()> {
        fs::create_dir_all(&self.dir)?;
        disk::set_mode(&self.dir, if self.uid.is_some() { 0o710 } else { 0o700 })?;
        chown(&self.dir, None, self.uid)
    }

    /// Hands a directory to the user's tasks.
    pub fn give(&self, dir: &Path) -> io::Result<()> {
        if self.uid.is_some() { chown(dir, self.uid, self.uid) } else { Ok(()) }
    }

    /// Opens a file that a task wrote, and nothing else that a task has put under that name.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let found = file.metadata()?;
        if !found.is_file() || self.uid.is_some_and(|uid| uid != found.uid()) {
            return Err(io::Error::other("it is not a file that the task wrote"));
        }
        Ok(file)
    }
}

/// Makes a directory of the worker's that tasks may pass through, whatever the umask.
pub fn make_passage(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    disk::set_mode(dir, 0o711)
}

/// The first of `path` and the directories above it that other users may not enter or run.
pub fn closed_ancestor(path: &Path) -> io::Result<Option<PathBuf>> {
    for above in path.canonicalize()?.ancestors() {
        if above.metadata()?.mode() & 0o001 == 0 {
            return Ok(Some(above.to_owned()));
        }
    }
    Ok(None)
}

fn check_reachable(dir: &Path) -> Result<()> {
    let Some(closed) = closed_ancestor(dir).context(dir.display())? else { return Ok(()) };
    let reason = format!(
        "tasks run as users who cannot enter {0}; run `chmod o+x {0}`, or use a directory such as /var/lib/quern",
        closed.display()
    );
    Err(Error::invalid(format!("worker directory {}", dir.display()), reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_file_is_opened_for_a_task() {
        let dir = tempfile::tempdir().unwrap();
        let account = Accounts::open(dir.path(), &Config::default()).unwrap().of("../ann").unwrap();
        assert_eq!(account.dir.parent(), Some(&*dir.path().join("tasks")));
        let (file, link) = (account.dir.join("file"), account.dir.join("link"));
        fs::write(&file, "x").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        assert!(account.open(&file).is_ok());
        assert!(account.open(&link).is_err());
        assert!(account.open(&account.dir).is_err());
        let stranger = Account { uid: Some(file.metadata().unwrap().uid() + 1), ..account };
        assert!(stranger.open(&file).is_err());
    }
}
