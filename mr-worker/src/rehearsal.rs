//! A worker with no master, which runs one task of a cluster's job on this machine: `dfs job replay`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use client::Client;
use proto::auth::{Claims, Rank, Secret};
use proto::job::{AttemptId, JobId, TaskId};
use proto::task::{Assignment, Failure, JobContext};
use proto::worker::{Event, Order, ReadLog, Source, SourceChange};
use proto::{Host, Result, units};

use crate::worker::Worker;
use crate::{Config, shuffle};

/// The name of the node, and of the user who reads its logs.
const NAME: &str = "replay";

/// Tasks read their input from the cluster, with the rights of its client.
pub struct Rehearsal {
    worker: Arc<Worker>,
    client: Client,
    viewer: Claims,
}

impl Rehearsal {
    /// Works in `dir`, until [`finish`](Self::finish).
    pub fn start(job: JobId, client: Client, dir: PathBuf) -> Result<Self> {
        let (host, listener) = Host::on_loopback(NAME, dir.clone(), Secret::generate()?, Vec::new())?;
        let viewer = Claims { job: Some(job.to_string()), ..Claims::new(NAME, Rank::Admin, units::now()) };
        let mut worker =
            Worker::new(host.clone(), Config::default(), Some(client.clone()), dir.join("kept"))?;
        worker.shuffle_token = Some(host.secret.issue(&viewer));
        let worker = Arc::new(worker);
        let routes = host.routes(worker.clone()).download(shuffle::fetch);
        tokio::spawn(async move { listener.serve(routes, &host.shutdown).await });
        Ok(Self { worker, client, viewer })
    }

    /// Runs `maps`, whose output a reduce needs, and then `task`. What that prints goes to `log` as it comes.
    /// A failure comes with the task that had it, which may be one of the maps.
    pub async fn run(
        &self,
        context: JobContext,
        maps: &[Assignment],
        task: &Assignment,
        log: &mut dyn Write,
    ) -> Result<(), (TaskId, Failure)> {
        let (job, token) = (context.id, self.client.transport().token().clone());
        self.worker.carry_out(Order::StartJob { context: Box::new(context), token });
        let outcome = async {
            self.run_maps(maps).await?;
            let source =
                Source { id: self.worker.info.incarnation, address: self.worker.info.address.clone() };
            self.worker.carry_out(Order::Sources { job, changes: vec![SourceChange::Added(source)] });
            self.launch(task);
            self.copy_log(task.attempt, log).await;
            self.next_result().await.map(drop)
        };
        let outcome = outcome.await;
        self.worker.end_all_jobs().await;
        self.worker.ledger.take_news();
        outcome
    }

    /// Stops whatever still runs.
    pub async fn finish(self) {
        self.worker.host.shutdown.cancel();
        self.worker.end_all_jobs().await;
    }

    async fn run_maps(&self, maps: &[Assignment]) -> Result<(), (TaskId, Failure)> {
        for map in maps {
            self.launch(map);
            self.worker.carry_out(Order::Serve(self.next_result().await?));
        }
        Ok(())
    }

    fn launch(&self, task: &Assignment) {
        let mut task = task.clone();
        task.split.iter_mut().for_each(|split| split.cache_key = None);
        self.worker.carry_out(Order::Launch(task));
    }

    async fn copy_log(&self, attempt: AttemptId, to: &mut dyn Write) {
        let mut offset = 0;
        while let Ok(piece) =
            self.worker.logs.read(&self.viewer, ReadLog { attempt, offset, wait: true }).await
        {
            if to.write_all(&piece.bytes).is_err() || piece.complete {
                return;
            }
            offset = piece.next_offset;
        }
    }

    /// Of the one attempt that runs.
    async fn next_result(&self) -> Result<AttemptId, (TaskId, Failure)> {
        loop {
            self.worker.ledger.until_urgent_news().await;
            for event in self.worker.ledger.take_news() {
                if let Event::Finished(finished) = event {
                    let attempt = finished.attempt;
                    return finished.outcome.map(|_| attempt).map_err(|failure| (attempt.task, failure));
                }
            }
        }
    }
}
