//! Quern over plain HTTP: WebHDFS for Hadoop's clients, a dashboard for people, and metrics for monitors.
//!
//! A gateway keeps nothing on disk and acts only with the rights of its caller, so any number may run and
//! any of them may answer any request.

mod callers;
mod dashboard;
mod metrics;
mod peers;
mod uploads;
mod webhdfs;

#[cfg(test)]
#[path = "../../tests/fuzz.rs"]
mod fuzz;

use std::sync::Arc;

use axum::Router;
use client::Client;
use proto::rpc::Listener;
use proto::{Host, Result};

use crate::callers::Callers;
use crate::peers::Peers;
pub use crate::peers::announced;
use crate::uploads::Uploads;

#[derive(Clone, Debug)]
pub struct Config {
    /// Uploads in progress at once. Each holds up to 32 MiB until its replicas have synced it.
    pub max_uploads: usize,
    /// Whether this node stores chunks. If not, the gateway reads and writes as an outside client does.
    pub is_beside_chunks: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_uploads: 1024, is_beside_chunks: true }
    }
}

/// What every handler shares.
struct Gateway {
    host: Host,
    own: Client,
    callers: Callers,
    peers: Peers,
    uploads: Uploads,
}

/// Answers requests until the host shuts down.
pub async fn serve(host: Host, listener: Listener, config: Config) -> Result<()> {
    let own = Client::from_host(&host)?;
    let own = if config.is_beside_chunks { own } else { own.on_no_node() };
    let gateway = Arc::new(Gateway {
        callers: Callers::new(host.clone(), own.clone()),
        peers: Peers::new(host.server.clone(), own.clone()),
        uploads: Uploads::new(config.max_uploads),
        own: own.clone(),
        host: host.clone(),
    });
    let routes = Router::from(host.routes(host.server.node.clone()).call(peers::identify))
        .merge(webhdfs::router().merge(dashboard::router()).with_state(gateway.clone()));
    let announce = host.shutdown.run_until_cancelled(gateway.peers.announce());
    let measure = host.shutdown.run_until_cancelled(metrics::keep_current(own));
    let (served, ..) = tokio::join!(listener.serve(routes, &host.shutdown), announce, measure);
    gateway.callers.close().await;
    served
}
