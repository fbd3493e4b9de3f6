//! Commands about chunkservers, and the workers beside them.

use std::time::Duration;

use client::Client;
use client::jobs::{Jobs, Locator};
use indicatif::HumanBytes;
use proto::admin::{Chunkserver, GetOverview, Mode, Overview, Rebalance, RemoveChunkserver, SetMode};
use proto::job::RetireWorker;
use proto::rpc::Leader;
use proto::{Error, NodeName, Result};
use serde_json::json;

use crate::output::{self, note};

/// How often `--wait` looks at work that takes from seconds to days.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Looks with nothing moving after which `--wait` gives up: longer than a master waits for one copy.
const MAX_IDLE_LOOKS: u32 = 300;

pub async fn list(master: &Leader, json: bool) -> Result<()> {
    let servers = master.call(&GetOverview).await?.chunkservers;
    if json {
        let describe = |one: &Chunkserver| {
            json!({
                "node": one.server.node, "rack": one.server.rack, "address": one.server.address, "alive": one.alive,
                "mode": one.mode, "replicas": one.replicas, "used": one.space.used, "available": one.space.available,
            })
        };
        return output::json(&servers.iter().map(describe).collect::<Vec<_>>());
    }
    let row = |one: &Chunkserver| {
        let state = match (one.mode, one.alive) {
            (Mode::InService, true) => "in service",
            (Mode::InService | Mode::Draining, false) => "silent",
            (Mode::Maintenance, _) => "in maintenance",
            (Mode::Draining, true) if one.replicas == 0 => "drained",
            (Mode::Draining, true) => "draining",
        };
        let [used, available] =
            [one.space.used, one.space.available].map(|bytes| HumanBytes(bytes).to_string());
        [
            one.server.node.to_string(),
            one.server.rack.clone(),
            state.to_owned(),
            one.replicas.to_string(),
            used,
            available,
        ]
    };
    output::table(["NODE", "RACK", "STATE", "REPLICAS", "USED", "AVAILABLE"], servers.iter().map(row))
}

pub async fn set_mode(master: &Leader, node: NodeName, mode: Mode) -> Result<()> {
    master.call(&SetMode { node, mode }).await
}

pub async fn drain(master: &Leader, node: NodeName, wait: bool) -> Result<()> {
    set_mode(master, node.clone(), Mode::Draining).await?;
    if !wait {
        note!("Draining {node}; `dfs admin nodes` shows when it is drained.");
        return Ok(());
    }
    let left = |overview: &Overview| {
        overview.chunkservers.iter().find(|one| one.server.node == node).map_or(0, |one| one.replicas)
    };
    let stuck = "it is silent, or too few other chunkservers have room for its chunks; see `dfs status`";
    wait_for_none(master, left, || Error::invalid(format!("drain of `{node}'"), stuck)).await
}

/// A machine may have either server, or both.
pub async fn remove(client: &Client, node: NodeName) -> Result<()> {
    let chunkservers = client.master().call(&GetOverview).await?.chunkservers;
    let has_chunkserver = chunkservers.iter().any(|one| one.server.node == node);
    if has_chunkserver {
        client.master().call(&RemoveChunkserver(node.clone())).await?;
    }
    let has_worker = match Locator::Cluster(client.clone()).locate().await {
        Err(Error::NoScheduler { .. }) => false,
        _ => Jobs::new(client).call(&RetireWorker(node.clone())).await?,
    };
    let unknown = || Error::invalid(format!("node `{node}'"), "there is none of that name; see `dfs status`");
    (has_chunkserver || has_worker).then_some(()).ok_or_else(unknown)
}

pub async fn rebalance(master: &Leader, wait: bool) -> Result<()> {
    master.call(&Rebalance).await?;
    if !wait {
        return Ok(());
    }
    let left = |overview: &Overview| u64::from(overview.rebalancing) + overview.copying;
    wait_for_none(master, left, || Error::invalid("rebalance", "it makes no progress; see `dfs status`"))
        .await
}

async fn wait_for_none(
    master: &Leader,
    left: impl Fn(&Overview) -> u64,
    stuck: impl FnOnce() -> Error,
) -> Result<()> {
    let (mut last, mut idle_looks) = (0, 0);
    while idle_looks < MAX_IDLE_LOOKS {
        let overview = master.call(&GetOverview).await?;
        let now = left(&overview);
        if now == 0 {
            return Ok(());
        }
        idle_looks = if now == last && overview.copying == 0 { idle_looks + 1 } else { 0 };
        last = now;
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Err(stuck())
}
