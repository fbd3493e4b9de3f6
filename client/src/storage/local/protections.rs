//! Keeping a local file or tree no more open than the one that it replaces.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use proto::{DfsPath, Result};
use walkdir::{DirEntry, WalkDir};

use super::{AtPath, mode_without_acl, to_path};

/// Gives `file` the owner and group of the `old` one at `target`, as far as is allowed, and returns the mode for it.
pub fn inherit(file: &File, target: &DfsPath, old: &Metadata) -> Result<u16> {
    let mode = mode_without_acl(target, (old.mode() & 0o777) as u16)?;
    let has_group = fchown(file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(file, None, Some(old.gid())))
        .is_ok();
    Ok(if has_group { mode } else { for_another_group(mode) })
}

/// Gives the directory `new` the owner, group and mode of `old`, and takes from the files in it every right that some
/// file in `old` withholds.
pub fn inherit_tree(new: &DfsPath, old: &DfsPath) -> Result<()> {
    let (mut allowed, mut groups) = (0o777, BTreeSet::new());
    for file in files_in(old) {
        let (file, metadata) = file.at(old)?;
        allowed &= mode_without_acl(&to_path(file.path())?, (metadata.mode() & 0o777) as u16)?;
        groups.insert(metadata.gid());
    }
    for file in files_in(new) {
        let (file, metadata) = file.at(new)?;
        let is_same_group = groups.iter().all(|group| *group == metadata.gid());
        let allowed = 0o700 | if is_same_group { allowed } else { for_another_group(allowed) };
        fs::set_permissions(file.path(), Permissions::from_mode(metadata.mode() & u32::from(allowed)))
            .at(new)?;
    }
    let (top, metadata) = (File::open(new.as_str()).at(new)?, fs::metadata(old.as_str()).at(old)?);
    let mode = inherit(&top, old, &metadata)?;
    // Whoever could read a file may search the directory that takes its place.
    let mode = if metadata.is_dir() { mode } else { mode | (mode & 0o444) >> 2 };
    top.set_permissions(Permissions::from_mode(mode.into())).at(new)
}

/// In another group, anyone may have moved between the group and the others.
fn for_another_group(mode: u16) -> u16 {
    let shared = (mode >> 3) & mode & 0o7;
    (mode & 0o700) | (shared << 3) | shared
}

fn files_in(top: &DfsPath) -> impl Iterator<Item = io::Result<(DirEntry, Metadata)>> {
    let entries = WalkDir::new(top.as_str()).into_iter();
    let files = entries.filter(|entry| entry.as_ref().map_or(true, |entry| entry.file_type().is_file()));
    files.map(|file| Ok(file.and_then(|file| file.metadata().map(|metadata| (file, metadata)))?))
}
