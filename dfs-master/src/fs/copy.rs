//! Copies and snapshots, which share chunks and move no data.

use proto::namespace::Existing;
use proto::{DfsPath, FileId, PathFault, Result};

use super::access::{READ, SEARCH};
use super::changes::Actor;
use super::create::Parents;
use super::inode::{Directory, State};
use super::replace::Takes;
use super::{FileSystem, NOWHERE};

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
        let parents = if read_only { Parents::Inherit } else { Parents::Refuse };
        let place = self.make_way(actor, to, is_dir, existing, parents)?;
        let state = if read_only { State::ReadOnly } else { State::Plain };
        let duplicate = |fs: &mut Self, original: FileId, parent: FileId| -> Result<FileId> {
            let mut inode = fs.inodes[original.0].clone();
            fs.require(actor.caller, original, if inode.is_dir() { READ | SEARCH } else { READ }, from)?;
            fs.spend(1 + inode.body.count() as u64)?;
            let fresh = fs.new_inode(actor, place.dir, inode.body.clone());
            if !preserve && !read_only {
                (inode.mode, inode.modified, inode.accessed) = (fresh.mode, fresh.modified, fresh.accessed);
                inode.owner = fresh.owner;
            } else if !fs.owns(actor.caller, &inode) {
                inode.owner = fresh.owner;
            }
            (inode.parent, inode.state) = (parent, state);
            if fs.is_pin(original) && !fs.follows_v2_rules() {
                // The copy is an ordinary file, with as many replicas as the bytes have.
                let first = inode.pieces().next().map(|piece| fs.chunks[piece.chunk.0].replication);
                inode.replication = first.unwrap_or(actor.rules.replication);
                fs.add_usage(parent, inode.usage(fs.truncated(original)) - fs.usage(original));
            }
            inode.pieces().for_each(|piece| fs.hold(piece.chunk, inode.replication));
            let id = fs.add_inode(inode);
            fs.set_truncated(id, fs.truncated(original));
            if let Some(&Directory { height, children, usage, .. }) = fs.directories.get(original.0) {
                fs.directories.insert(id.0, Directory { height, children, usage, ..Directory::default() });
            }
            fs.set_attributes(id, fs.attributes.get(original.0).filter(|_| preserve || read_only).cloned());
            fs.check_memory(actor.caller).map(|()| id)
        };

        let top = duplicate(self, source, NOWHERE)?;
        let mut open = vec![(source, top)];
        while let Some((original, copy)) = open.pop() {
            for (name, child) in self.names.of(original).cloned().collect::<Vec<_>>() {
                let id = duplicate(self, child, copy)?;
                self.add_name(copy, &name, id);
                open.extend(self.names.last(child).map(|_| (child, id)));
            }
        }
        self.attach(actor, &place, top, NOWHERE, Takes::all(!preserve && !read_only))
    }
}
