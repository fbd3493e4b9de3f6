//! `setrep -w`: waiting for copies, for as long as they can come.

use std::time::{Duration, Instant};

use client::{Client, Listing};
use futures_util::TryStreamExt;
use proto::admin::{GetOverview, Mode};
use proto::namespace::Entry;
use proto::{Error, Result};

use super::shell::{Item, Shell};

/// Between two looks.
const INTERVAL: Duration = Duration::from_millis(200);
/// How long there may be too few chunkservers: long enough for all to report to a new master.
const SHORTAGE_LIMIT: Duration = Duration::from_secs(5);
/// How long the cluster may copy nothing at all, as when every disk is full.
const STALL_LIMIT: Duration = Duration::from_secs(300);

/// Waits for each file in `top`. Surplus replicas are not waited for: a copy or snapshot that shares the chunk may need them.
pub async fn wait_for(shell: &Shell<'_>, top: &Item, replicas: u8) -> Result<()> {
    let (client, mut files) = (top.origin.client()?, top.list(Listing::TREE.with_extents()));
    while let Some(file) = files.try_next().await? {
        if file.status().is_dir() {
            continue;
        }
        shell.write(format!("Waiting for {file} ...").as_bytes())?;
        shell.flush()?;
        let waited = wait_for_file(client, file.entry, replicas.into()).await;
        shell.line(if waited.is_ok() { " done" } else { "" })?;
        waited?;
    }
    Ok(())
}

async fn wait_for_file(client: &Client, mut file: Entry, replicas: usize) -> Result<()> {
    let lacking = |file: &Entry| -> usize {
        file.extents.iter().map(|located| replicas.saturating_sub(located.replicas.len())).sum()
    };
    let (mut had_enough_servers, mut made_progress) = (Instant::now(), Instant::now());
    while let before @ 1.. = lacking(&file) {
        tokio::time::sleep(INTERVAL).await;
        file = client.entry(&file.path).await?;
        let overview = client.master().call(&GetOverview).await?;
        let servers = overview
            .chunkservers
            .iter()
            .filter(|server| server.alive && server.mode != Mode::Draining)
            .count();
        if servers >= replicas {
            had_enough_servers = Instant::now();
        }
        if lacking(&file) < before || overview.copying > 0 {
            made_progress = Instant::now();
        }
        let reason = if had_enough_servers.elapsed() > SHORTAGE_LIMIT {
            format!("that takes {replicas} chunkservers, and {servers} can hold a copy")
        } else if made_progress.elapsed() > STALL_LIMIT {
            format!("no chunkserver has copied anything for {} s; check `dfs status`", STALL_LIMIT.as_secs())
        } else {
            continue;
        };
        return Err(Error::invalid(format!("wait for {replicas} copies of `{}'", file.path), reason));
    }
    Ok(())
}
