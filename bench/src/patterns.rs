//! Ways of using Quern's client that differ from whole-file reads and writes. Each checks what it did.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use client::{Client, DfsPath};
use futures_util::future::try_join_all;
use proto::master::MAX_CHANGES;
use proto::namespace::{Change, Existing, Properties};

use crate::Result;

const READ_BYTES: usize = 4096;
const RECORD: &[u8] = &[b'\n'; 100];

#[derive(clap::Args)]
pub struct Run {
    path: DfsPath,
    /// Operations by each client.
    #[arg(long)]
    count: u64,
    #[arg(long, default_value_t = 1)]
    clients: u64,
    #[command(subcommand)]
    pattern: Pattern,
}

#[derive(clap::Subcommand)]
enum Pattern {
    /// Reads 4 KB at random offsets of a file, and compares them with a local copy.
    RandomReads { copy: PathBuf },
    /// Appends records of 100 bytes to a new file, each client waiting for each record's sync.
    Records,
    /// Fills a directory with empty files.
    Entries,
}

impl Run {
    #[tokio::main]
    pub async fn time(&self) -> Result<Duration> {
        let client = Client::discover(None)?;
        let start = Instant::now();
        match &self.pattern {
            Pattern::RandomReads { copy } => self.random_reads(&client, &std::fs::File::open(copy)?).await?,
            Pattern::Records => self.records(&client).await?,
            Pattern::Entries => self.entries(&client).await?,
        }
        let elapsed = start.elapsed();
        client.close().await;
        Ok(elapsed)
    }

    async fn random_reads(&self, client: &Client, copy: &std::fs::File) -> Result<()> {
        let reader = &client.reader(client.entry(&self.path).await?.extents);
        let work = async |seed| {
            let (mut rng, mut expected) = (fastrand::Rng::with_seed(seed), [0; READ_BYTES]);
            for _ in 0..self.count {
                let offset = rng.u64(..reader.len() - READ_BYTES as u64);
                copy.read_exact_at(&mut expected, offset)?;
                if reader.read_range(offset..offset + READ_BYTES as u64).await? != expected[..] {
                    return Err(format!("wrong bytes at offset {offset}").into());
                }
            }
            Ok(())
        };
        try_join_all((0..self.clients).map(work)).await.map(drop)
    }

    async fn records(&self, client: &Client) -> Result<()> {
        client.apply(empty_file(self.path.clone())).await?;
        let work = async |_| {
            let mut appender = client.append_records(&self.path).await?;
            for _ in 0..self.count {
                appender.append(RECORD).await?;
                appender.flush().await?;
            }
            Result::Ok(())
        };
        try_join_all((0..self.clients).map(work)).await?;
        let whole = client.stat(&self.path).await?.length == self.clients * self.count * RECORD.len() as u64;
        if whole { Ok(()) } else { Err("records were lost or repeated".into()) }
    }

    async fn entries(&self, client: &Client) -> Result<()> {
        for first in (0..self.count).step_by(MAX_CHANGES) {
            let numbers = (first..self.count).take(MAX_CHANGES);
            let changes = numbers.map(|number| self.path.join(&format!("entry-{number}")).map(empty_file));
            client.batch(None, changes.collect::<proto::Result<_>>()?).await?;
        }
        Ok(())
    }
}

fn empty_file(path: DfsPath) -> Change {
    let (properties, existing) = (Properties::default(), Existing::Refuse);
    Change::Create { path, content: Vec::new(), properties, existing, parents: true }
}
