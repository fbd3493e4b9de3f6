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
    /// The most operations in all.
    #[arg(long)]
    count: usize,
    /// The longest to go on for.
    #[arg(long)]
    seconds: u64,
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
    /// Returns the operations done a second.
    pub fn run(&self) -> Result<f64> {
        match &self.mount {
            Some(mount) => self.on_threads(mount),
            None => tokio::runtime::Runtime::new()?.block_on(self.on_tasks()),
        }
    }

    fn paths_of(&self, client: usize) -> impl Iterator<Item = String> {
        let end = Instant::now() + Duration::from_secs(self.seconds);
        (client..self.count)
            .step_by(self.clients)
            .take_while(move |_| Instant::now() < end)
            .map(|number| format!("{}/{}", self.directory, number % self.files))
    }

    fn on_threads(&self, mount: &Path) -> Result<f64> {
        fs::create_dir_all(mount.join(&self.directory))?;
        let step = |done: usize, path| on_file(self.operation, &mount.join(path)).map(|()| done + 1);
        let work = |client| self.paths_of(client).try_fold(0, step);
        let start = Instant::now();
        let done: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.clients).map(|client| scope.spawn(move || work(client))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| "a client panicked")?)
                .sum::<Result<_>>()
        })?;
        Ok(done as f64 / start.elapsed().as_secs_f64())
    }

    async fn on_tasks(&self) -> Result<f64> {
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
                let mut done = 0;
                for path in load.paths_of(client) {
                    target.perform(load.operation, &path).await?;
                    done += 1;
                }
                Result::Ok(done)
            });
        }
        let done = clients.join_all().await.into_iter().sum::<Result<usize>>()?;
        let rate = done as f64 / start.elapsed().as_secs_f64();
        if let Target::Quern(client) = target {
            client.close().await;
        }
        Ok(rate)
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
