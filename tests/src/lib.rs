//! The harness for tests that drive the real `dfs` binary.
//!
//! Whatever goes wrong here is a failed test, so the harness panics with what it knows.
#![allow(clippy::unwrap_used)]

mod cluster;
mod damage;
mod process;
mod run;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use damage::{Damage, copy_dir, log_segments};
pub use process::Process;
pub use run::Run;

/// Far beyond what anything takes on a loaded machine. Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A program that cargo built along with the running one, such as `dfs` or `examples/join`.
pub fn built(name: &str) -> PathBuf {
    let this = std::env::current_exe().unwrap();
    let found = this.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run `cargo test --workspace`"))
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// The same incompressible bytes for the same seed.
pub fn seeded_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
