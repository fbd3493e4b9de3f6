//! Pins: files with which jobs keep other files' chunks alive.
//!
//! A pin costs nothing while an ordinary file holds its chunk too. Once only pins hold a chunk, each of their accounts
//! is charged for it. The pins of ended jobs and of caches are expendable: like the trash, they go when their owner is
//! short of room.

use std::collections::BTreeMap;

use proto::namespace::PIN;
use proto::{ChunkId, DfsPath, FileId, Result};
use serde::{Deserialize, Serialize};

use super::FileSystem;
use super::access::denied;
use super::changes::Actor;
use super::charges::AccountId;

/// The pins under quotas that refer to one chunk.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PinnedChunk {
    pub references: BTreeMap<AccountId, i32>,
    /// What each of those accounts is charged.
    pub bytes: i64,
}

/// A file or tree that the master may remove to make room for `user`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Expendable {
    user: String,
    name: String,
    accounts: Vec<AccountId>,
}

impl FileSystem {
    pub(super) fn is_pin(&self, id: FileId) -> bool {
        let inode = &self.inodes[id.0];
        !inode.is_dir() && inode.replication == PIN
    }

    /// A pin that was moved or lengthened would hold bytes that no quota counts.
    pub(super) fn refuse_pin(&self, id: FileId, path: &DfsPath) -> Result<()> {
        if self.is_pin(id) && !self.follows_v2_rules() { Err(denied(path)) } else { Ok(()) }
    }

    pub(super) fn charge_pin(&mut self, pin: FileId, accounts: &[AccountId]) {
        self.refund_pin(pin);
        self.count_pin(pin, accounts, 1);
        self.pins.insert(pin.0, accounts.to_vec());
    }

    /// Does nothing for a file that is no pin, or is under no quota.
    pub(super) fn refund_pin(&mut self, pin: FileId) {
        if let Some(accounts) = self.pins.remove(pin.0) {
            self.count_pin(pin, &accounts, -1);
        }
    }

    fn count_pin(&mut self, pin: FileId, accounts: &[AccountId], step: i32) {
        for piece in self.inodes[pin.0].clone().pieces() {
            self.recharge(piece.chunk, |references| {
                accounts.iter().for_each(|account| *references.entry(*account).or_default() += step);
                references.retain(|_, count| *count > 0);
            });
        }
    }

    /// Call it when the files that refer to a chunk have changed.
    pub(super) fn review_pins(&mut self, chunk: ChunkId) {
        if self.pinned.get(chunk.0).is_some() {
            self.recharge(chunk, |_| {});
        }
    }

    fn recharge(&mut self, id: ChunkId, change: impl FnOnce(&mut BTreeMap<AccountId, i32>)) {
        let PinnedChunk { mut references, bytes } = self.pinned.remove(id.0).unwrap_or_default();
        self.post(references.keys().copied(), |account| account.pinned -= bytes);
        change(&mut references);
        let chunk = self.chunks[id.0];
        let is_only_pinned = self.demands.get(id.0).is_some_and(|demand| demand.keys().eq([&PIN]));
        let bytes = if is_only_pinned { i64::from(chunk.length) * i64::from(chunk.replication) } else { 0 };
        self.post(references.keys().copied(), |account| account.pinned += bytes);
        if !references.is_empty() {
            self.pinned.insert(id.0, PinnedChunk { references, bytes });
        }
    }

    pub(super) fn mark_expendable(&mut self, actor: &Actor, path: &DfsPath, user: &str) -> Result<()> {
        actor.require_server("mark files as expendable")?;
        let Some(id) = self.lookup(actor.caller, path)?.filter(|_| !path.is_root()) else { return Ok(()) };
        self.unmark_expendable(id);
        let accounts = self.accounts_of(&self.limits(id));
        if !accounts.is_empty() {
            accounts.iter().for_each(|account| self.expendable_by_account.insert((*account, id), ()));
            let (user, name) = (user.to_owned(), path.name().to_owned());
            self.expendable.insert(id.0, Expendable { user, name, accounts });
        }
        Ok(())
    }

    pub(super) fn unmark_expendable(&mut self, id: FileId) {
        for account in self.expendable.remove(id.0).into_iter().flat_map(|entry| entry.accounts) {
            self.expendable_by_account.remove((account, id));
        }
    }

    /// The user's expendable entries under `account` that cost it something, oldest first, with those bytes.
    pub(super) fn charged_expendables(
        &self,
        user: &str,
        account: AccountId,
    ) -> impl Iterator<Item = (FileId, u64)> {
        let entries = self.expendable_by_account.range((account, FileId(0))..=(account, FileId(u64::MAX)));
        let own = entries.map(|((_, id), ())| *id).filter(move |id| self.expendable[id.0].user == user);
        let bytes = |id| {
            let pieces = self.subtree(id).flat_map(|entry| self.inodes[entry.0].pieces());
            pieces.filter_map(|piece| self.pinned.get(piece.chunk.0)).map(|chunk| chunk.bytes as u64).sum()
        };
        own.map(move |id| (id, bytes(id))).filter(|(_, bytes)| *bytes > 0)
    }

    /// With no user, everyone's.
    pub(super) fn evict_all(&mut self, user: Option<&str>) -> Result<()> {
        let entries = self.expendable.iter().filter(|(_, entry)| user.is_none_or(|user| entry.user == user));
        for id in entries.map(|(id, _)| FileId(id)).collect::<Vec<_>>() {
            self.spend(self.usage(id).names() as u64)?;
            self.evict(id);
        }
        Ok(())
    }

    /// Does nothing if the entry has been removed already.
    pub(super) fn evict(&mut self, id: FileId) {
        let Some(entry) = self.expendable.get(id.0).filter(|_| self.is_attached(id)) else { return };
        self.unlink(&entry.name.clone(), id);
        self.garbage.insert(id.0, ());
        for entry in self.subtree(id).collect::<Vec<_>>() {
            self.refund_pin(entry);
        }
    }
}
