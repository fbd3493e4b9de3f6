//! A job as its user describes it.

use std::collections::HashSet;
use std::path::PathBuf;

use proto::job::{Archive, MAX_REDUCES, Output, Settings};
use proto::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// For listings.
    pub name: String,
    pub program: Executable,
    /// Files, directories and globs. Like the output's path, they may be relative.
    pub inputs: Vec<String>,
    pub output: Output,
    pub settings: Settings,
    /// `None` leaves it to the program, or to the input's size. 0 makes a map-only job.
    pub reduces: Option<u32>,
    pub split_size: Option<u64>,
    pub files: Vec<Attachment>,
    /// Reuses the output of maps whose input, program, files and settings have not changed.
    pub incremental: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Executable {
    /// A job inside the `dfs` command, such as `wordcount`.
    Builtin(String),
    /// A program on this machine that is linked with `mapreduce`.
    Binary(PathBuf),
}

/// A file that appears in every task's working directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// Its name there.
    pub link: String,
    /// `Some` unpacks it into a directory.
    pub archive: Option<Archive>,
    pub source: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A file or directory on this machine.
    Local(PathBuf),
    /// A file in the job's storage.
    Stored(String),
}

impl Job {
    /// A job with default settings, whose `output` directory must not exist yet.
    pub fn new(
        program: Executable,
        inputs: impl IntoIterator<Item = impl Into<String>>,
        output: impl Into<String>,
    ) -> Self {
        Self {
            name: program.name(),
            program,
            inputs: inputs.into_iter().map(Into::into).collect(),
            output: Output::Directory { path: output.into(), overwrite: false },
            settings: Settings::default(),
            reduces: None,
            split_size: None,
            files: Vec::new(),
            incremental: false,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        // An unset shell variable must not come to mean the user's whole home directory.
        if self.inputs.is_empty() || self.inputs.iter().any(String::is_empty) {
            return Err(Error::invalid("input", "it names no path"));
        }
        if matches!(&self.output, Output::Directory { path, .. } if path.is_empty()) {
            return Err(Error::invalid("output", "it names no path"));
        }
        if let Some(reduces) = self.reduces.filter(|&reduces| reduces > MAX_REDUCES) {
            return Err(Error::over_limit(format!("a count of {reduces} reducers"), MAX_REDUCES));
        }
        if self.split_size == Some(0) {
            return Err(Error::invalid("split size", "it must be at least 1 byte"));
        }
        let mut links = HashSet::new();
        for Attachment { link, .. } in &self.files {
            check_link(link)?;
            if !links.insert(link) {
                return Err(Error::invalid(format!("shipped file {link}"), "two files have that name"));
            }
        }
        Ok(())
    }
}

impl Executable {
    pub fn name(&self) -> String {
        match self {
            Self::Builtin(name) => name.clone(),
            Self::Binary(path) => path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
        }
    }
}

/// Refuses a name that would not be one entry of a task's working directory.
pub fn check_link(link: &str) -> Result<()> {
    if matches!(link, "" | "." | "..") || link.contains(['/', '\0']) || link.len() > proto::DfsPath::MAX_NAME
    {
        return Err(Error::invalid(
            format!("name {link:?} for a shipped file"),
            "expected a plain file name",
        ));
    }
    Ok(())
}
