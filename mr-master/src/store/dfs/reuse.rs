//! `--incremental` for map-only jobs, whose map output is in the DFS and not on workers.
//!
//! Each committed part is also kept, sharing its chunks, under `/.quern/cache/<user>/<key>/`. A later job
//! starts with those of its parts already committed. Losing an entry costs only the time to make it again.
//!
//! The files are pins, so they count against a quota only once the output has gone, and then go when room is short.

use proto::job::{AttemptId, ContentHash, JobSpec, TaskId};
use proto::namespace::{Change, Existing, PIN, Properties};
use proto::task::{TaskStats, staged_name};
use proto::units::{self, GIB, Millis};
use proto::{DfsPath, Error, Result};

use super::records::{self, PART};
use super::{DfsStore, JobDir, as_submitter, charge, expendable, mark, mode};
use crate::scheduler::{Commit, Part};
use crate::store::{Ticket, make_dir, remove};

/// Bytes, before replication, and entries that one user's cache may hold.
const MAX_BYTES: u64 = 100 * GIB;
const MAX_ENTRIES: usize = 200_000;
/// An entry that is not used for this long goes. It outlasts a weekly job's interval.
const UNUSED_FOR: Millis = 8 * 24 * 3600 * 1000;
/// Changes in one batch, past which it takes no further entry.
const BATCH_SIZE: usize = 2000;

impl DfsStore {
    fn entry(&self, ticket: &Ticket, key: &ContentHash) -> Result<DfsPath> {
        let user = blake3::hash(ticket.claims.user.as_bytes());
        self.cache.join(&format!("{user}/{}", blake3::Hash::from(*key)))
    }

    /// Copies winners' files into the cache. They must still be in staging.
    pub(super) fn keep(
        &self,
        dir: &JobDir,
        ticket: &Ticket,
        spec: &JobSpec,
        commits: &[Commit],
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for Commit { part, .. } in commits.iter().filter(|_| spec.code.reduces == 0) {
            let Some(key) = &spec.splits[part.attempt.id.task.index as usize].cache_key else { continue };
            let entry = self.entry(ticket, key)?;
            changes.extend([remove(&entry), make_dir(&entry, mode(0o700))]);
            for n in 0..part.success.files.len() {
                let staged = dir.work.staging.join(&staged_name(part.attempt.id, n))?;
                let (path, properties) = (
                    entry.join(&n.to_string())?,
                    Properties { replication: Some(PIN), ..Properties::default() },
                );
                changes.extend([copy(staged, path.clone()), Change::Set { path, properties }]);
            }
            changes.extend([charge(&entry, ticket)?, expendable(&entry, ticket)]);
            changes.extend(records::set(&entry, PART, part));
        }
        Ok(changes)
    }

    /// Commits what the cache has of a new job, and returns those parts.
    pub(super) async fn reuse(&self, dir: &JobDir, ticket: &Ticket, spec: &JobSpec) -> Result<Vec<Part>> {
        let splits = (0..).zip(&spec.splits).filter(|_| spec.code.reduces == 0);
        let keyed = splits.filter_map(|(index, split)| Some((index, split.cache_key.as_ref()?)));
        let entries = keyed.clone().map(|(_, key)| self.entry(ticket, key)).collect::<Result<Vec<_>>>()?;
        let found =
            self.attributes(entries.clone()).await?.into_iter().map(|found| records::get(&found, PART));
        let mut hits = (keyed.zip(entries).zip(found))
            .filter_map(|(((index, _), entry), part)| Some((entry, renumber(part.ok()??, ticket, index))))
            .collect::<Vec<_>>()
            .into_iter()
            .peekable();

        let mut reused = Vec::new();
        while hits.peek().is_some() {
            let (mut changes, mut parts) = (Vec::new(), Vec::new());
            while changes.len() < BATCH_SIZE
                && let Some((entry, part)) = hits.next()
            {
                changes.extend(take(dir, ticket, spec, entry, &part)?);
                parts.push(part);
            }
            match self.batch(changes).await {
                Ok(()) => reused.append(&mut parts),
                // An entry went meanwhile, or there is no room for it yet, so these maps run.
                Err(Error::Path { .. } | Error::OverQuota(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(reused)
    }

    /// Brings each user's cache within its limits, least recently used first.
    pub(super) async fn trim_cache(&self, now: Millis) -> Result<()> {
        for user in self.children(&self.cache).await? {
            let mut entries = self.children(&user.path).await?;
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.status.modified));
            let fresh = entries.partition_point(|entry| entry.status.modified + UNUSED_FOR > now);
            let mut wanted = fresh.min(MAX_ENTRIES);
            loop {
                for doomed in entries.split_off(wanted).chunks(BATCH_SIZE) {
                    self.batch(doomed.iter().map(|entry| remove(&entry.path)).collect()).await?;
                }
                if wanted == 0 || self.client.summarize(&user.path).await?.bytes <= MAX_BYTES {
                    break;
                }
                wanted = wanted * 7 / 8;
            }
        }
        Ok(())
    }
}

/// Makes a cached part that of another job's map. The names of its parts carry the map's number.
fn renumber(mut part: Part, ticket: &Ticket, index: u32) -> Part {
    let old = format!("part-{:05}", part.attempt.id.task.index);
    for name in &mut part.success.files {
        let (directory, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
        if let Some(extension) =
            file.strip_prefix(&old).filter(|rest| rest.is_empty() || rest.starts_with('.'))
        {
            *name = format!("{directory}part-{index:05}{extension}");
        }
    }
    part.success.reused = true;
    part.attempt.id = AttemptId { job: ticket.id, task: TaskId::map(index), number: 0 };
    (part.attempt.started_ms, part.attempt.ended_ms, part.attempt.backup) = (0, Some(0), false);
    part.attempt.stats = Some(TaskStats::default());
    part
}

/// Stages an entry's files, commits them as a task's would be, and notes that the entry was used.
fn take(dir: &JobDir, ticket: &Ticket, spec: &JobSpec, entry: DfsPath, part: &Part) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for n in 0..part.success.files.len() {
        changes.push(copy(
            entry.join(&n.to_string())?,
            dir.work.staging.join(&staged_name(part.attempt.id, n))?,
        ));
    }
    changes.extend(as_submitter(
        ticket,
        spec,
        dir.work.commit(&[Commit { part: part.clone(), replaces: Vec::new() }])?,
    )?);
    changes.extend(mark(dir, part)?);
    let properties = Properties { modified: Some(units::now()), ..Properties::default() };
    changes.push(Change::Set { path: entry, properties });
    Ok(changes)
}

fn copy(from: DfsPath, to: DfsPath) -> Change {
    Change::Copy { from, to, existing: Existing::Refuse, preserve: true, read_only: false }
}
