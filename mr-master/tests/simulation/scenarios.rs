//! One situation each. Section numbers are those of the MapReduce paper.

use proto::job::{AttemptState, JobId, JobReport, JobState, TaskId, keys};
use proto::task::Blame;
use proto::units::Millis;

use crate::workload::{Flaw, Workload};
use crate::world::World;

const FOR_EVER: Millis = Millis::MAX;

fn six_nodes() -> World {
    World::new(1, 6, 2, 2)
}

fn succeed(world: &mut World, job: JobId) -> JobReport {
    let report = world.finish(job);
    assert_eq!(report.state, JobState::Succeeded, "{:?}", report.failure);
    report
}

fn run(mut world: World, workload: Workload) -> JobReport {
    let job = world.submit(workload);
    world.finish(job)
}

fn failure(report: JobReport) -> String {
    assert_eq!(report.state, JobState::Failed);
    report.failure.unwrap().message
}

#[test]
fn s3_4_maps_run_where_their_input_is() {
    for maps in [6, 16, 100] {
        let report = run(six_nodes(), Workload::spread(maps, 4, 6));
        assert!(report.maps.node_local as usize * 100 >= maps * 98, "{:?}", report.maps);
        assert_eq!(report.attempts.total as usize, maps + 4);
    }
}

#[test]
fn s3_4_else_in_the_same_rack_and_else_anywhere() {
    let on_first_node = Workload { homes: vec![vec![0]; 4], task_time: 1000, ..Workload::default() };
    let mut world = six_nodes();
    world.kill_worker(0, FOR_EVER);
    let report = run(world, on_first_node.clone());
    assert_eq!(report.maps.rack_local, 4);
    assert!(report.seconds < 2.0, "there is nothing to wait for: {}", report.seconds);

    let mut world = six_nodes();
    [0, 2, 4].into_iter().for_each(|at| world.kill_worker(at, FOR_EVER));
    assert_eq!(run(world, on_first_node).maps.remote, 4);
}

#[test]
fn input_on_one_node_does_not_confine_a_long_job_to_it() {
    let report =
        run(six_nodes(), Workload { homes: vec![vec![0]; 120], task_time: 1000, ..Workload::default() });
    assert!(report.maps.rack_local > 20 && report.maps.remote > 20, "{:?}", report.maps);
    assert!(report.seconds < 16.0, "{}", report.seconds);
}

#[test]
fn s3_3_a_lost_workers_maps_run_again_and_its_committed_reduces_do_not() {
    let mut world = World::new(1, 3, 1, 1);
    let job = world.submit(Workload::spread(6, 6, 3));
    world.run_until(|world| world.store[&job].parts.len() >= 3);
    let served = world.workers[0].served().len() as u32;
    let committed: Vec<_> = world.store[&job].parts.keys().copied().collect();
    world.kill_worker(0, FOR_EVER);
    succeed(&mut world, job);
    let runs = &world.store[&job].runs;
    assert_eq!((0..6).map(|map| runs[&TaskId::map(map)]).sum::<u32>(), 6 + served);
    assert!(served > 0 && committed.iter().all(|reduce| runs[reduce] == 1));
}

#[test]
fn lost_maps_that_no_reduce_needs_do_not_run_again() {
    let mut world = six_nodes();
    let job = world.submit(Workload::spread(24, 1, 6));
    world.run_until(|world| world.report(job).reduces.progress > 0.5);
    let idle = world.workers.iter().position(|worker| worker.running.is_empty()).unwrap();
    world.kill_worker(idle, FOR_EVER);
    assert!(succeed(&mut world, job).attempts.lost > 0);
    assert_eq!(world.runs(job), 25);
}

#[test]
fn a_silent_worker_is_given_up_within_ten_seconds() {
    let mut world = six_nodes();
    world.workers[0].frozen_until = FOR_EVER;
    world.run_for(10_000);
    assert!(!world.master.workers()[0].alive);
}

#[test]
fn a_worker_that_returns_keeps_its_finished_maps() {
    let mut world = six_nodes();
    let job = world.submit(Workload::spread(96, 4, 6));
    world.run_for(7000);
    world.hang_up(0);
    assert_eq!(succeed(&mut world, job).attempts.lost, 0);
    assert_eq!(world.runs(job), 100);
}

#[test]
fn a_lost_map_takes_the_slot_of_a_waiting_reduce_at_no_charge() {
    let mut world = World::new(1, 2, 1, 1);
    let job = world.submit(Workload::spread(2, 2, 2).with(keys::REDUCE_ATTEMPTS, 1));
    world.run_until(|world| world.report(job).reduces.running == 2);
    world.kill_worker(0, FOR_EVER);
    assert_eq!(succeed(&mut world, job).attempts.preempted, 1);
}

#[test]
fn parts_that_read_an_earlier_run_of_an_erratic_map_run_again() {
    let mut world = World::new(1, 1, 1, 1);
    let job = world.submit(Workload { erratic: true, ..Workload::spread(1, 2, 1) });
    world.run_until(|world| world.store[&job].parts.len() == 1);
    world.kill_worker(0, 0);
    succeed(&mut world, job);
    assert_eq!(world.store[&job].runs[&TaskId::reduce(0)], 2);
}

#[test]
fn damaged_map_output_is_made_again() {
    let mut world = six_nodes();
    let job = world.submit(Workload::spread(48, 3, 6));
    world.run_until(|world| !world.workers[0].served().is_empty());
    let (map, _) = world.workers[0].served()[0];
    world.workers[0].damaged.insert(map);
    assert_eq!(succeed(&mut world, job).attempts.failed, 0);
    assert_eq!((world.store[&job].runs[&map.task], world.runs(job)), (2, 52));
}

#[test]
fn maps_move_off_a_live_worker_that_reduces_cannot_reach() {
    let mut world = six_nodes();
    world.workers[0].unreachable_until = FOR_EVER;
    let report = run(world, Workload::spread(24, 4, 6));
    assert_eq!((report.state, report.attempts.failed), (JobState::Succeeded, 0));
    assert!(report.attempts.lost > 0 && report.seconds < 30.0);
}

#[test]
fn a_task_fails_the_job_after_four_attempts_on_different_nodes() {
    let mut world = six_nodes();
    let job =
        world.submit(Workload::spread(4, 1, 6).flawed(TaskId::map(2), u32::MAX, Flaw::Fails(Blame::Task)));
    assert_eq!(failure(world.finish(job)), "task m_000002 failed 4 times: it was made to fail");
    let failed = world.ended[&job].attempts.iter().filter(|attempt| attempt.state == AttemptState::Failed);
    assert_eq!(failed.map(|attempt| &attempt.node).collect::<std::collections::BTreeSet<_>>().len(), 4);
}

#[test]
fn who_is_to_blame_decides_how_often_a_task_is_tried() {
    let failing = |runs, blame| {
        run(six_nodes(), Workload::spread(4, 1, 6).flawed(TaskId::map(0), runs, Flaw::Fails(blame)))
    };
    assert_eq!(failure(failing(1, Blame::Job)), "task m_000000 failed: it was made to fail");
    assert_eq!(failing(10, Blame::Cluster).state, JobState::Succeeded);
    assert!(
        failure(failing(u32::MAX, Blame::Cluster)).starts_with("the cluster could not run task m_000000")
    );
}

#[test]
fn a_node_that_fails_every_task_is_set_aside() {
    let mut world = six_nodes();
    world.workers[0].broken = Some(Blame::Task);
    let job = world.submit(Workload::spread(60, 4, 6));
    succeed(&mut world, job);
    let set_aside: Vec<_> = world.master.workers().iter().map(|worker| worker.set_aside).collect();
    assert_eq!(set_aside, [true, false, false, false, false, false]);
}

#[test]
fn an_ordinary_users_tasks_stay_off_a_worker_that_cannot_isolate_them() {
    let mut world = six_nodes();
    world.workers[0].info.admins_only = true;
    world.hang_up(0);
    let job = world.submit(Workload::spread(24, 12, 6));
    succeed(&mut world, job);
    assert_eq!(world.workers[0].busy, 0);
}

#[test]
fn s4_6_bad_records_are_skipped_up_to_the_limit() {
    let with_limit = |limit| {
        let workload =
            Workload::spread(4, 1, 6).with(keys::SKIP_BAD_RECORDS, limit).with(keys::MAP_ATTEMPTS, 1);
        let flaw = Flaw::BadRecord;
        run(
            six_nodes(),
            workload.flawed(TaskId::map(0), u32::MAX, flaw).flawed(TaskId::map(3), u32::MAX, flaw),
        )
    };
    assert_eq!((with_limit(2).state, with_limit(2).skipped_records), (JobState::Succeeded, 2));
    assert_eq!(failure(with_limit(1)), "2 records are bad, and only 1 may be skipped");
    assert!(failure(with_limit(0)).ends_with("a bad record"));
}

#[test]
fn s3_6_backups_hide_a_slow_worker() {
    let seconds = |slowness, backups: bool| {
        let mut world = six_nodes();
        world.workers[0].slowness = slowness;
        let workload = Workload::spread(50, 6, 6).with(keys::MAP_BACKUPS, backups);
        run(world, workload.with(keys::REDUCE_BACKUPS, backups)).seconds
    };
    let (healthy, with, without) = (seconds(1.0, true), seconds(10.0, true), seconds(10.0, false));
    assert!(with < 1.25 * healthy && without > 1.4 * healthy, "{healthy} {with} {without}");
}

#[test]
fn a_worker_known_to_be_slow_gets_none_of_the_last_maps() {
    let mut world = World::new(1, 6, 1, 1);
    world.workers[0].slowness = 10.0;
    let job =
        world.submit(Workload { homes: vec![(0..6).collect(); 60], task_time: 1000, ..Workload::default() });
    assert_eq!(succeed(&mut world, job).attempts.backup, 0);
    assert_eq!(world.ended[&job].attempts.iter().filter(|attempt| &*attempt.node == "n0").count(), 1);
}

#[test]
fn tasks_that_are_only_large_get_no_backup() {
    let large = [(TaskId::map(3), 8), (TaskId::reduce(1), 8)].into();
    assert_eq!(run(six_nodes(), Workload { large, ..Workload::spread(24, 4, 6) }).attempts.backup, 0);
}

#[test]
fn a_stalled_task_is_overtaken_even_when_reduces_hold_every_slot() {
    for (task, reduces) in [(TaskId::map(5), 40), (TaskId::reduce(1), 3), (TaskId::reduce(0), 1)] {
        let report = run(six_nodes(), Workload::spread(24, reduces, 6).flawed(task, 1, Flaw::Stalls));
        assert_eq!((report.state, report.attempts.backup), (JobState::Succeeded, 1), "{task}");
    }
}

#[test]
fn peers_too_quick_to_report_progress_still_set_the_pace() {
    let workload = Workload { task_time: 50, ..Workload::spread(2, 3, 6) };
    let report = run(six_nodes(), workload.flawed(TaskId::reduce(0), 1, Flaw::Stalls));
    assert!(report.seconds < 3.0, "{}", report.seconds);
}

/// The paper aborts the job here.
#[test]
fn s3_3_a_new_master_repeats_no_work() {
    for after in (0..14_000).step_by(700) {
        let mut world = six_nodes();
        let job = world.submit(Workload::spread(48, 24, 6));
        world.run_for(after);
        world.replace_master();
        succeed(&mut world, job);
        assert_eq!(world.runs(job), 72, "replaced after {after} ms");
    }
}

#[test]
fn a_worker_that_has_seen_a_newer_master_is_refused_by_an_older() {
    let mut world = six_nodes();
    world.replace_master();
    world.run_for(500);
    let mut old = mr_master::scheduler::Scheduler::new(1, 0, 0);
    assert!(old.register(world.workers[0].registration()).is_err());
}

#[test]
fn jobs_share_slots_by_priority() {
    let mut world = six_nodes();
    let normal = world.submit(Workload::spread(500, 0, 6));
    let high = world.submit(Workload::spread(500, 0, 6).with(keys::PRIORITY, "HIGH"));
    world.run_for(5000);
    assert_eq!((world.report(normal).maps.running, world.report(high).maps.running), (4, 8));
}

#[test]
fn a_small_job_does_not_wait_for_a_large_ones_long_tasks() {
    let mut world = six_nodes();
    let large = world.submit(Workload { task_time: 600_000, ..Workload::spread(100, 0, 6) });
    let small = world.submit(Workload { task_time: 100, ..Workload::spread(1, 1, 6) });
    assert!(succeed(&mut world, small).seconds < 3.0);
    assert_eq!(world.report(large).attempts.preempted, 1);
}

#[test]
fn a_rerun_goes_to_the_workers_that_hold_its_map_output() {
    let mut world = six_nodes();
    for (maps, reused) in [(40, 0), (42, 40)] {
        let job = world.submit(Workload { incremental: true, ..Workload::spread(maps, 2, 6) });
        assert_eq!(succeed(&mut world, job).maps.reused, reused);
    }
}
