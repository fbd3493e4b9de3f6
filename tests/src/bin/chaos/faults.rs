//! The faults: up to three processes at a time, and never more of one role than it can spare.

use std::thread::sleep;
use std::time::Duration;

use tests::Process;

use crate::{Trial, masters};

const ROLES: [&str; 5] = ["dfs-master", "chunkserver", "mr-master", "mr-worker", "gateway"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Stop,
    Pause,
}

pub fn inject(trial: &Trial) {
    let mut random = fastrand::Rng::with_seed(trial.seed);
    while trial.goes_on() {
        let processes = trial.cluster.processes();
        assert!(processes.iter().all(|process| process.alive), "a server has died by itself: {processes:#?}");
        let count = random.usize(1..=3);
        let mut paused = Vec::new();
        for role in random.choose_multiple(ROLES, count) {
            let mut candidates: Vec<&Process> =
                processes.iter().filter(|process| process.role == role).collect();
            random.shuffle(&mut candidates);
            // Leaders are the likelier victims, since a follower's loss shows little.
            if random.bool() {
                candidates.sort_by_key(|process| !process.leader);
            }
            let (victim, fault) =
                (candidates[0], [Fault::Kill, Fault::Kill, Fault::Stop, Fault::Pause][random.usize(..4)]);
            match fault {
                Fault::Kill => victim.kill(),
                Fault::Stop => victim.stop(),
                Fault::Pause => victim.pause(),
            }
            if role == "dfs-master" && fault != Fault::Pause && random.bool() {
                masters::damage(trial, victim, &mut random);
            }
            paused.extend((fault == Fault::Pause).then_some(victim));
            trial.count(format!("fault: {fault:?} {role}").to_lowercase());
        }

        // One outage in four outlasts the leases and the limits on silence.
        let longest = if random.u8(..4) == 0 { 12_000 } else { 2000 };
        sleep(Duration::from_millis(random.u64(..longest)));
        paused.into_iter().for_each(Process::resume);
        trial.cluster.up();
        masters::await_whole(trial);
        sleep(Duration::from_millis(random.u64(..2000)));
    }
}
