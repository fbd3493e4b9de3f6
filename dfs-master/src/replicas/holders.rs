//! The replicas of one chunk, in 24 bytes for the usual three.

use super::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// A writer has committed this length, and the chunkserver has not yet said so itself.
    Claimed,
    Reported,
    Damaged,
}

#[derive(Clone, Copy, Debug)]
pub struct Replica {
    pub slot: Slot,
    pub length: u32,
    /// Which of the chunkserver's full reports this is no older than.
    pub epoch: u8,
    pub condition: Condition,
}

#[derive(Clone)]
pub struct Holders(Layout);

#[derive(Clone)]
enum Layout {
    Few([Option<Replica>; 3]),
    /// Boxed twice, so that the pointer is thin and fits beside the spare values of `Few`.
    Many(Box<Box<[Option<Replica>]>>),
}

const _: () = assert!(size_of::<Holders>() == 24);

impl Replica {
    pub fn holds(&self, committed: u32) -> bool {
        self.condition != Condition::Damaged && self.length >= committed
    }
}

impl Default for Holders {
    fn default() -> Self {
        Self(Layout::Few([None; 3]))
    }
}

impl Holders {
    pub fn iter(&self) -> impl Iterator<Item = Replica> {
        let places = match &self.0 {
            Layout::Few(places) => &places[..],
            Layout::Many(places) => places,
        };
        places.iter().flatten().copied()
    }

    pub fn get(&self, slot: Slot) -> Option<Replica> {
        self.iter().find(|replica| replica.slot == slot)
    }

    /// Sets or removes one server's replica, and returns what was there.
    pub fn exchange(&mut self, slot: Slot, new: Option<Replica>) -> Option<Replica> {
        let old = self.get(slot);
        let wanted = old.map(|old| old.slot);
        if let Layout::Few(places) = &mut self.0
            && let Some(place) = places.iter_mut().find(|place| place.map(|replica| replica.slot) == wanted)
        {
            return std::mem::replace(place, new);
        }
        let all = || self.iter().filter(|replica| replica.slot != slot).chain(new).map(Some);
        let layout = if all().count() > 3 {
            Layout::Many(Box::new(all().collect()))
        } else {
            let mut all = all();
            Layout::Few(std::array::from_fn(|_| all.next().flatten()))
        };
        self.0 = layout;
        old
    }
}
