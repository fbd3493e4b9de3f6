//! Pausing between attempts, for a bounded time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// About one heartbeat, which is how soon the master can know better.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Starts counting at the first failure.
#[derive(Default)]
pub struct Retry {
    since: Option<Instant>,
    pause: Duration,
}

impl Retry {
    /// Waits before another attempt, the first time not at all. Returns `false` once `patience` has run out.
    pub async fn again(&mut self, patience: Duration) -> bool {
        match self.since {
            None => self.since = Some(Instant::now()),
            Some(since) if since.elapsed() >= patience => return false,
            Some(_) => {
                self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                sleep(self.pause).await;
            }
        }
        true
    }

    pub fn has_begun(&self) -> bool {
        self.since.is_some()
    }
}
