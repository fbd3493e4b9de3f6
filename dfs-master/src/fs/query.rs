//! Reading the tree.

use std::ops::ControlFlow;

use proto::auth::Claims;
use proto::master::{CheckOutput, List, MAX_PAGE, Page};
use proto::namespace::{Attributes, Entry, Kind, Quota, SYSTEM_DIR, Status, Summary};
use proto::{DfsPath, Error, FileId, PathFault, Result};

use super::access::{READ, SEARCH, WRITE};
use super::{FileSystem, Piece, ROOT};

/// A page ends early once its files have this many extents.
const PAGE_EXTENTS: usize = 20_000;

impl FileSystem {
    pub fn stat(&self, caller: &Claims, path: &DfsPath) -> Result<Status> {
        self.resolve(caller, path).map(|id| self.status(id))
    }

    /// The status of an entry that the caller may read.
    pub fn open(&self, caller: &Claims, path: &DfsPath) -> Result<Status> {
        let id = self.resolve_file(caller, path)?;
        self.require(caller, id, READ, path).map(|()| self.status(id))
    }

    /// A file that the caller may append records to.
    pub fn open_for_records(&self, caller: &Claims, path: &DfsPath) -> Result<FileId> {
        let id = self.resolve_file(caller, path)?;
        self.require(caller, id, WRITE, path)?;
        let plain_appender = self.leased.get(id.0).is_some_and(|lease| !self.leases[lease].by_server);
        if plain_appender { Err(PathFault::Leased.at(path)) } else { Ok(id) }
    }

    pub fn check_access(&self, caller: &Claims, path: &DfsPath, bits: u8) -> Result<()> {
        self.require(caller, self.resolve(caller, path)?, bits & 0o7, path)
    }

    pub fn pieces(&self, file: FileId) -> impl Iterator<Item = Piece> {
        self.inodes[file.0].pieces()
    }

    pub fn attributes(&self, caller: &Claims, path: &DfsPath) -> Result<Attributes> {
        let id = self.resolve(caller, path)?;
        self.require(caller, id, READ, path)?;
        Ok(self.attributes.get(id.0).map(|attributes| Attributes::clone(attributes)).unwrap_or_default())
    }

    pub fn summarize(&self, caller: &Claims, path: &DfsPath) -> Result<Summary> {
        let id = self.resolve(caller, path)?;
        let dir = self.directories.get(id.0);
        if dir.is_some() {
            self.require(caller, id, READ | SEARCH, path)?;
        }
        let mut usage = self.usage(id);
        if let Some(hidden) = self.names.get(id, &SYSTEM_DIR[1..]).filter(|_| id == ROOT) {
            usage = usage - self.usage(hidden);
        }
        Ok(Summary {
            directories: usage.directories as u64,
            files: usage.files as u64,
            bytes: usage.bytes as u64,
            bytes_with_replicas: usage.bytes_with_replicas as u64,
            charged: (usage.truncated + self.account(self.account_of(id)).total()) as u64,
            quota: dir.map_or_else(Quota::default, |dir| dir.quota),
        })
    }

    /// See [`CheckOutput`].
    pub fn check_output(&self, caller: &Claims, output: &CheckOutput) -> Result<Status> {
        self.check_way(caller, &output.path, output.replace, output.names).map(|id| self.status(id))
    }

    pub fn file_count(&self) -> u64 {
        self.usage(ROOT).files as u64
    }

    /// One page, without extents. If they are wanted, the caller may read every file on it.
    pub fn list(&self, caller: &Claims, list: &List) -> Result<Page> {
        let top = self.resolve(caller, &list.path)?;
        let mut page = Page { entries: Vec::new(), more: false };
        let mut extents = 0;
        let mut add = |path: &DfsPath, id: FileId| {
            if page.entries.len() >= list.limit.clamp(1, MAX_PAGE) as usize || extents >= PAGE_EXTENTS {
                page.more = true;
                return Ok(ControlFlow::Break(()));
            }
            if list.with_extents && !self.inodes[id.0].is_dir() {
                self.require(caller, id, READ, path)?;
                extents += self.pieces(id).count();
            }
            page.entries.push(Entry { path: path.clone(), status: self.status(id), extents: Vec::new() });
            Ok(ControlFlow::Continue(()))
        };
        if self.inodes[top.0].is_dir() {
            self.walk(caller, top, list, &mut add)?;
        } else if list.after.is_none() {
            let _ = add(&list.path, top)?;
        }
        Ok(page)
    }

    /// Visits what `list` asks for, depth first and in name order, with no regard to its limit.
    fn walk(
        &self,
        caller: &Claims,
        top: FileId,
        list: &List,
        visit: &mut dyn FnMut(&DfsPath, FileId) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let enter = |path: DfsPath, dir: FileId, after: &str| {
            self.require(caller, dir, READ | SEARCH, &path).map(|()| (path, self.names.after(dir, after)))
        };
        let resume = match &list.after {
            Some(after) => {
                after.below(&list.path).ok_or_else(|| Error::invalid("listing", "`after' lies outside it"))?
            }
            None => "",
        };
        // Go back down to where the last page ended, as far as that way still exists.
        let (mut open, mut at) = (Vec::new(), Some((list.path.clone(), top)));
        for name in resume.split_terminator('/').chain([""]) {
            let Some((path, dir)) = at else { break };
            let child =
                self.names.get(dir, name).filter(|child| list.recursive && self.inodes[child.0].is_dir());
            at = child.map(|child| path.join(name).map(|path| (path, child))).transpose()?;
            open.push(enter(path, dir, name)?);
        }
        while let Some((dir, entries)) = open.last_mut() {
            let Some((name, id)) = entries.next() else {
                open.pop();
                continue;
            };
            let path = dir.join(name)?;
            if path.as_str() == SYSTEM_DIR {
                continue;
            }
            if visit(&path, *id)?.is_break() {
                break;
            }
            if list.recursive && self.inodes[id.0].is_dir() {
                open.push(enter(path, *id, "")?);
            }
        }
        Ok(())
    }

    /// Visits every entry that a listing of `/` would show.
    pub fn visit_all(&self, caller: &Claims, mut visit: impl FnMut(&DfsPath, FileId)) -> Result<()> {
        let all = List { path: DfsPath::root(), recursive: true, with_extents: false, after: None, limit: 0 };
        self.walk(caller, ROOT, &all, &mut |path, id| {
            visit(path, id);
            Ok(ControlFlow::Continue(()))
        })
    }

    pub(super) fn path_of(&self, id: FileId) -> String {
        if id == ROOT { "/".to_owned() } else { self.path_between(ROOT, id) }
    }

    /// The names from `top` down to `id`, each after a slash. For messages only: it searches each directory between.
    pub(super) fn path_between(&self, top: FileId, id: FileId) -> String {
        let name_of = |id: FileId| self.names.of(self.inodes[id.0].parent).find(|(_, child)| *child == id);
        let names: Vec<_> = self.lineage(id).take_while(|id| *id != top).map_while(name_of).collect();
        names.iter().rev().flat_map(|(name, _)| ["/", name]).collect()
    }

    pub(super) fn status(&self, id: FileId) -> Status {
        let inode = &self.inodes[id.0];
        Status {
            id,
            kind: if inode.is_dir() { Kind::Directory } else { Kind::File },
            length: inode.length(),
            replication: inode.replication,
            children: if inode.is_dir() { self.directories[id.0].children } else { 0 },
            mode: inode.mode,
            owner: self.owners.user(inode.owner).to_owned(),
            group: self.owners.group(inode.owner).to_owned(),
            modified: inode.modified,
            accessed: inode.accessed,
        }
    }
}
