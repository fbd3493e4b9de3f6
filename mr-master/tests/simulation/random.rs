//! Whole runs drawn from seeds. `QUERN_SEEDS=FIRST..END` picks others than the usual few.

use std::any::Any;
use std::ops::Range;
use std::panic::catch_unwind;

use proto::job::{JobState, TaskId, keys};
use proto::task::Blame;

use crate::dfs::Outage;
use crate::workload::{Bug, Flaw, Workload};
use crate::world::World;

/// How long faults go on for, in steps.
const STORM: u32 = 300;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("QUERN_SEEDS") else { return 0..60 };
    let (first, end) = range.split_once("..").expect("QUERN_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Returns the workload, and whether it must fail.
fn draw_workload(world: &mut World) -> (Workload, bool) {
    let (nodes, random) = (world.workers.len(), &mut world.random);
    let (maps, reduces) = (random.u32(..24), random.u32(..6));
    let mut workload = Workload {
        homes: (0..maps).map(|_| random.choose_multiple(0..nodes, 2)).collect(),
        reduces,
        task_time: random.u64(100..3000),
        erratic: random.bool(),
        side_files: random.u8(..4) == 0,
        overwrites: random.bool(),
        ..Workload::default()
    };
    workload.settings.set(keys::PRIORITY, ["low", "normal", "very_high"][random.usize(..3)]);
    let tasks: Vec<_> = (0..maps).map(TaskId::map).chain((0..reduces).map(TaskId::reduce)).collect();
    for task in random.choose_multiple(tasks.iter().copied(), 3) {
        let blame = [Blame::Task, Blame::Node, Blame::Cluster][random.usize(..3)];
        workload.flaws.insert(task, (random.u32(..4), Flaw::Fails(blame)));
    }
    let poisoned = random.choice(tasks).filter(|_| random.u8(..8) == 0);
    workload.flaws.extend(poisoned.map(|task| (task, (u32::MAX, Flaw::Fails(Blame::Task)))));
    (workload, poisoned.is_some())
}

fn inject_fault(world: &mut World) {
    let (at, time) = (world.random.usize(..world.workers.len()), world.random.u64(..15_000));
    let (until, worker) = (world.now + time, &mut world.workers[at]);
    match world.random.u8(..11) {
        0 => worker.frozen_until = until,
        1 => worker.cut_off_until = until,
        2 => worker.unreachable_until = until + time,
        3 => worker.slowness = [1.0, 10.0][world.random.usize(..2)],
        4 => worker.damaged.extend(world.random.choice(worker.served()).map(|(map, _)| map)),
        5 => world.kill_worker(at, time),
        6 => world.hang_up(at),
        7 => world.outage = world.random.choice([Outage::RequestsLost, Outage::RepliesLost]),
        8 => obstruct_a_job(world),
        _ => world.replace_master(),
    }
}

fn obstruct_a_job(world: &mut World) {
    let Some(job) = world.store.values_mut().find(|job| job.ending.is_none()) else { return };
    match world.random.u8(..4) {
        0 => job.lose_staged_files(&world.dfs),
        _ => job.occupy_target(&world.dfs),
    }
}

fn run(seed: u64, bug: Option<Bug>) -> String {
    let mut random = fastrand::Rng::with_seed(!seed);
    let mut world = World::new(seed, random.usize(1..7), random.usize(1..3), random.u32(1..4));
    world.lag = random.f32() * 0.4;
    let (steps_per_fault, mut jobs) = (random.u32(5..60), Vec::new());
    for step in 0..STORM {
        if step == 0 || random.u8(..100) == 0 {
            let (workload, must_fail) = draw_workload(&mut world);
            jobs.push((world.submit(Workload { bug, ..workload }), must_fail, false));
        }
        if random.u16(..600) == 0 {
            let victim = random.usize(..jobs.len());
            world.master.kill(jobs[victim].0, "someone");
            jobs[victim].2 = true;
        }
        if random.u32(..steps_per_fault) == 0 {
            inject_fault(&mut world);
        }
        // Publishing takes a moment, in which a fault would seldom fall by chance.
        if world.is_publishing() {
            match random.u8(..8) {
                0 => world.replace_master(),
                1 => world.outage = Some(Outage::RepliesLost),
                _ => {}
            }
        }
        world.step();
    }

    world.run_until(|world| world.workers.iter().all(|worker| worker.frozen_until <= world.now));
    let mut transcript = String::new();
    for (job, must_fail, killed) in jobs {
        let report = world.finish(job);
        let expected = if must_fail { JobState::Failed } else { JobState::Succeeded };
        let was_refused = world.store[&job].is_obstructed
            && report.failure.as_ref().is_some_and(|failure| failure.message.starts_with("cannot commit"));
        let was_killed = killed && report.state == JobState::Killed;
        assert!(
            report.state == expected || was_killed || was_refused,
            "a job ends as it should: {report:#?}"
        );
        world.store[&job].check(&world.dfs);
        transcript += &format!("{report:?}");
    }
    assert!(world.master.workers().iter().all(|worker| worker.running == 0), "a slot has leaked");
    transcript
}

#[test]
fn jobs_end_rightly_whatever_fails() {
    for seed in seeds() {
        assert!(catch_unwind(|| run(seed, None)).is_ok(), "repeat with QUERN_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run(seed, None), run(seed, None));
    }
}

/// A test for each checker, which passes only if it notices the planted bug.
macro_rules! planted {
    ($($test:ident: $bug:ident gives $finding:literal;)*) => {$(
        #[test]
        fn $test() {
            let mut panics = (0..1000).filter_map(|seed| catch_unwind(|| run(seed, Some(Bug::$bug))).err());
            assert!(panics.any(|panic| message_of(&*panic).contains($finding)));
        }
    )*};
}

planted! {
    without_digests_output_is_mixed: NoDigests gives "reduces have read different runs of a map";
    a_short_shuffle_is_noticed: ShortShuffle gives "a reduce has missed a map";
    counting_twice_is_noticed: DoubleCount gives "each task counts once";
    without_the_lease_a_deposed_master_publishes: NoFence gives "only success changes the output path";
    a_refused_commit_that_is_ignored_leaves_a_part_out: IgnoredFailure gives "the output is whole";
    an_unanswered_commit_must_not_fail_the_job: AssumedFailure gives "a job ends as it should";
    forgotten_parts_are_made_again: ForgottenParts gives "repeats a committed task";
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap_or_default()
}
