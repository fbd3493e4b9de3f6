//! Keeping a local file or tree no more open than the one that it replaces.

use std::collections::BTreeSet;
use std::fs::{self, File, FileType, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use proto::{DfsPath, Result};
use walkdir::{DirEntry, WalkDir};

use super::{AtPath, mode_without_acl, to_path};

/// Gives `file` the owner and group of the `old` one at `target`, as far as is allowed, and returns the mode for it.
pub fn inherit(file: &File, target: &DfsPath, old: &Metadata) -> Result<u16> {
    let mode = mode_without_acl(target, (old.mode() & if old.is_dir() { 0o3777 } else { 0o777 }) as u16)?;
    let has_group = fchown(file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(file, None, Some(old.gid())))
        .is_ok();
    Ok(if has_group { mode } else { for_another_group(mode) })
}

/// Gives the directory `new` the owner, group and mode of `old`. The files below it lose every right that some file
/// below `old` withholds, and so do the directories.
pub fn inherit_tree(new: &DfsPath, old: &DfsPath) -> Result<()> {
    for kind in [FileType::is_file, FileType::is_dir] {
        let (mut allowed, mut groups) = (0o777, BTreeSet::new());
        for entry in entries_below(old, kind) {
            let (entry, metadata) = entry.at(old)?;
            allowed &= mode_without_acl(&to_path(entry.path())?, (metadata.mode() & 0o777) as u16)?;
            groups.insert(metadata.gid());
        }
        for entry in entries_below(new, kind) {
            let (entry, metadata) = entry.at(new)?;
            let is_same_group = groups.iter().all(|group| *group == metadata.gid());
            let allowed = 0o7700 | if is_same_group { allowed } else { for_another_group(allowed) };
            let mode = Permissions::from_mode(metadata.mode() & u32::from(allowed));
            fs::set_permissions(entry.path(), mode).at(new)?;
        }
    }
    let (top, metadata) = (File::open(new.as_str()).at(new)?, fs::metadata(old.as_str()).at(old)?);
    let mode = inherit(&top, old, &metadata)?;
    // Whoever could read a file may search the directory that takes its place.
    let mode = if metadata.is_dir() { mode } else { mode | (mode & 0o444) >> 2 };
    top.set_permissions(Permissions::from_mode(mode.into())).at(new)
}

/// In another group, anyone may have moved between the group and the others.
pub fn for_another_group(mode: u16) -> u16 {
    let shared = (mode >> 3) & mode & 0o7;
    (mode & 0o1700) | (shared << 3) | shared
}

fn entries_below(
    top: &DfsPath,
    kind: fn(&FileType) -> bool,
) -> impl Iterator<Item = io::Result<(DirEntry, Metadata)>> {
    let entries = WalkDir::new(top.as_str()).min_depth(1).into_iter();
    let wanted = entries.filter(move |entry| entry.as_ref().map_or(true, |entry| kind(&entry.file_type())));
    wanted.map(|entry| Ok(entry.and_then(|entry| entry.metadata().map(|metadata| (entry, metadata)))?))
}
