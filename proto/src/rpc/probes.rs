//! The routes that every server has, for monitors: health, readiness, metrics and its list of routes.

use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;

use super::routes::{JobCheck, admit};
use crate::auth::Rank;
use crate::master::GetDefaults;
use crate::{Host, metrics};

/// A probe should say "not ready" and not hang.
const READY_TIMEOUT: Duration = Duration::from_secs(2);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn router(host: Host, mut routes: Vec<&'static str>) -> Router {
    routes.extend(["/healthz", "/readyz", "/metrics", "/routes"]);
    let routes = routes.join("\n") + "\n";
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(async || ([(CONTENT_TYPE, OPEN_METRICS)], metrics::render())))
        .route("/routes", get(routes))
        .route_layer(middleware::from_fn_with_state(host.clone(), guard))
        .with_state(host)
}

async fn guard(State(host): State<Host>, request: Request, next: Next) -> Response {
    match admit(&host, request.headers(), request.uri().path(), Rank::User, JobCheck::AskMaster).await {
        Ok(_) => next.run(request).await,
        Err(error) => (StatusCode::UNAUTHORIZED, format!("{error}\n")).into_response(),
    }
}

/// A server is of use while it can reach a leading master.
async fn ready(State(host): State<Host>) -> (StatusCode, String) {
    let master = host.master().with_patience(Duration::ZERO);
    match tokio::time::timeout(READY_TIMEOUT, master.call(&GetDefaults)).await {
        Ok(Ok(_)) => (StatusCode::OK, "ready\n".to_owned()),
        Ok(Err(error)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "no master answers\n".to_owned()),
    }
}
