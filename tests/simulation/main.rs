//! The file system under crashes, power cuts, partitions and a bad network, replayed exactly from a seed.
//!
//! The masters are the production `Core`, and the chunkservers are the production `Store` and `Reporter`, on
//! disks that drop or tear what was not synced. Raft is replaced by what it promises: one log, which masters
//! apply at their own pace, and leaders that may go on believing that they lead. The writers follow the
//! client's protocol in few lines; the real client is tested on real processes.
//!
//! `QUERN_SEEDS=0..10000` chooses the seeds. A failure names its seed.
#![cfg(test)]

mod checkers;
mod chunkservers;
mod executor;
mod faults;
mod masters;
mod world;
mod writers;

use std::ops::Range;
use std::panic::catch_unwind;

use self::executor::Executor;
use self::world::{Sabotage, Sim};

/// Each of these found a fault once.
const TELLING_SEEDS: [u64; 4] = [1147, 3621, 5615, 9223];

/// Runs one seed, and returns what a checker found.
fn simulate(seed: u64, sabotage: Option<Sabotage>) -> Result<(), String> {
    catch_unwind(|| {
        let executor = Executor::default();
        let sim = Sim::new(executor.clone(), seed, sabotage);
        executor.run(async move {
            masters::start(&sim);
            chunkservers::start(&sim);
            let writers = writers::start(&sim);
            sim.spawn(checkers::keep_reading(sim.clone()));
            faults::inject(&sim).await;
            checkers::check_outcome(&sim, writers).await;
        });
    })
    .map_err(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_else(|| "a panic".to_owned()))
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("QUERN_SEEDS").unwrap_or_else(|_| "0..40".to_owned());
    let (first, end) = chosen.split_once("..").expect("QUERN_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn check(seeds: impl IntoIterator<Item = u64>) {
    for seed in seeds {
        if let Err(finding) = simulate(seed, None) {
            panic!("{finding}\nreplay it with QUERN_SEEDS={seed}..{}", seed + 1);
        }
    }
}

#[test]
fn every_promise_holds() {
    check(seeds());
}

#[test]
fn every_promise_holds_where_one_was_once_broken() {
    check(TELLING_SEEDS);
}

fn is_caught(sabotage: Sabotage, by_checker: &str) -> bool {
    (0..100).any(|seed| simulate(seed, Some(sabotage)).is_err_and(|finding| finding.contains(by_checker)))
}

#[test]
fn without_syncs_acknowledged_data_is_lost() {
    assert!(is_caught(Sabotage::NoSync, "acknowledged data"));
}

#[test]
fn without_the_lease_fence_a_record_lands_twice() {
    assert!(is_caught(Sabotage::NoFence, "records land once"));
}
