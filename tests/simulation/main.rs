//! The file system under crashes, power cuts, rot, partitions and a bad network, replayed exactly from a seed.
//!
//! Clients and chunkservers are the production code, whole, on one thread and a simulated clock. Only their sockets,
//! disks and disk threads are replaced. The masters are the production `Core`. Raft is replaced by what it promises:
//! one log, which masters apply at their own pace, and leaders that may go on believing that they lead.
//!
//! `QUERN_SEEDS=0..10000` chooses the seeds. A failure names its seed.
#![cfg(test)]

mod checkers;
mod chunkservers;
mod faults;
mod masters;
mod network;
mod runtime;
mod workloads;
mod world;

use std::ops::Range;

use self::world::{Bug, Sim};

/// Runs one seed. Returns a digest of the masters' log, or what a checker found.
fn simulate(seed: u64, bug: Option<Bug>) -> Result<u32, String> {
    runtime::run(seed, async {
        let sim = Sim::new(seed, bug);
        let _stop = sim.stop_on_drop();
        masters::start(&sim);
        chunkservers::start(&sim);
        workloads::start(&sim).await;
        faults::inject(&sim).await;
        checkers::check_outcome(&sim).await;
        sim.world().group.digest()
    })
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("QUERN_SEEDS").unwrap_or_else(|_| "0..16".to_owned());
    let (first, end) = chosen.split_once("..").expect("QUERN_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds() {
    let failures: Vec<_> = seeds()
        .filter_map(|seed| {
            let finding = simulate(seed, None).err()?;
            Some(format!("{finding}\nreplay it with QUERN_SEEDS={seed}..{}", seed + 1))
        })
        .take(10)
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

/// A test for each checker, which passes only if it notices the planted bug.
macro_rules! planted {
    ($($test:ident: $bug:ident breaks $promise:literal;)*) => {$(
        #[test]
        fn $test() {
            let mut findings = (0..200).filter_map(|seed| simulate(seed, Some(Bug::$bug)).err());
            assert!(findings.any(|finding| finding.starts_with($promise)));
        }
    )*};
}

planted! {
    without_syncs_data_is_lost: NoSync breaks "acknowledged data is readable";
    without_the_lease_fence_a_record_lands_twice: NoFence breaks "records land once";
    a_commit_that_is_not_logged_is_missed: UnloggedCommit breaks "acknowledged data is right";
    a_chunk_that_is_handed_out_twice_is_written_twice: ReusedChunk breaks "each offset is written once";
    a_wrong_copy_is_read: WrongCopy breaks "reads are right";
    without_scrubbing_rot_stays: NoScrub breaks "replicas are sound and alike";
    without_repair_copies_stay_lost: NoRepair breaks "chunks have their copies";
    without_deletes_replicas_leak: NoDelete breaks "nothing leaks";
    a_master_that_skips_an_entry_differs: SkippedEntry breaks "masters agree";
    without_expiry_a_dead_writer_keeps_its_lease: NoExpiry breaks "writers get on";
}
