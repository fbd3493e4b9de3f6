//! The changes that a batch makes to the tree. Each may fail midway: the caller rolls back.

use std::sync::Arc;

use bytes::Bytes;
use proto::auth::{Claims, Rank};
use proto::master::MAX_ATTRIBUTE;
use proto::namespace::{Change, Content, Existing, PIN, Properties, Quota};
use proto::units::Millis;
use proto::{DfsPath, Error, FileId, PathFault, Result, SessionId};

use super::access::{READ, WRITE, denied};
use super::inode::{Body, Inode, Piece, State};
use super::{Done, FileSystem, NOWHERE, Rules};

/// Attributes on one entry, as on HDFS.
const MAX_ATTRIBUTES: usize = 32;
/// Pieces in one file: 64 TiB of whole chunks.
pub const MAX_PIECES: usize = 1 << 20;

/// Who makes a change, and when.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub caller: &'a Claims,
    /// `None` for the master's own changes.
    pub session: Option<SessionId>,
    pub rules: Rules,
    pub now: Millis,
}

impl FileSystem {
    pub(super) fn change(&mut self, actor: &Actor, change: &Change) -> Result<Done> {
        match change {
            Change::Allocate { count, replication, .. } => return self.allocate(actor, *count, *replication),
            Change::Acquire { file, steal } => return self.acquire(actor, file, *steal),
            Change::Abandon { chunks } => chunks.iter().for_each(|chunk| self.abandon(actor, *chunk)),
            Change::Create { path, content, properties, existing, parents } => {
                self.create(actor, path, content, properties, *existing, *parents)?;
            }
            Change::MakeDir { path, properties, parents } => {
                self.make_dir(actor, path, properties, *parents)?
            }
            Change::MakeScratchDir { path } => self.make_scratch_dir(actor, path)?,
            Change::Rename { from, to, existing } => self.rename(actor, from, to, *existing)?,
            Change::Remove { path, recursive, to_trash, missing_ok } => {
                match self.lookup(actor.caller, path)? {
                    Some(id) if *to_trash => {
                        self.detach(actor, id, path, *recursive).map(|()| self.trash(actor, id, path))?
                    }
                    Some(id) => self.destroy(actor, id, path, *recursive)?,
                    None if *missing_ok => {}
                    None => return Err(PathFault::NotFound.at(path)),
                }
            }
            Change::Copy { from, to, existing, preserve, read_only } => {
                self.copy(actor, from, to, *existing, *preserve, *read_only)?;
            }
            Change::Concat { target, sources } => self.concat(actor, target, sources)?,
            Change::Truncate { path, length } => self.truncate(actor, path, *length)?,
            Change::Set { path, properties } => self.set(actor, path, properties)?,
            Change::SetAttribute { path, name, value } => {
                self.set_attribute(actor, path, name, value.as_ref())?
            }
            Change::SetQuota { path, quota } => self.set_quota(actor, path, *quota)?,
            Change::Restore { path } => self.restore(actor, path)?,
            Change::EmptyTrash => self.empty_trash(actor),
            Change::Extend { lease, offset, written, producers } => {
                self.extend(actor, *lease, *offset, written, producers)?;
            }
            Change::Release { lease, clean } => self.release(actor, *lease, *clean),
            // The batch has already switched actors.
            Change::ActAs(_) => {}
        }
        Ok(Done::Changed)
    }

    /// Makes way for a new entry at `path`, and returns the directory that it goes in.
    pub(super) fn make_way(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        is_dir: bool,
        existing: Existing,
        parents: bool,
    ) -> Result<FileId> {
        let (found, depth) = self.descend(actor.caller, path)?;
        let inode = &self.inodes[found.0];
        let missing = path.names().count() - depth;
        if missing == 0 {
            let dir = inode.parent;
            match (existing, inode.is_dir(), is_dir) {
                (Existing::Refuse, ..) => return Err(PathFault::Exists.at(path)),
                (Existing::Replace, true, false) => return Err(PathFault::IsDirectory.at(path)),
                (Existing::Replace, false, true) => return Err(PathFault::NotDirectory.at(path)),
                _ => self.destroy(actor, found, path, existing == Existing::ReplaceTree)?,
            }
            return Ok(dir);
        }
        if !inode.is_dir() {
            let file: Vec<_> = path.names().take(depth).collect();
            return Err(PathFault::NotDirectory.at(format!("/{}", file.join("/"))));
        }
        if missing > 1 && !parents {
            return Err(PathFault::NotFound.at(path));
        }
        self.require(actor.caller, found, WRITE, path)?;
        let mut dir = found;
        for name in path.names().skip(depth).take(missing - 1) {
            let inode = self.new_inode(actor, dir, Body::Directory);
            let id = self.add_inode(inode);
            self.attach(actor, dir, name, id, NOWHERE).map_err(|fault| fault.at(path))?;
            dir = id;
        }
        Ok(dir)
    }

    /// The caller's, in the group of its directory.
    pub(super) fn new_inode(&mut self, actor: &Actor, dir: FileId, body: Body) -> Inode {
        Inode::new(body, self.owners.with_group_of(&actor.caller.user, self.inodes[dir.0].owner), actor.now)
    }

    pub(super) fn attach(
        &mut self,
        actor: &Actor,
        dir: FileId,
        name: &str,
        id: FileId,
        origin: FileId,
    ) -> Result<(), PathFault> {
        self.check_quotas(dir, self.usage(id), origin)?;
        self.link(dir, name, id);
        self.inodes.update(dir.0, |dir| dir.modified = actor.now);
        Ok(())
    }

    fn take_out(&mut self, actor: &Actor, id: FileId, path: &DfsPath) -> Result<()> {
        self.require_unlink(actor.caller, id, path)?;
        self.inodes.update(self.inodes[id.0].parent.0, |dir| dir.modified = actor.now);
        self.unlink(path.name(), id);
        Ok(())
    }

    fn detach(&mut self, actor: &Actor, id: FileId, path: &DfsPath, recursive: bool) -> Result<()> {
        self.take_out(actor, id, path)?;
        if !recursive && self.names.last(id).is_some() {
            return Err(PathFault::NotEmpty.at(path));
        }
        self.require_clear(actor.caller, id, path)
    }

    fn destroy(&mut self, actor: &Actor, id: FileId, path: &DfsPath, recursive: bool) -> Result<()> {
        self.detach(actor, id, path, recursive)?;
        self.garbage.insert(id.0, ());
        Ok(())
    }

    fn create(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        content: &[Content],
        properties: &Properties,
        existing: Existing,
        parents: bool,
    ) -> Result<()> {
        let dir = self.make_way(actor, path, false, existing, parents)?;
        let mut inode = self.new_inode(actor, dir, Body::Empty);
        let mut pieces = Vec::with_capacity(content.len());
        let mut written_with = None;
        for part in content {
            let piece = match part {
                Content::Written(written) => self.publish(actor, written)?,
                Content::Shared(extent) => self.piece_of(extent)?,
            };
            let own = piece.filter(|_| matches!(part, Content::Written(_)));
            written_with = own.map(|piece| self.chunks[piece.chunk.0].replication).or(written_with);
            inode.state = if own.is_some() { State::Reopenable } else { State::Plain };
            pieces.extend(piece);
        }
        inode.body = file_body(pieces, path)?;
        inode.replication = written_with.unwrap_or(actor.rules.replication);
        let is_pin = actor.caller.rank == Rank::Server
            && written_with.is_none()
            && properties.replication == Some(PIN);
        if is_pin {
            inode.replication = PIN;
        } else {
            self.set_properties(actor.caller, &mut inode, properties, path)?;
        }
        inode.pieces().for_each(|piece| self.hold(piece.chunk, inode.replication));
        let id = self.add_inode(inode);
        self.attach(actor, dir, path.name(), id, NOWHERE).map_err(|fault| fault.at(path))
    }

    fn make_dir(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        properties: &Properties,
        parents: bool,
    ) -> Result<()> {
        if parents && self.lookup(actor.caller, path)?.is_some_and(|id| self.inodes[id.0].is_dir()) {
            return Ok(());
        }
        let dir = self.make_way(actor, path, true, Existing::Refuse, parents)?;
        let mut inode = self.new_inode(actor, dir, Body::Directory);
        self.set_properties(actor.caller, &mut inode, properties, path)?;
        let id = self.add_inode(inode);
        self.attach(actor, dir, path.name(), id, NOWHERE).map_err(|fault| fault.at(path))
    }

    fn make_scratch_dir(&mut self, actor: &Actor, path: &DfsPath) -> Result<()> {
        let session = actor.session.ok_or(Error::SessionExpired)?;
        let dir = self.make_way(actor, path, true, Existing::Refuse, true)?;
        let inode = self.new_inode(actor, dir, Body::Directory);
        let id = self.add_inode(inode);
        self.scratch.insert(id.0, (session, path.name().to_owned()));
        self.attach(actor, dir, path.name(), id, NOWHERE).map_err(|fault| fault.at(path))
    }

    fn rename(&mut self, actor: &Actor, from: &DfsPath, to: &DfsPath, existing: Existing) -> Result<()> {
        let id = self.resolve(actor.caller, from)?;
        let (is_dir, origin) = (self.inodes[id.0].is_dir(), self.inodes[id.0].parent);
        match to.below(from) {
            Some("") if existing == Existing::Refuse => return Err(PathFault::Exists.at(to)),
            Some("") => return Ok(()),
            Some(_) if is_dir => return Err(PathFault::IntoItself.at(from)),
            Some(_) => return Err(PathFault::NotDirectory.at(from)),
            None if existing == Existing::Replace && from.below(to).is_some() => {
                return Err(PathFault::NotEmpty.at(to));
            }
            None => self.take_out(actor, id, from)?,
        }
        self.check_path_lengths(id, to)?;
        self.scratch.remove(id.0);
        let dir = self.make_way(actor, to, is_dir, existing, false)?;
        self.attach(actor, dir, to.name(), id, origin).map_err(|fault| fault.at(to))
    }

    /// A file that the caller may write and that nobody is appending to.
    fn resolve_idle(&self, actor: &Actor, path: &DfsPath) -> Result<FileId> {
        let id = self.resolve_file(actor.caller, path)?;
        self.require(actor.caller, id, WRITE, path)?;
        if self.leased.get(id.0).is_some() { Err(PathFault::Leased.at(path)) } else { Ok(id) }
    }

    fn rewrite(&mut self, actor: &Actor, id: FileId, pieces: Vec<Piece>, path: &DfsPath) -> Result<()> {
        let body = file_body(pieces, path)?;
        let rewrite =
            |inode: &mut Inode| (inode.body, inode.modified, inode.state) = (body, actor.now, State::Plain);
        self.resize(id, rewrite).map_err(|fault| fault.at(path))
    }

    fn concat(&mut self, actor: &Actor, target: &DfsPath, sources: &[DfsPath]) -> Result<()> {
        let id = self.resolve_idle(actor, target)?;
        let mut pieces: Vec<_> = self.inodes[id.0].pieces().collect();
        for path in sources {
            let source = self.resolve_idle(actor, path)?;
            if source == id {
                return Err(PathFault::IntoItself.at(path));
            }
            self.require(actor.caller, source, READ, path)?;
            self.destroy(actor, source, path, false)?;
            let moved = self.inodes[source.0].clone();
            pieces.extend(moved.pieces());
            self.replicate(&moved, self.inodes[id.0].replication);
            self.inodes.update(source.0, |inode| inode.body = Body::Empty);
        }
        self.rewrite(actor, id, pieces, target)
    }

    fn truncate(&mut self, actor: &Actor, path: &DfsPath, length: u64) -> Result<()> {
        let id = self.resolve_idle(actor, path)?;
        let (mut kept, mut left) = (Vec::new(), length);
        for piece in self.inodes[id.0].clone().pieces() {
            match left.min(piece.length.into()) as u32 {
                0 => self.let_go(piece.chunk, self.inodes[id.0].replication),
                length => kept.push(Piece { length, ..piece }),
            }
            left = left.saturating_sub(piece.length.into());
        }
        if left > 0 { Err(PathFault::TooShort.at(path)) } else { self.rewrite(actor, id, kept, path) }
    }

    /// An entry that the caller owns or may write.
    fn resolve_editable(&self, actor: &Actor, path: &DfsPath) -> Result<FileId> {
        let id = self.resolve(actor.caller, path)?;
        let inode = &self.inodes[id.0];
        if inode.state == State::ReadOnly || !self.owns(actor.caller, inode) {
            self.require(actor.caller, id, WRITE, path)?;
        }
        Ok(id)
    }

    fn set(&mut self, actor: &Actor, path: &DfsPath, properties: &Properties) -> Result<()> {
        let id = self.resolve_editable(actor, path)?;
        let mut changed = self.inodes[id.0].clone();
        self.set_properties(actor.caller, &mut changed, properties, path)?;
        self.replicate(&self.inodes[id.0].clone(), changed.replication);
        self.resize(id, |inode| *inode = changed).map_err(|fault| fault.at(path))
    }

    fn set_attribute(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        name: &str,
        value: Option<&Bytes>,
    ) -> Result<()> {
        let id = self.resolve_editable(actor, path)?;
        let mut attributes = self.attributes.remove(id.0).map(Arc::unwrap_or_clone).unwrap_or_default();
        match value {
            Some(value) if value.len() > MAX_ATTRIBUTE || name.len() > DfsPath::MAX_NAME => {
                let limit = format!("{} bytes of name and {MAX_ATTRIBUTE} of value", DfsPath::MAX_NAME);
                return Err(Error::over_limit(format!("an attribute of `{path}'"), limit));
            }
            Some(value) => attributes.insert(name.to_owned(), value.clone()),
            None => attributes.remove(name),
        };
        if attributes.len() > MAX_ATTRIBUTES {
            return Err(Error::over_limit(format!("the number of attributes of `{path}'"), MAX_ATTRIBUTES));
        }
        if !attributes.is_empty() {
            self.attributes.insert(id.0, Arc::new(attributes));
        }
        Ok(())
    }

    fn set_quota(&mut self, actor: &Actor, path: &DfsPath, quota: Quota) -> Result<()> {
        let id = self.resolve_editable(actor, path)?;
        if !actor.caller.is_admin() {
            return Err(denied(path));
        }
        if !self.inodes[id.0].is_dir() {
            return Err(PathFault::NotDirectory.at(path));
        }
        self.directories.update(id.0, |dir| dir.quota = quota);
        Ok(())
    }
}

fn file_body(pieces: Vec<Piece>, path: &DfsPath) -> Result<Body> {
    if pieces.len() > MAX_PIECES {
        return Err(Error::over_limit(format!("the number of chunks in `{path}'"), MAX_PIECES));
    }
    Ok(pieces.into())
}
