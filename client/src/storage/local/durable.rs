//! Making changes to local names survive a power cut.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind::{InvalidInput, NotFound, PermissionDenied};
use std::iter::successors;
use std::path::Path;

use proto::namespace::Change;
use proto::{DfsPath, Result};

use super::AtPath;

/// What must be synced after `change`. It is asked before the change, when missing parents can still be told.
pub fn touched_by(change: &Change) -> Vec<DfsPath> {
    match change {
        Change::MakeDir { path, .. } | Change::Create { path, .. } => {
            let missing = successors(Some(path.clone()), DfsPath::parent)
                .take_while(|path| !Path::new(path.as_str()).exists());
            missing.filter_map(|path| path.parent()).collect()
        }
        Change::Rename { from, to, .. } => from.parent().into_iter().chain(to.parent()).collect(),
        Change::Copy { to, .. } => to.parent().into_iter().chain([to.clone()]).collect(),
        Change::Remove { path, .. } => Vec::from_iter(path.parent()),
        _ => Vec::new(),
    }
}

/// Syncs each file or directory once.
pub fn sync_all(paths: impl IntoIterator<Item = DfsPath>) -> Result<()> {
    for path in BTreeSet::from_iter(paths) {
        match File::open(path.as_str()).and_then(|file| file.sync_all()) {
            // It is gone again, may be written but not read, or is on a file system that has nothing to sync.
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | InvalidInput) => {}
            synced => synced.at(&path)?,
        }
    }
    Ok(())
}
