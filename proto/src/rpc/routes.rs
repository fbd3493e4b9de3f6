//! The answering side. A handler runs only after the version, token and rank have been checked.

use std::future::ready;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request as HttpRequest;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};

use super::{
    Body, Call, Download, HEAD_HEADER, MAX_MESSAGE, PROTOCOL_VERSION, Request, Upload, VERSION_HEADER,
    decode, encode, probes, root_cause,
};
use crate::auth::{Claims, Rank, TokenFault};
use crate::{Error, Host, Join, Result, metrics};

/// How long a caller may take to send one message.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// A server's handlers, each an `async fn(S, Claims, TheRequest) -> Result<TheReply>`.
///
/// A handler is dropped at its next `await` if the caller hangs up.
pub struct Routes<S> {
    router: Router,
    names: Vec<&'static str>,
    host: Host,
    state: S,
    jobs: JobCheck,
}

/// How a route finds out that a task's token has outlived its job.
#[derive(Clone, Copy)]
pub(super) enum JobCheck {
    AskMaster,
    LeaveToHandler,
}

type Answer = BoxFuture<'static, Result<Body>>;

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub(crate) fn new(host: Host, state: S) -> Self {
        Self { router: Router::new(), names: Vec::new(), host, state, jobs: JobCheck::LeaveToHandler }
    }

    /// Has the routes that follow ask the master whether a task's job has ended. Without it their handlers must know
    /// that themselves, pass the token on to a server that does, or take a grant, which an ended job cannot get.
    pub fn with_job_check(self) -> Self {
        Self { jobs: JobCheck::AskMaster, ..self }
    }

    pub fn call<C: Call, F>(self, handler: impl Fn(S, Claims, C) -> F + Copy + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        self.download_as(C::ROUTE, C::RANK, move |state, claims, call| {
            handler(state, claims, call).map(|reply| Ok(encode(&reply?).into()))
        })
    }

    /// The handler also takes the stream of bytes.
    pub fn upload<U: Upload, F>(
        self,
        handler: impl Fn(S, Claims, U, Body) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<U::Reply>> + Send + 'static,
    {
        self.add(U::ROUTE, U::RANK, move |state, claims, request| {
            Box::pin(async move {
                let head = decode(&head_of(request.headers())?)?;
                Ok(encode(&handler(state, claims, head, request.into_body()).await?).into())
            })
        })
    }

    /// The handler returns the stream of bytes. An error in that stream breaks the connection.
    pub fn download<D: Download, F>(
        self,
        handler: impl Fn(S, Claims, D) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Body>> + Send + 'static,
    {
        self.download_as(D::ROUTE, D::RANK, handler)
    }

    /// Answers every request that has no handler with `error`.
    pub fn refuse_others(self, error: Error) -> Self {
        Self { router: self.router.fallback(move || ready(refuse(error.clone()))), ..self }
    }

    fn download_as<R: Request, F>(
        self,
        route: &'static str,
        rank: Rank,
        handler: impl Fn(S, Claims, R) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Body>> + Send + 'static,
    {
        self.add(route, rank, move |state, claims, request| {
            Box::pin(async move { handler(state, claims, decode(&message_of(request).await?)?).await })
        })
    }

    fn add(
        mut self,
        route: &'static str,
        rank: Rank,
        handler: impl Fn(S, Claims, HttpRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let state = self.state.clone();
        let handler = Box::new(move |claims, request| handler(state.clone(), claims, request));
        self.router = guarded(self.router, self.host.clone(), route, rank, self.jobs, handler);
        self.names.push(route);
        self
    }
}

impl<S> From<Routes<S>> for Router {
    fn from(Routes { router, mut names, host, .. }: Routes<S>) -> Self {
        let keys = encode(&host.secret);
        let hand_over_keys = Box::new(move |_, _| ready(Ok(keys.clone().into())).boxed());
        names.push(Join::ROUTE);
        guarded(router, host.clone(), Join::ROUTE, Join::RANK, JobCheck::LeaveToHandler, hand_over_keys)
            .merge(probes::router(host, names))
    }
}

/// Not generic, so that axum's machinery is compiled once and not once for each route.
fn guarded(
    router: Router,
    host: Host,
    route: &'static str,
    rank: Rank,
    jobs: JobCheck,
    handler: Box<dyn Fn(Claims, HttpRequest) -> Answer + Send + Sync>,
) -> Router {
    let shared = std::sync::Arc::new((host, handler));
    let serve = move |request: HttpRequest| async move {
        let (host, handler) = &*shared;
        let began = Instant::now();
        let answer = match admit(host, request.headers(), route, rank, jobs).await {
            Ok(claims) => handler(claims, request).await,
            Err(refusal) => Err(refusal),
        };
        metrics::count_request(route, began.elapsed(), answer.is_err());
        answer.map_or_else(refuse, Response::new)
    };
    router.route(route, post(serve))
}

pub(super) async fn admit(
    host: &Host,
    headers: &HeaderMap,
    route: &str,
    rank: Rank,
    jobs: JobCheck,
) -> Result<Claims> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let client = text(VERSION_HEADER).and_then(|version| version.parse().ok()).unwrap_or(PROTOCOL_VERSION);
    if client != PROTOCOL_VERSION {
        return Err(Error::Incompatible { server: PROTOCOL_VERSION, client });
    }
    let token = text(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
    let token = token.ok_or(Error::BadToken(TokenFault::Missing))?;
    let claims = host.authenticate(token)?;
    if claims.job.is_some() && matches!(jobs, JobCheck::AskMaster) {
        host.check_job(token).await?;
    }
    if claims.rank < rank {
        return Err(claims.forbid(format_args!("call {route}")));
    }
    Ok(claims)
}

async fn message_of(request: HttpRequest) -> Result<Bytes> {
    tokio::time::timeout(MESSAGE_TIMEOUT, axum::body::to_bytes(request.into_body(), MAX_MESSAGE))
        .await
        .map_err(|_| Error::over_limit("the time to send a request", format_args!("{MESSAGE_TIMEOUT:?}")))?
        .map_err(|error| Error::invalid("request", root_cause(&error)))
}

fn head_of(headers: &HeaderMap) -> Result<Vec<u8>> {
    let head = headers.get(HEAD_HEADER).ok_or_else(|| Error::invalid("upload", "it has no head"))?;
    BASE64.decode(head).map_err(|error| Error::invalid("upload", error))
}

fn refuse(error: Error) -> Response {
    (status_of(&error), encode(&error)).into_response()
}

pub fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::BadToken(_) => StatusCode::UNAUTHORIZED,
        Error::Forbidden { .. } | Error::BadGrant => StatusCode::FORBIDDEN,
        Error::Invalid { .. } | Error::OverLimit { .. } | Error::Incompatible { .. } => {
            StatusCode::BAD_REQUEST
        }
        error if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    }
}
