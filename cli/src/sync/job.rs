//! `dfs sync --job`: the copying, spread over the cluster's workers.
//!
//! Each line of the job's input lists the files of one map task. The job is only a head start: the command
//! compares the trees again afterwards, and itself copies, or reports, whatever is left.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use client::jobs::{Attachment, Executable, Job, Origin};
use client::sync::{End, Mirror, groups};
use client::transfer::Step;
use client::{Client, Storage};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use mapreduce::input::InputFormat;
use mapreduce::output::{OutputOptions, RecordWriter};
use mapreduce::raw::{MapInput, MapOutput, Program, Sorted, Task};
use proto::units::GIB;
use proto::{DfsPath, Error, IoContext, Result};

use super::Args;
use crate::connect::Cluster;
use crate::job::{Common, launch};
use crate::output::note;

/// What `dfs task` knows this job as.
pub const NAME: &str = "sync";
/// The shipped file that holds the command's arguments. They include tokens, which settings would show to others.
const ARGUMENTS: &str = "sync.json";
/// A task's share: long enough to be worth starting, short enough to be cheap to run again.
const TASK_FILES: usize = 1000;
const TASK_BYTES: u64 = GIB;
const LOOKUPS: usize = 16;
/// Between signs of life. Reads and writes have deadlines of their own.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Sources and their targets.
type Share = Vec<(DfsPath, DfsPath)>;

/// Runs the job, and returns its exit code.
pub async fn run(args: &Args, mirror: &Mirror, files: Vec<Step>, cluster: &Cluster) -> Result<ExitCode> {
    let (source, source_token) = access(&mirror.from, &args.source).await;
    let (target, target_token) = access(&mirror.to, &args.target).await;
    let mut arguments = tempfile::NamedTempFile::new().context(ARGUMENTS)?;
    let json = serde_json::to_vec(&Args { source, target, source_token, target_token, ..args.clone() })
        .context(ARGUMENTS)?;
    arguments.write_all(&json).context(ARGUMENTS)?;

    let client = cluster.client()?;
    let input = client.home()?.join(&format!(".sync-{:016x}", fastrand::u64(..)))?;
    write_shares(&client, &input, files).await?;
    let mut job = Job::new(Executable::Builtin(NAME.to_owned()), [input.as_str()], "-");
    job.files.push(Attachment {
        link: ARGUMENTS.to_owned(),
        archive: None,
        source: Origin::Local(arguments.path().into()),
    });
    // A backup attempt would only compete with the first for the same link.
    job.settings.set("mapreduce.map.speculative", false);
    let outcome = launch(job, &Common::default(), cluster).await;
    client.remove_all(&input).await.and(outcome)
}

/// The URL and token with which a task reaches `end`, as the same user.
async fn access(end: &End, typed: &str) -> (String, Option<String>) {
    match end {
        End::WebHdfs(server) => (server.url(), server.token().await.map(|token| token.reveal().to_owned())),
        _ => (typed.to_owned(), None),
    }
}

async fn write_shares(client: &Client, path: &DfsPath, files: Vec<Step>) -> Result<()> {
    let mut sink = client.create(path, None).await?;
    for group in groups(files, TASK_FILES, TASK_BYTES) {
        let share: Share = group.into_iter().map(|step| (step.source.path, step.target)).collect();
        sink.write((serde_json::to_string(&share).context(path)? + "\n").into()).await?;
    }
    sink.finish().await
}

pub struct Copier;

impl Program for Copier {
    fn input_format(&self, _: usize) -> InputFormat {
        InputFormat::NLines(1)
    }

    fn output(&self) -> OutputOptions {
        OutputOptions::default()
    }

    fn reducers(&self) -> Option<u32> {
        Some(0)
    }

    fn map(&mut self, task: &Task, input: &mut MapInput, _: MapOutput<'_>) -> mapreduce::Result<()> {
        let args: Args = serde_json::from_slice(&std::fs::read(task.work_dir().join(ARGUMENTS))?)?;
        let mirror = args.mirror(|| task.client().cloned().ok_or(Error::NoCluster))?;
        let mirror = task.runtime().block_on(mirror.within_rights())?;
        while let Some(block) = input.next_block()? {
            for record in block.records() {
                let copying = copy(&mirror, serde_json::from_slice(record.value)?);
                let copied = task.runtime().block_on(async {
                    tokio::select! {
                        copied = copying => copied,
                        never = beat(task) => never,
                    }
                });
                match copied {
                    // Another attempt would show the same token. Only the command can get a new one.
                    Err(error @ Error::Invalid { .. }) => note!("{error}"),
                    copied => copied?,
                }
            }
        }
        task.count("Sync", "Bytes copied", mirror.options.meter.bytes() as i64);
        Ok(())
    }

    fn reduce(&mut self, _: &Task, _: &mut Sorted<'_>, _: &mut RecordWriter) -> mapreduce::Result<()> {
        Err("a sync has no reduces".into())
    }
}

async fn copy(mirror: &Mirror, share: Share) -> Result<()> {
    let from = &mirror.from.storage();
    let steps = stream::iter(share).map(|(source, target)| async move {
        match from.lookup(&source, true).await {
            Err(Error::Path { .. } | Error::Refused { .. }) => Ok(None),
            found => found.map(|source| Some(Step { source, target, exists: true })),
        }
    });
    let steps = steps.buffered(LOOKUPS).try_filter_map(future::ok).try_collect().await?;
    mirror.copy(steps).await?.iter().for_each(|failure| note!("{failure}"));
    Ok(())
}

async fn beat(task: &Task) -> Result<()> {
    loop {
        task.progress();
        tokio::time::sleep(HEARTBEAT).await;
    }
}
