//! Holding a flow of bytes to a rate.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// One rate for any number of tasks. Time spent idle earns no burst.
#[derive(Debug)]
pub struct Pace {
    bytes_per_second: u64,
    /// When the bytes admitted so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl Pace {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1), paid_until: Instant::now().into() }
    }

    pub fn bytes_per_second(&self) -> u64 {
        self.bytes_per_second
    }

    /// Waits until `bytes`, and all that came before them, have taken their time.
    pub async fn pay_for(&self, bytes: u64) {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        let turn = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = Instant::now().max(*paid_until) + cost;
            *paid_until
        };
        sleep_until(turn).await;
    }
}
