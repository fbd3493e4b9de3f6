//! Who may do what: owner, group and mode as in HDFS.

use proto::auth::Claims;
use proto::namespace::Properties;
use proto::{DfsPath, Error, FileId, PathFault, Result};

use super::FileSystem;
use super::inode::{Inode, State};

pub const READ: u8 = 4;
pub const WRITE: u8 = 2;
pub const SEARCH: u8 = 1;
/// In such a directory, only an entry's owner or the directory's may remove it.
pub const STICKY: u16 = 0o1000;
/// Bytes in the name of a user or a group.
const MAX_PRINCIPAL: usize = 255;

pub fn denied(path: &DfsPath) -> Error {
    PathFault::PermissionDenied.at(path)
}

impl FileSystem {
    pub(super) fn owns(&self, caller: &Claims, inode: &Inode) -> bool {
        caller.is_admin() || self.owners.user(inode.owner) == caller.user
    }

    pub(super) fn require(&self, caller: &Claims, id: FileId, bits: u8, path: &DfsPath) -> Result<()> {
        let inode = &self.inodes[id.0];
        if bits & WRITE != 0 && inode.state == State::ReadOnly {
            return Err(PathFault::ReadOnly.at(path));
        }
        let granted = if caller.is_admin() {
            0o7
        } else if self.owns(caller, inode) {
            inode.mode >> 6
        } else if caller.groups.iter().any(|group| group == self.owners.group(inode.owner)) {
            inode.mode >> 3
        } else {
            inode.mode
        };
        if granted as u8 & bits == bits { Ok(()) } else { Err(denied(path)) }
    }

    /// Whether `caller` could open a file that is known by its id, to append to it.
    pub(super) fn may_write(&self, caller: &Claims, file: FileId) -> bool {
        let may = |id, bits| self.require(caller, id, bits, &DfsPath::root()).is_ok();
        self.is_attached(file) && may(file, WRITE) && self.lineage(file).skip(1).all(|dir| may(dir, SEARCH))
    }

    /// The right to take an entry out of its directory.
    pub(super) fn require_unlink(&self, caller: &Claims, id: FileId, path: &DfsPath) -> Result<()> {
        let inode = &self.inodes[id.0];
        let Some(dir) = self.inodes.get(inode.parent.0) else { return Err(PathFault::IsRoot.at(path)) };
        self.require(caller, inode.parent, WRITE, path)?;
        if self.sticks(caller, dir, inode) { Err(denied(path)) } else { Ok(()) }
    }

    /// The right to empty every directory of a tree. A snapshot goes as a whole.
    pub(super) fn require_clear(&self, caller: &Claims, top: FileId, path: &DfsPath) -> Result<()> {
        let mut open = vec![top];
        while !caller.is_admin()
            && let Some(id) = open.pop()
        {
            let dir = &self.inodes[id.0];
            if self.names.last(id).is_none() || (dir.state == State::ReadOnly && self.owns(caller, dir)) {
                continue;
            }
            self.require(caller, id, READ | WRITE | SEARCH, path)?;
            for (_, child) in self.names.of(id) {
                let inode = &self.inodes[child.0];
                if self.sticks(caller, dir, inode) {
                    return Err(denied(path));
                }
                open.extend(inode.is_dir().then_some(*child));
            }
        }
        Ok(())
    }

    fn sticks(&self, caller: &Claims, dir: &Inode, entry: &Inode) -> bool {
        dir.mode & STICKY != 0 && !self.owns(caller, dir) && !self.owns(caller, entry)
    }

    /// Sets what `properties` name, on an inode that is in no table.
    pub(super) fn set_properties(
        &mut self,
        caller: &Claims,
        inode: &mut Inode,
        properties: &Properties,
        path: &DfsPath,
    ) -> Result<()> {
        let Properties { mode, owner, group, modified, accessed, replication } = properties;
        if (mode.is_some() || owner.is_some() || group.is_some()) && !self.owns(caller, inode) {
            return Err(denied(path));
        }
        if owner.is_some() || group.is_some() {
            let (old_user, old_group) = (self.owners.user(inode.owner), self.owners.group(inode.owner));
            let user = owner.clone().unwrap_or_else(|| old_user.to_owned());
            let group = group.clone().unwrap_or_else(|| old_group.to_owned());
            check_principal(&user).and(check_principal(&group))?;
            if !caller.is_admin()
                && (user != old_user || (group != old_group && !caller.groups.contains(&group)))
            {
                return Err(denied(path));
            }
            inode.owner = self.owners.intern(&user, &group);
        }
        if let Some(replication) = replication.filter(|_| !inode.is_dir()) {
            inode.replication = super::chunks::check_replication(replication)?;
        }
        inode.mode = mode.map_or(inode.mode, |mode| mode & (STICKY | 0o777));
        inode.modified = modified.unwrap_or(inode.modified);
        inode.accessed = accessed.unwrap_or(inode.accessed);
        Ok(())
    }
}

pub fn check_principal(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_PRINCIPAL || name.contains(char::is_control) {
        let what = format!("user or group `{}'", name.escape_debug());
        return Err(Error::invalid(what, format!("expected 1 to {MAX_PRINCIPAL} bytes of text")));
    }
    Ok(())
}
