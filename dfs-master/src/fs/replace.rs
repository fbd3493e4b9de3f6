//! Replacing one entry by another.
//!
//! The old entry goes to the trash. The new one is never more open than it was, and takes over its quota. A snapshot is
//! never replaced.

use proto::auth::{Claims, Rank};
use proto::namespace::{Quota, SYSTEM_DIR};
use proto::{DfsPath, FileId, PathFault, Result};

use super::FileSystem;
use super::access::STICKY;
use super::changes::Actor;
use super::inode::{Inode, OwnerId, Owners, State};

/// Whom an entry is open to.
#[derive(Clone, Copy)]
struct Access {
    owner: OwnerId,
    mode: u16,
}

/// What protected a replaced entry.
pub struct Protections {
    /// The entry itself, which is in the trash.
    id: FileId,
    /// What all the files below it allowed, and what all the directories did.
    files: Option<Access>,
    directories: Option<Access>,
}

impl Protections {
    /// For a tree that is put back as it was, below a top that is no more open than the one that it replaces.
    pub fn of_top(self) -> Self {
        Self { files: None, directories: None, ..self }
    }
}

/// What a new entry takes from the one that it replaces. For the rest it keeps its own, narrowed to the old one's.
#[derive(Clone, Copy)]
pub struct Takes {
    pub owner: bool,
    pub group: bool,
    pub mode: bool,
}

impl Takes {
    pub const fn all(all: bool) -> Self {
        Self { owner: all, group: all, mode: all }
    }
}

impl Access {
    fn of(inode: &Inode) -> Self {
        Self { owner: inode.owner, mode: inode.mode }
    }

    /// Keeps only those rights of the group and of others that `bound` gives the same people.
    fn within(self, bound: Self, owners: &Owners) -> Self {
        let (group, others) = (bound.mode >> 3 & 0o7, bound.mode & 0o7);
        let allowed = if owners.group(self.owner) == owners.group(bound.owner) {
            group << 3 | others
        } else {
            // A member of either group may or may not be in the other.
            (group & others) * 0o11
        };
        Self { mode: self.mode & (STICKY | 0o700 | allowed) | bound.mode & STICKY, ..self }
    }
}

impl FileSystem {
    /// Takes the entry at `path` out of the way.
    pub(super) fn replace(
        &mut self,
        actor: &Actor,
        id: FileId,
        path: &DfsPath,
        recursive: bool,
    ) -> Result<Option<Protections>> {
        let is_bookkeeping = actor.caller.rank == Rank::Server || path.below(&SYSTEM_DIR.parse()?).is_some();
        if is_bookkeeping || self.follows_v2_rules() {
            return self.destroy(actor, id, path, recursive).map(|()| None);
        }
        // The new entry is under this one's own quota too.
        let accounts = self.accounts_of(&self.limits(id));
        self.detach(actor, id, path, recursive)?;
        self.spend(2 * self.usage(id).names() as u64)?;
        self.refuse_snapshots(id, path)?;
        self.put_in_trash(actor, id, path, accounts);
        Ok(Some(self.protections(id)))
    }

    /// Whether `caller` may replace the tree at `path`.
    pub(super) fn check_replace(&self, caller: &Claims, id: FileId, path: &DfsPath) -> Result<()> {
        self.require_unlink(caller, id, path)?;
        self.require_clear(caller, id, path)?;
        self.refuse_snapshots(id, path)
    }

    fn refuse_snapshots(&self, top: FileId, path: &DfsPath) -> Result<()> {
        match self.subtree(top).find(|id| self.inodes[id.0].state == State::ReadOnly) {
            Some(id) if id == top => Err(PathFault::ReadOnly.at(path)),
            Some(id) => Err(PathFault::ReadOnly.at(format!("{path}{}", self.path_between(top, id)))),
            None => Ok(()),
        }
    }

    fn protections(&self, top: FileId) -> Protections {
        let narrowest = |is_dir: bool| {
            let inodes = self.subtree(top).skip(1).map(|id| &self.inodes[id.0]);
            let each = inodes.filter(|inode| inode.is_dir() == is_dir).map(Access::of);
            each.reduce(|all, one| all.within(one, &self.owners))
        };
        Protections { id: top, files: narrowest(false), directories: narrowest(true) }
    }

    /// Gives a new entry the protections of the one that it replaces.
    pub(super) fn inherit(
        &mut self,
        actor: &Actor,
        id: FileId,
        old: &Protections,
        takes: Takes,
    ) -> Result<()> {
        let top = Access::of(&self.inodes[old.id.0]);
        let mode = match (self.inodes[old.id.0].is_dir(), self.inodes[id.0].is_dir()) {
            (false, true) => top.mode | (top.mode & 0o444) >> 2,
            (true, false) => top.mode & 0o666,
            _ => top.mode,
        };
        self.narrow(actor, id, Access { mode, ..top }, takes);

        self.spend(2 * self.usage(id).names() as u64)?;
        for entry in self.subtree(id).skip(1).collect::<Vec<_>>() {
            let bound = if self.inodes[entry.0].is_dir() { old.directories } else { old.files };
            if let Some(bound) = bound {
                self.narrow(actor, entry, bound, Takes { mode: false, ..takes });
            }
        }
        self.inherit_quotas(actor, id, old.id)
    }

    /// Each directory of the new tree takes the quota of the one that was at its path.
    fn inherit_quotas(&mut self, actor: &Actor, top: FileId, old_top: FileId) -> Result<()> {
        let mut open = vec![(top, old_top)];
        while let Some((new, old)) = open.pop() {
            let is_writable_dir = self.inodes[new.0].is_dir() && self.inodes[new.0].state != State::ReadOnly;
            let Some(quota) = self.directories.get(old.0).filter(|_| is_writable_dir).map(|dir| dir.quota)
            else {
                continue;
            };
            open.extend(
                self.names.of(new).filter_map(|(name, child)| Some((*child, self.names.get(old, name)?))),
            );
            if quota != Quota::default() {
                self.directories.update(new.0, |dir| dir.quota = quota);
                // They swap, since the old one may be restored elsewhere and no two may share an account.
                let accounts = [(new, self.account_of(old)), (old, self.account_of(new))];
                accounts
                    .into_iter()
                    .for_each(|(dir, account)| self.inherited_accounts.insert(dir.0, account));
                self.require_within_quota(actor, new)?;
            }
        }
        Ok(())
    }

    fn narrow(&mut self, actor: &Actor, id: FileId, old: Access, takes: Takes) {
        if self.inodes[id.0].state == State::ReadOnly {
            return;
        }
        let new = Access::of(&self.inodes[id.0]);
        // Only an administrator may give a file away.
        let user =
            self.owners.user(if takes.owner && actor.caller.is_admin() { old.owner } else { new.owner });
        let group = self.owners.group(if takes.group { old.owner } else { new.owner });
        let (user, group) = (user.to_owned(), group.to_owned());
        let owner = self.owners.intern(&user, &group);
        let mode = if takes.mode { old.mode & !actor.umask.unwrap_or(0) } else { new.mode };
        let Access { owner, mode } = Access { owner, mode }.within(old, &self.owners);
        self.inodes.update(id.0, |inode| (inode.owner, inode.mode) = (owner, mode));
    }
}
