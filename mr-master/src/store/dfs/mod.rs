//! Jobs in the DFS. Each change is one batch, conditional on the master's lease.
//!
//! ```text
//! /.quern/jobs/<id>/     records: the ticket, the generation and, at last, the ending
//!     spec               the specification: as a record if it is small, else as the file's contents
//!     parts/<task>       a record for each committed task; the job's token ends with this directory
//!     work/              the submitter's: the pinned input, staging, and the output so far
//! ```
//!
//! Only `work` belongs to the submitter, and all changes inside it and at the output path are made with the
//! submitter's rights. An ended job leaves the bare directory, from which the history can be rebuilt.
//!
//! All of a job's bytes count against the quotas over its output, or over the submitter's home if it has none.

mod homes;
mod provenance;
mod records;
mod recovery;
mod reuse;

use std::sync::Arc;

use async_trait::async_trait;
use client::{Client, Session, Storage};
use proto::auth::{Claims, Secret};
use proto::job::{
    Content as BlobContent, JobId, JobReport, JobSpec, JobState, Policy, Program, Provenance, Settings,
    parts_dir,
};
use proto::master::CheckOutput;
use proto::namespace::{Change, Content, Existing, PIN, Properties, SYSTEM_DIR};
use proto::units::Millis;
use proto::{DfsPath, Error, LeaseId, Result, rpc};

use self::records::{ENDING, PART, SPEC, TICKET};
use super::{Store, StoredJob, Ticket, Workspace, empty_file, make_dir, overwrite, overwrites, remove};
use crate::scheduler::{Part, Step};

/// A specification up to this many bytes travels in the job's one batch. A larger one is written to
/// chunkservers first, which costs more syncs and spares dfs-master's memory.
const INLINE_SPEC: usize = 256 << 10;

pub struct DfsStore {
    client: Client,
    secret: Secret,
    session: Arc<Session>,
    lease: LeaseId,
    jobs: DfsPath,
    cache: DfsPath,
}

struct JobDir {
    root: DfsPath,
    spec: DfsPath,
    parts: DfsPath,
    work: Workspace,
}

impl DfsStore {
    pub fn new(client: Client, secret: Secret, session: Arc<Session>, lease: LeaseId) -> Result<Self> {
        let system: DfsPath = SYSTEM_DIR.parse()?;
        Ok(Self { client, secret, session, lease, jobs: system.join("jobs")?, cache: system.join("cache")? })
    }

    /// To be applied before anything else.
    pub fn prepare(&self) -> [Change; 2] {
        [make_dir(&self.jobs, mode(0o711)), make_dir(&self.cache, mode(0o700))]
    }

    fn dir(&self, job: JobId) -> Result<JobDir> {
        let root = self.jobs.join(&job.to_string())?;
        let work = Workspace::at(root.join("work")?)?;
        Ok(JobDir { spec: root.join("spec")?, parts: parts_dir(&job.to_string())?, work, root })
    }

    async fn batch(&self, changes: Vec<Change>) -> Result<()> {
        self.session.batch(Some(self.lease), changes).await.map(drop)
    }

    /// The group that the output should have, once it is clear that the submitter may write it.
    async fn check_output(&self, ticket: &Ticket, spec: &JobSpec) -> Result<Option<String>> {
        let Some(target) = &ticket.target else { return Ok(None) };
        let submitter = self.client_of(&ticket.claims)?;
        let check =
            CheckOutput { path: target.clone(), replace: overwrites(spec), names: fewest_names(spec)? };
        let nearest = submitter.master().call(&check).await?;
        if check.replace {
            check_overwrite(&submitter, target, spec).await?;
        }
        Ok(Some(nearest.group))
    }

    fn client_of(&self, claims: &Claims) -> Result<Client> {
        self.client.with_token(&self.secret.issue(claims))
    }

    /// Writes what does not fit in the job's batch, and returns the changes for the rest.
    async fn store_spec(&self, dir: &JobDir, spec: &JobSpec) -> Result<Vec<Change>> {
        let encoded = rpc::encode(spec);
        let mut changes = vec![make_dir(&dir.root, mode(0o711)), make_dir(&dir.parts, mode(0o700))];
        if encoded.len() <= INLINE_SPEC {
            changes.push(empty_file(&dir.spec, mode(0o600)));
            changes.extend(records::set_encoded(&dir.spec, SPEC, encoded));
            return Ok(changes);
        }
        self.batch(changes).await?;
        let draft = dir.parts.join("spec")?;
        let mut file = Storage::create(&self.client, &draft, None).await?;
        file.write(encoded.into()).await?;
        file.finish().await?;
        let private = Change::Set { path: draft.clone(), properties: mode(0o600) };
        Ok(vec![private, Change::Rename { from: draft, to: dir.spec.clone(), existing: Existing::Refuse }])
    }

    /// Records the ending, and removes all that the job need not keep.
    fn end(&self, dir: &JobDir, ticket: &Ticket, report: &JobReport) -> Vec<Change> {
        let JobDir { spec, parts, work, .. } = dir;
        let done_with = match report.state {
            JobState::Failed => vec![parts, &work.staging, &work.output],
            state if ticket.keeps_files(state) => vec![parts, spec, &work.staging, &work.input],
            _ => vec![parts, spec, &work.root],
        };
        let mut changes: Vec<_> = done_with.into_iter().map(remove).collect();
        if report.state == JobState::Failed {
            changes.push(expendable(&work.input, ticket));
        }
        changes.extend(records::set(&dir.root, ENDING, report));
        changes
    }
}

#[async_trait]
impl Store for DfsStore {
    async fn create(&self, ticket: Arc<Ticket>, spec: Arc<JobSpec>) -> Result<StoredJob> {
        let (group, homes) =
            tokio::try_join!(self.check_output(&ticket, &spec), homes::find(&self.client, &spec))?;
        let dir = self.dir(ticket.id)?;
        let stored = async {
            let mut changes = self.store_spec(&dir, &spec).await?;
            let owner = Some(ticket.claims.user.clone());
            changes.push(make_dir(&dir.work.root, Properties { owner, group, ..mode(0o700) }));
            changes.extend(as_submitter(&ticket, &spec, dir.work.prepare())?);
            changes.extend([pin(&dir, &spec), charge(&dir.root, &ticket)?]);
            changes.extend(records::set(&dir.root, TICKET, &*ticket));
            self.batch(changes).await?;
            self.reuse(&dir, &ticket, &spec).await
        };
        match stored.await {
            Ok(parts) => Ok(StoredJob { ticket, spec, homes, generation: 0, parts }),
            Err(error) => {
                self.forget(ticket.id).await?;
                let changed = || Error::invalid("input", "it was changed while the job was planned");
                Err(if matches!(error, Error::ChunkFreed(_)) { changed() } else { error })
            }
        }
    }

    fn workspace(&self, job: JobId) -> Result<Workspace> {
        Ok(self.dir(job)?.work)
    }

    async fn apply(&self, ticket: &Ticket, spec: &JobSpec, step: Step) -> Result<()> {
        let dir = self.dir(ticket.id)?;
        let commit = |commits| {
            let moves = as_submitter(ticket, spec, dir.work.commit(commits)?)?;
            Ok::<_, Error>([self.keep(&dir, ticket, spec, commits)?, moves].concat())
        };
        let changes = match &step {
            Step::Commit(commits) => {
                let marks = commits.iter().map(|commit| mark(&dir, &commit.part));
                [commit(commits)].into_iter().chain(marks).collect::<Result<Vec<_>>>()?.concat()
            }
            Step::Publish(commits, report) => {
                if let Some(target) = ticket.target.as_ref().filter(|_| overwrites(spec)) {
                    // The token that submitted the job may have expired by now.
                    let job =
                        Claims { job: Some(ticket.id.to_string()), expires: None, ..ticket.claims.clone() };
                    // Something else may have appeared there while the job ran.
                    check_overwrite(&self.client_of(&job)?, target, spec).await?;
                }
                let note = provenance::record(&dir.work.output, ticket, spec);
                let publish =
                    as_submitter(ticket, spec, [note].into_iter().chain(dir.work.publish(ticket, spec)?))?;
                [commit(commits)?, publish, self.end(&dir, ticket, report)].concat()
            }
            Step::Abandon(report) => self.end(&dir, ticket, report),
        };
        self.batch(changes).await
    }

    async fn load(&self, job: JobId) -> Result<Option<(Ticket, JobSpec)>> {
        let dir = self.dir(job)?;
        let read = async {
            let ticket = records::require(&self.client.attributes(&dir.root).await?, TICKET)?;
            Ok((ticket, self.read_spec(&dir).await?))
        };
        client::if_present(read.await)
    }

    async fn remove_files(&self, job: JobId) -> Result<()> {
        let dir = self.dir(job)?;
        self.batch(vec![remove(&dir.spec), remove(&dir.work.root)]).await
    }

    async fn forget(&self, job: JobId) -> Result<()> {
        self.batch(vec![remove(&self.dir(job)?.root)]).await
    }

    async fn check_writable(&self) -> Result<()> {
        let root = self.jobs.join("trial")?;
        let work = Workspace::at(root.join("work")?)?;
        self.batch(work.prepare().into_iter().chain([remove(&root)]).collect()).await
    }

    async fn tidy(&self, now: Millis) -> Result<()> {
        self.trim_cache(now).await
    }
}

async fn check_overwrite(submitter: &Client, target: &DfsPath, spec: &JobSpec) -> Result<()> {
    let (status, attributes) = tokio::join!(submitter.stat(target), submitter.attributes(target));
    match client::if_present(status)? {
        Some(status) if !attributes?.contains_key(Provenance::ATTRIBUTE) => {
            overwrite::check(submitter, target, &status, spec).await
        }
        _ => Ok(()),
    }
}

/// The output directory and the parts that are certain to be in it.
fn fewest_names(spec: &JobSpec) -> Result<u64> {
    let policy = Policy::from_settings(&spec.code.settings)?;
    let is_lazy = spec.code.settings.flag(Settings::LAZY_OUTPUT)? == Some(true);
    let parts = match spec.code.reduces {
        _ if is_lazy => 0,
        0 => spec.splits.len() as u64,
        reduces => reduces.into(),
    };
    Ok(1 + u64::from(policy.mark_success) + parts)
}

/// Makes the bytes below `path` count against the submitter's quotas.
fn charge(path: &DfsPath, ticket: &Ticket) -> Result<Change> {
    let to = match &ticket.target {
        Some(target) => target.clone(),
        None => DfsPath::home_of(&ticket.claims.user)?,
    };
    Ok(Change::Charge { path: path.clone(), to })
}

fn expendable(path: &DfsPath, ticket: &Ticket) -> Change {
    Change::MarkExpendable { path: path.clone(), user: ticket.claims.user.clone() }
}

/// Records that a part is committed.
fn mark(dir: &JobDir, part: &Part) -> Result<Vec<Change>> {
    let marker = dir.parts.join(&part.attempt.id.task.to_string())?;
    Ok([vec![empty_file(&marker, mode(0o600))], records::set(&marker, PART, part)].concat())
}

/// One file that shares every chunk which the job will read. It asks for no more replicas than they have.
fn pin(dir: &JobDir, spec: &JobSpec) -> Change {
    let program = match &spec.code.program {
        Program::Binary { blob, .. } => Some(blob),
        Program::Builtin(_) => None,
    };
    let blobs = program.into_iter().chain(spec.code.files.iter().map(|file| &file.blob));
    let shipped = blobs.flat_map(|blob| match &blob.content {
        BlobContent::Stored(extents) => &extents[..],
        BlobContent::Inline(_) | BlobContent::Local(_) => &[],
    });
    Change::Create {
        path: dir.work.input.clone(),
        content: spec.pinned.iter().chain(shipped).copied().map(Content::Shared).collect(),
        properties: Properties { replication: Some(PIN), ..Properties::default() },
        existing: Existing::Refuse,
        parents: false,
    }
}

/// With the submitter's rights and the job's umask.
fn as_submitter(
    ticket: &Ticket,
    spec: &JobSpec,
    changes: impl IntoIterator<Item = Change>,
) -> Result<Vec<Change>> {
    let switch = [Change::ActAs(Some(ticket.claims.clone())), Change::Umask(spec.code.settings.umask()?)];
    Ok(switch.into_iter().chain(changes).chain([Change::Umask(None), Change::ActAs(None)]).collect())
}

fn mode(mode: u16) -> Properties {
    Properties { mode: Some(mode), ..Properties::default() }
}
