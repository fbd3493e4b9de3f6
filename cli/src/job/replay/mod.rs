//! `dfs job replay`: runs one task on this machine, with the input, files and settings that it had.

mod narrow;

use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;

use client::Client;
use mapreduce::input::{Block, Split, SplitReader};
use mr_worker::Rehearsal;
use proto::job::{JobId, Replay, TaskId};
use proto::task::{Blame, Failure};
use proto::{DfsPath, Error, IoContext, Result};

use self::narrow::narrow;
use super::launch::Interrupts;
use crate::connect::Cluster;
use crate::output::{note, say};

/// The setting that gives a map only some of its split's records.
const RECORDS: &str = "quern.replay.records";
/// The setting that holds a Streaming job's mapper.
const MAPPER: &str = "stream.map.streamprocessor";
/// Bytes of a record that are shown.
const SHOWN: usize = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// The job, such as job_1767340800_0001
    id: JobId,
    /// The task, such as m_000003 or r0 [default: the one that failed the job]
    #[arg(long, value_name = "TASK")]
    task: Option<TaskId>,
    /// Run a map on only these of its records, counted from 0
    #[arg(long, value_name = "N|FIRST-LAST", value_parser = parse_records)]
    records: Option<Range<u64>>,
    /// Replay another user's job, whose code then runs with your rights
    #[arg(long)]
    trust: bool,
}

struct Session<'a> {
    client: Client,
    replay: Replay,
    rehearsal: &'a Rehearsal,
    /// Takes the task's output, which is thrown away.
    staging: &'a DfsPath,
}

/// Exits as the task does: 0 only if it succeeds.
pub async fn run(args: Args, cluster: &Cluster) -> Result<ExitCode> {
    let client = cluster.client()?;
    let replay = super::jobs_of(cluster)?.replay(args.id, args.task).await?;
    if args.records.is_some() && replay.task.split.is_none() {
        return Err(Error::invalid("--records", "only a map task has numbered records"));
    }
    let owner = &replay.context.user;
    if !args.trust && *owner != client.transport().token().claims()?.user {
        let reason = format!("it would run code of {owner}'s with your rights; add --trust to allow that");
        return Err(Error::invalid(format!("replay of {}", args.id), reason));
    }
    let mut interrupts = Interrupts::catch()?;
    let dir = tempfile::Builder::new().prefix("quern-replay-").tempdir().context("a temporary directory")?;
    let rehearsal = Rehearsal::start(args.id, client.clone(), dir.path().to_owned())?;
    let staging = client.home()?.join(&format!(".replay-{:016x}", fastrand::u64(..)))?;

    let session = Session { client: client.clone(), replay, rehearsal: &rehearsal, staging: &staging };
    let outcome = interrupts.race(session.investigate(args.records)).await;
    rehearsal.finish().await;
    client.remove_all(&staging).await?;
    outcome.unwrap_or_else(Ok)
}

impl Session<'_> {
    async fn investigate(&self, records: Option<Range<u64>>) -> Result<ExitCode> {
        let Replay { task, maps, context } = &self.replay;
        let name = task.attempt.task;
        match &task.split {
            Some(split) => note!("Replaying {name} of {} on {}", context.id, split.label),
            None => note!("Replaying {name} of {}, after the job's {} maps", context.id, maps.len()),
        }
        let Some(failure) = self.attempt(records.clone(), &mut io::stderr()).await? else {
            return say!("{name} succeeded on this machine").map(|()| ExitCode::SUCCESS);
        };
        say!("{name} failed: {}", failure.message)?;
        match &task.split {
            Some(split) if records.is_none() => {
                self.find_cause(Split::decode(&split.payload)?, &failure).await?
            }
            Some(_) => {}
            None => say!("  command  dfs job replay {} --task {name}", context.id)?,
        }
        Ok(ExitCode::FAILURE)
    }

    async fn find_cause(&self, split: Split, failure: &Failure) -> Result<()> {
        let Replay { task, context, .. } = &self.replay;
        let command = format!("dfs job replay {} --task {}", context.id, task.attempt.task);
        // Some programs, grep among them, have a failure of their own for input with nothing in it.
        let on_nothing = self.attempt(Some(0..0), &mut io::sink()).await?.map(|failure| failure.message);
        if on_nothing.as_ref() == Some(&failure.message) {
            return say!(
                "  cause    no record: it fails in the same way on empty input\n  command  {command}"
            );
        }
        let (total, _) = self.scan(&split, u64::MAX).await?;
        note!("Searching its {total} records for the cause");
        let on_nothing = &on_nothing;
        let fails = |records| async move {
            let failure = self.attempt(Some(records), &mut io::sink()).await?;
            Ok::<_, Error>(failure.is_some_and(|failure| Some(failure.message) != *on_nothing))
        };
        let records = narrow(0..total, &fails).await?;
        let (first, last) = (records.start, records.end.saturating_sub(1));
        let (Some(block), true) = (self.scan(&split, last).await?.1, fails(records).await?) else {
            return say!("  cause    not found: the failure comes and goes\n  command  {command}");
        };

        let mut scratch = Vec::new();
        let line = block.text(&mut scratch);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        say!("  file     {}\n  offset   {}\n  record   {}", block.path(), block.offset(), printable(line))?;
        if first < last {
            say!("  needs    the {} records before it", last - first)?;
            return say!("  command  {command} --records {first}-{last}");
        }
        say!("  command  {command} --records {last}")?;
        let mapper = context.code.settings.get(MAPPER).filter(|mapper| is_typable(mapper));
        let Some((line, mapper)) = str::from_utf8(line).ok().filter(|line| is_typable(line)).zip(mapper)
        else {
            return Ok(());
        };
        let is_shipped = context.code.files.iter().any(|file| mapper.split(' ').next() == Some(&file.link));
        let (line, here) = (line.replace('\'', r"'\''"), if is_shipped { "./" } else { "" });
        say!("  by hand  printf '%s\\n' '{line}' | {here}{mapper}")
    }

    /// How the task fails, if it does.
    async fn attempt(&self, records: Option<Range<u64>>, log: &mut dyn Write) -> Result<Option<Failure>> {
        let mut context = self.replay.context.clone();
        context.staging = self.staging.to_string();
        if let Some(Range { start, end }) = records {
            context.code.settings.set(RECORDS, format_args!("{start}..{end}"));
        }
        self.client.remove_all(self.staging).await?;
        self.client.make_dirs(self.staging).await?;
        match self.rehearsal.run(context, &self.replay.maps, &self.replay.task, log).await {
            Err(Failure { blame: Blame::Node | Blame::Cluster, message, .. }) => {
                Err(Error::Io { what: "replaying the task".to_owned(), cause: message, os_code: None })
            }
            outcome => Ok(outcome.err()),
        }
    }

    /// Reads up to the record numbered `wanted`. Returns how many came before it, and that record.
    async fn scan(&self, split: &Split, wanted: u64) -> Result<(u64, Option<Block>)> {
        let runtime = tokio::runtime::Handle::current();
        let mut reader = SplitReader::open(Arc::new(self.client.clone()), runtime, split.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let mut passed = 0;
            while let Some(block) = reader.next_block().map_err(|error| Error::invalid("input", error))? {
                let within = wanted - passed;
                if within < block.count() {
                    return Ok((wanted, Some(block.slice(within..within + 1))));
                }
                passed += block.count();
            }
            Ok((passed, None))
        });
        reading.await.context("reading the task's input")?
    }
}

fn is_typable(text: &str) -> bool {
    text.len() <= SHOWN && !text.contains(|letter: char| letter.is_control() && letter != '\t')
}

/// Text as it is, and other bytes as escapes.
fn printable(record: &[u8]) -> String {
    let (shown, rest) = record.split_at(record.len().min(SHOWN));
    let text = match str::from_utf8(shown) {
        Ok(text) if is_typable(text) => text.to_owned(),
        _ => shown.escape_ascii().to_string(),
    };
    if rest.is_empty() { text } else { format!("{text}… and {} more bytes", rest.len()) }
}

fn parse_records(text: &str) -> Result<Range<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse::<u64>()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..last.saturating_add(1)),
        _ => Err("expected a number, or two such as 10-19"),
    }
}
