//! Taking removed trees apart.
//!
//! Removing a tree only unlinks its top, whatever its size. Once it is not in the trash it is garbage, which every
//! command takes apart by a bounded step.

use proto::FileId;

use super::{FileSystem, cost};

/// Entries and pieces that one command takes apart: about a millisecond's work. A file always goes whole.
const SWEEP_STEP: usize = 1000;

impl FileSystem {
    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    pub(super) fn collect_garbage(&mut self) {
        let mut steps = 0;
        while steps < SWEEP_STEP {
            let Some(id) = self.garbage.iter().next().map(|(id, ())| FileId(id)) else { return };
            let pieces = match self.names.last(id).cloned() {
                Some((name, child)) => {
                    self.remove_name(id, &name);
                    if self.names.last(child).is_some() {
                        self.garbage.insert(child.0, ());
                        0
                    } else {
                        self.dismantle(child)
                    }
                }
                None => {
                    self.garbage.remove(id.0);
                    self.dismantle(id)
                }
            };
            steps += if self.follows_v2_rules() { 1 } else { pieces.max(1) };
        }
    }

    /// Returns how many pieces the entry had.
    fn dismantle(&mut self, id: FileId) -> usize {
        if let Some(&lease) = self.leased.get(id.0) {
            self.end_lease(lease);
        }
        self.end_scratch(id);
        self.refund_pin(id);
        self.unmark_expendable(id);
        self.post_staged(id, -self.usage(id).space());
        self.charged_to.remove(id.0);
        self.inherited_accounts.remove(id.0);
        self.set_truncated(id, 0);
        self.set_attributes(id, None);
        self.directories.remove(id.0);
        let inode = self.inodes.remove(id.0).expect("garbage is dismantled once");
        self.footprint -= cost::of_inode(&inode);
        inode.pieces().for_each(|piece| self.let_go(piece.chunk, inode.replication));
        inode.body.count()
    }
}
