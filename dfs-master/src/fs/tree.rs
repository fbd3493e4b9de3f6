//! The shape of the tree: finding entries, linking and unlinking them, and the totals that quotas bound.
//!
//! Every directory keeps the totals of all that is below it, so `du` and a quota check cost nothing, and a
//! change costs one step for each of its ancestors.

use proto::auth::Claims;
use proto::{DfsPath, FileId, PathFault, Result};

use super::access::SEARCH;
use super::changes::Actor;
use super::inode::{Directory, Inode, Usage};
use super::{FileSystem, NOWHERE, ROOT, cost};

impl FileSystem {
    /// Follows `path` as far as it exists. Returns the last entry found and how many names led to it.
    pub(super) fn descend(&self, caller: &Claims, path: &DfsPath) -> Result<(FileId, usize)> {
        let (mut at, mut depth) = (ROOT, 0);
        for name in path.names() {
            if !caller.is_admin() && self.inodes[at.0].is_dir() {
                self.require(caller, at, SEARCH, path)?;
            }
            let Some(child) = self.names.get(at, name) else { break };
            (at, depth) = (child, depth + 1);
        }
        Ok((at, depth))
    }

    pub(super) fn lookup(&self, caller: &Claims, path: &DfsPath) -> Result<Option<FileId>> {
        let (found, depth) = self.descend(caller, path)?;
        Ok((depth == path.names().count()).then_some(found))
    }

    pub(super) fn resolve(&self, caller: &Claims, path: &DfsPath) -> Result<FileId> {
        self.lookup(caller, path)?.ok_or_else(|| PathFault::NotFound.at(path))
    }

    pub(super) fn resolve_file(&self, caller: &Claims, path: &DfsPath) -> Result<FileId> {
        let id = self.resolve(caller, path)?;
        if self.inodes[id.0].is_dir() { Err(PathFault::IsDirectory.at(path)) } else { Ok(id) }
    }

    /// `id`, then each directory above it.
    pub(super) fn lineage(&self, id: FileId) -> impl Iterator<Item = FileId> {
        std::iter::successors(Some(id), |id| Some(self.inodes.get(id.0)?.parent).filter(|up| *up != NOWHERE))
    }

    /// `top`, then everything below it.
    pub(super) fn subtree(&self, top: FileId) -> impl Iterator<Item = FileId> {
        let mut open = vec![top];
        std::iter::from_fn(move || {
            open.pop().inspect(|id| open.extend(self.names.of(*id).map(|(_, child)| *child)))
        })
    }

    /// False for a file that has been removed, alone or with a directory above it.
    pub(super) fn is_attached(&self, id: FileId) -> bool {
        self.lineage(id).last() == Some(ROOT)
    }

    /// Of a whole tree, its top included.
    pub(super) fn usage(&self, id: FileId) -> Usage {
        let below = self.directories.get(id.0).map_or_else(Usage::default, |dir| dir.usage);
        self.inodes[id.0].usage(self.truncated(id)) + below
    }

    pub(super) fn add_inode(&mut self, inode: Inode) -> FileId {
        self.last_file += 1;
        if inode.is_dir() {
            self.directories.insert(self.last_file, Directory::default());
        }
        self.footprint += cost::of_inode(&inode);
        self.inodes.insert(self.last_file, inode);
        FileId(self.last_file)
    }

    pub(super) fn add_name(&mut self, dir: FileId, name: &str, id: FileId) {
        self.names.insert((dir, name.into()), id);
        self.footprint += cost::of_name(name);
    }

    pub(super) fn remove_name(&mut self, dir: FileId, name: &str) {
        self.names.remove((dir, name.into()));
        self.footprint -= cost::of_name(name);
    }

    pub(super) fn link(&mut self, dir: FileId, name: &str, id: FileId) {
        self.add_name(dir, name, id);
        self.inodes.update(id.0, |inode| inode.parent = dir);
        self.directories.update(dir.0, |dir| dir.children += 1);
        self.add_usage(dir, self.usage(id));
        let (mut above, mut height) = (dir, self.height(id) + 1);
        while above != NOWHERE && self.height(above) < height {
            self.directories.update(above.0, |dir| dir.height = height);
            (above, height) = (self.inodes[above.0].parent, height.saturating_add(1));
        }
    }

    fn height(&self, id: FileId) -> u16 {
        self.directories.get(id.0).map_or(0, |dir| dir.height.min(DfsPath::MAX_LENGTH as u16))
    }

    /// Whether a tree is deep enough that a path in it could be too long, were its top at `path`.
    pub(super) fn may_outgrow(&self, top: FileId, path: &DfsPath) -> bool {
        self.longest_below(top) + path.as_str().len() > DfsPath::MAX_LENGTH
    }

    /// No less than the bytes that the names below an entry add to its path.
    fn longest_below(&self, id: FileId) -> usize {
        usize::from(self.height(id)) * (1 + DfsPath::MAX_NAME)
    }

    /// Whether everything in a tree could still be named if its top were at `path`. It searches only the
    /// directories that are deep enough to be in doubt, which is seldom any.
    pub(super) fn check_path_lengths(&mut self, top: FileId, path: &DfsPath) -> Result<()> {
        let mut open = vec![(top, path.as_str().len())];
        while let Some((id, length)) = open.pop() {
            if length > DfsPath::MAX_LENGTH {
                return Err(PathFault::PathTooLong.at(format!("{path}/...")));
            }
            if length + self.longest_below(id) > DfsPath::MAX_LENGTH {
                self.spend(self.directories[id.0].children)?;
                open.extend(self.names.of(id).map(|(name, child)| (*child, length + 1 + name.len())));
            }
        }
        Ok(())
    }

    pub(super) fn unlink(&mut self, name: &str, id: FileId) {
        let dir = self.inodes.update(id.0, |inode| std::mem::replace(&mut inode.parent, NOWHERE));
        self.remove_name(dir, name);
        self.unmark_expendable(id);
        self.directories.update(dir.0, |dir| dir.children -= 1);
        self.add_usage(dir, Usage::default() - self.usage(id));
    }

    /// Changes an entry in a way that may change its size.
    pub(super) fn resize(&mut self, actor: &Actor, id: FileId, inode: Inode, truncated: u64) -> Result<()> {
        let (parent, before) = (inode.parent, self.usage(id));
        self.inodes.update(id.0, |old| *old = inode);
        self.set_truncated(id, truncated);
        let growth = self.usage(id) - before;
        if growth != Usage::default() {
            self.require_room(actor, &self.limits(parent), growth)?;
            self.add_usage(parent, growth);
        }
        Ok(())
    }

    pub(super) fn add_usage(&mut self, mut dir: FileId, growth: Usage) {
        while dir != NOWHERE {
            self.directories.update(dir.0, |dir| dir.usage = dir.usage + growth);
            self.post_staged(dir, growth.space());
            dir = self.inodes[dir.0].parent;
        }
    }
}
