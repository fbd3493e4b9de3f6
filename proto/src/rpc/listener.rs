//! Accepting connections, and stopping cleanly.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::{Host, IoContext, Result};

/// Open connections to one server: a few from every task of a thousand busy machines.
const MAX_CONNECTIONS: usize = 50_000;
/// How long a connection may sit without completing its handshake or a request's headers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long requests in flight get to finish when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// A failed accept means that descriptors have run out; this gives others time to close.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A bound port. Callers queue on it until [`Listener::serve`] runs.
pub struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    header_timeout: Duration,
}

impl Listener {
    /// Plain HTTP, for loopback.
    pub fn new(socket: std::net::TcpListener) -> Self {
        // The default backlog of 128 drops callers when a thousand workers connect at once, or wait for a start.
        if let Err(error) = rustix::net::listen(&socket, i32::MAX) {
            tracing::warn!(%error, "cannot lengthen the queue of callers");
        }
        Self { socket, tls: None, max_connections: MAX_CONNECTIONS, header_timeout: HEADER_TIMEOUT }
    }

    /// TLS, if the host's cluster has an authority.
    pub fn for_host(socket: std::net::TcpListener, host: &Host) -> Result<Self> {
        let config =
            host.secret.authority().map(|authority| authority.server_config(host.server.address.host()));
        Ok(Self { tls: config.transpose()?.map(|config| Arc::new(config).into()), ..Self::new(socket) })
    }

    /// The same port, which stays open until both are dropped.
    pub fn try_clone(&self) -> Result<Self> {
        let socket = self.socket.try_clone().context("the listening socket")?;
        Ok(Self { socket, tls: self.tls.clone(), ..*self })
    }

    /// Answers requests until `shutdown` is cancelled.
    pub async fn serve(self, routes: impl Into<Router>, shutdown: &CancellationToken) -> Result<()> {
        self.serve_router(routes.into(), shutdown).await
    }

    async fn serve_router(self, router: Router, shutdown: &CancellationToken) -> Result<()> {
        self.socket.set_nonblocking(true).context("the listening socket")?;
        let socket = TcpListener::from_std(self.socket).context("the listening socket")?;
        let service = TowerToHyperService::new(router.with_state(()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.header_timeout).auto_date_header(false);
        let open = GracefulShutdown::new();
        let room = Arc::new(Semaphore::new(self.max_connections));

        while let Some(accepted) = shutdown.run_until_cancelled(socket.accept()).await {
            let stream = match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let Ok(place) = room.clone().try_acquire_owned() else {
                tracing::warn!(limit = self.max_connections, "too many connections; closing a new one");
                continue;
            };
            let (tls, http, service, open) =
                (self.tls.clone(), http.clone(), service.clone(), open.watcher());
            tokio::spawn(async move {
                if let Some(stream) = shake_hands(stream, tls, self.header_timeout).await
                    && let Err(error) = open.watch(http.serve_connection(TokioIo::new(stream), service)).await
                {
                    tracing::debug!(%error, "a connection ended early");
                }
                drop(place);
            });
        }
        drop(socket);
        if tokio::time::timeout(DRAIN_TIMEOUT, open.shutdown()).await.is_err() {
            tracing::info!("stopping with requests still open; their callers will retry");
        }
        Ok(())
    }
}

async fn shake_hands(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    timeout: Duration,
) -> Option<Either<TcpStream, Box<TlsStream<TcpStream>>>> {
    let Some(tls) = tls else { return Some(Either::Left(stream)) };
    let secured = tokio::time::timeout(timeout, tls.accept(stream)).await.ok()?;
    let secured = secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()?;
    Some(Either::Right(Box::new(secured)))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::auth::Secret;
    use crate::rpc::Transport;
    use crate::{Error, Join, Server};

    fn start(
        secret: Secret,
        max_connections: usize,
        header_timeout: Duration,
    ) -> (Transport, crate::Address) {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Server { node: "n1".into(), rack: "r1".into(), address: socket.local_addr().unwrap().into() };
        let host = Host::new(server, "unused".into(), secret, Vec::new()).unwrap();
        let listener =
            Listener { max_connections, header_timeout, ..Listener::for_host(socket, &host).unwrap() };
        let caller = (host.transport.clone(), host.server.address.clone());
        tokio::spawn(async move { listener.serve(host.routes(()), &host.shutdown).await });
        caller
    }

    /// Fails a test that would otherwise hang.
    async fn eventually<T>(event: impl Future<Output = T>) -> T {
        tokio::time::timeout(Duration::from_secs(20), event).await.unwrap()
    }

    #[tokio::test]
    async fn a_caller_past_the_limit_is_turned_away_until_another_leaves() {
        let (transport, address) = start(Secret::generate().unwrap(), 1, HEADER_TIMEOUT);
        let first = TcpStream::connect(address.as_str()).await.unwrap();
        let refusal = eventually(transport.call(&address, &Join)).await.err();
        assert!(matches!(refusal, Some(Error::Disconnected { .. })), "{refusal:?}");
        drop(first);
        eventually(async { while transport.call(&address, &Join).await.is_err() {} }).await;
    }

    #[tokio::test]
    async fn a_caller_that_stalls_in_its_handshake_or_its_headers_is_dropped() {
        let (plain, secure) = (Secret::generate().unwrap(), Secret::generate_with_tls().unwrap());
        for (secret, sent) in [(plain.clone(), ""), (plain, "POST /join HTTP/1.1\r\nHo"), (secure, "")] {
            let (_, address) = start(secret, 1, Duration::from_millis(50));
            let mut stalled = TcpStream::connect(address.as_str()).await.unwrap();
            stalled.write_all(sent.as_bytes()).await.unwrap();
            eventually(stalled.read_to_end(&mut Vec::new())).await.unwrap();
        }
    }
}
