//! The second step of a read or a write, and getting round a DataNode that is dead.
//!
//! A NameNode goes on redirecting to a dead DataNode for ten minutes, unless `excludedatanodes` names it. It knows a
//! node there only by its IP address, with its data port if several share that, and a redirect shows neither.

use std::collections::HashMap;
use std::time::Duration;

use hyper::Uri;
use parking_lot::Mutex;
use proto::{Address, DfsPath, Error, Result};
use tokio::time::Instant;

use super::http::{Failure, refusal};
use super::server::{Answer, Operation};
use super::{WebHdfs, status};
use crate::data::Retry;

/// By then the node is back, or the NameNode knows that it is dead.
const EXCLUSION: Duration = Duration::from_secs(11 * 60);
/// DataNodes that are excluded at once: a few racks, and a query that the NameNode still takes.
const MAX_EXCLUDED: usize = 128;
/// DataNodes that one request tries.
const MAX_ATTEMPTS: usize = 8;

/// The DataNodes that failed lately, by their HTTP addresses.
#[derive(Default)]
pub struct Excluded(Mutex<HashMap<Address, Exclusion>>);

struct Exclusion {
    /// As the NameNode knows it.
    name: String,
    since: Instant,
}

impl Excluded {
    pub fn contains(&self, node: &Address) -> bool {
        self.0.lock().get(node).is_some_and(|exclusion| exclusion.since.elapsed() < EXCLUSION)
    }

    fn names(&self) -> Vec<String> {
        let mut nodes = self.0.lock();
        nodes.retain(|_, exclusion| exclusion.since.elapsed() < EXCLUSION);
        nodes.values().map(|exclusion| exclusion.name.clone()).collect()
    }

    fn insert(&self, node: Address, name: String) {
        let mut nodes = self.0.lock();
        if nodes.len() < MAX_EXCLUDED || nodes.contains_key(&node) {
            nodes.insert(node, Exclusion { name, since: Instant::now() });
        }
    }
}

impl WebHdfs {
    /// Runs `contact` on the DataNode that the NameNode redirects to, and on others while those cannot be reached.
    /// A server that does not redirect, as HttpFS for a read, has its answer passed to `direct`.
    pub(super) async fn on_datanode<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        path: &DfsPath,
        operation: Operation<'_>,
        direct: impl FnOnce(proto::rpc::Body) -> Result<T>,
        contact: impl Fn(Address, Uri) -> F,
    ) -> Result<T> {
        let (mut retry, mut attempts) = (Retry::default(), 0);
        loop {
            let (node, uri) =
                match self.ask_excluding(path, &operation).await.map_err(|failure| failure.at(path))? {
                    Answer::Redirect(node, uri) => (node, uri),
                    Answer::Body(body) => return direct(body),
                };
            let cause = match contact(node.clone(), uri).await {
                Err(Failure::Other(error)) if error.is_transient() => {
                    self.exclude(&node, path).await;
                    error.to_string()
                }
                Err(Failure::Remote(exception))
                    if exception.is_retriable() || exception.is_from_standby() =>
                {
                    exception.message().to_owned()
                }
                outcome => return outcome.map_err(|failure| failure.at(path)),
            };
            attempts += 1;
            if attempts == MAX_ATTEMPTS {
                return Err(refusal(&node, path, cause));
            }
            retry.again(Duration::MAX).await;
        }
    }

    async fn ask_excluding(&self, path: &DfsPath, operation: &Operation<'_>) -> Result<Answer, Failure> {
        let (names, (method, name, parameters)) = (self.excluded.names(), operation);
        if !names.is_empty() {
            let parameters = [parameters, &[("excludedatanodes", names.join(","))][..]].concat();
            match self.server.ask(path, &(method.clone(), name, &parameters)).await {
                // Perhaps only excluded nodes have the block, and one of them is back.
                Err(Failure::Remote(_)) => {}
                answer => return answer,
            }
        }
        self.server.ask(path, operation).await
    }

    async fn exclude(&self, node: &Address, path: &DfsPath) {
        if let Some(name) = status::data_address(&self.server, path, node).await {
            self.excluded.insert(node.clone(), name);
        } else if !self.excluded.contains(node) {
            let found = tokio::net::lookup_host(node.as_str()).await.into_iter().flatten();
            let ip = found.map(|address| address.ip()).find(|ip| ip.is_ipv4());
            // A NameNode takes any colon for the start of a port.
            let name = ip
                .map(|ip| ip.to_string())
                .or_else(|| (!node.host().contains(':')).then(|| node.host().to_owned()));
            if let Some(name) = name {
                self.excluded.insert(node.clone(), name);
            }
        }
    }
}

/// A DataNode that fails part-way fails one file. It is no reason to give up on the others.
pub fn fails_only(node: &Address, path: &DfsPath, error: Error) -> Error {
    if error.is_transient() { refusal(node, path, error) } else { error }
}
