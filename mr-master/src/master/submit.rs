//! Taking a job in: checking it, naming it, reserving its output and making it durable.

use std::sync::Arc;

use proto::auth::{Claims, Token};
use proto::job::{JobId, JobSpec, MAX_MAPS, MAX_REDUCES, Output, Policy, SubmitJob};
use proto::namespace::SYSTEM_DIR;
use proto::task::JobContext;
use proto::units::{self, Millis};
use proto::{DfsPath, Error, PathFault, Result};
use tokio_util::sync::CancellationToken;

use super::{ActiveJob, Master, State};
use crate::scheduler::{Admission, Charter};
use crate::store::{StoredJob, Ticket};

/// Jobs that are queued or running. Every event looks at each of them.
const MAX_JOBS: usize = 2000;
/// Maps of all those jobs together: a few gigabytes of state.
const MAX_TOTAL_MAPS: usize = 4 * MAX_MAPS;
/// Bytes in a job's name.
const MAX_NAME: usize = 1000;
/// How long a job's token is good for, and so the longest that one attempt can run.
const TOKEN_LIFETIME: Millis = 30 * 24 * 3600 * 1000;

enum Reservation {
    New(Arc<Ticket>),
    Repeat(JobId),
}

impl Master {
    pub async fn submit(
        self: Arc<Self>,
        caller: Claims,
        SubmitJob { request, spec }: SubmitJob,
    ) -> Result<JobId> {
        check(&spec)?;
        let spec = Arc::new(spec);
        let ticket = match self.reserve(caller, request, &spec)? {
            Reservation::New(ticket) => ticket,
            Reservation::Repeat(id) => return Ok(id),
        };
        // A task of its own, since a job that is in the store must run even if the caller has hung up.
        let storing = tokio::spawn(async move {
            let id = ticket.id;
            let created = self.store.create(ticket, spec).await;
            let admitted = self.known(created)?.and_then(|job| self.admit(job));
            admitted.map(|()| id).inspect_err(|_| drop(self.state.lock().jobs.remove(&id)))
        });
        storing.await.unwrap_or(Err(Error::NotLeader { leader: None }))
    }

    fn reserve(&self, caller: Claims, request: u128, spec: &Arc<JobSpec>) -> Result<Reservation> {
        let mut state = self.state.lock();
        if let Some((&id, _)) = state.jobs.iter().find(|(_, job)| job.ticket.request == request) {
            let busy = Error::Busy { reason: format!("{id} is still being stored") };
            return state.scheduler.job(id).map(|_| Reservation::Repeat(id)).ok_or(busy);
        }
        if let Some(id) = self.history.submitted_as(request) {
            return Ok(Reservation::Repeat(id));
        }
        if !caller.is_admin() && !state.scheduler.serves_ordinary_users() {
            return Err(caller.forbid("submit jobs, since no worker has the privilege to isolate users"));
        }
        state.check_room(spec)?;
        let target = match &spec.output {
            Output::Directory { path, .. } => Some(state.check_output(path)?),
            Output::Scratch => None,
        };

        let submitted = units::now();
        // A job that a task submits does not end with that task's job.
        let claims = Claims { job: None, ..caller };
        let ticket = Arc::new(Ticket { id: state.next_id(submitted), request, claims, submitted, target });
        let job = ActiveJob { ticket: ticket.clone(), spec: spec.clone(), ended: CancellationToken::new() };
        state.jobs.insert(ticket.id, job);
        Ok(Reservation::New(ticket))
    }

    /// Hands a stored job to the scheduler.
    pub(super) fn admit(self: &Arc<Self>, job: StoredJob) -> Result<()> {
        let StoredJob { ticket, spec, homes, generation, parts } = job;
        let charter = Charter {
            context: self.context(&ticket, &spec)?,
            policy: Policy::from_settings(&spec.code.settings)?,
            token: self.job_token(&ticket),
            trusted: ticket.claims.is_admin(),
            submitted: ticket.submitted.saturating_add_signed(-self.clock.wall_offset()).min(self.now()),
            spec: spec.clone(),
            generation,
        };
        tracing::info!(job = %ticket.id, user = ticket.claims.user, maps = spec.splits.len(), "job admitted");
        self.update(|state| {
            let ended = CancellationToken::new();
            state.jobs.entry(ticket.id).or_insert(ActiveJob { ticket, spec, ended });
            state.scheduler.admit(Admission { charter, homes, parts });
        });
        self.new_job.notify_one();
        Ok(())
    }

    pub(super) fn context(&self, ticket: &Ticket, spec: &JobSpec) -> Result<JobContext> {
        let workspace = self.store.workspace(ticket.id)?;
        Ok(JobContext {
            id: ticket.id,
            name: spec.name.clone(),
            user: ticket.claims.user.clone(),
            code: spec.code.clone(),
            maps: spec.splits.len() as u32,
            output: ticket.target.as_ref().unwrap_or(&workspace.output).to_string(),
            pinned_input: workspace.input.to_string(),
            staging: workspace.staging.to_string(),
        })
    }

    /// It keeps the submitter's time of issue, so that revoking the user revokes it too.
    pub(super) fn job_token(&self, ticket: &Ticket) -> Token {
        let (job, expires) = (Some(ticket.id.to_string()), Some(units::now() + TOKEN_LIFETIME));
        self.host.secret.issue(&Claims { job, expires, ..ticket.claims.clone() })
    }
}

fn check(spec: &JobSpec) -> Result<()> {
    Policy::from_settings(&spec.code.settings)?;
    if spec.name.len() > MAX_NAME {
        return Err(Error::over_limit("the job's name", format_args!("{MAX_NAME} bytes")));
    }
    if spec.splits.len() > MAX_MAPS {
        return Err(Error::over_limit(format_args!("a job of {} maps", spec.splits.len()), MAX_MAPS));
    }
    if spec.code.reduces > MAX_REDUCES {
        return Err(Error::over_limit(format_args!("a job of {} reduces", spec.code.reduces), MAX_REDUCES));
    }
    Ok(())
}

impl State {
    fn check_room(&self, spec: &JobSpec) -> Result<()> {
        if self.jobs.len() >= MAX_JOBS {
            return Err(Error::over_limit("the number of unfinished jobs", MAX_JOBS));
        }
        let maps: usize = self.jobs.values().map(|job| job.spec.splits.len()).sum();
        if maps + spec.splits.len() > MAX_TOTAL_MAPS {
            return Err(Error::over_limit("the number of maps in unfinished jobs", MAX_TOTAL_MAPS));
        }
        Ok(())
    }

    /// An output inside another job's, or around it, would be in its way just the same.
    fn check_output(&self, path: &str) -> Result<DfsPath> {
        let path: DfsPath = path.parse()?;
        if path.is_root() {
            return Err(PathFault::IsRoot.at(path));
        }
        if path.below(&SYSTEM_DIR.parse()?).is_some() {
            return Err(PathFault::PermissionDenied.at(path));
        }
        let overlaps = |taken: &DfsPath| path.below(taken).is_some() || taken.below(&path).is_some();
        match self.jobs.iter().find(|(_, job)| job.ticket.target.as_ref().is_some_and(overlaps)) {
            Some((&job, _)) => Err(Error::OutputTaken { path: path.to_string(), job }),
            None => Ok(path),
        }
    }

    /// Always above the last, even if the clock has gone back.
    fn next_id(&mut self, now: Millis) -> JobId {
        let serial = self.last_id.serial % 9999 + 1;
        let wrapped = serial <= self.last_id.serial;
        self.last_id = JobId { seconds: (now / 1000).max(self.last_id.seconds + u64::from(wrapped)), serial };
        self.last_id
    }
}
