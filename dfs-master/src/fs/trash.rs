//! The trash, where removed and replaced entries wait until they are restored or given up.
//!
//! Each user has their own. It is given up when it expires, when its user empties it, and when that same user is short
//! of room.

use std::collections::BTreeMap;

use proto::auth::Claims;
use proto::master::MAX_PAGE;
use proto::namespace::Existing;
use proto::units::Millis;
use proto::{DfsPath, FileId, PathFault, Result, master, rpc};
use serde::{Deserialize, Serialize};

use super::changes::Actor;
use super::charges::{AccountId, Charge};
use super::create::Parents;
use super::replace::{Protections, Takes};
use super::{FileSystem, NOWHERE, cost};

/// Items that one command of the leader's gives up.
const EXPIRY_STEP: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Trashed {
    pub top: FileId,
    pub user: String,
    pub path: DfsPath,
    removed: Millis,
}

/// Each item's key, under the hash of each [`Query`] that finds it. Hashes keep it small and quick to clone.
pub type TrashIndex = BTreeMap<(u32, u64), ()>;

/// Its encoding is hashed, and so is part of the snapshot's format.
#[derive(Serialize)]
enum Query<'a> {
    User(&'a str),
    Path(&'a str, &'a DfsPath),
    Account(&'a str, AccountId),
}

impl Query<'_> {
    fn hash(&self) -> u32 {
        crc32fast::hash(&rpc::encode(self))
    }
}

impl Trashed {
    fn hashes(&self, accounts: &[AccountId]) -> Vec<u32> {
        let by_account = accounts.iter().map(|account| Query::Account(&self.user, *account));
        let queries = [Query::User(&self.user), Query::Path(&self.user, &self.path)];
        queries.into_iter().chain(by_account).map(|query| query.hash()).collect()
    }
}

impl FileSystem {
    /// One page of the caller's trash, from the item numbered `first` on.
    pub fn list_trash(&self, caller: &Claims, first: u64) -> Vec<master::Trashed> {
        let describe = |(number, item): (u64, &Trashed)| master::Trashed {
            number,
            path: item.path.clone(),
            removed: item.removed,
            status: self.status(item.top),
        };
        let items = self.candidates(&Query::User(&caller.user), first);
        items.filter(|(_, item)| item.user == caller.user).take(MAX_PAGE as usize).map(describe).collect()
    }

    /// When the oldest item was removed.
    pub fn oldest_removal(&self) -> Option<Millis> {
        self.trash.iter().next().map(|(_, item)| item.removed)
    }

    /// Items are numbered as they are removed. This runs from the oldest one's number to the last that was given.
    pub fn trash_numbers(&self) -> std::ops::RangeInclusive<u64> {
        self.trash.iter().next().map_or(u64::MAX, |(key, _)| key)..=self.last_trashed
    }

    pub fn has_trash(&self, user: &str) -> bool {
        self.trash_of(user).next().is_some()
    }

    /// Oldest first, with their keys.
    pub(super) fn trash_of(&self, user: &str) -> impl Iterator<Item = (u64, &Trashed)> {
        self.candidates(&Query::User(user), 0).filter(move |(_, item)| item.user == user)
    }

    pub(super) fn last_removed(&self, user: &str, path: &DfsPath) -> Option<(u64, &Trashed)> {
        self.candidates(&Query::Path(user, path), 0)
            .rfind(|(_, item)| item.user == user && item.path == *path)
    }

    /// What the present batch has put there is left out: a replace must not destroy what it replaces.
    pub(super) fn oldest_trash(&self, user: &str, account: AccountId) -> Option<u64> {
        let is_charged = |key| self.trash_charges.get(key).is_some_and(|it| it.accounts.contains(&account));
        let mut items = self
            .candidates(&Query::Account(user, account), 0)
            .take_while(|(key, _)| *key <= self.settled_trash);
        items.find(|(key, item)| item.user == user && is_charged(*key)).map(|(key, _)| key)
    }

    /// The items from the key `first` on that `query` finds, and any whose hash is the same.
    fn candidates<'a>(
        &'a self,
        query: &Query,
        first: u64,
    ) -> impl DoubleEndedIterator<Item = (u64, &'a Trashed)> + use<'a> {
        let hash = query.hash();
        self.trash_index
            .range((hash, first)..=(hash, u64::MAX))
            .map(|(&(_, key), ())| (key, &self.trash[key]))
    }

    pub(super) fn index_trash(&self) -> TrashIndex {
        let rows = self.trash.iter().flat_map(|(key, item)| {
            let accounts = self.trash_charges.get(key).map_or(&[][..], |charge| &charge.accounts);
            item.hashes(accounts).into_iter().map(move |hash| ((hash, key), ()))
        });
        rows.collect()
    }

    pub(super) fn move_to_trash(
        &mut self,
        actor: &Actor,
        id: FileId,
        path: &DfsPath,
        recursive: bool,
    ) -> Result<()> {
        let accounts = self.accounts_of(&self.limits(self.inodes[id.0].parent));
        self.detach(actor, id, path, recursive)?;
        self.put_in_trash(actor, id, path, accounts);
        Ok(())
    }

    /// `accounts` are those that the entry counted against, and go on paying for it.
    pub(super) fn put_in_trash(
        &mut self,
        actor: &Actor,
        top: FileId,
        path: &DfsPath,
        mut accounts: Vec<AccountId>,
    ) {
        self.last_trashed += 1;
        let (key, bytes) = (self.last_trashed, self.usage(top).space());
        let item = Trashed { top, user: actor.caller.user.clone(), path: path.clone(), removed: actor.now };
        if bytes == 0 || self.follows_v2_rules() {
            accounts.clear();
        }
        item.hashes(&accounts).into_iter().for_each(|hash| self.trash_index.insert((hash, key), ()));
        if !accounts.is_empty() {
            self.post_trash(&item.user, &accounts, bytes);
            self.trash_charges.insert(key, Charge { accounts, bytes });
        }
        self.footprint += cost::of_trashed(path);
        self.trash.insert(key, item);
    }

    fn take_from_trash(&mut self, key: u64) -> FileId {
        let item = self.trash.remove(key).expect("the key was just found");
        let Charge { accounts, bytes } = self.trash_charges.remove(key).unwrap_or_default();
        self.post_trash(&item.user, &accounts, -bytes);
        for hash in item.hashes(&accounts) {
            self.trash_index.remove((hash, key));
        }
        self.footprint -= cost::of_trashed(&item.path);
        item.top
    }

    fn post_trash(&mut self, user: &str, accounts: &[AccountId], bytes: i64) {
        self.post(accounts.iter().copied(), |account| {
            *account.trash.entry(user.to_owned()).or_default() += bytes;
            account.trash.retain(|_, bytes| *bytes != 0);
        });
    }

    pub(super) fn restore(&mut self, actor: &Actor, path: &DfsPath, existing: Existing) -> Result<()> {
        let (key, _) =
            self.last_removed(&actor.caller.user, path).ok_or_else(|| PathFault::NotFound.at(path))?;
        let top = self.take_from_trash(key);
        // The directories that are gone may have been all that kept it private.
        let mut place =
            self.make_way(actor, path, self.inodes[top.0].is_dir(), existing, Parents::Mode(0o700))?;
        place.replaced = place.replaced.map(Protections::of_top);
        self.attach(actor, &place, top, NOWHERE, Takes::all(false))
    }

    /// With no user, everyone's.
    pub(super) fn empty_trash(&mut self, user: Option<&str>) -> Result<()> {
        let keys: Vec<_> = match user {
            Some(user) => self.trash_of(user).map(|(key, _)| key).collect(),
            None => self.trash.iter().map(|(key, _)| key).collect(),
        };
        self.spend(keys.len() as u64)?;
        keys.into_iter().for_each(|key| self.give_up(key));
        Ok(())
    }

    pub(super) fn expire_trash(&mut self, is_due: impl Fn(u64, Millis) -> bool) {
        let expired = self.trash.iter().take_while(|(key, item)| is_due(*key, item.removed));
        let keys: Vec<_> = expired.take(EXPIRY_STEP).map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| self.give_up(key));
    }

    /// Gives up about `bytes` of a user's trash, oldest first.
    pub(super) fn shrink_trash(&mut self, user: &str, bytes: u64) {
        let mut lacking = bytes as i64;
        for _ in 0..EXPIRY_STEP {
            let Some((key, item)) = self.trash_of(user).next().filter(|_| lacking > 0) else { break };
            lacking -= self.usage(item.top).space();
            self.give_up(key);
        }
    }

    pub(super) fn give_up(&mut self, key: u64) {
        let top = self.take_from_trash(key);
        self.garbage.insert(top.0, ());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_keep_their_encoding() {
        let path = "/p".parse().unwrap();
        let queries = [Query::User("u"), Query::Path("u", &path), Query::Account("u", AccountId(7))];
        assert_eq!(
            queries.each_ref().map(rpc::encode),
            [&b"\0\x01u"[..], b"\x01\x01u\x02/p", b"\x02\x01u\x07"]
        );
    }
}
