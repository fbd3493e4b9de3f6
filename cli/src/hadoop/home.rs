//! `dfs hadoop-home`: a folder that passes for a Hadoop installation.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use proto::{Error, IoContext, Result, durable};

use super::{HADOOP_VERSION, PROGRAMS};
use crate::output::{note, shell_word};

/// The second line of each script, which tells them from a real Hadoop's.
const MARK: &str = "# Written by `dfs hadoop-home`.";
/// A zip archive with nothing in it: the end of its directory alone.
const EMPTY_JAR: [u8; 22] = *b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

#[derive(clap::Args)]
pub struct Args {
    /// Becomes HADOOP_HOME; put its bin folder on the PATH
    dir: PathBuf,
}

pub fn run(Args { dir }: Args) -> Result<ExitCode> {
    let dir = std::path::absolute(&dir).context(dir.display())?;
    let scripts = PROGRAMS.map(|program| (program, dir.join("bin").join(program)));
    let is_foreign =
        |path: &Path| path.exists() && !fs::read_to_string(path).is_ok_and(|text| text.contains(MARK));
    if let Some((_, path)) = scripts.iter().find(|(_, path)| is_foreign(path)) {
        let reason =
            format!("`{}' is there already, and is not Quern's; choose a new folder", path.display());
        return Err(Error::invalid("folder", reason));
    }

    let dfs = quote(&std::env::current_exe().context("this program's path")?)?;
    // cron starts with an empty environment.
    let home = match std::env::var_os("DFS_HOME").filter(|home| !home.is_empty()) {
        Some(home) => format!(
            "[ -n \"$DFS_HOME\" ] || export DFS_HOME={}\n",
            quote(&std::path::absolute(home).context("DFS_HOME")?)?
        ),
        None => String::new(),
    };
    for (program, path) in &scripts {
        write(path, format!("#!/bin/sh\n{MARK}\n{home}exec {dfs} {program} \"$@\"\n").as_bytes(), 0o755)?;
    }
    // mrjob and Luigi look for a file of this name.
    write(
        &dir.join(format!("share/hadoop/tools/lib/hadoop-streaming-{HADOOP_VERSION}.jar")),
        &EMPTY_JAR,
        0o644,
    )?;
    note!("Now: export HADOOP_HOME={}; export PATH=\"$HADOOP_HOME/bin:$PATH\"", quote(&dir)?);
    Ok(ExitCode::SUCCESS)
}

fn write(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).context(path.display())?;
    durable::replace(path, contents)?;
    fs::set_permissions(path, Permissions::from_mode(mode)).context(path.display())
}

/// As one word for `sh`.
fn quote(path: &Path) -> Result<String> {
    let text = path
        .to_str()
        .ok_or_else(|| Error::invalid(format!("path `{}'", path.display()), "it is not UTF-8"))?;
    Ok(shell_word(text))
}
