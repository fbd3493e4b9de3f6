//! Changes to an entry that stays where it is: its length, its properties and its attributes.

use std::sync::Arc;

use bytes::Bytes;
use proto::auth::Rank;
use proto::master::MAX_ATTRIBUTE;
use proto::namespace::{Attributes, PIN, Properties};
use proto::{DfsPath, Error, FileId, PathFault, Result};

use super::access::{READ, WRITE};
use super::changes::Actor;
use super::inode::{Body, Inode, State};
use super::{FileSystem, Piece, cost};

/// Attributes on one entry, as on HDFS.
const MAX_ATTRIBUTES: usize = 32;

impl FileSystem {
    /// A file that the caller may write and that nobody is appending to.
    fn resolve_idle(&self, actor: &Actor, path: &DfsPath) -> Result<FileId> {
        let id = self.resolve_file(actor.caller, path)?;
        self.require(actor.caller, id, WRITE, path)?;
        self.refuse_pin(id, path)?;
        if self.leased.get(id.0).is_some() { Err(PathFault::Leased.at(path)) } else { Ok(id) }
    }

    /// An entry that the caller owns or may write.
    pub(super) fn resolve_editable(&self, actor: &Actor, path: &DfsPath) -> Result<FileId> {
        let id = self.resolve(actor.caller, path)?;
        let inode = &self.inodes[id.0];
        if inode.state == State::ReadOnly || !self.owns(actor.caller, inode) {
            self.require(actor.caller, id, WRITE, path)?;
        }
        Ok(id)
    }

    pub(super) fn concat(&mut self, actor: &Actor, target: &DfsPath, sources: &[DfsPath]) -> Result<()> {
        let id = self.resolve_idle(actor, target)?;
        let (mut inode, mut truncated) = (self.inodes[id.0].clone(), self.truncated(id));
        for path in sources {
            let source = self.resolve_idle(actor, path)?;
            if source == id {
                return Err(PathFault::IntoItself.at(path));
            }
            self.require(actor.caller, source, READ, path)?;
            self.destroy(actor, source, path, false)?;
            let moved = self.inodes[source.0].clone();
            self.spend(moved.body.count() as u64)?;
            moved.pieces().for_each(|piece| inode.body.push(piece));
            inode.body.check_count(format_args!("`{target}'"))?;
            truncated += self.truncated(source);
            self.replicate(&moved, inode.replication);
            self.inodes.update(source.0, |inode| inode.body = Body::Empty);
        }
        self.rewrite(actor, id, inode, truncated)
    }

    pub(super) fn truncate(&mut self, actor: &Actor, path: &DfsPath, length: u64) -> Result<()> {
        let id = self.resolve_idle(actor, path)?;
        let mut inode = self.inodes[id.0].clone();
        if length > inode.length() {
            return Err(PathFault::TooShort.at(path));
        }
        while inode.length() > length
            && let Some(last) = inode.body.pop()
        {
            match length.saturating_sub(inode.length()) {
                0 => self.let_go(last.chunk, inode.replication),
                kept => inode.body.push(Piece { length: kept as u32, ..last }),
            }
        }
        // Unless the file has been cut before, only its last piece can be short of its chunk.
        let doubtful = if self.truncated(id) == 0 { 1 } else { inode.body.count() };
        self.spend(doubtful as u64)?;
        let truncated = self.bytes_past(inode.pieces().rev().take(doubtful));
        self.rewrite(actor, id, inode, truncated)
    }

    fn rewrite(&mut self, actor: &Actor, id: FileId, inode: Inode, truncated: u64) -> Result<()> {
        self.resize(actor, id, Inode { modified: actor.now, state: State::Plain, ..inode }, truncated)
    }

    /// What the chunks of these pieces hold beyond them.
    pub(super) fn bytes_past(&self, pieces: impl Iterator<Item = Piece>) -> u64 {
        pieces.map(|piece| u64::from(self.chunks[piece.chunk.0].length - piece.length)).sum()
    }

    pub(super) fn truncated(&self, id: FileId) -> u64 {
        self.truncated.get(id.0).copied().unwrap_or(0)
    }

    /// For an entry that is not linked. [`FileSystem::resize`] does it for one that is.
    pub(super) fn set_truncated(&mut self, id: FileId, bytes: u64) {
        if bytes == 0 || self.follows_v2_rules() {
            self.truncated.remove(id.0);
        } else {
            self.truncated.insert(id.0, bytes);
        }
    }

    pub(super) fn set(&mut self, actor: &Actor, path: &DfsPath, properties: &Properties) -> Result<()> {
        let id = self.resolve_editable(actor, path)?;
        let (old, mut new) = (self.inodes[id.0].clone(), self.inodes[id.0].clone());
        let may_pin = actor.caller.rank == Rank::Server && !old.is_dir() && !self.follows_v2_rules();
        if may_pin && properties.replication == Some(PIN) {
            new.replication = PIN;
        } else {
            self.set_properties(actor.caller, &mut new, properties, path)?;
        }
        if new.replication != old.replication {
            self.spend(old.body.count() as u64)?;
            self.refund_pin(id);
            self.replicate(&old, new.replication);
        }
        self.resize(actor, id, new, self.truncated(id))
    }

    pub(super) fn set_attribute(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        name: &str,
        value: Option<&Bytes>,
    ) -> Result<()> {
        let id = self.resolve_editable(actor, path)?;
        let mut attributes = self.attributes.get(id.0).map(|old| Attributes::clone(old)).unwrap_or_default();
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
        self.set_attributes(id, (!attributes.is_empty()).then(|| Arc::new(attributes)));
        Ok(())
    }

    pub(super) fn set_attributes(&mut self, id: FileId, attributes: Option<Arc<Attributes>>) {
        self.footprint -= self.attributes.remove(id.0).map_or(0, |old| cost::of_attributes(&old));
        if let Some(attributes) = attributes {
            self.footprint += cost::of_attributes(&attributes);
            self.attributes.insert(id.0, attributes);
        }
    }
}
