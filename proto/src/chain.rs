//! Sending bytes through a chain of replicas, and finding which one failed.
//!
//! Each sender watches only the server after it. A server that is slow to answer is pinged: one that answers
//! pings has a busy disk or is waiting on the next, and gets time; one that does not has stalled. So an error
//! names the first server that failed, wherever in the chain that was.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::chunk::{Permit, Ping, WriteChunk};
use crate::rpc::{Body, Transport};
use crate::{Error, NodeName, Result, Server};

/// Silence after which a server is pinged.
const PING_AFTER: Duration = Duration::from_secs(1);
/// How long a server that answers pings may take, for itself and again for each server behind it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Writes `range` of a chunk, whose frames are in `body`, and returns once all of `chain` has synced it.
pub async fn write(
    transport: &Transport,
    chain: &[Arc<Server>],
    permit: Permit,
    range: Range<u64>,
    body: Body,
) -> Result<()> {
    let (head, rest) = chain.split_first().ok_or_else(|| Error::invalid("chain", "it has no servers"))?;
    let request = WriteChunk { permit, range, forward: rest.to_vec() };
    let upload = transport.upload(&head.address, &request, body);
    watch(transport, head, PATIENCE * chain.len() as u32, upload).await.map_err(|error| blame(head, error))
}

/// Waits for an `exchange` with `server` for as long as the server is alive, up to `patience`.
pub async fn watch<T>(
    transport: &Transport,
    server: &Server,
    patience: Duration,
    exchange: impl Future<Output = Result<T>>,
) -> Result<T> {
    let started = Instant::now();
    let stalled = async {
        while started.elapsed() < patience {
            sleep(PING_AFTER).await;
            Box::pin(transport.call(&server.address, &Ping)).await?;
        }
        Err(Error::TimedOut { address: server.address.clone(), seconds: patience.as_secs() })
    };
    tokio::select! {
        biased;
        outcome = exchange => outcome,
        failure = stalled => failure,
    }
}

/// Lays `error` at the door of `server`, unless it already names another.
pub fn blame(server: &Server, error: Error) -> Error {
    match error {
        Error::Replica { .. } => error,
        cause => Error::Replica { node: server.node.clone(), cause: Box::new(cause) },
    }
}

/// The server that a new chain should leave out after this failure, unless the writer itself was turned away.
pub fn culprit(failure: &Error) -> Option<&NodeName> {
    match failure {
        Error::Replica { node, cause } if !matches!(**cause, Error::BadGrant | Error::LeaseLost) => {
            Some(node)
        }
        _ => None,
    }
}
