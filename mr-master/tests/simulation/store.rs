//! One job's files in a simulated DFS, and the checks on what is done to them.

use std::collections::BTreeMap;

use mr_master::scheduler::{Commit, Part, Step};
use proto::job::{AttemptId, JobReport, TaskId};

use crate::workload::Workload;

/// What a file was computed from: the output of each map that went into it.
pub type Contents = BTreeMap<u32, u64>;

#[derive(Default)]
pub struct StoredJob {
    pub workload: Workload,
    pub generation: u32,
    pub staged: BTreeMap<AttemptId, Contents>,
    pub output: BTreeMap<String, Contents>,
    pub parts: BTreeMap<TaskId, Part>,
    pub ending: Option<JobReport>,
    /// How often each task has been started, on any worker and by any master.
    pub runs: BTreeMap<TaskId, u32>,
}

impl StoredJob {
    pub fn apply(&mut self, step: Step) {
        assert!(self.ending.is_none(), "a change after the job's end");
        match step {
            Step::Commit(commits) => self.commit(commits),
            Step::Publish(commits, report) => {
                self.commit(commits);
                self.check_output();
                self.check_counters(&report);
                self.ending = Some(*report);
            }
            Step::Abandon(report) => self.ending = Some(*report),
        }
    }

    fn commit(&mut self, commits: Vec<Commit>) {
        for Commit { part, replaces } in commits {
            let attempt = part.attempt.id;
            for name in replaces {
                assert!(self.output.remove(&name).is_some(), "{attempt} replaces {name}, which is not there");
            }
            for name in &part.success.files {
                let contents = self.staged.remove(&attempt).expect("a committed attempt has staged its file");
                assert!(self.output.insert(name.clone(), contents).is_none(), "{name} is committed twice");
            }
            self.parts.insert(attempt.task, part);
        }
    }

    fn check_output(&self) {
        let Workload { homes, reduces, side_files, .. } = &self.workload;
        let writing_maps = if *reduces == 0 || *side_files { homes.len() as u32 } else { 0 };
        let writers = (0..writing_maps).map(TaskId::map).chain((0..*reduces).map(TaskId::reduce));
        assert!(self.output.keys().cloned().eq(writers.map(|task| task.to_string())), "wrong files");

        let mut parts = self.output.values().skip(writing_maps as usize);
        let Some(first) = parts.next() else { return };
        assert_eq!(first.len(), homes.len(), "a reduce has missed a map");
        assert!(parts.all(|part| part == first), "reduces have read different runs of a map");
    }

    fn check_counters(&self, report: &JobReport) {
        let maps = self.workload.homes.len() as u32;
        assert_eq!(report.counters.get("tasks", "map"), i64::from(maps));
        assert_eq!(report.counters.get("tasks", "reduce"), i64::from(self.workload.reduces));
        let counts = &report.maps;
        assert_eq!(counts.node_local + counts.rack_local + counts.remote + counts.reused, maps);
    }
}
