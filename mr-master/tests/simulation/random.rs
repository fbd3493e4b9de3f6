//! Whole runs drawn from seeds. `QUERN_SEEDS=FIRST..END` picks others than the usual few.

use std::ops::Range;
use std::panic::catch_unwind;

use proto::job::{JobState, TaskId, keys};
use proto::task::Blame;

use crate::workload::{Flaw, Workload};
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
    match world.random.u8(..8) {
        0 => worker.frozen_until = until,
        1 => worker.cut_off_until = until,
        2 => worker.unreachable_until = until + time,
        3 => worker.slowness = [1.0, 10.0][world.random.usize(..2)],
        4 => worker.damaged.extend(world.random.choice(worker.served()).map(|(map, _)| map)),
        5 => world.kill_worker(at, time),
        6 => world.hang_up(at),
        _ => world.replace_master(),
    }
}

fn run(seed: u64, sabotaged: bool) -> String {
    let mut random = fastrand::Rng::with_seed(!seed);
    let mut world = World::new(seed, random.usize(1..7), random.usize(1..3), random.u32(1..4));
    world.lag = random.f32() * 0.4;
    let (steps_per_fault, mut jobs) = (random.u32(5..60), Vec::new());
    for step in 0..STORM {
        if step == 0 || random.u8(..100) == 0 {
            let (workload, must_fail) = draw_workload(&mut world);
            jobs.push((world.submit(Workload { sabotaged, ..workload }), must_fail, false));
        }
        if random.u16(..600) == 0 {
            let victim = random.usize(..jobs.len());
            world.master.kill(jobs[victim].0, "someone");
            jobs[victim].2 = true;
        }
        if random.u32(..steps_per_fault) == 0 {
            inject_fault(&mut world);
        }
        world.step();
    }

    world.run_until(|world| world.workers.iter().all(|worker| worker.frozen_until <= world.now));
    let mut transcript = String::new();
    for (job, must_fail, killed) in jobs {
        let report = world.finish(job);
        let expected = if must_fail { JobState::Failed } else { JobState::Succeeded };
        assert!(report.state == expected || (killed && report.state == JobState::Killed), "{report:#?}");
        transcript += &format!("{report:?}");
    }
    assert!(world.master.workers().iter().all(|worker| worker.running == 0), "a slot has leaked");
    transcript
}

#[test]
fn jobs_end_rightly_whatever_fails() {
    for seed in seeds() {
        assert!(catch_unwind(|| run(seed, false)).is_ok(), "repeat with QUERN_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run(seed, false), run(seed, false));
    }
}

#[test]
#[should_panic(expected = "reduces have read different runs of a map")]
fn without_digests_the_checkers_find_mixed_output() {
    for seed in 0..1000 {
        run(seed, true);
    }
}
