//! The shape of the tree: finding entries, linking and unlinking them, and the totals that quotas bound.
//!
//! Every directory keeps the totals of all that is below it, so `du` and a quota check cost nothing, and a
//! change costs one step for each of its ancestors.

use proto::auth::Claims;
use proto::{DfsPath, FileId, PathFault, Result};

use super::access::SEARCH;
use super::inode::{Directory, Inode, Usage};
use super::{FileSystem, NOWHERE, ROOT};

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
    fn lineage(&self, id: FileId) -> impl Iterator<Item = FileId> {
        std::iter::successors(Some(id), |id| Some(self.inodes.get(id.0)?.parent).filter(|up| *up != NOWHERE))
    }

    /// False for a file that has been removed, alone or with a directory above it.
    pub(super) fn is_attached(&self, id: FileId) -> bool {
        self.lineage(id).last() == Some(ROOT)
    }

    /// Of a whole tree, its top included.
    pub(super) fn usage(&self, id: FileId) -> Usage {
        self.inodes[id.0].usage() + self.directories.get(id.0).map_or_else(Usage::default, |dir| dir.usage)
    }

    pub(super) fn add_inode(&mut self, inode: Inode) -> FileId {
        self.last_file += 1;
        if inode.is_dir() {
            self.directories.insert(self.last_file, Directory::default());
        }
        self.inodes.insert(self.last_file, inode);
        FileId(self.last_file)
    }

    pub(super) fn link(&mut self, dir: FileId, name: &str, id: FileId) {
        self.names.insert((dir, name.into()), id);
        self.inodes.update(id.0, |inode| inode.parent = dir);
        self.directories.update(dir.0, |dir| dir.children += 1);
        self.account(dir, self.usage(id));
        let (mut above, mut height) = (dir, self.height(id) + 1);
        while above != NOWHERE && self.height(above) < height {
            self.directories.update(above.0, |dir| dir.height = height);
            (above, height) = (self.inodes[above.0].parent, height.saturating_add(1));
        }
    }

    fn height(&self, id: FileId) -> u16 {
        self.directories.get(id.0).map_or(0, |dir| dir.height.min(DfsPath::MAX_LENGTH as u16))
    }

    /// Whether everything in a tree could still be named if its top were at `path`. It searches only the
    /// directories that are deep enough to be in doubt, which is seldom any.
    pub(super) fn check_path_lengths(&self, top: FileId, path: &DfsPath) -> Result<()> {
        let mut open = vec![(top, path.as_str().len())];
        while let Some((id, length)) = open.pop() {
            if length > DfsPath::MAX_LENGTH {
                return Err(PathFault::PathTooLong.at(format!("{path}/...")));
            }
            if length + usize::from(self.height(id)) * (1 + DfsPath::MAX_NAME) > DfsPath::MAX_LENGTH {
                open.extend(self.names.of(id).map(|(name, child)| (*child, length + 1 + name.len())));
            }
        }
        Ok(())
    }

    pub(super) fn unlink(&mut self, name: &str, id: FileId) {
        let dir = self.inodes.update(id.0, |inode| std::mem::replace(&mut inode.parent, NOWHERE));
        self.names.remove((dir, name.into()));
        self.directories.update(dir.0, |dir| dir.children -= 1);
        self.account(dir, Usage::default() - self.usage(id));
    }

    /// Changes an entry in a way that may change its size.
    pub(super) fn resize(&mut self, id: FileId, change: impl FnOnce(&mut Inode)) -> Result<(), PathFault> {
        let (parent, growth) = self.inodes.update(id.0, |inode| {
            let before = inode.usage();
            change(inode);
            (inode.parent, inode.usage() - before)
        });
        self.check_quotas(parent, growth, NOWHERE)?;
        self.account(parent, growth);
        Ok(())
    }

    fn account(&mut self, mut dir: FileId, growth: Usage) {
        while dir != NOWHERE {
            self.directories.update(dir.0, |dir| dir.usage = dir.usage + growth);
            dir = self.inodes[dir.0].parent;
        }
    }

    /// Whether `dir` and those above it have room. What is moved from `origin` is not new to those above both.
    pub(super) fn check_quotas(&self, dir: FileId, growth: Usage, origin: FileId) -> Result<(), PathFault> {
        let passes = |limit: Option<u64>, used: i64, more: i64| {
            more > 0 && limit.is_some_and(|limit| (used + more) as u64 > limit)
        };
        for id in self.lineage(dir) {
            let Some(Directory { usage, quota, .. }) = self.directories.get(id.0) else { break };
            // As on HDFS, a directory's own name counts against its quota.
            let over = passes(quota.names, usage.names() + 1, growth.names())
                || passes(quota.bytes, usage.bytes_with_replicas, growth.bytes_with_replicas);
            if over && !self.lineage(origin).any(|above| above == id) {
                return Err(PathFault::QuotaExceeded);
            }
        }
        Ok(())
    }
}
