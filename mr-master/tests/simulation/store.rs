//! What is known of one job's files, and the checks on what the production store does with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use mr_master::scheduler::{Part, Step};
use mr_master::store::{Ticket, Workspace};
use proto::job::{AttemptId, JobReport, JobSpec, JobState, TaskId};
use proto::namespace::{Change, Existing, Properties};
use proto::task::staged_name;
use proto::{DfsPath, FileId, rpc};

use crate::dfs::Dfs;
use crate::workload::Workload;

/// There are no chunkservers, so a file's contents are in this attribute.
const CONTENTS: &str = "contents";
const SUCCESS: &str = "_SUCCESS";

/// What a file was computed from: the output of each map that went into it.
pub type Contents = BTreeMap<u32, u64>;

pub struct StoredJob {
    pub workload: Workload,
    pub ticket: Arc<Ticket>,
    pub spec: Arc<JobSpec>,
    workspace: Workspace,
    /// What was at the output path before, or has appeared there since.
    occupant: Option<FileId>,
    /// Files that tasks have written since the last step.
    pub staged: BTreeMap<AttemptId, Contents>,
    /// Those that a master knows to be committed.
    pub parts: BTreeMap<TaskId, Part>,
    pub ending: Option<JobReport>,
    /// Something has been done that may rightly make a commit fail.
    pub is_obstructed: bool,
    /// How often each task has been started, on any worker and by any master.
    pub runs: BTreeMap<TaskId, u32>,
}

fn empty_file(path: DfsPath) -> Change {
    let (properties, existing) = (Properties::default(), Existing::Refuse);
    Change::Create { path, content: Vec::new(), properties, existing, parents: true }
}

impl StoredJob {
    pub fn new(workload: Workload, ticket: Ticket, workspace: Workspace) -> Self {
        Self {
            spec: Arc::new(workload.spec(ticket.target.as_ref().unwrap())),
            ticket: Arc::new(ticket),
            workload,
            workspace,
            occupant: None,
            staged: BTreeMap::new(),
            parts: BTreeMap::new(),
            ending: None,
            is_obstructed: false,
            runs: BTreeMap::new(),
        }
    }

    fn target(&self) -> &DfsPath {
        self.ticket.target.as_ref().unwrap()
    }

    fn at_target(&self, dfs: &Dfs) -> Option<FileId> {
        dfs.inspect(|fs, caller| fs.stat(caller, self.target())).ok().map(|status| status.id)
    }

    /// Puts another job's output at the output path, if that is free.
    pub fn occupy_target(&mut self, dfs: &Dfs) {
        if self.at_target(dfs).is_none() {
            dfs.apply(vec![empty_file(self.target().join(SUCCESS).unwrap())]);
            self.occupant = self.at_target(dfs);
            self.is_obstructed |= !self.workload.overwrites;
        }
    }

    pub fn write_staged_files(&mut self, dfs: &Dfs) {
        let mut changes = Vec::new();
        for (attempt, contents) in std::mem::take(&mut self.staged) {
            let path = self.workspace.staging.join(&staged_name(attempt, 0)).unwrap();
            let (name, value) = (CONTENTS.to_owned(), Some(rpc::encode(&contents).into()));
            changes.extend([empty_file(path.clone()), Change::SetAttribute { path, name, value }]);
        }
        if !changes.is_empty() {
            dfs.apply(changes);
        }
    }

    pub fn lose_staged_files(&mut self, dfs: &Dfs) {
        self.staged.clear();
        let remove = |path| Change::Remove { path, recursive: false, to_trash: false, missing_ok: false };
        dfs.apply(dfs.children(&self.workspace.staging).into_iter().map(remove).collect());
        self.is_obstructed = true;
    }

    /// Takes note of a step that the store has acknowledged.
    pub fn stored(&mut self, step: Step) {
        assert!(self.ending.is_none(), "a job ends once");
        match step {
            Step::Commit(commits) => {
                self.parts
                    .extend(commits.into_iter().map(|commit| (commit.part.attempt.id.task, commit.part)));
            }
            Step::Publish(_, report) | Step::Abandon(report) => self.ending = Some(*report),
        }
    }

    pub fn check(&self, dfs: &Dfs) {
        let is_untouched = self.at_target(dfs) == self.occupant;
        match self.ending.as_ref().filter(|report| report.state == JobState::Succeeded) {
            None => assert!(is_untouched, "only success changes the output path"),
            Some(report) => {
                assert!(!is_untouched, "the output is whole: it is not there");
                assert!(self.occupant.is_none() || self.workload.overwrites, "only --overwrite replaces");
                self.check_output(dfs);
                self.check_counters(report);
            }
        }
    }

    fn check_output(&self, dfs: &Dfs) {
        let Workload { homes, reduces, side_files, .. } = &self.workload;
        let writing_maps = if *reduces == 0 || *side_files { homes.len() as u32 } else { 0 };
        let writers = (0..writing_maps).map(TaskId::map).chain((0..*reduces).map(TaskId::reduce));
        let expected = [SUCCESS.to_owned()].into_iter().chain(writers.map(|task| task.to_string()));
        let files = dfs.children(self.target());
        assert!(files.iter().map(DfsPath::name).eq(expected), "the output is whole: {files:?}");

        let read = |path| dfs.inspect(|fs, caller| fs.attributes(caller, path)).unwrap();
        let parts = files[1 + writing_maps as usize..].iter();
        let mut parts = parts.map(|path| rpc::decode::<Contents>(&read(path)[CONTENTS]).unwrap());
        let Some(first) = parts.next() else { return };
        assert!(first.len() == homes.len(), "a reduce has missed a map");
        assert!(parts.all(|part| part == first), "reduces have read different runs of a map");
    }

    fn check_counters(&self, report: &JobReport) {
        let maps = self.workload.homes.len() as u32;
        let counted = ["map", "reduce"].map(|phase| report.counters.get("tasks", phase));
        assert_eq!(counted, [maps, self.workload.reduces].map(i64::from), "each task counts once");
        let counts = &report.maps;
        assert_eq!(counts.node_local + counts.rack_local + counts.remote + counts.reused, maps);
    }
}
