//! The wall clock, for what a master signs and for the dates in its trash.
//!
//! The core's `now` is monotonic, so a step of the wall clock disturbs none of its timers.

use proto::units::Millis;

/// Steps forward that are remembered apart. Further ones prolong the last.
const MAX_HELD_BACK: usize = 64;

#[derive(Default)]
pub struct WallClock {
    /// Milliseconds that it is ahead of the core's time.
    offset: i64,
    /// In rising order of both fields. Each lapses by itself, since a laptop steps forward whenever it wakes.
    held_back: Vec<HeldBack>,
}

/// After a step forward, older dates look older than they are.
#[derive(Clone, Copy)]
struct HeldBack {
    offset: i64,
    until: Millis,
}

impl WallClock {
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// `lifetime` is how long dated things are kept. All that was dated before the step has gone by then, and
    /// nothing dated after it is due sooner.
    pub fn set_offset(&mut self, offset: i64, now: Millis, lifetime: Millis) {
        if offset > self.offset {
            self.held_back.retain(|held| now < held.until && held.offset < self.offset);
            let last = if self.held_back.len() == MAX_HELD_BACK { self.held_back.pop() } else { None };
            let offset = last.map_or(self.offset, |last| last.offset);
            self.held_back.push(HeldBack { offset, until: now + lifetime });
        }
        self.offset = offset;
    }

    pub fn at(&self, now: Millis) -> Millis {
        now.saturating_add_signed(self.offset)
    }

    /// The time to compare dates with, so that nothing expires early.
    pub fn for_expiry(&self, now: Millis) -> Millis {
        now.saturating_add_signed(self.expiry_offset(now))
    }

    fn expiry_offset(&self, now: Millis) -> i64 {
        let oldest = self.held_back.iter().find(|held| now < held.until);
        oldest.map_or(self.offset, |held| held.offset.min(self.offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiry_keeps_up_with_a_machine_that_sleeps_every_night() {
        // In hours: it is awake for 8 and asleep for 16, and keeps its trash for 24.
        let mut clock = WallClock::default();
        for day in 1..100_u64 {
            let now = 8 * day;
            clock.set_offset(16 * day.cast_signed(), now, 24);
            assert!(clock.at(now) - clock.for_expiry(now) <= 3 * 16, "day {day}");
        }
    }

    #[test]
    fn whatever_the_steps_nothing_expires_early_and_expiry_catches_up() {
        const LIFETIME: Millis = 20;
        for seed in 0..200 {
            let (mut random, mut clock) = (fastrand::Rng::with_seed(seed), WallClock::default());
            let mut dated = Vec::new();
            for now in 1000..1200 {
                if random.u8(..15) == 0 {
                    clock.set_offset(random.i64(-500..500), now, LIFETIME);
                }
                dated.push((now, clock.at(now)));
                for (made, _) in dated.iter().filter(|(_, date)| date + LIFETIME < clock.for_expiry(now)) {
                    assert!(made + LIFETIME < now, "seed {seed}");
                }
            }
            assert_eq!(clock.for_expiry(1200 + LIFETIME), clock.at(1200 + LIFETIME), "seed {seed}");
        }
    }
}
