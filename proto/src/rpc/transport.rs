//! The calling side: pooled connections, the token, and deadlines.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Method, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::de::DeserializeOwned;

use super::{
    Body, Call, Download, HEAD_HEADER, MAX_MESSAGE, PROTOCOL_VERSION, Request, Upload, VERSION_HEADER,
    decode, encode, root_cause,
};
use crate::auth::{Token, TokenFault};
use crate::{Address, Error, Result, tls};

/// Long enough for two lost SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than a server's patience with a silent connection, so that we are the side that closes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// Idle connections kept to one server.
const IDLE_CONNECTIONS: usize = 64;

/// Carries a request to a server, and brings back the start of its response.
type Network =
    dyn Fn(Address, hyper::Request<Body>) -> BoxFuture<'static, Result<Response<Body>>> + Send + Sync;

/// Sends requests under one token. Clones share their connections.
#[derive(Clone)]
pub struct Transport {
    network: Arc<Network>,
    scheme: Scheme,
    token: Token,
    bearer: HeaderValue,
}

/// The bytes that answer a [`Download`]. Dropping it abandons the rest.
pub struct Incoming {
    from: Address,
    body: Body,
}

impl Transport {
    /// Speaks TLS if the token pins an authority, and otherwise stays on loopback.
    pub fn new(token: &Token) -> Result<Self> {
        let pin = token.pin();
        let scheme = if pin.is_some() { Scheme::HTTPS } else { Scheme::HTTP };
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let pool = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            .build(HttpsConnector::from((connector, tls::client_config(pin)?)));
        let network = move |address, request| -> BoxFuture<'static, _> {
            let response = pool.request(request);
            Box::pin(async move {
                match response.await {
                    Ok(response) => Ok(response.map(Body::new)),
                    Err(error) if error.is_connect() => {
                        Err(Error::Unreachable { address, cause: root_cause(&error) })
                    }
                    Err(error) => Err(broken(&address, &error)),
                }
            })
        };
        Ok(Self { scheme, ..Self::over(Arc::new(network), token)? })
    }

    /// Opens no sockets, and hands each request to `network`. This is how a simulation runs clients and servers.
    pub fn over(network: Arc<Network>, token: &Token) -> Result<Self> {
        Ok(Self { network, scheme: Scheme::HTTP, token: token.clone(), bearer: bearer(token)? })
    }

    /// The same connections under another token, to act for someone else.
    pub fn with_token(&self, token: &Token) -> Result<Self> {
        Ok(Self { token: token.clone(), bearer: bearer(token)?, ..self.clone() })
    }

    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Makes one attempt. [`Leader`](super::Leader) retries.
    pub async fn call<C: Call>(&self, to: &Address, call: &C) -> Result<C::Reply> {
        decode(&self.exchange(to, C::ROUTE, C::TIMEOUT, encode(call).into()).await?)
    }

    /// Has no deadline of its own, since only the caller knows whether `body` is making progress.
    pub async fn upload<U: Upload>(&self, to: &Address, head: &U, body: Body) -> Result<U::Reply> {
        let head = HeaderValue::try_from(BASE64.encode(encode(head))).expect("base64 is fit for a header");
        self.send(to, U::ROUTE, Some(head), body).await?.message().await
    }

    pub async fn download<D: Download>(&self, to: &Address, request: &D) -> Result<Incoming> {
        within(<D as Request>::TIMEOUT, to, self.send(to, D::ROUTE, None, encode(request).into())).await
    }

    pub(super) async fn exchange(
        &self,
        to: &Address,
        route: &'static str,
        timeout: Duration,
        message: Bytes,
    ) -> Result<Bytes> {
        within(timeout, to, async { self.send(to, route, None, message.into()).await?.whole().await }).await
    }

    async fn send(
        &self,
        to: &Address,
        route: &'static str,
        head: Option<HeaderValue>,
        body: Body,
    ) -> Result<Incoming> {
        if self.scheme == Scheme::HTTP && !to.is_loopback() {
            return Err(Error::BadToken(TokenFault::LoopbackOnly));
        }
        let uri = Uri::builder()
            .scheme(self.scheme.clone())
            .authority(to.authority())
            .path_and_query(PathAndQuery::from_static(route));
        let mut request = hyper::Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri.build().expect("every part is already valid");
        request.headers_mut().insert(AUTHORIZATION, self.bearer.clone());
        request.headers_mut().insert(VERSION_HEADER, PROTOCOL_VERSION.into());
        if let Some(head) = head {
            request.headers_mut().insert(HEAD_HEADER, head);
        }

        let response = (self.network)(to.clone(), request).await?;
        let status = response.status();
        let incoming = Incoming { from: to.clone(), body: response.into_body() };
        if status.is_success() {
            return Ok(incoming);
        }
        Err(incoming.message().await.unwrap_or_else(|_| Error::Unreachable {
            address: to.clone(),
            cause: format!("it answered {status}, so it is not the server expected there"),
        }))
    }
}

impl Incoming {
    /// The next piece, or `None` at the end. Safe to cancel, so a caller can put a deadline on it.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(|error| broken(&self.from, &error))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// All that is left, up to the size of a message.
    pub async fn whole(self) -> Result<Bytes> {
        let collected = Limited::new(self.body, MAX_MESSAGE).collect().await;
        Ok(collected.map_err(|error| broken(&self.from, &*error))?.to_bytes())
    }

    async fn message<T: DeserializeOwned>(self) -> Result<T> {
        decode(&self.whole().await?)
    }
}

/// The error for a connection that failed part-way.
pub fn broken(address: &Address, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Disconnected { address: address.clone(), cause: root_cause(error) }
}

fn bearer(token: &Token) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.reveal()))
        .map_err(|_| Error::BadToken(TokenFault::Foreign))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Gives `peer` until `timeout` to finish an exchange.
pub async fn within<T>(
    timeout: Duration,
    peer: &Address,
    exchange: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| Error::TimedOut { address: peer.clone(), seconds: timeout.as_secs() };
    tokio::time::timeout(timeout, exchange).await.map_err(late)?
}
