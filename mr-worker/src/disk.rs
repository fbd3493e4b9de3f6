//! Small chores on the worker's own disk.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use walkdir::WalkDir;

/// Bytes in the unit of `st_blocks`.
const BLOCK: u64 = 512;

pub fn space_taken(file: &Metadata) -> u64 {
    file.blocks() * BLOCK
}

/// All that is at or below `root`. Links are not followed.
pub fn tree(root: &Path) -> impl Iterator<Item = Metadata> + use<> {
    WalkDir::new(root).follow_root_links(false).into_iter().filter_map(|entry| entry.ok()?.metadata().ok())
}

pub fn tree_size(root: &Path) -> u64 {
    tree(root).map(|file| space_taken(&file)).sum()
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Removes a file or tree, if it is there. A failure is only logged: the next start tries again.
pub fn remove(path: &Path) {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => remove_tree(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => return,
    };
    if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!(path = %path.display(), %error, "cannot clean up");
    }
}

fn remove_tree(root: &Path) -> io::Result<()> {
    match fs::remove_dir_all(root) {
        // A task has left a directory that not even its owner may change.
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied && !rustix::process::geteuid().is_root() =>
        {
            unlock(root)?;
            fs::remove_dir_all(root)
        }
        result => result,
    }
}

fn unlock(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        set_mode(&dir, 0o700)?;
        let entries = fs::read_dir(dir)?.flatten();
        pending.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|dir| dir.path()),
        );
    }
    Ok(())
}
