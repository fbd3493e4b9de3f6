//! PageRank: a driver that chains jobs until the ranks settle.
//!
//! The input has a line for each page: its name, then the pages that it links to. One binary is both the
//! driver and its jobs. Rounds pass typed records on in the binary format, and report to the driver through
//! a counter. The output lists the pages from the highest rank down. Ranks start at 1, and that of a page
//! without links is not passed on.
//!
//! ```text
//! target/release/examples/pagerank /links /ranks
//! ```

use std::process::ExitCode;

use client::jobs::{self, Executable, Jobs};
use client::{Client, Storage};
use mapreduce::raw::Program;
use mapreduce::{
    Context, Data, InputFormat, Job, Mapper, OutputFormat, Record, Reducer, Result, Serde, Settings, Values,
};
use serde::{Deserialize, Serialize};

const DAMPING: f64 = 0.85;
/// A rank that changes by less than this has settled.
const TOLERANCE: f64 = 0.01;
const MAX_ROUNDS: usize = 50;
/// The setting that tells the binary which job it is.
const STEP: &str = "pagerank.step";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Page {
    rank: f64,
    links: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Message {
    Page(Page),
    Share(f64),
}

/// Reads the links in the first round, and the round before's pages after that.
struct Spread {
    is_first: bool,
}

impl Mapper<String, Serde<Message>> for Spread {
    fn map(&mut self, record: Record, cx: &mut Context<String, Serde<Message>>) -> Result<()> {
        let (name, page) = if self.is_first {
            let mut names = record.text()?.split_whitespace().map(String::from);
            let Some(name) = names.next() else { return Ok(()) };
            (name, Page { rank: 1.0, links: names.collect() })
        } else {
            (String::from_bytes(record.key)?, Serde::<Page>::from_bytes(record.value)?.0)
        };
        for link in &page.links {
            cx.emit(link, Serde(Message::Share(page.rank / page.links.len() as f64)))?;
        }
        cx.emit(name, Serde(Message::Page(page)))
    }
}

struct Gather;

impl Reducer<String, Serde<Message>, String, Serde<Page>> for Gather {
    fn reduce(
        &mut self,
        name: &String,
        messages: &mut Values<String, Serde<Message>>,
        cx: &mut Context<String, Serde<Page>>,
    ) -> Result<()> {
        let (mut page, mut rank) = (Page::default(), 1.0 - DAMPING);
        for Serde(message) in messages {
            match message {
                Message::Page(known) => page = known,
                Message::Share(share) => rank += DAMPING * share,
            }
        }
        cx.count("pagerank", "unsettled", ((rank - page.rank).abs() >= TOLERANCE).into());
        cx.emit(name, Serde(Page { rank, ..page }))
    }
}

/// Sorts by the negative of the rank, and turns it back for the output.
struct Ranking;

impl Mapper<f64, String> for Ranking {
    fn map(&mut self, record: Record, cx: &mut Context<f64, String>) -> Result<()> {
        cx.emit(-Serde::<Page>::from_bytes(record.value)?.0.rank, String::from_bytes(record.key)?)
    }
}

impl Reducer<f64, String, String, f64> for Ranking {
    fn reduce(
        &mut self,
        rank: &f64,
        names: &mut Values<f64, String>,
        cx: &mut Context<String, f64>,
    ) -> Result<()> {
        names.try_for_each(|name| cx.emit(name, -rank))
    }
}

fn program(settings: &Settings) -> Result<Box<dyn Program>> {
    let round = |is_first| Job::new(Spread { is_first }).reduce(Gather).output_format(OutputFormat::Binary);
    match settings.get(STEP) {
        Some("first") => round(true).build(settings),
        Some("next") => round(false).input_format(InputFormat::Binary).build(settings),
        _ => {
            Job::new(Ranking).input_format(InputFormat::Binary).total_order().reduce(Ranking).build(settings)
        }
    }
}

/// Keeps each round's pages in the directory `rounds`.
async fn drive(client: &Client, links: &str, rounds: &str, ranks: &str) -> Result<()> {
    let (jobs, binary) = (Jobs::new(client), Executable::Binary(std::env::current_exe()?));
    let step = |step: &str, input: &str, output: &str| {
        let mut job = jobs::Job::new(binary.clone(), [input], output);
        job.settings.set(STEP, step);
        job
    };
    let mut pages = links.to_owned();
    for round in 1..=MAX_ROUNDS {
        let next = format!("{rounds}/{round}");
        let report = jobs.run(&step(if round == 1 { "first" } else { "next" }, &pages, &next)).await?;
        pages = next;
        let unsettled = report.counters.get("pagerank", "unsettled");
        eprintln!("round {round}: {unsettled} ranks have not settled");
        if unsettled == 0 {
            break;
        }
    }
    jobs.run(&step("ranking", &pages, ranks)).await?;
    Ok(())
}

async fn rank() -> Result<()> {
    let [_, links, ranks] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: pagerank LINKS RANKS".into());
    };
    let client = Client::discover(None)?;
    let rounds =
        client.resolve(&format!("{}.rounds-{}", ranks.trim_end_matches('/'), std::process::id())).await?;
    let outcome = drive(&client, links, rounds.as_str(), ranks).await;
    let removed = client.remove_all(&rounds).await;
    client.close().await;
    outcome?;
    Ok(removed?)
}

fn main() -> ExitCode {
    if mapreduce::is_task() {
        return mapreduce::raw::serve(program);
    }
    let outcome =
        tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| runtime.block_on(rank()));
    outcome
        .inspect_err(|error| eprintln!("pagerank: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
