//! The `dfs` and `hadoop` commands that tasks find on their `PATH`, and the variables that point them at the cluster.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use proto::task::StorageAccess;
use proto::{Address, IoContext, Result};

use crate::accounts::{closed_ancestor, make_passage};
use crate::disk;

/// Started under one of these names, `dfs` stands in for that program of Hadoop's.
pub const HADOOP_PROGRAMS: [&str; 3] = ["hadoop", "hdfs", "mapred"];
/// Where programs are looked for if the worker has no `PATH`.
const DEFAULT_PATH: &str = "/usr/bin:/bin";

pub struct Commands {
    /// Laid out as a Hadoop installation is, with the commands in `bin`.
    home: PathBuf,
}

impl Commands {
    /// `isolated` says that tasks run as other users, who may be unable to reach the worker's own binary.
    pub fn install(home: PathBuf, isolated: bool) -> Result<Self> {
        disk::remove(&home);
        let bin = home.join("bin");
        make_passage(&home).and_then(|()| fill(&bin, isolated)).context(bin.display())?;
        Ok(Self { home })
    }

    /// Variables for a task process. The token is the job's, and outranks any login saved under `DFS_HOME`.
    pub fn environment(&self, access: &StorageAccess) -> Vec<(&'static str, OsString)> {
        let StorageAccess::Cluster { masters, token } = access else { return Vec::new() };
        let masters: Vec<_> = masters.iter().map(Address::as_str).collect();
        // Ours come first, since a real Hadoop on this machine knows nothing of the job's cluster.
        let mut path = self.home.join("bin").into_os_string();
        path.push(":");
        path.push(env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into()));
        vec![
            ("DFS_CLUSTER", masters.join(",").into()),
            ("DFS_TOKEN", token.reveal().into()),
            ("HADOOP_HOME", self.home.clone().into()),
            ("PATH", path),
        ]
    }
}

fn fill(bin: &Path, isolated: bool) -> io::Result<()> {
    make_passage(bin)?;
    let (own, dfs) = (env::current_exe()?, bin.join("dfs"));
    if !isolated || closed_ancestor(&own)?.is_none() {
        symlink(&own, &dfs)?;
    } else if fs::hard_link(&own, &dfs).is_err() {
        fs::copy(&own, &dfs)?;
    }
    HADOOP_PROGRAMS.iter().try_for_each(|name| symlink("dfs", bin.join(name)))
}
