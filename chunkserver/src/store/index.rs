//! Which replicas the store holds and where. It lives in memory, and is rebuilt from the disks at each start.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::{Bound, Range};
use std::sync::Arc;

use proto::frame::Frame;
use proto::heartbeat::ReplicaState;
use proto::{ChunkId, Result};

use super::chunk_file::ChunkFile;
use super::pack::{Pack, Slot};
use super::volume::{Volume, Wait};

#[derive(Clone)]
pub enum Place {
    Packed(Arc<Pack>, Slot),
    Own(Arc<ChunkFile>),
}

impl Place {
    pub fn length(&self) -> u64 {
        match self {
            Self::Packed(_, slot) => slot.length.into(),
            Self::Own(file) => file.length(),
        }
    }

    pub fn volume(&self) -> &Arc<Volume> {
        match self {
            Self::Packed(pack, _) => &pack.volume,
            Self::Own(file) => &file.volume,
        }
    }

    pub fn serial(&self) -> u64 {
        match self {
            Self::Packed(pack, _) => pack.serial,
            Self::Own(file) => file.serial,
        }
    }

    pub fn read(&self, chunk: ChunkId, range: &Range<u64>, wait: Wait) -> Result<Option<Frame>> {
        match self {
            Self::Packed(pack, slot) => Ok(pack.read(chunk, *slot, range, wait)?.map(|small| small.frame)),
            Self::Own(file) => file.read(range, wait),
        }
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Packed(a, a_slot), Self::Packed(b, b_slot)) => Arc::ptr_eq(a, b) && a_slot == b_slot,
            (Self::Own(a), Self::Own(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct Index {
    places: BTreeMap<ChunkId, Place>,
    /// These are still read, since their other blocks may be the last good ones.
    damaged: BTreeSet<ChunkId>,
    changed: BTreeSet<ChunkId>,
}

impl Index {
    pub fn get(&self, chunk: ChunkId) -> Option<&Place> {
        self.places.get(&chunk).filter(|place| !place.volume().has_failed())
    }

    /// Records a new, sound replica, or that there is none. Returns where the old one is.
    pub fn set(&mut self, chunk: ChunkId, place: Option<Place>) -> Option<Place> {
        self.damaged.remove(&chunk);
        self.touch(chunk);
        match place {
            Some(place) => self.places.insert(chunk, place),
            None => self.places.remove(&chunk),
        }
    }

    /// Records that the same replica is now elsewhere, unless it has meanwhile left `from`.
    pub fn relocate(&mut self, chunk: ChunkId, from: &Place, to: Place) -> bool {
        self.places.get_mut(&chunk).filter(|place| *place == from).map(|place| *place = to).is_some()
    }

    pub fn mark_damaged(&mut self, chunk: ChunkId) {
        if self.damaged.insert(chunk) {
            self.touch(chunk);
        }
    }

    pub fn touch(&mut self, chunk: ChunkId) {
        self.changed.insert(chunk);
    }

    pub fn take_changes(&mut self) -> Vec<ChunkId> {
        mem::take(&mut self.changed).into_iter().collect()
    }

    /// Drops the replicas of failed disks.
    pub fn forget_failed(&mut self) {
        for (chunk, _) in self.places.extract_if(.., |_, place| place.volume().has_failed()) {
            self.damaged.remove(&chunk);
            self.changed.insert(chunk);
        }
    }

    pub fn state(&self, chunk: ChunkId) -> ReplicaState {
        match self.get(chunk) {
            None => ReplicaState::Gone,
            Some(_) if self.damaged.contains(&chunk) => ReplicaState::Damaged,
            Some(place) => ReplicaState::Stored { length: place.length() },
        }
    }

    pub fn count(&self) -> usize {
        self.places.len()
    }

    pub fn chunks_after(&self, after: Option<ChunkId>) -> impl Iterator<Item = ChunkId> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.places.range((start, Bound::Unbounded)).map(|(chunk, _)| *chunk)
    }
}
