//! `dfs job replay`: runs one task on this machine, with the input, files and settings that it had.

mod by_hand;
mod narrow;
mod symptom;

use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;

use client::Client;
use mapreduce::input::{Block, Split, SplitReader};
use mr_worker::Rehearsal;
use proto::job::{JobId, Replay, Settings, TaskId};
use proto::task::{Blame, Failure};
use proto::{DfsPath, Error, IoContext, Result};

use self::by_hand::ByHand;
use self::narrow::narrow;
use self::symptom::Symptom;
use crate::connect::Cluster;
use crate::interrupts::Interrupts;
use crate::output::{note, say};

/// The setting that gives a map only some of its split's records.
const RECORDS: &str = "quern.replay.records";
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
    let owner = &replay.context.user;
    if !args.trust && *owner != client.transport().token().claims()?.user {
        let reason = format!("it would run code of {owner}'s with your rights; add --trust to allow that");
        return Err(Error::invalid(format!("replay of {}", args.id), reason));
    }
    let mut interrupts = Interrupts::catch()?;
    interrupts.catch_hangup_too()?;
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
        let split = task.split.as_ref().map(|split| Split::decode(&split.payload)).transpose()?;
        if let Some(records) = &records {
            self.check_records(split.as_ref(), records).await?;
        }
        match &task.split {
            Some(split) => note!("Replaying {name} of {} on {}", context.id, split.label),
            None => note!("Replaying {name} of {}, after the job's {} maps", context.id, maps.len()),
        }
        let Some(failure) = self.attempt(self.settings(records.clone()), &mut io::stderr()).await? else {
            return say!("{name} succeeded on this machine").map(|()| ExitCode::SUCCESS);
        };
        if failure.task != name {
            say!("{name} did not run: it needs the output of {}", failure.task)?;
        }
        say!("{} failed: {}", failure.task, failure.message)?;
        let command = format!("dfs job replay {} --task {}", context.id, failure.task);
        match split {
            Some(split) if records.is_none() => self.find_cause(&split, &failure, &command).await?,
            Some(_) => {}
            None => say!("  command  {command}")?,
        }
        Ok(ExitCode::FAILURE)
    }

    /// Refuses a choice that holds none of the task's records.
    async fn check_records(&self, split: Option<&Split>, records: &Range<u64>) -> Result<()> {
        let reason = match split {
            None => "only a map task has numbered records".to_owned(),
            Some(split) => match self.scan(split, records.start).await? {
                (_, Some(_)) => return Ok(()),
                (0, None) => "the task has no records".to_owned(),
                (total, None) => format!("the task's records are numbered 0 to {}", total - 1),
            },
        };
        Err(Error::invalid("--records", reason))
    }

    async fn find_cause(&self, split: &Split, failure: &Symptom, command: &str) -> Result<()> {
        // Some programs, grep among them, have a failure of their own for input with nothing in it.
        let on_nothing = self.try_records(0..0).await?;
        if on_nothing.as_ref().is_some_and(|on_nothing| on_nothing.ends_as(failure)) {
            return say!(
                "  cause    no record: it fails in the same way on empty input\n  command  {command}"
            );
        }
        let (total, _) = self.scan(split, u64::MAX).await?;
        note!("Searching its {total} records for the cause");
        let is_the_failure = &|trial: Symptom| {
            trial.repeats(failure) && !on_nothing.as_ref().is_some_and(|on_nothing| trial.ends_as(on_nothing))
        };
        let fails = |records| async move {
            Ok::<_, Error>(self.try_records(records).await?.is_some_and(is_the_failure))
        };
        let records = narrow(0..total, &fails).await?;
        let (first, last) = (records.start, records.end.saturating_sub(1));
        let (Some(block), true) = (self.scan(split, last).await?.1, fails(records).await?) else {
            return say!(
                "  cause    not found: it does not fail in the same way twice\n  command  {command}"
            );
        };

        let mut scratch = Vec::new();
        let line = block.text(&mut scratch);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        say!("  file     {}\n  offset   {}\n  record   {}", block.path(), block.offset(), printable(line))?;
        if first < last {
            match last - first {
                1 => say!("  needs    the record before it"),
                earlier => say!("  needs    the {earlier} records before it"),
            }?;
            return say!("  command  {command} --records {first}-{last}");
        }
        say!("  command  {command} --records {last}")?;
        self.offer_by_hand(&block, failure).await
    }

    async fn offer_by_hand(&self, record: &Block, failure: &Symptom) -> Result<()> {
        let Some(by_hand) = ByHand::new(&self.replay.context.code, record, failure) else { return Ok(()) };
        let mut settings = self.settings(Some(0..0));
        by_hand.stand_in(&mut settings);
        match self.attempt(settings, &mut io::sink()).await? {
            Some(trial) if by_hand.is_borne_out_by(&trial) => say!("  by hand  {}", by_hand.command),
            _ => Ok(()),
        }
    }

    /// The job's own, with the task limited to `records`.
    fn settings(&self, records: Option<Range<u64>>) -> Settings {
        let mut settings = self.replay.context.code.settings.clone();
        if let Some(Range { start, end }) = records {
            settings.set(RECORDS, format_args!("{start}..{end}"));
        }
        settings
    }

    async fn try_records(&self, records: Range<u64>) -> Result<Option<Symptom>> {
        self.attempt(self.settings(Some(records)), &mut io::sink()).await
    }

    /// How the task fails, if it does. Its log goes to `echo` as it comes.
    async fn attempt(&self, settings: Settings, echo: &mut dyn Write) -> Result<Option<Symptom>> {
        let mut context = self.replay.context.clone();
        context.staging = self.staging.to_string();
        context.code.settings = settings;
        self.client.remove_all(self.staging).await?;
        self.client.make_private_scratch_dir(self.staging).await?;
        let mut log = Tee { echo, kept: Vec::new() };
        match self.rehearsal.run(context, &self.replay.maps, &self.replay.task, &mut log).await {
            Ok(()) => Ok(None),
            Err((_, Failure { blame: Blame::Node | Blame::Cluster, message, .. })) => {
                Err(Error::Io { what: "replaying the task".to_owned(), cause: message, os_code: None })
            }
            Err((task, failure)) => Ok(Some(Symptom::new(task, failure.message, &log.kept))),
        }
    }

    /// Reads up to the record numbered `wanted`. Returns how many came before it, and that record.
    async fn scan(&self, split: &Split, wanted: u64) -> Result<(u64, Option<Block>)> {
        let runtime = tokio::runtime::Handle::current();
        let mut reader = SplitReader::open(Arc::new(self.client.clone()), runtime, split.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let mut passed = 0;
            while let Some(block) = reader.next_block()? {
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

/// Keeps what it passes on.
struct Tee<'a> {
    echo: &'a mut dyn Write,
    kept: Vec<u8>,
}

impl Write for Tee<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.echo.write_all(bytes)?;
        self.kept.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.echo.flush()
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
