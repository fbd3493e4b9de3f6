//! Drives a real master process with simulated chunkservers, and prints its memory, rates and latencies.
//!
//! `cargo run --release -p dfs-master --example scale -- [FILES] [CHUNKSERVERS]`

mod chunkservers;

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use proto::admin::{AwaitReady, Backup, GetOverview};
use proto::auth::Secret;
use proto::master::{Batch, OpenSession, Stat};
use proto::namespace::{Change, Content, Existing, Outcome, Properties};
use proto::rpc::{self, Leader, Listener};
use proto::{Address, DfsPath, Error, Host, IoContext, Result, Server, SessionId, durable};
use tokio::process::{Child, Command};

use self::chunkservers::Fleet;

/// Files in one batch, as a bulk `put` sends them.
const BATCH: u64 = 1000;
/// Clients that make the files.
const FILLERS: u64 = 4;
const FILES_IN_DIRECTORY: u64 = 1_000_000;
const CLIENTS: u64 = 16;
/// How long each rate is measured.
const SPAN: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [mode, dir, address] = &args[..]
        && mode == "serve"
    {
        let socket = std::net::TcpListener::bind(address).context(address)?;
        let config = dfs_master::Config { found: true, repair_after: Duration::ZERO, ..Default::default() };
        return dfs_master::serve(host(dir.as_ref(), address.parse()?)?, Listener::new(socket), config).await;
    }
    let number = |at: usize, default| {
        args.get(at).map_or(Ok(default), |text| text.parse().map_err(|error| Error::invalid(text, error)))
    };
    let (files, servers) = (number(0, 10_000_000_u64)?.next_multiple_of(BATCH), number(1, 1000)? as usize);

    let dir = tempfile::tempdir().context("a temporary directory")?;
    durable::replace(&dir.path().join("keys"), &rpc::encode(&Secret::generate()?))?;
    let free = std::net::TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
    let host = host(dir.path(), free.context("a loopback port")?.into())?;
    let master = host.master().expecting_an_answer().with_patience(Duration::from_secs(600));
    let ready = AwaitReady { masters: 1, chunkservers: servers };
    let mut process = start_master(&host)?;
    let fleet = Fleet::start(&host, servers);
    master.call(&ready).await?;

    let began = Instant::now();
    let fill = async |filler: u64| {
        let mut writer = Writer::new(&master, &fleet).await?;
        for first in (filler * BATCH..files).step_by((FILLERS * BATCH) as usize) {
            writer.create(first..first + BATCH).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..FILLERS).map(fill)).await?;
    println!("{files} files on {servers} simulated chunkservers, made in {:.1?}", began.elapsed());
    println!("memory: {} B a file", memory(&process)? / files);

    let stats = (0..CLIENTS).map(|_| time_stats(&master, files, tokio::time::sleep(SPAN)));
    let count: usize = try_join_all(stats).await?.iter().map(Vec::len).sum();
    println!("stat, {CLIENTS} clients: {:.0} a second", count as f64 / SPAN.as_secs_f64());
    let creates = (0..CLIENTS).map(async |client| {
        let (mut writer, began, mut count) = (Writer::new(&master, &fleet).await?, Instant::now(), 0);
        while began.elapsed() < SPAN {
            let number = files + count * CLIENTS + client;
            writer.create(number..number + 1).await?;
            count += 1;
        }
        Ok::<_, Error>(count)
    });
    let count: u64 = try_join_all(creates).await?.iter().sum();
    println!(
        "allocate and create, both synced, {CLIENTS} clients: {:.0} a second",
        count as f64 / SPAN.as_secs_f64()
    );

    show("at rest", time_stats(&master, files, tokio::time::sleep(SPAN)).await?);
    show(
        "while a snapshot is written",
        time_stats(&master, files, host.transport.download(&host.server.address, &Backup)).await?,
    );
    let lost = fleet.lose_rack();
    let repaired = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if fleet.copies() >= lost {
                break;
            }
        }
    };
    let began = Instant::now();
    show("while a rack is lost", time_stats(&master, files, repaired).await?);
    println!("{lost} lost replicas ordered again in {:.1?}", began.elapsed());

    process.kill().await.context("the master")?;
    let began = Instant::now();
    let process = start_master(&host)?;
    stat(&master, files - 1).await?;
    println!("after kill -9: serving in {:.1?}", began.elapsed());
    master.call(&AwaitReady { chunkservers: fleet.alive(), ..ready }).await?;
    println!(
        "all replicas reported in {:.1?}; memory: {} B a file",
        began.elapsed(),
        memory(&process)? / files
    );
    println!("{:?}", master.call(&GetOverview).await?.health);
    Ok(())
}

fn host(dir: &Path, address: Address) -> Result<Host> {
    let secret = rpc::decode(&std::fs::read(dir.join("keys")).context(dir.display())?)?;
    let server = Server { node: "m1".into(), rack: "r1".to_owned(), address: address.clone() };
    Host::new(server, dir.to_owned(), secret, vec![address])
}

fn start_master(host: &Host) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe().context("this program")?);
    command.arg("serve").arg(&host.dir).arg(host.server.address.as_str()).kill_on_drop(true);
    command.spawn().context("the master")
}

/// Resident bytes of the whole process.
fn memory(process: &Child) -> Result<u64> {
    let file = format!("/proc/{}/status", process.id().unwrap_or_default());
    let status = std::fs::read_to_string(&file).context(&file)?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    proto::units::parse_size(resident.unwrap_or_default().trim())
}

/// A name of 20 bytes. Names do not arrive in order.
fn path(number: u64) -> Result<DfsPath> {
    format!("/{}/{:020}", number / FILES_IN_DIRECTORY, number.wrapping_mul(0x9e37_79b9_7f4a_7c15)).parse()
}

async fn stat(master: &Leader, number: u64) -> Result<()> {
    master.call(&Stat(vec![path(number)?])).await?.into_iter().try_for_each(|status| status.map(drop))
}

/// Looks up random files, one at a time, for as long as `work` takes.
async fn time_stats(master: &Leader, files: u64, work: impl Future) -> Result<Vec<Duration>> {
    let (mut work, mut times) = (std::pin::pin!(work), Vec::new());
    loop {
        let began = Instant::now();
        tokio::select! {
            status = stat(master, fastrand::u64(..files)) => times.push(status.map(|_| began.elapsed())?),
            _ = &mut work => return Ok(times),
        }
    }
}

fn show(when: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| {
        times.get(times.len().saturating_sub(1) * percent / 100).copied().unwrap_or_default()
    };
    println!("stat {when}: median {:.2?}, p99 {:.2?}, longest {:.2?}", at(50), at(99), at(100));
}

struct Writer<'a> {
    master: &'a Leader,
    fleet: &'a Fleet,
    session: SessionId,
    sequence: u64,
}

impl<'a> Writer<'a> {
    async fn new(master: &'a Leader, fleet: &'a Fleet) -> Result<Self> {
        let (session, _) = master.call(&OpenSession { ttl: Duration::from_secs(600) }).await?;
        Ok(Self { master, fleet, session, sequence: 0 })
    }

    async fn send(&mut self, changes: Vec<Change>) -> Result<Vec<Outcome>> {
        let (session, sequence) = (self.session, self.sequence);
        self.sequence += 1;
        self.master.call(&Batch { session, sequence, oldest_pending: sequence, fence: None, changes }).await
    }

    async fn create(&mut self, numbers: std::ops::Range<u64>) -> Result<()> {
        let count = (numbers.end - numbers.start) as u32;
        let allocate = Change::Allocate { count, replication: 3, near: None, avoid: Vec::new() };
        let Some(Outcome::Allocated(chunks)) = self.send(vec![allocate]).await?.pop() else {
            return Err(Error::invalid("reply", "it allocates nothing"));
        };
        let create = |(number, chunk)| {
            let (content, properties) =
                (vec![Content::Written(self.fleet.write(&chunk))], Properties::default());
            Ok(Change::Create {
                path: path(number)?,
                content,
                properties,
                existing: Existing::Refuse,
                parents: true,
            })
        };
        let changes = numbers.zip(chunks).map(create).collect::<Result<_>>()?;
        self.send(changes).await.map(drop)
    }
}
