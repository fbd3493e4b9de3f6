//! A batch's changes, made to local files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use proto::namespace::{Change, Existing, Properties};
use proto::units::Millis;
use proto::{DfsPath, Error, PathFault, Result};
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps, UTIME_OMIT, renameat_with, utimensat};
use rustix::io::Errno;

use super::{AtPath, owners, protections};

pub fn apply(change: Change) -> Result<()> {
    match change {
        Change::MakeDir { path, properties, parents } => {
            let mode = properties.mode.unwrap_or(0o777).into();
            fs::DirBuilder::new().recursive(parents).mode(mode).create(path.as_str()).at(&path)
        }
        Change::Create { path, content, existing, parents, .. } if content.is_empty() => {
            if parents {
                make_parents(&path)?;
            }
            let create = if existing == Existing::Refuse { File::create_new } else { File::create };
            create(path.as_str()).map(drop).at(&path)
        }
        Change::Rename { from, to, existing } => rename(&from, &to, existing),
        Change::Copy { from, to, existing, .. } => {
            if existing == Existing::Refuse {
                File::create_new(to.as_str()).at(&to)?;
            }
            fs::copy(from.as_str(), to.as_str()).map(drop).at(&from)
        }
        Change::Remove { path, recursive, missing_ok, .. } => match remove(&path, recursive) {
            Err(error) if missing_ok && error.is_not_found() => Ok(()),
            removed => removed,
        },
        Change::Set { path, properties } => set_properties(Path::new(path.as_str()), &properties).at(&path),
        _ => Err(Error::invalid("change", "it needs a cluster, and these are local files")),
    }
}

fn rename(from: &DfsPath, to: &DfsPath, existing: Existing) -> Result<()> {
    fs::symlink_metadata(from.as_str()).at(from)?;
    let rename_with = |flags| renameat_with(CWD, from.as_str(), CWD, to.as_str(), flags);
    let taken = fs::symlink_metadata(to.as_str()).is_ok();
    if existing == Existing::ReplaceTree && Path::new(to.as_str()).exists() {
        protections::inherit_tree(from, to)?;
    }
    let renamed = match existing {
        Existing::Refuse if taken => Err(Errno::EXIST),
        Existing::Refuse => rename_with(RenameFlags::NOREPLACE),
        Existing::ReplaceTree if taken => match rename_with(RenameFlags::EXCHANGE) {
            Ok(()) => return remove(from, true),
            Err(Errno::INVAL) => remove(to, true).map(|()| Err(Errno::INVAL))?,
            failed => failed,
        },
        Existing::Replace | Existing::ReplaceTree => rename_with(RenameFlags::empty()),
    };
    // NFS takes no flags.
    renamed
        .or_else(|errno| if errno == Errno::INVAL { rename_with(RenameFlags::empty()) } else { Err(errno) })
        .at(to)
}

fn remove(path: &DfsPath, recursive: bool) -> Result<()> {
    match (fs::symlink_metadata(path.as_str()).at(path)?.is_dir(), recursive) {
        _ if path.is_root() => Err(PathFault::IsRoot.at(path)),
        (false, _) => fs::remove_file(path.as_str()).at(path),
        (true, false) => fs::remove_dir(path.as_str()).at(path),
        (true, true) => fs::remove_dir_all(path.as_str()).at(path),
    }
}

fn make_parents(path: &DfsPath) -> Result<()> {
    let dir = path.join("..")?;
    fs::create_dir_all(dir.as_str()).at(&dir)
}

/// As with `cp -p`, only root changes owners, and only to names that this machine knows.
pub fn set_properties(path: &Path, properties: &Properties) -> io::Result<()> {
    let Properties { mode, owner, group, modified, accessed, replication: _ } = properties;
    if (owner.is_some() || group.is_some()) && rustix::process::geteuid().is_root() {
        let (owner, group) =
            (owner.as_deref().and_then(owners::user_id), group.as_deref().and_then(owners::group_id));
        std::os::unix::fs::chown(path, owner, group)?;
    }
    if modified.is_some() || accessed.is_some() {
        let time = |millis: &Option<Millis>| match *millis {
            Some(millis) => {
                Timespec { tv_sec: (millis / 1000) as _, tv_nsec: (millis % 1000 * 1_000_000) as _ }
            }
            None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        };
        utimensat(
            CWD,
            path,
            &Timestamps { last_access: time(accessed), last_modification: time(modified) },
            AtFlags::empty(),
        )?;
    }
    mode.map_or(Ok(()), |mode| fs::set_permissions(path, fs::Permissions::from_mode(mode.into())))
}
