//! Putting small chunks into packs, and compacting packs once chunks are deleted.

use std::sync::Arc;

use proto::chunk::SMALL_CHUNK;
use proto::{ChunkId, Error, Result};

use super::chunk_file::rewrite;
use super::index::Place;
use super::pack::{Batch, OpenPack, Pack, SmallChunk};
use super::volume::Wait;
use super::{Shelf, Store};

/// Bytes that compaction moves under one sync, during which new small chunks wait.
const MOVED_AT_ONCE: u64 = 4 << 20;

impl Store {
    /// Stores new chunks under one sync, and says for each whether it was taken.
    pub fn write_small(&self, chunks: &[SmallChunk]) -> Vec<Result<()>> {
        let mut outcomes = Vec::new();
        let stored = self.pack(chunks, |chunk, place| {
            let mut index = self.index.lock();
            let is_new = index.get(chunk).is_none();
            outcomes.push(if is_new { Ok(()) } else { Err(rewrite(chunk)) });
            if is_new { index.set(chunk, Some(place)) } else { Some(place) }
        });
        stored.map_or_else(|error| vec![Err(error); chunks.len()], |()| outcomes)
    }

    /// Packs `chunks` on a disk with room. `install` is told where each one is, and returns a place to discard.
    pub(super) fn pack(
        &self,
        chunks: &[SmallChunk],
        install: impl FnMut(ChunkId, Place) -> Option<Place>,
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let mut batch = Batch::default();
        for small in chunks {
            assert!(small.frame.sums().range().start == 0 && small.frame.len() <= SMALL_CHUNK);
            batch.add(small);
        }
        self.add_batch(self.choose_shelf(batch.size())?, batch, install)
    }

    fn add_batch(
        &self,
        shelf: &Shelf,
        batch: Batch,
        mut install: impl FnMut(ChunkId, Place) -> Option<Place>,
    ) -> Result<()> {
        // Held until the index knows the chunks, so that compaction cannot take their pack for empty.
        let mut current = shelf.open_pack.lock();
        let open = match &mut *current {
            Some(open) => open,
            none => {
                let open = OpenPack::create(shelf.volume.clone(), self.new_serial())?;
                self.packs.lock().push(open.pack.clone());
                none.insert(open)
            }
        };
        let (added, pack) = (open.add(batch), open.pack.clone());
        current.take_if(|open| added.is_err() || open.is_full());
        self.discard(
            added?.into_iter().filter_map(|(chunk, slot)| install(chunk, Place::Packed(pack.clone(), slot))),
        );
        Ok(())
    }

    /// Gives back the space of deleted small chunks.
    pub fn compact(&self) -> Result<()> {
        let _one_at_a_time = self.compacting.lock();
        let mut outcome = Ok(());
        for shelf in self.shelves.iter().filter(|shelf| !shelf.volume.has_failed()) {
            let space = shelf.volume.space();
            let space_is_short = space.available < space.capacity / 20;
            let mut packs = self.packs.lock().clone();
            packs.retain(|pack| {
                Arc::ptr_eq(&pack.volume, &shelf.volume) && pack.is_worth_compacting(space_is_short)
            });
            // Closed first, so that nothing moves into a pack that is about to move itself.
            let is_doomed = |open: &mut OpenPack| packs.iter().any(|pack| Arc::ptr_eq(pack, &open.pack));
            shelf.open_pack.lock().take_if(is_doomed);
            for pack in packs {
                outcome = self.empty(shelf, &pack).and(outcome);
            }
        }
        outcome
    }

    /// Moves a closed pack's chunks to the open one, and removes it. This may use the disk's reserved space.
    fn empty(&self, shelf: &Shelf, pack: &Arc<Pack>) -> Result<()> {
        let mut chunks = pack.chunks().into_iter().peekable();
        while chunks.peek().is_some() {
            let (mut batch, mut origins) = (Batch::default(), Vec::new());
            while batch.size() < MOVED_AT_ONCE
                && let Some(chunk) = chunks.next()
            {
                let place = self.index.lock().get(chunk).cloned();
                let Some(Place::Packed(home, slot)) = place.filter(|place| place.serial() == pack.serial)
                else {
                    continue;
                };
                let stored = home.read_stored(slot, Wait::Allowed).inspect_err(|error| {
                    self.suspect(chunk, &Place::Packed(home.clone(), slot), error);
                });
                batch.add_stored(chunk, slot, &stored?.ok_or(Error::NoReplica(chunk))?);
                origins.push(Place::Packed(home, slot));
            }
            if !origins.is_empty() {
                let mut origins = origins.into_iter();
                self.add_batch(shelf, batch, |chunk, place| {
                    let from = origins.next()?;
                    Some(if self.index.lock().relocate(chunk, &from, place.clone()) { from } else { place })
                })?;
            }
        }
        if pack.volume.has_failed() {
            return Ok(());
        }
        self.packs.lock().retain(|other| !Arc::ptr_eq(other, pack));
        pack.remove()?;
        pack.volume.checked(pack.volume.disk.sync_names())
    }
}
