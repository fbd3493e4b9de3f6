//! Tells a master's own files from a copy of them, which may be older than what the master has acknowledged.
//!
//! The file `origin` lists the inode number and birth time of itself and of the log's checkpoint. A copy has others.
//! It is made anew at each start, so an earlier run's file that is copied over it in place does not match either.
//! A volume that is rolled back block by block keeps its inodes, and only the leader can notice that.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use proto::{IoContext, Result, durable};

use super::wal::CHECKPOINT_FILE;
use super::{WAL_DIR, remove_if_present};

const ORIGIN_FILE: &str = "origin";

pub fn is_original(dir: &Path) -> bool {
    let path = dir.join(ORIGIN_FILE);
    let expected = path.metadata().and_then(|own| describe(dir, own));
    expected.is_ok_and(|expected| fs::read_to_string(&path).is_ok_and(|found| found == expected))
}

/// Records that these files hold all that this master has acknowledged.
pub fn record(dir: &Path) -> Result<()> {
    let path = dir.join(ORIGIN_FILE);
    durable::replace_with(&path, |file| {
        let description = file.metadata().and_then(|own| describe(dir, own));
        description.and_then(|text| file.write_all(text.as_bytes())).context(path.display())
    })
}

/// Has these files treated as a copy from now on.
pub fn forget(dir: &Path) -> Result<()> {
    remove_if_present(dir, ORIGIN_FILE).map(drop)
}

fn describe(dir: &Path, own: Metadata) -> io::Result<String> {
    let line = |file: Metadata| {
        // Some file systems keep no birth time.
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        format!("{} {}\n", file.ino(), born.unwrap_or_default().as_nanos())
    };
    Ok(line(own) + &line(dir.join(WAL_DIR).join(CHECKPOINT_FILE).metadata()?))
}
