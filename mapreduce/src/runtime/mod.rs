//! The process that plans a job or runs its tasks, on the child's side of [`proto::task`].
//!
//! User code and the engine run on the main thread. One more thread reads the parent's messages, and a
//! small async runtime moves bytes to and from the cluster and reports progress.

mod blame;
pub(crate) mod embedded;
pub(crate) mod feed;
mod fetch;
pub(crate) mod map;
mod parent;
pub(crate) mod plan;
pub(crate) mod reduce;
mod side_files;
mod skip;
pub(crate) mod task;

use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use client::{Client, LocalStorage, Storage};
use proto::job::Settings;
use proto::rpc::Transport;
use proto::task::{
    Assignment, FromTask, JobContext, PROTOCOL_VARIABLE, Segment, StorageAccess, Success, TaskSpace, ToTask,
    VERSION,
};
use tokio::runtime::{Handle, Runtime};

use self::parent::Parent;
use self::task::Task;
use crate::Result;
use crate::raw::Program;

/// Makes a job's [`Program`] from its settings.
pub(crate) type Build<'a> = &'a dyn Fn(&Settings) -> Result<Box<dyn Program>>;

/// The job's files, for a thread that blocks on them.
#[derive(Clone)]
pub(crate) struct Files {
    pub storage: Arc<dyn Storage>,
    /// The same storage, unless the job runs on local files.
    pub client: Option<Client>,
    pub runtime: Handle,
}

impl Files {
    pub fn local(runtime: Handle) -> Files {
        Files { storage: Arc::new(LocalStorage), client: None, runtime }
    }
}

/// Plans the job or runs its tasks, as the parent process asks, until the parent has no more to ask.
/// `build` is called for the plan and again for each task. Call this from outside any async runtime.
pub fn serve(build: impl Fn(&Settings) -> Result<Box<dyn Program>>) -> ExitCode {
    let Err(error) = converse(&build) else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

/// Whether Quern started this process to plan or run a job. A driver that is also its own job checks this
/// first.
pub fn is_task() -> bool {
    std::env::var_os(PROTOCOL_VARIABLE).is_some()
}

pub(crate) fn start_runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

fn converse(build: Build) -> Result<()> {
    let version = std::env::var(PROTOCOL_VARIABLE)
        .map_err(|_| "this is a Quern job; run it with `dfs job run PROGRAM --input PATH --output PATH`")?;
    if version != VERSION.to_string() {
        let advice = "rebuild it against the cluster's release of `mapreduce`";
        return Err(
            format!("the job speaks task protocol {VERSION} and its cluster {version}; {advice}").into()
        );
    }
    let runtime = start_runtime()?;
    let _inside = runtime.enter();
    let mut parent = Parent::on_stdin()?;
    let mut job = None;
    while let Some(message) = runtime.block_on(parent.receive()) {
        match message {
            ToTask::Plan { storage, request } => {
                let plan =
                    connect(&storage, None, None).and_then(|(files, _)| plan::plan(&files, build, request));
                return Ok(parent.send(&FromTask::Planned(plan.map_err(blame::refusal)))?);
            }
            ToTask::Job { storage, context } => {
                job = Some(Job { access: storage, context: Rc::new(context), link: None })
            }
            ToTask::Run { assignment, space } => {
                let job = job.as_mut().ok_or("a task arrived before its job")?;
                let done = match job.run(build, &mut parent, assignment, space) {
                    Ok((success, segments)) => FromTask::Done { outcome: Ok(success), segments },
                    Err(error) => {
                        FromTask::Done { outcome: Err(blame::failure(error)), segments: Vec::new() }
                    }
                };
                parent.send(&done)?;
            }
            // For a reduce that has all its input by now.
            ToTask::Sources(_) => {}
        }
    }
    Ok(())
}

fn connect(
    access: &StorageAccess,
    space: Option<&TaskSpace>,
    umask: Option<u16>,
) -> Result<(Files, Transport)> {
    let (files, transport) = match access {
        StorageAccess::Local { token } => (Files::local(Handle::current()), Transport::new(token)?),
        StorageAccess::Cluster { masters, token } => {
            let mut client = Client::new(masters.clone(), token)?;
            if let Some(space) = space {
                client = client.on_node(space.node.as_str().into()).in_rack(space.rack.clone());
            }
            if let Some(umask) = umask {
                client = client.with_umask(umask);
            }
            let (storage, transport) = (Arc::new(client.clone()), client.transport().clone());
            (Files { storage, client: Some(client), runtime: Handle::current() }, transport)
        }
    };
    let shuffle_token = space.and_then(|space| space.shuffle_token.as_ref());
    Ok((files, shuffle_token.map_or(Ok(transport), Transport::new)?))
}

/// The job that this process serves.
struct Job {
    access: StorageAccess,
    context: Rc<JobContext>,
    /// Made for the first task, which says what node this is.
    link: Option<(Files, Transport)>,
}

impl Job {
    fn run(
        &mut self,
        build: Build,
        parent: &mut Parent,
        assignment: Assignment,
        space: TaskSpace,
    ) -> Result<(Success, Vec<Segment>)> {
        let (files, transport) = match &self.link {
            Some(link) => link,
            None => {
                self.link.insert(connect(&self.access, Some(&space), self.context.code.settings.umask()?)?)
            }
        };
        std::env::set_current_dir(&space.work_dir)?;
        let task = Task::new(files.clone(), self.context.clone(), assignment.attempt, space)?;
        let _reporting = parent.report_progress(task.pulse());
        let mut program = build(task.settings())?;
        let Some(split) = &assignment.split else {
            return Ok((reduce::run(&task, &mut *program, parent, transport)?, Vec::new()));
        };
        let skipped = match &assignment.skipping {
            Some(skipping) => skip::find_bad_records(&task, &self.access, split, skipping.budget)?,
            None => Vec::new(),
        };
        map::run(&task, &mut *program, split, &skipped)
    }
}
