//! Giving an entry a name: finding its place, making its parents, and linking it there.

use proto::auth::{Claims, Rank};
use proto::namespace::{Content, Existing, PIN, Properties};
use proto::{DfsPath, Error, FileId, PathFault, Result};

use super::access::WRITE;
use super::changes::Actor;
use super::inode::{Body, Inode, State, Usage};
use super::replace::{Protections, Takes};
use super::sessions::Held;
use super::{FileSystem, NOWHERE};

/// What to do about missing parents.
#[derive(Clone, Copy)]
pub enum Parents {
    Refuse,
    /// Make them as open as the nearest directory that exists, less the umask.
    Inherit,
    Mode(u16),
}

/// Where a new entry goes.
pub struct Place<'a> {
    pub path: &'a DfsPath,
    pub dir: FileId,
    pub replaced: Option<Protections>,
}

impl FileSystem {
    /// Makes way for a new entry at `path`.
    pub(super) fn make_way<'a>(
        &mut self,
        actor: &Actor,
        path: &'a DfsPath,
        is_dir: bool,
        existing: Existing,
        parents: Parents,
    ) -> Result<Place<'a>> {
        let (found, depth) = self.descend(actor.caller, path)?;
        let inode = &self.inodes[found.0];
        let missing = path.names().count() - depth;
        if missing == 0 {
            let dir = inode.parent;
            let replaced = match (existing, inode.is_dir(), is_dir) {
                (Existing::Refuse, ..) => return Err(PathFault::Exists.at(path)),
                (Existing::Replace, true, false) => return Err(PathFault::IsDirectory.at(path)),
                (Existing::Replace, false, true) => return Err(PathFault::NotDirectory.at(path)),
                _ => self.replace(actor, found, path, existing == Existing::ReplaceTree)?,
            };
            return Ok(Place { path, dir, replaced });
        }
        self.require_directory(found, depth, path)?;
        let mode = match parents {
            Parents::Refuse if missing > 1 => return Err(PathFault::NotFound.at(path)),
            // What the servers keep private, such as a home, lies in directories that all must search.
            _ if actor.caller.rank == Rank::Server || self.follows_v2_rules() => 0o755,
            Parents::Refuse | Parents::Inherit => actor.mask(inode.mode),
            Parents::Mode(mode) => mode,
        };
        self.require(actor.caller, found, WRITE, path)?;
        let names: Vec<_> = path.names().skip(depth).take(missing - 1).collect();
        // As on HDFS, the owner can always go on to make the next level.
        let dir = self.make_parents(actor, found, &names, mode & 0o777 | 0o300)?;
        Ok(Place { path, dir, replaced: None })
    }

    /// `found` is the entry at the first `depth` names of `path`.
    fn require_directory(&self, found: FileId, depth: usize, path: &DfsPath) -> Result<()> {
        if self.inodes[found.0].is_dir() {
            return Ok(());
        }
        let file: Vec<_> = path.names().take(depth).collect();
        Err(PathFault::NotDirectory.at(format!("/{}", file.join("/"))))
    }

    /// Makes a chain of directories in `base`, and returns the last.
    fn make_parents(&mut self, actor: &Actor, base: FileId, names: &[&str], mode: u16) -> Result<FileId> {
        if names.is_empty() {
            return Ok(base);
        }
        let (limits, mut chain) = (self.limits(base), vec![base]);
        for count in 1..=names.len() as i64 {
            let inode = Inode { mode, ..self.new_inode(actor, base, Body::Directory) };
            chain.push(self.add_inode(inode));
            self.require_room(actor, &limits, Usage::of_names(count))?;
        }
        // Linked from the bottom up, so that only the last link has ancestors to update.
        for (name, pair) in names.iter().zip(chain.windows(2)).rev() {
            self.link(pair[0], name, pair[1]);
        }
        self.inodes.update(base.0, |dir| dir.modified = actor.now);
        Ok(chain[names.len()])
    }

    /// The caller's, in the group of its directory.
    pub(super) fn new_inode(&mut self, actor: &Actor, dir: FileId, body: Body) -> Inode {
        let owner = self.owners.with_group_of(&actor.caller.user, self.inodes[dir.0].owner);
        let mode = actor.mask(if matches!(body, Body::Directory) { 0o777 } else { 0o666 });
        Inode::new(body, owner, mode, actor.now)
    }

    /// Links an entry that is new, or that comes from the directory `origin`.
    pub(super) fn attach(
        &mut self,
        actor: &Actor,
        place: &Place,
        id: FileId,
        origin: FileId,
        takes: Takes,
    ) -> Result<()> {
        let usage = self.usage(id);
        self.require_room_to_move(actor, place.dir, origin, usage)?;
        self.link(place.dir, place.path.name(), id);
        self.inodes.update(place.dir.0, |dir| dir.modified = actor.now);
        place.replaced.as_ref().map_or(Ok(()), |replaced| self.inherit(actor, id, replaced, takes))
    }

    pub(super) fn create(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        content: &[Content],
        properties: &Properties,
        existing: Existing,
        parents: bool,
    ) -> Result<()> {
        let parents = if parents { Parents::Inherit } else { Parents::Refuse };
        let place = self.make_way(actor, path, false, existing, parents)?;
        let mut inode = self.new_inode(actor, place.dir, Body::Empty);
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
        inode.body = pieces.into();
        inode.body.check_count(format_args!("`{path}'"))?;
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
        let truncated = self.bytes_past(inode.pieces());
        let id = self.add_inode(inode);
        self.set_truncated(id, truncated);
        let takes = Takes {
            owner: properties.owner.is_none(),
            group: properties.group.is_none(),
            mode: properties.mode.is_none(),
        };
        self.attach(actor, &place, id, NOWHERE, takes)
    }

    pub(super) fn make_dir(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        properties: &Properties,
        parents: bool,
    ) -> Result<()> {
        if parents && self.lookup(actor.caller, path)?.is_some_and(|id| self.inodes[id.0].is_dir()) {
            return Ok(());
        }
        let mode = properties.mode.unwrap_or(actor.mask(0o777));
        let parents = if parents { Parents::Mode(mode) } else { Parents::Refuse };
        self.add_dir(actor, path, properties, parents).map(drop)
    }

    pub(super) fn make_scratch_dir(&mut self, actor: &Actor, path: &DfsPath) -> Result<()> {
        let session = actor.session.ok_or(Error::SessionExpired)?;
        let id = self.add_dir(actor, path, &Properties::default(), Parents::Mode(actor.mask(0o777)))?;
        self.scratch.insert(id.0, (session, path.name().to_owned()));
        self.by_session.insert((session, Held::Scratch(id)), ());
        Ok(())
    }

    fn add_dir(
        &mut self,
        actor: &Actor,
        path: &DfsPath,
        properties: &Properties,
        parents: Parents,
    ) -> Result<FileId> {
        let place = self.make_way(actor, path, true, Existing::Refuse, parents)?;
        let mut inode = self.new_inode(actor, place.dir, Body::Directory);
        self.set_properties(actor.caller, &mut inode, properties, path)?;
        let id = self.add_inode(inode);
        self.attach(actor, &place, id, NOWHERE, Takes::all(false)).map(|()| id)
    }

    pub(super) fn rename(
        &mut self,
        actor: &Actor,
        from: &DfsPath,
        to: &DfsPath,
        existing: Existing,
    ) -> Result<()> {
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
        self.end_scratch(id);
        let place = self.make_way(actor, to, is_dir, existing, Parents::Refuse)?;
        self.attach(actor, &place, id, origin, Takes::all(existing == Existing::ReplaceTree))
    }

    /// Whether `caller` could now move a tree of `names` entries, which is not empty of bytes, to `path`, making its
    /// parents. Returns the entry at `path`, or else the nearest directory above it.
    pub(super) fn check_way(
        &self,
        caller: &Claims,
        path: &DfsPath,
        replace: bool,
        names: u64,
    ) -> Result<FileId> {
        let (found, depth) = self.descend(caller, path)?;
        let growth = match path.names().count() - depth {
            0 if !replace => return Err(PathFault::Exists.at(path)),
            0 => {
                self.check_replace(caller, found, path)?;
                names as i64 - self.usage(found).names()
            }
            missing => {
                self.require_directory(found, depth, path)?;
                self.require(caller, found, WRITE, path)?;
                names as i64 + missing as i64 - 1
            }
        };
        for limit in self.limits(found) {
            if growth > 0 {
                self.check_names(&limit, growth)?;
            }
            self.check_not_full(&limit, &caller.user)?;
        }
        Ok(found)
    }
}
