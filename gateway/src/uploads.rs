//! Places for uploads, shared so that one user's stalled uploads cannot shut others out.

use std::collections::HashMap;

use parking_lot::Mutex;
use proto::{Error, Result};

/// A user gets another place only while holding fewer than this many for each that is free.
const HELD_PER_FREE: usize = 7;

pub(crate) struct Uploads {
    limit: usize,
    by_user: Mutex<HashMap<String, usize>>,
}

/// Given back when dropped.
pub(crate) struct Place<'a> {
    uploads: &'a Uploads,
    user: &'a str,
}

impl Uploads {
    pub fn new(limit: usize) -> Self {
        Self { limit, by_user: Mutex::default() }
    }

    pub fn admit<'a>(&'a self, user: &'a str) -> Result<Place<'a>> {
        let mut by_user = self.by_user.lock();
        let free = self.limit - by_user.values().sum::<usize>();
        let held = by_user.entry(user.to_owned()).or_default();
        if *held >= free * HELD_PER_FREE {
            return Err(Error::Busy { reason: "this gateway is at its limit of uploads".to_owned() });
        }
        *held += 1;
        Ok(Place { uploads: self, user })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(held) = self.uploads.by_user.lock().get_mut(self.user) {
            *held -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_takes_all_that_they_can_leaves_room_for_others() {
        let uploads = Uploads::new(1024);
        let take_all = |user| Vec::from_iter(std::iter::from_fn(|| uploads.admit(user).ok()));
        let (ann, bob) = (take_all("ann"), take_all("bob"));
        assert_eq!((ann.len(), bob.len()), (896, 112));
        drop((ann, bob));
        assert_eq!(take_all("bob").len(), 896);
    }
}
