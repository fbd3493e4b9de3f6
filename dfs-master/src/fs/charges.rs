//! Stored bytes that count against a quota though no file below it shows them.
//!
//! | Bytes | Are charged to the quotas over | Until |
//! |---|---|---|
//! | Being written | The path that they are for | They are committed, or their chunk is freed |
//! | In the trash | The path that they were removed from | They are restored or given up |
//! | A job's staged output | The job's output | They are moved or freed |
//! | Kept only by a [pin](super::pins) | The output of the job that pinned them | The pin goes |
//!
//! Each directory with a limit on space has an account, which holds the totals. A charge names the accounts that it was
//! made to, so it is refunded to the same ones whatever has been moved since. Where there is no quota, nothing is
//! recorded.

use std::collections::BTreeMap;

use proto::namespace::{Destination, Quota};
use proto::{ChunkId, DfsPath, Error, FileId, Result};
use serde::{Deserialize, Serialize};

use super::access::WRITE;
use super::changes::Actor;
use super::inode::Usage;
use super::quota::Limit;
use super::{Done, FileSystem};

/// The id of the directory that first had the quota. A directory that replaces it takes the account over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountId(pub u64);

/// Bytes, counting every replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// Being written, or staged by a job.
    pub pending: i64,
    pub pinned: i64,
    /// By the user who removed them.
    pub trash: BTreeMap<String, i64>,
}

/// The same bytes, counted against each of several nested quotas.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Charge {
    pub accounts: Vec<AccountId>,
    pub bytes: i64,
}

/// Room for a chunk to grow to `length`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reservation {
    pub length: u32,
    pub charge: Charge,
}

impl Account {
    pub fn total(&self) -> i64 {
        self.pending + self.pinned + self.trash.values().sum::<i64>()
    }
}

impl FileSystem {
    pub(super) fn account_of(&self, dir: FileId) -> AccountId {
        self.inherited_accounts.get(dir.0).copied().unwrap_or(AccountId(dir.0))
    }

    pub(super) fn account(&self, id: AccountId) -> &Account {
        static EMPTY: Account = Account { pending: 0, pinned: 0, trash: BTreeMap::new() };
        self.accounts.get(id.0).unwrap_or(&EMPTY)
    }

    /// Those of `limits` that are on space.
    pub(super) fn accounts_of(&self, limits: &[Limit]) -> Vec<AccountId> {
        let on_space = limits.iter().filter(|limit| self.quota_of(limit).bytes.is_some());
        on_space.map(|limit| limit.account).collect()
    }

    /// Changes each account's totals. One that falls to nothing is forgotten.
    pub(super) fn post(
        &mut self,
        accounts: impl IntoIterator<Item = AccountId>,
        change: impl Fn(&mut Account),
    ) {
        for AccountId(id) in accounts {
            if self.accounts.get(id).is_none() {
                self.accounts.insert(id, Account::default());
            }
            self.accounts.update(id, &change);
            if self.accounts[id] == Account::default() {
                self.accounts.remove(id);
            }
        }
    }

    /// Charges for `length` bytes of a chunk before its writer sends them.
    pub(super) fn reserve(
        &mut self,
        actor: &Actor,
        destination: &Destination,
        id: ChunkId,
        length: u32,
    ) -> Result<Done> {
        let is_new = self.unpublished.get(id.0).is_some_and(|session| Some(*session) == actor.session);
        let is_open = match destination {
            Destination::Lease(lease) => self.own_lease(actor, *lease)?.open == Some(id),
            _ => false,
        };
        if !is_new && !is_open {
            return Err(Error::invalid(format!("chunk {id}"), "it is not one that this session may write"));
        }
        let limits = self.limits(self.writable_directory(actor, destination)?);
        let accounts = self.accounts_of(&limits);
        if accounts.is_empty() {
            return Ok(Done::Room { limited: false });
        }
        // The other files would keep the new bytes alive, and are not charged for them.
        if is_open && self.is_shared(id) {
            return Err(Error::ChunkSealed(id));
        }
        let length = self.end_reservation(id).map_or(length, |old| old.length.max(length));
        let chunk = self.chunks[id.0];
        let bytes = i64::from(length.saturating_sub(chunk.length)) * i64::from(chunk.replication);
        self.require_room(actor, &limits, Usage::of_space(bytes))?;
        self.begin_reservation(id, Reservation { length, charge: Charge { accounts, bytes } });
        Ok(Done::Room { limited: true })
    }

    /// Finds room for bytes that are yet to be written, and charges nothing.
    pub(super) fn make_room(&mut self, actor: &Actor, destination: &Destination, bytes: u64) -> Result<Done> {
        let limits = self.limits(self.directory_of(self.nearest(actor, destination)?));
        self.require_room(actor, &limits, Usage::of_space(bytes.min(1 << 62) as i64))?;
        Ok(Done::Room { limited: !self.accounts_of(&limits).is_empty() })
    }

    /// Call it once a chunk's committed length has grown: its file pays for those bytes now. Bytes that were sent and
    /// never committed stay on the replicas, and so stay charged.
    pub(super) fn use_reservation(&mut self, id: ChunkId) {
        let Some(mut reservation) = self.end_reservation(id) else { return };
        let chunk = self.chunks[id.0];
        if reservation.length > chunk.length {
            reservation.charge.bytes =
                i64::from(reservation.length - chunk.length) * i64::from(chunk.replication);
            self.begin_reservation(id, reservation);
        }
    }

    fn begin_reservation(&mut self, id: ChunkId, reservation: Reservation) {
        let Charge { accounts, bytes } = &reservation.charge;
        self.post(accounts.iter().copied(), |account| account.pending += bytes);
        self.reservations.insert(id.0, reservation);
    }

    pub(super) fn end_reservation(&mut self, id: ChunkId) -> Option<Reservation> {
        let reservation = self.reservations.remove(id.0)?;
        let Charge { accounts, bytes } = &reservation.charge;
        self.post(accounts.iter().copied(), |account| account.pending -= bytes);
        Some(reservation)
    }

    /// From now on, all that is below `path` counts against the quotas over `to` as well.
    pub(super) fn charge_directory(&mut self, actor: &Actor, path: &DfsPath, to: &DfsPath) -> Result<()> {
        actor.require_server("charge one directory to another")?;
        let dir = self.resolve(actor.caller, path)?;
        if !self.inodes[dir.0].is_dir() || self.charged_to.get(dir.0).is_some() {
            return Err(Error::invalid(format!("charge of `{path}'"), "it is a file, or is charged already"));
        }
        let own = self.limits(dir);
        let mut limits = self.limits(self.directory_of(self.descend(actor.caller, to)?.0));
        limits.retain(|limit| self.quota_of(limit).bytes.is_some() && !own.contains(limit));
        if !limits.is_empty() {
            let limits: Vec<_> = limits.into_iter().map(|limit| Limit { elsewhere: true, ..limit }).collect();
            self.charged_to.insert(dir.0, limits);
            self.post_staged(dir, self.usage(dir).space());
        }
        let accounts = self.accounts_of(&self.limits(dir));
        if !accounts.is_empty() {
            self.spend(self.usage(dir).names() as u64)?;
            for pin in self.subtree(dir).filter(|id| self.is_pin(*id)).collect::<Vec<_>>() {
                self.charge_pin(pin, &accounts);
            }
        }
        Ok(())
    }

    /// Passes a change in a directory's space on to the quotas that it is charged to, if there are any.
    pub(super) fn post_staged(&mut self, dir: FileId, bytes: i64) {
        if let Some(limits) = self.charged_to.get(dir.0).filter(|_| bytes != 0) {
            let accounts: Vec<_> = limits.iter().map(|limit| limit.account).collect();
            self.post(accounts, |account| account.pending += bytes);
        }
    }

    pub(super) fn quota_of(&self, limit: &Limit) -> Quota {
        self.directories.get(limit.dir.0).map_or_else(Quota::default, |dir| dir.quota)
    }

    /// The entry at the destination, or else the nearest one above it.
    fn nearest(&self, actor: &Actor, destination: &Destination) -> Result<FileId> {
        match destination {
            Destination::Path(path) => Ok(self.descend(actor.caller, path)?.0),
            Destination::Lease(lease) => Ok(self.own_lease(actor, *lease)?.file),
            Destination::Unknown => Ok(self.descend(actor.caller, &DfsPath::home_of(&actor.caller.user)?)?.0),
        }
    }

    /// Nobody may use up a quota under which they cannot write.
    fn writable_directory(&self, actor: &Actor, destination: &Destination) -> Result<FileId> {
        let dir = self.directory_of(self.nearest(actor, destination)?);
        match destination {
            Destination::Path(path) => self.require(actor.caller, dir, WRITE, path).map(|()| dir),
            Destination::Lease(_) | Destination::Unknown => Ok(dir),
        }
    }

    fn directory_of(&self, id: FileId) -> FileId {
        let inode = &self.inodes[id.0];
        if inode.is_dir() { id } else { inode.parent }
    }
}
