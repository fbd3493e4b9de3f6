//! Running a job inside a unit test, with no cluster.
//!
//! A [`Test`] plans the job and runs its tasks one after another on the calling thread, through the real
//! engine. It keeps its files in a temporary directory.

use std::collections::BTreeMap;
use std::fs;

use proto::job::{Counters, Settings, TaskId};
use proto::task::{Digest, PlanRequest, Success};

use crate::engine::run::{Place, Run};
use crate::raw::{Program, Task};
use crate::runtime::{Files, map, plan, reduce, start_runtime};
use crate::{Data, Job, Result};

/// A job's input and settings.
///
/// ```
/// use mapreduce::testing::Test;
/// use mapreduce::{Identity, Job};
///
/// let sort = |_: &_| Ok(Job::<String, ()>::new(Identity).total_order());
/// let output = Test::new().input("fruit", "pear\nfig\nlime\n").reducers(2).run(sort)?;
/// assert_eq!(output.text(), "fig\nlime\npear\n");
/// # Ok::<(), mapreduce::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Test {
    inputs: Vec<(String, Vec<u8>)>,
    request: PlanRequest,
}

/// What a job wrote and counted.
#[derive(Debug, Default)]
pub struct Output {
    /// By their names in the output directory, such as `part-00000`.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The totals of all tasks.
    pub counters: Counters,
}

impl Test {
    /// A test with no input yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input file. Its path, as the job sees it, ends with `name`.
    pub fn input(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.inputs.push((name.to_owned(), contents.into()));
        self
    }

    /// As `-D key=value`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.request.settings.set(key, value);
        self
    }

    /// As `--reducers`.
    pub fn reducers(mut self, count: u32) -> Self {
        self.request.reduces = Some(count);
        self
    }

    /// As `--split-size`.
    pub fn split_size(mut self, bytes: u64) -> Self {
        self.request.split_size = Some(bytes);
        self
    }

    /// Runs the job that `job` makes, which is what [`main`](crate::main) takes.
    pub fn run<K: Data, V: Data>(&self, job: impl Fn(&Settings) -> Result<Job<K, V>>) -> Result<Output> {
        self.run_program(&|settings| job(settings)?.build(settings))
    }

    /// Runs a byte-level job.
    pub fn run_program(&self, build: &dyn Fn(&Settings) -> Result<Box<dyn Program>>) -> Result<Output> {
        let (inputs, directory, runtime) = (tempfile::tempdir()?, tempfile::tempdir()?, start_runtime()?);
        let files = Files::local(runtime.handle().clone());
        let mut request = self.request.clone();
        for (name, contents) in &self.inputs {
            let path = inputs.path().join(name);
            fs::write(&path, contents)?;
            request.inputs.push(path.to_string_lossy().into_owned());
        }
        let plan = plan::plan(&files, build, request)?;

        let (mut output, mut map_outputs) = (Output::default(), Vec::new());
        for (split, index) in plan.splits.iter().zip(0..) {
            let task = Task::standalone(&files, &plan, TaskId::map(index), directory.path())?;
            let (success, segments) = map::run(&task, &mut *build(&plan.settings)?, split, &[])?;
            output.add(&task, success)?;
            map_outputs.push((task.space().map_output.clone(), segments));
        }
        for index in 0..plan.reduces {
            let task = Task::standalone(&files, &plan, TaskId::reduce(index), directory.path())?;
            let (mut runs, mut bytes) = (Vec::new(), 0);
            for (path, segments) in &map_outputs {
                let run = segments[index as usize];
                runs.push(Run {
                    place: Place::Path(path.clone(), run.offset..run.offset + run.length),
                    map: None,
                });
                bytes += run.length;
            }
            output.add(
                &task,
                reduce::reduce(&task, &mut *build(&plan.settings)?, runs, bytes, Digest::default())?,
            )?;
        }
        Ok(output)
    }
}

impl Output {
    fn add(&mut self, task: &Task, success: Success) -> Result<()> {
        self.counters.merge(&success.counters);
        for (n, name) in success.files.into_iter().enumerate() {
            self.files.insert(name, fs::read(task.context().staged_path(task.attempt(), n))?);
        }
        Ok(())
    }

    /// The contents of `part-00000` and the other parts, in order.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.starting_with("part-".into())
    }

    /// The parts, joined, as text.
    pub fn text(&self) -> String {
        self.parts().map(String::from_utf8_lossy).collect()
    }

    /// The parts of a [named output](crate::Context::emit_to), joined, as text.
    pub fn named(&self, name: &str) -> String {
        self.starting_with(format!("{name}/")).map(String::from_utf8_lossy).collect()
    }

    fn starting_with(&self, prefix: String) -> impl Iterator<Item = &[u8]> {
        self.files.iter().filter(move |(name, _)| name.starts_with(&prefix)).map(|(_, bytes)| &bytes[..])
    }
}
