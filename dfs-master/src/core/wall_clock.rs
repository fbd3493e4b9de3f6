//! The wall clock, for what a master signs and for the dates in its trash.
//!
//! The core's `now` is monotonic, so a step of the wall clock disturbs none of its timers.

use proto::units::Millis;

#[derive(Default)]
pub struct WallClock {
    /// Milliseconds that it is ahead of the core's time.
    offset: i64,
    held_back: Option<HeldBack>,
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
            self.held_back = Some(HeldBack { offset: self.expiry_offset(now), until: now + lifetime });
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
        self.held_back
            .filter(|held| now < held.until)
            .map_or(self.offset, |held| held.offset.min(self.offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
