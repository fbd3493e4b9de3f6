//! Keeping a damaged master's files out of its way.

use std::fs;
use std::path::{Path, PathBuf};

use proto::{IoContext, Result, durable};

use crate::raft::start::{AUDIT_DIR, FOUNDER_FILE};
use crate::raft::store::{Disk, MEMBER_FILE, RealDisk};

/// Holds a numbered directory for each time that the files were set aside.
const DAMAGED_DIR: &str = "damaged";
/// How many of those are kept.
pub const KEPT_DAMAGED: usize = 3;
/// Made by the command that starts us.
const LOCK_FILE: &str = "lock";

/// Moves a master's state into a new directory, and returns that.
pub fn set_aside(dir: &Path) -> Result<PathBuf> {
    let all = dir.join(DAMAGED_DIR);
    let mut numbers: Vec<u64> = RealDisk.list(&all)?.iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    let kept = all.join(numbers.last().map_or(1, |last| last + 1).to_string());
    for number in numbers.iter().rev().skip(KEPT_DAMAGED - 1) {
        let oldest = all.join(number.to_string());
        fs::remove_dir_all(&oldest).context(oldest.display())?;
    }
    durable::create_dir(&kept)?;
    let mut names = RealDisk.list(dir)?;
    names.retain(|name| ![DAMAGED_DIR, AUDIT_DIR, LOCK_FILE, "lost+found"].contains(&name.as_str()));
    // Without these two, what a power cut leaves behind can neither found a file system nor vote.
    names.sort_by_key(|name| (name != FOUNDER_FILE, name != MEMBER_FILE));
    for name in names {
        fs::rename(dir.join(&name), kept.join(&name)).context(dir.join(&name).display())?;
        durable::sync_dir(&kept)?;
        durable::sync_dir(dir)?;
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn only_the_latest_damaged_files_are_kept_and_the_audit_log_stays() {
        let dir = tempfile::tempdir().unwrap();
        let names = |path: &str| BTreeSet::from_iter(RealDisk.list(&dir.path().join(path)).unwrap());
        for round in 1..=11 {
            for name in ["founder", "member", "snapshot", "audit", "lock"] {
                fs::write(dir.path().join(name), round.to_string()).unwrap();
            }
            let kept = set_aside(dir.path()).unwrap();
            assert_eq!(fs::read_to_string(kept.join("snapshot")).unwrap(), round.to_string());
        }
        assert_eq!(names("."), ["audit", "damaged", "lock"].map(String::from).into());
        assert_eq!(names("damaged"), ["9", "10", "11"].map(String::from).into());
        assert_eq!(names("damaged/9"), ["founder", "member", "snapshot"].map(String::from).into());
    }
}
