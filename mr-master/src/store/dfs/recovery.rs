//! Reading back what earlier masters have left.

use std::collections::BTreeSet;
use std::sync::Arc;

use client::{Listing, Storage, StoredFile};
use futures_util::TryStreamExt;
use proto::job::{JobId, JobSpec};
use proto::master::GetManyAttributes;
use proto::namespace::{Attributes, Entry};
use proto::{DfsPath, Error, Result, rpc};

use super::records::{self, ENDING, GENERATION, PART, SPEC, TICKET};
use super::{DfsStore, JobDir, homes};
use crate::history::{History, Summary};
use crate::store::{Recovered, Store, StoredJob, Ticket};

/// Paths in one request for attributes.
const PATHS_PER_CALL: usize = 1000;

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
            let read = async {
                let ticket: Ticket = records::require(&records, TICKET)?;
                if let Some(report) = records::get(&records, ENDING)? {
                    history.insert(&Summary { request: ticket.request, report }, None);
                    recovered.ended.insert(id, has_files);
                } else {
                    recovered.running.push(self.resume(ticket, &records).await?);
                }
                Ok(())
            };
            match read.await {
                // Its submission was cut short, or an administrator has removed a part of it.
                Err(error @ (Error::Damaged { .. } | Error::Path { .. })) => {
                    tracing::warn!(job = %id, %error, "discarding a job that cannot be read back");
                    self.forget(id).await?;
                }
                outcome => outcome?,
            }
        }
        history.flush();
        Ok(recovered)
    }

    async fn resume(&self, ticket: Ticket, records: &Attributes) -> Result<StoredJob> {
        let dir = self.dir(ticket.id)?;
        let generation = records::get(records, GENERATION)?.unwrap_or(0u32) + 1;
        self.batch(records::set(&dir.root, GENERATION, &generation)).await?;

        let markers = self.children(&dir.parts).await?.into_iter().map(|entry| entry.path).collect();
        let parts = self.attributes(markers).await?;
        let parts = parts.iter().map(|records| records::require(records, PART)).collect::<Result<_>>()?;
        let spec = self.read_spec(&dir).await?;
        let homes = homes::find(&self.client, &spec).await?;
        Ok(StoredJob { ticket: Arc::new(ticket), spec: Arc::new(spec), homes, generation, parts })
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
