//! What `--overwrite` may replace.
//!
//! One empty variable turns `/warehouse/$day` into `/warehouse`. So a job replaces only what a job made, what is empty,
//! and its own input.

use client::{Listing, Storage};
use futures_util::TryStreamExt;
use proto::job::JobSpec;
use proto::namespace::Status;
use proto::{DfsPath, Error, Result};

/// `target` exists, and has this status.
pub async fn check(storage: &dyn Storage, target: &DfsPath, status: &Status, spec: &JobSpec) -> Result<()> {
    if is_input(target, spec) {
        return Ok(());
    }
    let other = if status.is_dir() {
        first_non_output(storage, target).await?
    } else {
        (status.length > 0).then(|| target.clone())
    };
    let Some(other) = other else { return Ok(()) };
    Err(Error::invalid(
        format!("output {target}"),
        format!(
            "--overwrite replaces only a job's output, an empty directory or the job's own input, and no job \
             made {other}; check the path, or remove it first"
        ),
    ))
}

fn is_input(target: &DfsPath, spec: &JobSpec) -> bool {
    let mut rests = spec.inputs.iter().filter_map(|input| input.pattern.strip_prefix(target.as_str()));
    rests.any(|rest| rest.is_empty() || rest == "/*")
}

/// An entry which shows that the directory is no job's output. Hadoop's and Spark's outputs pass too.
async fn first_non_output(storage: &dyn Storage, dir: &DfsPath) -> Result<Option<DfsPath>> {
    if storage.find(&dir.join("_SUCCESS")?, false).await?.is_some() {
        return Ok(None);
    }
    let mut entries = storage.list(dir, Listing::CHILDREN);
    while let Some(entry) = entries.try_next().await? {
        // Hadoop keeps a local part's checksum in a hidden file.
        let is_part = entry.path.name().trim_start_matches('.').starts_with("part-");
        if entry.status.is_dir() || !is_part {
            return Ok(Some(entry.path));
        }
    }
    Ok(None)
}
