//! What happens to removed entries.
//!
//! Removing a tree only unlinks its top, whatever its size. It then waits in the trash, or at once becomes
//! garbage, which every command takes apart by a bounded step.

use proto::auth::Claims;
use proto::namespace::Existing;
use proto::units::Millis;
use proto::{DfsPath, FileId, PathFault, Result, master};
use serde::{Deserialize, Serialize};

use super::changes::Actor;
use super::{FileSystem, NOWHERE};

/// Entries that one command takes apart: about a millisecond's work.
const SWEEP_STEP: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Trashed {
    top: FileId,
    user: String,
    path: DfsPath,
    removed: Millis,
}

impl FileSystem {
    pub fn list_trash(&self, caller: &Claims) -> Vec<master::Trashed> {
        let describe = |(_, item): (u64, &Trashed)| master::Trashed {
            path: item.path.clone(),
            removed: item.removed,
            status: self.status(item.top),
        };
        self.trash_of(caller).map(describe).collect()
    }

    /// When each item was removed and the raw bytes that it holds, oldest first.
    pub fn trash_ages(&self) -> impl Iterator<Item = (Millis, u64)> {
        self.trash.iter().map(|(_, item)| (item.removed, self.usage(item.top).bytes_with_replicas as u64))
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    fn trash_of(&self, caller: &Claims) -> impl Iterator<Item = (u64, &Trashed)> {
        self.trash.iter().filter(|(_, item)| item.user == caller.user)
    }

    pub(super) fn trash(&mut self, actor: &Actor, top: FileId, path: &DfsPath) {
        self.last_trashed += 1;
        let item = Trashed { top, user: actor.caller.user.clone(), path: path.clone(), removed: actor.now };
        self.trash.insert(self.last_trashed, item);
    }

    pub(super) fn restore(&mut self, actor: &Actor, path: &DfsPath) -> Result<()> {
        let latest = self.trash_of(actor.caller).filter(|(_, item)| item.path == *path).last();
        let (key, top) =
            latest.map(|(key, item)| (key, item.top)).ok_or_else(|| PathFault::NotFound.at(path))?;
        self.trash.remove(key);
        let dir = self.make_way(actor, path, self.inodes[top.0].is_dir(), Existing::Refuse, true)?;
        self.attach(actor, dir, path.name(), top, NOWHERE).map_err(|fault| fault.at(path))
    }

    pub(super) fn empty_trash(&mut self, actor: &Actor) {
        self.give_up(self.trash_of(actor.caller).map(|(key, _)| key).collect());
    }

    pub(super) fn expire_trash(&mut self, before: Millis) {
        let expired = self.trash.iter().take_while(|(_, item)| item.removed < before);
        self.give_up(expired.take(SWEEP_STEP).map(|(key, _)| key).collect());
    }

    fn give_up(&mut self, keys: Vec<u64>) {
        for key in keys {
            if let Some(item) = self.trash.remove(key) {
                self.garbage.insert(item.top.0, ());
            }
        }
    }

    pub(super) fn collect_garbage(&mut self) {
        for _ in 0..SWEEP_STEP {
            let Some(id) = self.garbage.iter().next().map(|(id, ())| FileId(id)) else { return };
            if let Some((name, child)) = self.names.last(id).cloned() {
                self.names.remove((id, name));
                if self.names.last(child).is_some() {
                    self.garbage.insert(child.0, ());
                } else {
                    self.dismantle(child);
                }
            } else {
                self.garbage.remove(id.0);
                self.dismantle(id);
            }
        }
    }

    fn dismantle(&mut self, id: FileId) {
        if let Some(&lease) = self.leased.get(id.0) {
            self.end_lease(lease);
        }
        self.scratch.remove(id.0);
        self.attributes.remove(id.0);
        self.directories.remove(id.0);
        let inode = self.inodes.remove(id.0).expect("garbage is dismantled once");
        inode.pieces().for_each(|piece| self.let_go(piece.chunk, inode.replication));
    }
}
