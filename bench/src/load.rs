//! Many clients doing small operations, each one at a time: on Quern, on an HTTP server or on a mounted folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use client::{Client, DfsPath};
use http_body_util::{BodyExt, Full};
use hyper::{Method, Request};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use proto::namespace::{Change, Content, Existing, Properties};
use tokio::task::JoinSet;

use crate::Result;

const CONTENTS: &[u8] = &[b'q'; 4096];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Operation {
    /// Write a 4 KB file and wait until it is synced.
    Create,
    Read,
    Stat,
}

#[derive(Clone, clap::Args)]
pub struct Load {
    operation: Operation,
    directory: String,
    /// Operations in all.
    #[arg(long)]
    count: usize,
    /// Files in the directory, which the operations go round.
    #[arg(long)]
    files: usize,
    #[arg(long)]
    clients: usize,
    /// Use this HTTP server and not Quern. `{}` stands for a file's path.
    #[arg(long)]
    url: Option<String>,
    /// Use this folder and not Quern.
    #[arg(long)]
    mount: Option<PathBuf>,
}

#[derive(Clone)]
enum Target {
    Quern(Client),
    Http(HttpClient<HttpConnector, Full<Bytes>>, String),
}

impl Load {
    /// Returns how long the operations took.
    pub fn run(&self) -> Result<Duration> {
        match &self.mount {
            Some(mount) => self.on_threads(mount),
            None => tokio::runtime::Runtime::new()?.block_on(self.on_tasks()),
        }
    }

    fn paths_of(&self, client: usize) -> impl Iterator<Item = String> {
        (client..self.count)
            .step_by(self.clients)
            .map(|number| format!("{}/{}", self.directory, number % self.files))
    }

    fn on_threads(&self, mount: &Path) -> Result<Duration> {
        fs::create_dir_all(mount.join(&self.directory))?;
        let work =
            |client| self.paths_of(client).try_for_each(|path| on_file(self.operation, &mount.join(path)));
        let start = Instant::now();
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.clients).map(|client| scope.spawn(move || work(client))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a client panicked")?)
        })?;
        Ok(start.elapsed())
    }

    async fn on_tasks(&self) -> Result<Duration> {
        let target = match &self.url {
            Some(url) => {
                let mut connector = HttpConnector::new();
                connector.set_nodelay(true);
                Target::Http(HttpClient::builder(TokioExecutor::new()).build(connector), url.clone())
            }
            None => Target::Quern(Client::discover(None)?),
        };
        let start = Instant::now();
        let mut clients = JoinSet::new();
        for client in 0..self.clients {
            let (load, target) = (self.clone(), target.clone());
            clients.spawn(async move {
                for path in load.paths_of(client) {
                    target.perform(load.operation, &path).await?;
                }
                Result::Ok(())
            });
        }
        clients.join_all().await.into_iter().collect::<Result<()>>()?;
        let elapsed = start.elapsed();
        if let Target::Quern(client) = target {
            client.close().await;
        }
        Ok(elapsed)
    }
}

impl Target {
    async fn perform(&self, operation: Operation, path: &str) -> Result<()> {
        match self {
            Self::Quern(client) => on_quern(client, operation, DfsPath::root().join(path)?).await,
            Self::Http(http, url) => {
                let (method, body) = match operation {
                    Operation::Create => (Method::PUT, Full::from(CONTENTS)),
                    _ => (Method::GET, Full::default()),
                };
                let response = http
                    .request(Request::builder().method(method).uri(url.replace("{}", path)).body(body)?)
                    .await?;
                let status = response.status();
                let answer = response.into_body().collect().await?.to_bytes();
                if !status.is_success() {
                    return Err(format!("{path}: {status}: {}", answer.escape_ascii()).into());
                }
                if operation == Operation::Read { check(&answer) } else { Ok(()) }
            }
        }
    }
}

pub async fn create(client: &Client, path: DfsPath) -> Result<()> {
    let mut writer = client.writer(None);
    writer.write(Bytes::from_static(CONTENTS)).await?;
    let content = writer.finish().await?.into_iter().map(Content::Written).collect();
    let (properties, existing) = (Properties::default(), Existing::Refuse);
    Ok(client.apply(Change::Create { path, content, properties, existing, parents: true }).await?)
}

async fn on_quern(client: &Client, operation: Operation, path: DfsPath) -> Result<()> {
    match operation {
        Operation::Create => create(client, path).await,
        Operation::Read => {
            let reader = client.reader(client.entry(&path).await?.extents);
            check(&reader.read_range(0..reader.len()).await?)
        }
        Operation::Stat => Ok(client.stat(&path).await.map(drop)?),
    }
}

fn on_file(operation: Operation, path: &Path) -> Result<()> {
    match operation {
        Operation::Create => {
            let mut file = File::create_new(path)?;
            file.write_all(CONTENTS)?;
            Ok(file.sync_all()?)
        }
        Operation::Read => check(&fs::read(path)?),
        Operation::Stat => Ok(fs::metadata(path).map(drop)?),
    }
}

fn check(read: &[u8]) -> Result<()> {
    if read == CONTENTS { Ok(()) } else { Err("a file was read back wrong".into()) }
}
