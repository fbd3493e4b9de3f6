//! The dashboard: a page built into the binary, and the JSON routes that it calls.
//!
//! The page itself holds no data. Every `/api` route acts with the rights of the token in the request's
//! `Authorization` header. There are no cookies, so a request that another site causes has no rights at all.

mod assets;
mod files;
mod jobs;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::HeaderValue;
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use client::Client;
use client::jobs::Jobs;
use proto::Error;
use proto::admin::GetOverview;
use proto::auth::TokenFault;
use serde_json::{Value, json};

use crate::Gateway;

/// Only our own files run, and no other page may frame this one.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// The rest of the cluster's page is worth showing without its workers.
const WORKERS_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) fn router() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/", get(assets::page))
        .route("/assets/{name}", get(assets::asset))
        .route("/api/cluster", get(cluster))
        .route("/api/entry", get(files::entry))
        .route("/api/list", get(files::list))
        .route("/api/ticket", post(files::ticket))
        .route("/api/jobs", get(jobs::list))
        .route("/api/job", get(jobs::report))
        .route("/api/attempts", get(jobs::attempts))
        .route("/api/attempt", get(jobs::attempt))
        .route("/api/explain", get(jobs::explain))
        .route("/api/kill", post(jobs::kill))
        .route_layer(middleware::map_response(confine))
}

async fn cluster(Caller(client): Caller) -> Result<Json<Value>> {
    let overview = client.master().call(&GetOverview).await?;
    let workers = tokio::time::timeout(WORKERS_PATIENCE, Jobs::new(&client).workers()).await;
    Ok(Json(json!({ "overview": overview, "workers": workers.ok().and_then(|workers| workers.ok()) })))
}

async fn confine(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A client with the rights of whoever sent the request.
struct Caller(Client);

impl FromRequestParts<Arc<Gateway>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header
            .and_then(|value| value.strip_prefix("Bearer "))
            .ok_or(Error::BadToken(TokenFault::Missing))?;
        Ok(Self(gateway.callers.client(token)?))
    }
}

type Result<T> = std::result::Result<T, Refusal>;

/// An error, as plain text for the page to show.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (proto::rpc::status_of(&self.0), self.0.to_string()).into_response()
    }
}
