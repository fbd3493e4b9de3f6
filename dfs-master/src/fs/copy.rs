//! Copies and snapshots, which share chunks and move no data.

use proto::namespace::{Change, Existing};
use proto::{DfsPath, FileId, PathFault, Result};

use super::access::{READ, SEARCH};
use super::changes::Actor;
use super::inode::{Directory, State};
use super::{Admitted, FileSystem, NOWHERE};

impl FileSystem {
    /// The copy is built apart and linked last, so it may go below its own source.
    pub(super) fn copy(
        &mut self,
        actor: &Actor,
        from: &DfsPath,
        to: &DfsPath,
        existing: Existing,
        preserve: bool,
        read_only: bool,
    ) -> Result<()> {
        let source = self.resolve(actor.caller, from)?;
        let is_dir = self.inodes[source.0].is_dir();
        if is_dir && !read_only && to.below(from).is_some_and(|rest| !rest.is_empty()) {
            return Err(PathFault::IntoItself.at(from));
        }
        self.check_path_lengths(source, to)?;
        let dir = self.make_way(actor, to, is_dir, existing, read_only)?;
        let state = if read_only { State::ReadOnly } else { State::Plain };
        let duplicate = |fs: &mut Self, original: FileId, parent: FileId| -> Result<FileId> {
            let mut inode = fs.inodes[original.0].clone();
            fs.require(actor.caller, original, if inode.is_dir() { READ | SEARCH } else { READ }, from)?;
            let fresh = fs.new_inode(actor, dir, inode.body.clone());
            if !preserve && !read_only {
                (inode.mode, inode.modified, inode.accessed) = (fresh.mode, fresh.modified, fresh.accessed);
                inode.owner = fresh.owner;
            } else if !fs.owns(actor.caller, &inode) {
                inode.owner = fresh.owner;
            }
            (inode.parent, inode.state) = (parent, state);
            inode.pieces().for_each(|piece| fs.hold(piece.chunk, inode.replication));
            let id = fs.add_inode(inode);
            if let Some(&Directory { height, children, usage, .. }) = fs.directories.get(original.0) {
                fs.directories.insert(id.0, Directory { height, children, usage, ..Directory::default() });
            }
            if let Some(attributes) = fs.attributes.get(original.0).filter(|_| preserve || read_only).cloned()
            {
                fs.attributes.insert(id.0, attributes);
            }
            Ok(id)
        };

        let top = duplicate(self, source, NOWHERE)?;
        let mut open = vec![(source, top)];
        while let Some((original, copy)) = open.pop() {
            for (name, child) in self.names.of(original).cloned().collect::<Vec<_>>() {
                let id = duplicate(self, child, copy)?;
                self.names.insert((copy, name), id);
                open.extend(self.names.last(child).map(|_| (child, id)));
            }
        }
        self.attach(actor, dir, to.name(), top, NOWHERE).map_err(|fault| fault.at(to))
    }

    /// About how many entries a batch will visit.
    pub fn weight(&self, admitted: &Admitted) -> u64 {
        let Admitted { caller, batch, .. } = admitted;
        let tree = |path: &DfsPath| self.resolve(caller, path).map_or(1, |id| self.usage(id).names() as u64);
        let weigh = |change: &Change| match change {
            Change::Copy { from, .. } => tree(from),
            Change::Remove { path, recursive: true, .. } if !caller.is_admin() => tree(path),
            _ => 1,
        };
        batch.changes.iter().map(weigh).sum()
    }
}
