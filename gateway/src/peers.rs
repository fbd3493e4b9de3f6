//! The cluster's other gateways, so that a transfer can be sent to the machine that holds the data.
//!
//! Each gateway records its address in the DFS, as the name of an empty directory, `gateways/NODE/ADDRESS`.
//! Entries outlive their gateways: a gateway is asked who it is before anyone is sent there. Both the list and
//! the answers are remembered briefly, and nothing is asked while no one is being redirected.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use client::{Client, Listing};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use proto::auth::Claims;
use proto::namespace::{Change, Properties, SYSTEM_DIR};
use proto::{Address, DfsPath, NodeName, Result, Server, call};
use serde::{Deserialize, Serialize};

/// How long the list and a gateway's answer are trusted: the longest that callers are sent to a dead one.
const FRESHNESS: Duration = Duration::from_secs(2);
/// A gateway that takes longer to answer is passed over.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
/// Gateways tried for one redirect before this one takes the transfer itself.
const MAX_PROBES: usize = 3;
const ANNOUNCE_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Identify;
call!(Identify => NodeName, "/gateway/identify", Server);

pub(crate) async fn identify(node: NodeName, _: Claims, _: Identify) -> Result<NodeName> {
    Ok(node)
}

pub(crate) struct Peers {
    own: Server,
    client: Client,
    listed: tokio::sync::Mutex<Option<(Instant, HashMap<NodeName, Address>)>>,
    probed: Mutex<HashMap<NodeName, (Instant, bool)>>,
}

impl Peers {
    pub fn new(own: Server, client: Client) -> Self {
        Self { own, client, listed: Default::default(), probed: Mutex::default() }
    }

    /// Records this gateway's address, trying until a master has taken it.
    pub async fn announce(&self) {
        while let Err(error) = self.record_address().await {
            tracing::warn!(%error, "cannot announce this gateway yet");
            tokio::time::sleep(ANNOUNCE_RETRY).await;
        }
        self.client.close().await;
    }

    async fn record_address(&self) -> Result<()> {
        let node = directory()?.join(&self.own.node)?;
        let path = node.join(self.own.address.as_str())?;
        let changes = vec![
            Change::Remove { path: node, recursive: true, to_trash: false, missing_ok: true },
            Change::MakeDir { path, properties: Properties::default(), parents: true },
        ];
        self.client.batch(None, changes).await.map(drop)
    }

    /// A live gateway on one of `nodes`, or on any node if none are named. `None` means this one.
    pub async fn choose(&self, nodes: &[NodeName]) -> Option<Address> {
        let mut candidates = self.listed(nodes).await;
        fastrand::shuffle(&mut candidates);
        for (node, address) in candidates.into_iter().take(MAX_PROBES) {
            if node == self.own.node {
                return None;
            }
            if self.is_alive(node, &address).await {
                return Some(address);
            }
        }
        None
    }

    async fn listed(&self, nodes: &[NodeName]) -> Vec<(NodeName, Address)> {
        let mut listed = self.listed.lock().await;
        if listed.as_ref().is_none_or(|(at, _)| at.elapsed() > FRESHNESS) {
            let fetched = announced(&self.client)
                .await
                .inspect_err(|error| tracing::debug!(%error, "cannot list gateways"));
            *listed = Some((Instant::now(), fetched.unwrap_or_default()));
        }
        let all = listed.iter().flat_map(|(_, addresses)| addresses);
        all.filter(|(node, _)| nodes.is_empty() || nodes.contains(node))
            .map(|(node, address)| (node.clone(), address.clone()))
            .collect()
    }

    async fn is_alive(&self, node: NodeName, address: &Address) -> bool {
        if let Some(&(_, alive)) = self.probed.lock().get(&node).filter(|(at, _)| at.elapsed() < FRESHNESS) {
            return alive;
        }
        let answer =
            tokio::time::timeout(PROBE_TIMEOUT, self.client.transport().call(address, &Identify)).await;
        let alive = matches!(answer, Ok(Ok(name)) if name == node);
        self.probed.lock().insert(node, (Instant::now(), alive));
        alive
    }
}

/// The address that each gateway last recorded. Some may be gone.
pub async fn announced(client: &Client) -> Result<HashMap<NodeName, Address>> {
    let top = directory()?;
    let entries: Vec<_> = client.list(&top, Listing::TREE).try_collect().await?;
    let gateways = entries.iter().filter_map(|entry| entry.path.below(&top)?.rsplit_once('/'));
    gateways.map(|(node, address)| Ok((node.into(), address.parse()?))).collect()
}

fn directory() -> Result<DfsPath> {
    format!("{SYSTEM_DIR}/gateways").parse()
}
