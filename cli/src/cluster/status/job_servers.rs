//! The part of `dfs status` that says whether jobs can run.

use std::time::Duration;

use client::Client;
use client::jobs::Locator;
use proto::job::{GetJobHealth, JobHealth, WorkerReport};
use proto::users::ListUsers;
use proto::{Address, Error, Result};

use crate::cluster::local::Member;
use crate::cluster::roles::Role;

/// The active mr-master, and what it knows.
pub struct JobServers {
    pub master: Address,
    pub workers: Vec<WorkerReport>,
    problems: Vec<String>,
}

impl JobServers {
    /// Fails, with the cause, unless an mr-master is active.
    pub async fn ask(client: &Client) -> Result<Self> {
        let impatient = Client::from_leader(client.master().with_patience(Duration::ZERO))?;
        let master = Locator::Cluster(impatient.clone()).locate().await?;
        let (workers, mut problems, serves_ordinary_users) =
            match client.transport().call(&master, &GetJobHealth).await? {
                JobHealth::Active { workers, problems, serves_ordinary_users } => {
                    (workers, problems, serves_ordinary_users)
                }
                JobHealth::Inactive { cause } => {
                    return Err(Error::NoScheduler { cause: format!("the one at {master} {cause}") });
                }
            };
        if !serves_ordinary_users && has_ordinary_users(&impatient).await {
            problems.push(
                "Only administrators' jobs can run, because no mr-worker can run tasks under other users' ids. \
                 That takes root, outside a rootless container; a worker's log says what it lacks."
                    .to_owned(),
            );
        }
        Ok(Self { master, workers, problems })
    }
}

/// Only an administrator may list the users, and a caller who is refused is an ordinary one.
async fn has_ordinary_users(client: &Client) -> bool {
    let users = client.master().call(&ListUsers).await;
    users.map_or(true, |users| users.iter().any(|user| !user.admin && !user.revoked))
}

/// What keeps jobs from running, a sentence each. `members` are those of a cluster on this machine.
pub fn problems(jobs: Result<JobServers>, members: &[Member]) -> Vec<String> {
    let cause = match jobs {
        Ok(jobs) => return unregistered(members, &jobs.workers).chain(jobs.problems).collect(),
        Err(Error::NoScheduler { cause }) => cause,
        Err(Error::NotLeader { .. }) => "the last one does not answer".to_owned(),
        Err(error) => error.to_string(),
    };
    vec![format!(
        "No mr-master is active, so jobs wait: {cause}. Start one; if one is running, read its log."
    )]
}

/// mr-master knows nothing of a worker that it refuses, or that cannot reach it.
fn unregistered(members: &[Member], workers: &[WorkerReport]) -> impl Iterator<Item = String> {
    members
        .iter()
        .filter(|member| member.role == Role::MrWorker && member.pid().is_ok_and(|pid| pid.is_some()))
        .filter(|member| workers.iter().all(|worker| worker.node != member.settings.node()))
        .map(|member| {
            format!("The mr-master has not accepted {member}, which is running. That worker's log says why.")
        })
}
