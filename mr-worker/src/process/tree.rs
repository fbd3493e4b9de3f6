//! A guard's descendants and their open files, as `/proc` tells it.
//!
//! Processes come and go while they are read, so whatever cannot be read counts as gone.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};

use rustix::process::Pid;

/// The processes that ran at some moment. None of them can descend from one that started later, so a
/// search for descendants reads only the few that are new. An inode tells a reused pid from the old one.
pub struct Elders(HashSet<(Pid, u64)>);

impl Elders {
    pub fn now() -> Self {
        Self(processes().collect())
    }

    /// Every newer process below `root`, parents first.
    pub fn descendants_of(&self, root: Pid) -> Vec<Pid> {
        let newer = processes().filter(|process| !self.0.contains(process));
        let newer: Vec<_> = newer.filter_map(|(pid, _)| Some((pid, parent(pid)?))).collect();
        let mut family = vec![root];
        let mut next = 0;
        while let Some(&ancestor) = family.get(next) {
            family.extend(newer.iter().filter(|(_, parent)| *parent == ancestor).map(|(pid, _)| *pid));
            next += 1;
        }
        family.split_off(1)
    }
}

/// The open files that have no name any more, and still take up disk.
pub fn nameless_files(process: Pid) -> impl Iterator<Item = fs::Metadata> {
    entries(format!("/proc/{process}/fd"))
        .filter_map(|descriptor| fs::metadata(descriptor.path()).ok())
        .filter(|file| file.is_file() && file.nlink() == 0)
}

fn processes() -> impl Iterator<Item = (Pid, u64)> {
    entries("/proc".into()).filter_map(|entry| Some((pid(entry.file_name().to_str()?)?, entry.ino())))
}

fn parent(process: Pid) -> Option<Pid> {
    // The line is `pid (name) state parent …`, and the name may hold anything.
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    pid(String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?)
}

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

fn entries(dir: String) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}
