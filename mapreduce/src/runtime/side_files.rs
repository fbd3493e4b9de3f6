//! Files that a script writes under `mapreduce_task_output_dir`. As on Hadoop, those of a task's winning
//! attempt join the job's output: they become staged files of that attempt, and are committed with its part.

use client::Listing;
use futures_util::TryStreamExt;
use proto::DfsPath;
use proto::namespace::{Change, Entry, Existing};

use super::feed::ONLY_RECORDS;
use super::task::Task;
use crate::Result;

/// Names the attempt's directory. On a cluster, making it would cost every task a sync, so it is left to
/// the first `put`.
pub(super) fn directory(task: &Task) -> proto::Result<DfsPath> {
    let (attempt, staging) = (task.attempt(), &task.context().staging);
    // The trials that look for bad records share their attempt's number.
    let records = task.settings().get(ONLY_RECORDS).unwrap_or("all");
    let directory: DfsPath =
        format!("{staging}/{}_{}.{records}.files", attempt.task, attempt.number).parse()?;
    if task.client().is_none() {
        let _made_for_an_earlier_script = std::fs::create_dir(directory.as_str());
    }
    Ok(directory)
}

/// Stages the files in `directory` after those in `outputs`, and adds their names there.
pub(super) fn stage(task: &Task, directory: &DfsPath, outputs: &mut Vec<String>) -> Result<()> {
    let files = task.files();
    let listing = async { files.storage.list(directory, Listing::TREE).try_collect::<Vec<Entry>>().await };
    let entries = client::if_present(files.runtime.block_on(listing))?.unwrap_or_default();
    let mut moves = Vec::new();
    for Entry { path, .. } in entries.into_iter().filter(|entry| !entry.status.is_dir()) {
        let name = path.below(directory).filter(|_| path != *directory).ok_or(
            "the task made a file of $mapreduce_task_output_dir itself; write to $mapreduce_task_output_dir/NAME",
        )?;
        let to = task.context().staged_path(task.attempt(), outputs.len()).parse()?;
        outputs.push(name.to_owned());
        moves.push(Change::Rename { from: path, to, existing: Existing::Refuse });
    }
    if !moves.is_empty() {
        files.runtime.block_on(files.storage.batch(None, moves))?;
    }
    Ok(())
}
