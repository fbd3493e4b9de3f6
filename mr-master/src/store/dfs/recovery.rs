//! Reading back what earlier masters have left.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use client::{Listing, Storage, StoredFile};
use futures_util::TryStreamExt;
use proto::admin::GetOverview;
use proto::job::{JobFailure, JobId, JobReport, JobSpec, JobState};
use proto::master::GetManyAttributes;
use proto::namespace::{Attributes, Entry};
use proto::{DfsPath, Error, Result, rpc, units};

use super::records::{self, ENDING, GENERATION, PART, SPEC, TICKET};
use super::{DfsStore, JobDir, homes};
use crate::history::{History, Summary};
use crate::store::{Recovered, Store, StoredJob, Ticket, ends_term};

/// Paths in one request for attributes.
const PATHS_PER_CALL: usize = 1000;
/// How long a takeover waits for absent chunkservers, when they have a job's only specification.
const REBOOT: Duration = Duration::from_secs(5 * 60);

/// What a job's directory turns out to hold.
enum Found {
    Running(StoredJob),
    Ended(Box<Summary>),
    Nothing,
}

impl DfsStore {
    /// Finds the running jobs, and brings `history` into line with the ended ones.
    pub async fn recover(&self, history: &History) -> Result<Recovered> {
        let mut recovered = Recovered::default();
        let mut stale: BTreeSet<JobId> = history.ids().into_iter().collect();
        let mut unknown = Vec::new();
        for Entry { path, status, .. } in self.children(&self.jobs).await? {
            let Ok(id) = path.name().parse::<JobId>() else { continue };
            if stale.remove(&id) && history.report(id).is_ok() {
                recovered.ended.insert(id, status.children > 0);
            } else {
                unknown.push((id, path, status.children > 0));
            }
        }
        stale.into_iter().for_each(|id| history.remove(id));

        let records = self.attributes(unknown.iter().map(|(_, path, _)| path.clone()).collect()).await?;
        for ((id, _, has_files), records) in unknown.into_iter().zip(records) {
            match self.take_over(id, &records).await? {
                Found::Running(job) => recovered.running.push(job),
                Found::Ended(summary) => {
                    history.insert(&summary, None);
                    recovered.ended.insert(id, has_files);
                }
                Found::Nothing => self.forget(id).await?,
            }
        }
        history.flush();
        Ok(recovered)
    }

    /// Fails only for a cause that would stop any other job too.
    async fn take_over(&self, id: JobId, records: &Attributes) -> Result<Found> {
        let Ok(ticket) = records::require::<Ticket>(records, TICKET).map(Arc::new) else {
            tracing::warn!(job = %id, "discarding a job whose submission was cut short");
            return Ok(Found::Nothing);
        };
        let report = match records::get(records, ENDING) {
            Ok(Some(report)) => report,
            Ok(None) => match self.resume(ticket.clone(), records).await {
                Ok(job) => return Ok(Found::Running(job)),
                Err(error) if ends_term(&error) => return Err(error),
                Err(Error::Unreadable { .. }) if self.expects_a_chunkserver().await? => {
                    return Err(Error::Busy { reason: format!("{id} waits for a chunkserver to return") });
                }
                Err(error) => self.give_up(&ticket, &error).await?,
            },
            Err(error) => self.give_up(&ticket, &error).await?,
        };
        Ok(Found::Ended(Box::new(Summary { request: ticket.request, report })))
    }

    async fn expects_a_chunkserver(&self) -> Result<bool> {
        let servers = self.client.master().call(&GetOverview).await?.chunkservers;
        Ok(servers.iter().any(|server| !server.alive && server.silent_for < REBOOT))
    }

    /// Fails a job of which only the ticket is known.
    async fn give_up(&self, ticket: &Ticket, cause: &Error) -> Result<JobReport> {
        tracing::warn!(job = %ticket.id, %cause, "failing a job that cannot be read back");
        let message = format!("a new mr-master could not read the job back: {cause}");
        let (name, priority, input_bytes, maps, reduces, attempts, counters, skipped_records) =
            Default::default();
        let report = JobReport {
            id: ticket.id,
            user: ticket.claims.user.clone(),
            state: JobState::Failed,
            submitted_ms: ticket.submitted,
            seconds: units::now().saturating_sub(ticket.submitted) as f64 / 1000.0,
            output: ticket.target.as_ref().map(DfsPath::to_string).unwrap_or_default(),
            waiting_for: None,
            failure: Some(JobFailure { message, attempt: None }),
            name,
            priority,
            input_bytes,
            maps,
            reduces,
            attempts,
            counters,
            skipped_records,
        };
        self.batch(self.end(&self.dir(ticket.id)?, ticket, &report)).await?;
        Ok(report)
    }

    async fn resume(&self, ticket: Arc<Ticket>, records: &Attributes) -> Result<StoredJob> {
        let dir = self.dir(ticket.id)?;
        let generation = records::get(records, GENERATION)?.unwrap_or(0u32) + 1;
        self.batch(records::set(&dir.root, GENERATION, &generation)).await?;

        let markers = self.children(&dir.parts).await?.into_iter().map(|entry| entry.path).collect();
        let parts = self.attributes(markers).await?;
        let parts = parts.iter().map(|records| records::require(records, PART)).collect::<Result<_>>()?;
        let spec = self.read_spec(&dir).await?;
        let homes = homes::find(&self.client, &spec).await?;
        Ok(StoredJob { ticket, spec: Arc::new(spec), homes, generation, parts })
    }

    pub(super) async fn read_spec(&self, dir: &JobDir) -> Result<JobSpec> {
        if let Some(spec) = records::get(&self.client.attributes(&dir.spec).await?, SPEC)? {
            return Ok(spec);
        }
        let file = StoredFile::from(self.client.entry(&dir.spec).await?);
        let pieces: Vec<_> = Storage::read(&self.client, &file, 0..file.length).try_collect().await?;
        rpc::decode(&pieces.concat()).map_err(|error| Error::damaged(&dir.spec, error))
    }

    pub(super) async fn children(&self, dir: &DfsPath) -> Result<Vec<Entry>> {
        self.client.list(dir, Listing::CHILDREN).try_collect().await
    }

    /// Empty for a path that does not exist.
    pub(super) async fn attributes(&self, paths: Vec<DfsPath>) -> Result<Vec<Attributes>> {
        let mut all = Vec::with_capacity(paths.len());
        for paths in paths.chunks(PATHS_PER_CALL) {
            let found = self.client.master().call(&GetManyAttributes(paths.to_vec())).await?;
            all.extend(found.into_iter().map(Option::unwrap_or_default));
        }
        Ok(all)
    }
}
