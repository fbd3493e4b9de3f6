//! The changes that a batch makes. Each may fail midway: the caller rolls back.

use proto::auth::{Claims, Rank};
use proto::namespace::{Change, DEFAULT_UMASK, Existing};
use proto::units::Millis;
use proto::{DfsPath, FileId, PathFault, Result, SessionId};

use super::{Done, FileSystem, Rules};

/// Who makes a change, and when.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub caller: &'a Claims,
    /// `None` for the master's own changes.
    pub session: Option<SessionId>,
    /// `None` unless the batch has set one.
    pub umask: Option<u16>,
    pub rules: Rules,
    pub now: Millis,
}

impl Actor<'_> {
    pub fn mask(&self, mode: u16) -> u16 {
        mode & !self.umask.unwrap_or(DEFAULT_UMASK)
    }

    pub fn require_server(&self, action: &str) -> Result<()> {
        if self.caller.rank == Rank::Server { Ok(()) } else { Err(self.caller.forbid(action)) }
    }
}

impl FileSystem {
    pub(super) fn change(&mut self, actor: &Actor, change: &Change) -> Result<Done> {
        match change {
            Change::Allocate { count, replication, .. } => return self.allocate(actor, *count, *replication),
            Change::Reserve { destination, chunk, length } => {
                return self.reserve(actor, destination, *chunk, *length);
            }
            Change::MakeRoom { destination, bytes } => return self.make_room(actor, destination, *bytes),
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
                    Some(id) if *to_trash => self.move_to_trash(actor, id, path, *recursive)?,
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
            Change::Charge { path, to } => self.charge_directory(actor, path, to)?,
            Change::MarkExpendable { path, user } => self.mark_expendable(actor, path, user)?,
            Change::Restore { path } => self.restore(actor, path, Existing::Refuse)?,
            Change::RestoreOver { path } => self.restore(actor, path, Existing::ReplaceTree)?,
            Change::EmptyTrash => self.empty_trash(Some(&actor.caller.user))?,
            Change::EmptyTrashOf { user } if actor.caller.is_admin() => {
                self.empty_trash(user.as_deref())?;
                self.evict_all(user.as_deref())?;
            }
            Change::EmptyTrashOf { .. } => return Err(actor.caller.forbid("empty other users' trash")),
            Change::Extend { lease, offset, written, producers } => {
                self.extend(actor, *lease, *offset, written, producers)?;
            }
            Change::Release { lease, clean } => self.release(actor, *lease, *clean),
            // The batch has already changed the actor.
            Change::ActAs(_) | Change::Umask(_) => {}
        }
        Ok(Done::Changed)
    }

    pub(super) fn take_out(&mut self, actor: &Actor, id: FileId, path: &DfsPath) -> Result<()> {
        self.require_unlink(actor.caller, id, path)?;
        if actor.caller.rank < Rank::Server {
            self.refuse_pin(id, path)?;
        }
        self.inodes.update(self.inodes[id.0].parent.0, |dir| dir.modified = actor.now);
        self.unlink(path.name(), id);
        Ok(())
    }

    pub(super) fn detach(
        &mut self,
        actor: &Actor,
        id: FileId,
        path: &DfsPath,
        recursive: bool,
    ) -> Result<()> {
        self.take_out(actor, id, path)?;
        if !recursive && self.names.last(id).is_some() {
            return Err(PathFault::NotEmpty.at(path));
        }
        if !actor.caller.is_admin() {
            self.spend(self.usage(id).names() as u64)?;
        }
        self.require_clear(actor.caller, id, path)
    }

    pub(super) fn destroy(
        &mut self,
        actor: &Actor,
        id: FileId,
        path: &DfsPath,
        recursive: bool,
    ) -> Result<()> {
        self.detach(actor, id, path, recursive)?;
        self.garbage.insert(id.0, ());
        Ok(())
    }
}
