//! The umask of a command: from its own settings, or else from Hadoop's configuration files.
//!
//! Nothing else is taken from those files, since they describe a cluster that is not this one.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use mapreduce::streaming::read_conf;
use proto::{Result, umask};
use rustix::fs::Mode;

/// In the order that Hadoop reads them.
const SITE_FILES: [&str; 3] = ["core-site.xml", "hdfs-site.xml", "mapred-site.xml"];
/// Where a script that a Streaming job runs finds the job's own.
const TASK_VARIABLE: &str = "fs_permissions_umask_mode";

/// From `hadoop --config`.
static CONFIG_DIR: OnceLock<PathBuf> = OnceLock::new();

pub fn set_config_dir(dir: &str) {
    CONFIG_DIR.get_or_init(|| dir.into());
}

/// `explicit` is the value from `-D` or `-conf`.
pub fn find(explicit: Option<&str>) -> Result<Option<u16>> {
    let text = match explicit.map(str::to_owned).or_else(|| env::var(TASK_VARIABLE).ok()) {
        Some(text) => Some(text),
        None => from_site_files()?,
    };
    text.as_deref().map(umask::parse).transpose()
}

/// Local files lack these bits from now on, besides those of the umask that the process was started with.
pub fn apply_locally(umask: u16) {
    let before = rustix::process::umask(Mode::all());
    rustix::process::umask(before | Mode::from_raw_mode(umask.into()));
}

fn from_site_files() -> Result<Option<String>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let dir = (CONFIG_DIR.get().cloned())
        .or_else(|| variable("HADOOP_CONF_DIR"))
        .or_else(|| Some(variable("HADOOP_HOME")?.join("etc/hadoop")));
    let Some(dir) = dir else { return Ok(None) };
    let files: Vec<_> = SITE_FILES.iter().map(|name| dir.join(name)).filter(|file| file.exists()).collect();
    in_files(&files)
}

pub fn in_files(files: &[PathBuf]) -> Result<Option<String>> {
    Ok(read_conf(files)?.into_iter().rfind(|(key, _)| key == umask::KEY).map(|(_, value)| value))
}
