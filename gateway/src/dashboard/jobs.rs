//! The job pages' routes.

use axum::Json;
use axum::extract::Query;
use client::jobs::{Explanation, Jobs};
use proto::job::{AttemptReport, AttemptState, JobId, JobReport, ListAttempts, ListJobs, Locality};
use proto::{Error, NodeName};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Caller, Result};

#[derive(Deserialize)]
pub(super) struct Which {
    job: JobId,
    #[serde(default)]
    offset: u32,
    #[serde(default)]
    task: String,
    #[serde(default)]
    number: u32,
}

/// As little of an attempt as draws it, since a job may have 100,000.
#[derive(Serialize)]
pub(super) struct Bar {
    task: String,
    number: u32,
    node: NodeName,
    state: AttemptState,
    locality: Option<Locality>,
    backup: bool,
    start: u64,
    end: Option<u64>,
}

pub(super) async fn list(
    Caller(client): Caller,
    Query(page): Query<ListJobs>,
) -> Result<Json<Vec<JobReport>>> {
    Ok(Json(Jobs::new(&client).call(&page).await?))
}

pub(super) async fn report(Caller(client): Caller, Query(which): Query<Which>) -> Result<Json<JobReport>> {
    Ok(Json(Jobs::new(&client).status(which.job).await?))
}

pub(super) async fn explain(Caller(client): Caller, Query(which): Query<Which>) -> Result<Json<Explanation>> {
    Ok(Json(Jobs::new(&client).explain(which.job).await?))
}

pub(super) async fn kill(Caller(client): Caller, Query(which): Query<Which>) -> Result<Json<JobReport>> {
    Ok(Json(Jobs::new(&client).kill(which.job).await?))
}

pub(super) async fn attempts(
    Caller(client): Caller,
    Query(Which { job, offset, .. }): Query<Which>,
) -> Result<Json<Vec<Bar>>> {
    let page = ListAttempts { job, task: None, failed_only: false, offset, limit: ListAttempts::MAX_LIMIT };
    let bar = |AttemptReport {
                   id, node, state, locality, backup, started_ms: start, ended_ms: end, ..
               }| {
        Bar { task: id.task.to_string(), number: id.number, node, state, locality, backup, start, end }
    };
    Ok(Json(Jobs::new(&client).call(&page).await?.into_iter().map(bar).collect()))
}

/// One attempt in full, with its log, or with the reason why its worker cannot give that.
pub(super) async fn attempt(Caller(client): Caller, Query(which): Query<Which>) -> Result<Json<Value>> {
    let jobs = Jobs::new(&client);
    let task = which.task.parse().map_err(|error| Error::invalid("task", error))?;
    let report = jobs
        .attempts(which.job, Some(task), false)
        .await?
        .into_iter()
        .find(|attempt| attempt.id.number == which.number);
    let report = report.ok_or_else(|| Error::invalid("attempt", "the job has no such attempt"))?;
    let log = whole_log(&jobs, &report).await.unwrap_or_else(|error| format!("[{error}]"));
    Ok(Json(json!({ "report": report, "log": log })))
}

/// Workers bound each log, so all of it fits in memory.
async fn whole_log(jobs: &Jobs, attempt: &AttemptReport) -> proto::Result<String> {
    let (mut log, mut offset) = (Vec::new(), 0);
    loop {
        let piece = jobs.read_log(attempt, offset, false).await?;
        log.extend_from_slice(&piece.bytes);
        if piece.complete || piece.bytes.is_empty() {
            return Ok(String::from_utf8_lossy(&log).into_owned());
        }
        offset = piece.next_offset;
    }
}
