//! Which process, if any, is using a role's folder.
//!
//! A server holds a POSIX lock there for as long as it lives. The kernel names the holder and drops the lock
//! however it dies, so unlike a pid file this is never stale and never points at a stranger.

use std::fs::File;
use std::io;
use std::path::Path;

use proto::{Error, IoContext, Result, durable};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};

const LOCK_FILE: &str = "lock";

/// Makes `dir` this process's, until the file is dropped.
pub fn claim(dir: &Path) -> Result<File> {
    durable::create_dir(dir)?;
    let path = dir.join(LOCK_FILE);
    let file = File::create(&path).context(path.display())?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(file),
        Err(error) => match holder(dir)? {
            Some(pid) => {
                Err(Error::invalid(dir.display(), format!("process {pid} is already serving from it")))
            }
            None => Err(error).context(path.display()),
        },
    }
}

pub fn holder(dir: &Path) -> Result<Option<Pid>> {
    let path = dir.join(LOCK_FILE);
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.context(path.display())?,
    };
    let lock = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).context(path.display())?;
    Ok(lock.and_then(|lock| lock.pid))
}
