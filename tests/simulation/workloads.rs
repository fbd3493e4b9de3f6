//! What the clients do, through the production client library.
//!
//! A client may be killed at any `await`. So each notes in the model what may become true before it asks for it, and
//! what must be true once it has its answer.

use std::time::Duration;

use bytes::Bytes;
use client::Client;
use client::data::RecordAppender;
use proto::chunk::SMALL_CHUNK;
use proto::namespace::{Change, Content, Existing, Properties, Quota};
use proto::{DfsPath, Error, Result};
use tokio::time::timeout;

use crate::network::{MAX_DELAY, Machine, Process};
use crate::world::Sim;

pub const APPENDED: &str = "/appended";
pub const RECORDS: &str = "/records";
pub const CLIENTS: usize = WORKLOADS.len();
const WORKLOADS: [Workload; 6] = [
    Workload::Replace,
    Workload::Replace,
    Workload::Append,
    Workload::Produce,
    Workload::Produce,
    Workload::Read,
];
const FILES_PER_CLIENT: usize = 3;
/// Short enough that a partition can outlast it.
const SESSION_TTL: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    /// Puts, copies and removes files of its own.
    Replace,
    /// Is the only writer of [`APPENDED`].
    Append,
    /// Is one of the writers of [`RECORDS`].
    Produce,
    Read,
}

pub async fn start(sim: &Sim) {
    let client = connect(sim, &Process::new(Machine::Client(0)));
    for path in [APPENDED, RECORDS] {
        client.create_if_missing(&path.parse().unwrap(), None).await.unwrap();
    }
    // Under a quota, writers reserve room for each segment. This one refuses nothing.
    if sim.one_in(2) {
        let quota = Quota { names: None, bytes: Some(1 << 40) };
        client.apply(Change::SetQuota { path: DfsPath::root(), quota }).await.unwrap();
    }
    client.close().await;
    for at in 0..CLIENTS {
        tokio::spawn(keep_running(sim.clone(), at));
    }
}

fn connect(sim: &Sim, process: &Process) -> Client {
    let host = process.host(sim, "client".to_owned(), "0".to_owned());
    Client::from_host(&host).unwrap().with_session_ttl(SESSION_TTL)
}

/// Starts a client's program again whenever it fails or is killed, until it has succeeded after the last fault.
async fn keep_running(sim: Sim, at: usize) {
    loop {
        let process = Process::new(Machine::Client(at));
        let client = connect(&sim, &process);
        let lifetime = if sim.is_stormy() { sim.pick(1000..40_000) } else { 60_000 };
        let outcome = timeout(Duration::from_millis(lifetime as u64), work(&sim, &client, at)).await;
        process.kill();
        match outcome {
            Ok(Ok(())) => return sim.world().model.finished += 1,
            Ok(Err(error)) => sim.world().model.last_error = Some(error),
            Err(_killed) => {}
        }
        // The model has no room for a change that overtakes the next.
        sim.idle(if WORKLOADS[at] == Workload::Replace {
            MAX_DELAY + 100..MAX_DELAY + 200
        } else {
            100..1000
        })
        .await;
    }
}

async fn work(sim: &Sim, client: &Client, at: usize) -> Result<()> {
    let mut producer = None;
    loop {
        let is_last = !sim.is_stormy();
        match WORKLOADS[at] {
            Workload::Replace => replace(sim, client, at).await?,
            Workload::Append => append(sim, client).await?,
            Workload::Produce => {
                let producer = match &mut producer {
                    Some(producer) => producer,
                    None => producer.insert(client.append_records(&RECORDS.parse()?).await?),
                };
                produce(sim, producer).await?;
            }
            Workload::Read => read(sim, client).await?,
        }
        if is_last {
            return Ok(());
        }
        // A holder of records lets go after a second's quiet, and only one that holds on can be out of date.
        sim.idle(if WORKLOADS[at] == Workload::Produce { 0..1200 } else { 0..2000 }).await;
    }
}

/// Mostly a few bytes, and at times enough for a large chunk, or for several chunks.
fn draw_bytes(sim: &Sim) -> Bytes {
    let chunk_size = sim.chunk_size as usize;
    let lengths = match sim.one_in(4) {
        true if sim.chunk_size > SMALL_CHUNK => SMALL_CHUNK as usize..3 * chunk_size / 2,
        true => 0..4 * chunk_size,
        false => 0..200,
    };
    let mut bytes = vec![0; sim.pick(lengths)];
    sim.world().random.fill(&mut bytes);
    bytes.into()
}

fn file_of(client: usize, number: usize) -> Result<DfsPath> {
    format!("/{client}-{}", number % FILES_PER_CLIENT).parse()
}

async fn replace(sim: &Sim, client: &Client, at: usize) -> Result<()> {
    let number = sim.pick(0..FILES_PER_CLIENT);
    let (file, other) = (file_of(at, number)?, file_of(at, number + 1)?);
    let (path, before) = (file.clone(), sim.world().model.possible(&file));
    let (change, after) = match sim.pick(0..8) {
        0 => {
            (Change::Remove { path, recursive: false, to_trash: sim.one_in(2), missing_ok: true }, vec![None])
        }
        1 => {
            let (copied, existing) = (sim.world().model.possible(&other), Existing::Replace);
            (Change::Copy { from: other, to: path, existing, preserve: false, read_only: false }, copied)
        }
        2 => {
            let properties = Properties { replication: Some(sim.pick(2..5) as u8), ..Properties::default() };
            (Change::Set { path, properties }, before.clone())
        }
        _ => {
            let (bytes, mut writer) = (draw_bytes(sim), client.writer_for(&path, None));
            writer.write(bytes.clone()).await?;
            let content = writer.finish().await?.into_iter().map(Content::Written).collect();
            sim.world().model.ever_put.push(bytes.clone());
            let (properties, existing) = (Properties::default(), Existing::Replace);
            (Change::Create { path, content, properties, existing, parents: false }, vec![Some(bytes)])
        }
    };
    sim.world().model.files.insert(file.clone(), [&before[..], &after].concat());
    let now = match client.apply(change).await {
        Ok(()) => after,
        Err(error) if error.is_transient() || error == Error::SessionExpired => return Err(error),
        Err(_refused) => before,
    };
    sim.world().model.files.insert(file, now);
    Ok(())
}

async fn append(sim: &Sim, client: &Client) -> Result<()> {
    let path = APPENDED.parse()?;
    let mut writer = client.append(&path).await?;
    // No earlier writer can commit any more, so what it left is now known.
    let length = client.stat(&path).await?.length as usize;
    sim.world().model.appended.settle_at(length);
    for _ in 0..sim.pick(1..4) {
        let bytes = if sim.one_in(2) { draw_bytes(sim) } else { Bytes::from_static(b"a line\n") };
        sim.world().model.appended.sent.extend_from_slice(&bytes);
        writer.write(bytes).await?;
        writer.flush().await?;
        sim.world().model.appended.acknowledge();
        sim.idle(0..600).await;
    }
    writer.finish().await.map(drop)
}

async fn produce(sim: &Sim, producer: &mut RecordAppender) -> Result<()> {
    let mut numbers = Vec::new();
    for _ in 0..sim.pick(1..4) {
        let padding = sim.pick(0..if sim.one_in(12) { sim.chunk_size as usize / 2 } else { 10 });
        let number = sim.world().model.records.len();
        let record = Bytes::from(format!("{number} {}\n", "-".repeat(padding)));
        sim.world().model.records.push(record.clone());
        producer.append(&record).await?;
        numbers.push(number);
    }
    producer.flush().await?;
    sim.world().model.flushes.push(numbers);
    Ok(())
}

async fn read(sim: &Sim, client: &Client) -> Result<()> {
    let acknowledged = sim.world().model.appended.acknowledged;
    let file = client.open(&APPENDED.parse()?).await?;
    let length = file.len() as usize;
    assert!(
        length >= acknowledged,
        "reads are right: {length} bytes of {acknowledged} that were acknowledged"
    );
    let start = sim.pick(0..length + 1);
    let end = length.min(start + sim.pick(0..100_000));
    let bytes = file.read_range(start as u64..end as u64).await?;
    let is_right = sim.world().model.appended.sent.get(start..end) == Some(&bytes);
    assert!(is_right, "reads are right: {APPENDED} from {start} to {end}");

    let path = file_of(sim.pick(0..2), sim.pick(0..FILES_PER_CLIENT))?;
    let Some(file) = client::if_present(client.open(&path).await)? else { return Ok(()) };
    let bytes = file.read_range(0..file.len()).await?;
    let is_right = sim.world().model.ever_put.contains(&bytes);
    assert!(is_right, "reads are right: {path}");
    Ok(())
}
