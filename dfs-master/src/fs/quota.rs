//! Checking quotas.
//!
//! A quota on space bounds the files below its directory together with its [account](super::charges). A writer that
//! would pass it first gives up what is its own to give up there: its expendable pins, and then its trash, oldest first.

use proto::namespace::{OverQuota, Quota, Resource};
use proto::{DfsPath, Error, FileId, PathFault, Result};
use serde::{Deserialize, Serialize};

use super::access::denied;
use super::changes::Actor;
use super::charges::AccountId;
use super::inode::Usage;
use super::{FileSystem, NOWHERE};

/// A directory whose quota bounds some entry.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub dir: FileId,
    pub account: AccountId,
    /// The entry is not below the directory. It is charged to it, for its bytes alone.
    pub elsewhere: bool,
}

impl FileSystem {
    pub(super) fn set_quota(&mut self, actor: &Actor, path: &DfsPath, quota: Quota) -> Result<()> {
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

    /// The quotas over an entry, its own included, innermost first.
    pub(super) fn limits(&self, id: FileId) -> Vec<Limit> {
        let mut limits = Vec::new();
        for dir in self.lineage(id) {
            limits.extend(self.own_limit(dir));
            limits.extend(self.charged_to.get(dir.0).into_iter().flatten());
        }
        limits
    }

    pub(super) fn own_limit(&self, dir: FileId) -> Option<Limit> {
        self.directories.get(dir.0).filter(|directory| directory.quota != Quota::default())?;
        Some(Limit { dir, account: self.account_of(dir), elsewhere: false })
    }

    /// Makes sure that `dir` can take an entry from `origin`. What was within a quota already is not new to it.
    pub(super) fn require_room_to_move(
        &mut self,
        actor: &Actor,
        dir: FileId,
        origin: FileId,
        usage: Usage,
    ) -> Result<()> {
        let limits = self.limits(dir);
        let before = if limits.is_empty() || origin == NOWHERE { Vec::new() } else { self.limits(origin) };
        for limit in limits {
            let growth = match before.iter().find(|old| old.account == limit.account) {
                None => usage,
                Some(old) if old.elsewhere => Usage::of_names(usage.names()),
                Some(_) => continue,
            };
            self.require_room(actor, &[limit], growth)?;
        }
        Ok(())
    }

    pub(super) fn require_room(&mut self, actor: &Actor, limits: &[Limit], growth: Usage) -> Result<()> {
        for limit in limits {
            // What adds nothing is allowed even where a quota has been passed.
            if growth.names() > 0 {
                self.check_names(limit, growth.names())?;
            }
            if growth.space() > 0 {
                self.require_space(actor, limit, growth.space())?;
            }
        }
        Ok(())
    }

    /// For a directory that has just taken a quota over.
    pub(super) fn require_within_quota(&mut self, actor: &Actor, dir: FileId) -> Result<()> {
        let Some(limit) = self.own_limit(dir) else { return Ok(()) };
        let checked = self.check_names(&limit, 0).and_then(|()| self.require_space(actor, &limit, 0));
        // The tree is in place already, but to its user it is what needs the room.
        checked.map_err(|mut error| {
            if let Error::OverQuota(refusal) = &mut error {
                let usage = self.usage(dir);
                let own =
                    if refusal.resource == Resource::Names { usage.names() } else { usage.space() } as u64;
                (refusal.used, refusal.needed) = (refusal.used - own, own);
            }
            error
        })
    }

    fn require_space(&mut self, actor: &Actor, limit: &Limit, more: i64) -> Result<()> {
        let user = &actor.caller.user;
        let Err(refusal) = self.check_space(limit, more, user) else { return Ok(()) };
        // If it is not enough, the batch fails, and all that was given up comes back.
        if self.reclaim(limit, more, user)? { Ok(()) } else { Err(self.refusal(limit, refusal)) }
    }

    pub(super) fn check_names(&self, limit: &Limit, more: i64) -> Result<()> {
        let Some(most) = self.quota_of(limit).names.filter(|_| !limit.elsewhere) else { return Ok(()) };
        // As on HDFS, a directory's own name counts against its quota.
        let (used, needed) = (self.usage(limit.dir).names() as u64, more as u64);
        if used + needed <= most {
            return Ok(());
        }
        Err(self.refusal(limit, OverQuota::new(Resource::Names, most, used, needed)))
    }

    /// Refuses a writer who could not store another byte, even with all given up that may be.
    pub(super) fn check_not_full(&self, limit: &Limit, user: &str) -> Result<()> {
        let Err(refusal) = self.check_space(limit, 1, user) else { return Ok(()) };
        let pinned: u64 = self.evictable(limit, user).map(|(_, bytes)| bytes).sum();
        if pinned + self.own_trash(limit, user) < refusal.excess() {
            return Err(self.refusal(limit, refusal));
        }
        Ok(())
    }

    fn check_space(&self, limit: &Limit, more: i64, user: &str) -> Result<(), OverQuota> {
        let Some(most) = self.quota_of(limit).bytes else { return Ok(()) };
        let (files, account) = (self.usage(limit.dir), self.account(limit.account));
        // A running job goes on when its input is removed, so pins do not count against what it stages.
        let pinned = if limit.elsewhere { 0 } else { account.pinned };
        let (used, needed) =
            ((files.space() + account.total() - account.pinned + pinned) as u64, more as u64);
        if used + needed <= most {
            return Ok(());
        }
        let others = account.trash.iter().filter(|(owner, _)| *owner != user);
        Err(OverQuota {
            pending: account.pending as u64,
            pinned: pinned as u64,
            truncated: files.truncated as u64,
            others_trash: others.map(|(_, bytes)| *bytes as u64).sum(),
            ..OverQuota::new(Resource::Space, most, used, needed)
        })
    }

    fn own_trash(&self, limit: &Limit, user: &str) -> u64 {
        self.account(limit.account).trash.get(user).map_or(0, |bytes| *bytes as u64)
    }

    /// The user's expendable entries whose going may make room, oldest first.
    fn evictable(&self, limit: &Limit, user: &str) -> impl Iterator<Item = (FileId, u64)> {
        let has_pins = !limit.elsewhere && self.account(limit.account).pinned > 0;
        has_pins.then(|| self.charged_expendables(user, limit.account)).into_iter().flatten()
    }

    /// Gives up the user's own pins and trash until `more` bytes fit, and says whether they do.
    fn reclaim(&mut self, limit: &Limit, more: i64, user: &str) -> Result<bool> {
        for (id, _) in self.evictable(limit, user).collect::<Vec<_>>() {
            self.spend(self.usage(id).names() as u64)?;
            self.evict(id);
            if self.check_space(limit, more, user).is_ok() {
                return Ok(true);
            }
        }
        while let Err(refusal) = self.check_space(limit, more, user) {
            let can_help = self.own_trash(limit, user) >= refusal.excess();
            let Some(key) = self.oldest_trash(user, limit.account).filter(|_| can_help) else {
                return Ok(false);
            };
            self.give_up(key);
        }
        Ok(true)
    }

    fn refusal(&self, limit: &Limit, refusal: OverQuota) -> Error {
        Error::OverQuota(Box::new(OverQuota { directory: self.path_of(limit.dir), ..refusal }))
    }
}
