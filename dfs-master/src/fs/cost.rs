//! What a batch may cost, so that nothing which is admitted can stop a master.
//!
//! Most changes take time in proportion to their own size. Those that walk a tree or a file's pieces spend from the
//! batch's budget of steps, which allows a few passes over all the metadata and no more. And the metadata's size is
//! estimated as it changes, so that growth is refused while memory remains.
//!
//! Both refusals are part of a logged batch's outcome, so the numbers here are part of the log's format.

use proto::auth::{Claims, Rank};
use proto::namespace::{Attributes, Change, Existing};
use proto::{DfsPath, Error, FileId, Result};

use super::inode::Inode;
use super::{Admitted, FileSystem};

// Bytes of a master's memory, with each row's share of its pages and indexes.
const FILE: u64 = 52;
const DIRECTORY: u64 = 250;
const NAME: u64 = 36;
const ATTRIBUTE: u64 = 150;
const TRASHED: u64 = 200;
pub const CHUNK: u64 = 48;
pub const PIECE: u64 = 16;
/// A name of up to this many bytes needs no allocation of its own.
const INLINE_NAME: usize = 23;

/// Steps that a batch may take however little metadata there is: about a second's work.
const BASE_STEPS: u64 = 4_000_000;

pub fn of_inode(inode: &Inode) -> u64 {
    if inode.is_dir() { DIRECTORY } else { FILE }
}

pub fn of_name(name: &str) -> u64 {
    NAME + if name.len() > INLINE_NAME { NAME + name.len() as u64 } else { 0 }
}

pub fn of_attributes(attributes: &Attributes) -> u64 {
    attributes.iter().map(|(name, value)| ATTRIBUTE + (name.len() + value.len()) as u64).sum()
}

pub fn of_trashed(path: &DfsPath) -> u64 {
    TRASHED + path.as_str().len() as u64
}

impl FileSystem {
    /// The metadata's estimated size, and the most that it may grow to.
    pub fn memory(&self) -> (u64, u64) {
        (self.footprint, self.max_footprint)
    }

    /// Counts afresh what [`FileSystem::footprint`] keeps a running total of.
    pub(super) fn measure_footprint(&self) -> u64 {
        let entries = self.inodes.iter().map(|(id, inode)| {
            let names: u64 = self.names.of(FileId(id)).map(|(name, _)| of_name(name)).sum();
            of_inode(inode) + PIECE * inode.body.count() as u64 + names
        });
        let attributes = self.attributes.iter().map(|(_, attributes)| of_attributes(attributes));
        let trash = self.trash.iter().map(|(_, item)| of_trashed(&item.path));
        entries.chain(attributes).chain(trash).chain(self.chunks.iter().map(|_| CHUNK)).sum()
    }

    /// Call it after adding to the metadata. Servers may go a little further, so that jobs can still end.
    pub(super) fn check_memory(&self, caller: &Claims) -> Result<()> {
        let reserve = if caller.rank == Rank::Server { self.max_footprint / 8 } else { 0 };
        // Until the batch ends, the undo records of what it adds take as much again.
        let needed = self.footprint + self.footprint.saturating_sub(self.settled_footprint);
        if needed <= self.max_footprint.saturating_add(reserve) || self.follows_v2_rules() {
            return Ok(());
        }
        Err(Error::MetadataFull { limit: self.max_footprint })
    }

    pub(super) fn reset_budget(&mut self) {
        self.steps_left = BASE_STEPS + 2 * self.footprint / PIECE;
    }

    /// Call it before visiting this many entries or pieces.
    pub(super) fn spend(&mut self, steps: u64) -> Result<()> {
        if steps > self.steps_left && !self.follows_v2_rules() {
            return Err(Error::invalid("batch", "it goes over the same files too often; send it in parts"));
        }
        self.steps_left = self.steps_left.saturating_sub(steps);
        Ok(())
    }

    /// About how many steps a batch will take.
    pub fn weight(&self, admitted: &Admitted) -> u64 {
        let Admitted { caller, batch, rules, .. } = admitted;
        let tree = |path: &DfsPath| {
            let Ok(id) = self.resolve(caller, path) else { return 0 };
            let usage = self.usage(id);
            let pieces = usage.bytes as u64 / u64::from(rules.chunk_size.max(1));
            usage.names() as u64 + pieces.max(self.inodes[id.0].body.count() as u64)
        };
        let file = |path: &DfsPath| self.resolve_file(caller, path).map_or(0, |_| tree(path));
        let replaced =
            |path: &DfsPath, existing| if existing == Existing::ReplaceTree { tree(path) } else { 0 };
        // A level of a path costs far less than an entry does.
        let depth = |path: &DfsPath| path.as_str().len() as u64 / 64;
        let weigh = |change: &Change| match change {
            Change::Allocate { count, .. } => u64::from(*count) / 8,
            Change::Create { path, content, existing, .. } => {
                depth(path) + content.len() as u64 + replaced(path, *existing)
            }
            Change::Copy { from, to, existing, .. } => depth(to) + tree(from) + replaced(to, *existing),
            Change::Rename { from, to, existing } => {
                let is_deep = self.resolve(caller, from).is_ok_and(|id| self.may_outgrow(id, to));
                let walked = is_deep || *existing != Existing::Refuse;
                depth(to) + replaced(to, *existing) + if walked { tree(from) } else { 0 }
            }
            Change::Remove { path, recursive: true, .. } if !caller.is_admin() => depth(path) + tree(path),
            Change::MakeDir { path, .. } | Change::Remove { path, .. } => depth(path),
            Change::Truncate { path, .. } | Change::Set { path, .. } => depth(path) + file(path),
            Change::Concat { sources, .. } => sources.iter().map(|path| depth(path) + file(path)).sum(),
            Change::RestoreOver { path } => {
                let restored =
                    self.last_removed(&caller.user, path).map_or(0, |(_, item)| self.usage(item.top).names());
                tree(path) + restored as u64
            }
            Change::Charge { path, .. } => tree(path),
            Change::EmptyTrash => self.trash_of(&caller.user).count() as u64,
            Change::EmptyTrashOf { .. } => {
                (self.trash.iter().count() + self.expendable.iter().count()) as u64
            }
            _ => 0,
        };
        batch.changes.iter().map(|change| 1 + weigh(change)).sum()
    }
}
