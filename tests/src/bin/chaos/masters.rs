//! Damage to the files of one master at a time.

use std::path::PathBuf;

use tests::{Damage, Process, copy_dir, log_segments, wait_until};

use crate::Trial;

/// Waits until every master answers, votes and keeps up. Only then can another be spared.
pub fn await_whole(trial: &Trial) {
    wait_until("the masters to heal", || {
        let status = trial.cluster.run(&["status", "--json"]).json();
        let mut problems =
            status["problems"].as_array().unwrap().iter().filter_map(|problem| problem.as_str());
        !problems.any(|problem| problem.starts_with("master ") || problem.contains("dfs-master"))
    });
}

/// Damages a master that has stopped, or puts an older copy of its directory back.
pub fn damage(trial: &Trial, master: &Process, random: &mut fastrand::Rng) {
    let copy = trial.cluster.dir().join(format!("copy-of-{}", master.node));
    if copy.exists() && random.u8(..3) == 0 {
        copy_dir(&copy, &master.dir);
        return trial.count("fault: older copy of a dfs-master's directory".to_owned());
    }
    if !copy.exists() || random.u8(..4) == 0 {
        copy_dir(&master.dir, &copy);
    }
    let segments = log_segments(&master.dir);
    let (name, file): (_, PathBuf) = match random.u8(..8) {
        0 | 1 => ("last segment", segments.last().unwrap().clone()),
        2 => ("segment", random.choice(segments).unwrap()),
        3 => ("checkpoint", master.dir.join("wal/checkpoint")),
        4 => ("member", master.dir.join("member")),
        5 => ("origin", master.dir.join("origin")),
        _ => ("snapshot", master.dir.join("snapshot")),
    };
    // The end of the log is where damage looks most like a torn write.
    let place = if random.u8(..3) == 0 { 1.0 } else { random.f64() };
    let damage = random.choice(Damage::ALL).unwrap();
    if file.exists() {
        damage.inflict(&file, place);
        trial.count(format!("fault: {damage:?} in a dfs-master's {name}"));
    }
}
