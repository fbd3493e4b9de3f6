//! The calls of operators.

use std::time::Duration;

use proto::admin::{
    AcceptMetadata, AwaitReady, AwaitVerify, Backup, Checkup, Fsck, GetOverview, GetRole, Health,
    MAX_NAMED_FILES, Overview, Rebalance, RemoveChunkserver, RemoveMaster, Role, SetMode, StartVerify,
};
use proto::auth::Claims;
use proto::rpc::Routes;
use proto::units::Millis;
use proto::{Error, Result, blocking};

use super::Master;
use crate::Core;
use crate::fs::Command;
use crate::raft;
use crate::replicas::{Census, Replicas};

/// How long a request waits for a condition: well within its caller's timeout.
const LONG_POLL: Duration = Duration::from_secs(10);
/// A cluster with more chunks than this is not counted afresh for every overview.
const QUICK_CENSUS: u64 = 50_000;
const HEALTH_LIFETIME: Millis = 30_000;

pub fn routes(routes: Routes<Master>) -> Routes<Master> {
    routes
        .call(overview)
        .call(fsck)
        .call(|master: Master, _, GetRole| async move {
            let leader = master.shared.core.read().leading_term().is_some();
            Ok(Role { leader, joined: master.group.has_group(), problem: None })
        })
        .call(|master: Master, caller, AwaitReady { masters, chunkservers }| async move {
            let ready = |core: &Core| {
                core.replicas.ready_servers().min(core.fs.chunkservers.len()) >= chunkservers
                    && master.group.settled_voters() >= masters
            };
            let waiting = || Error::Busy { reason: "not every master and chunkserver has joined".to_owned() };
            master.wait(&caller, &master.changed, LONG_POLL, ready).await?.then_some(()).ok_or_else(waiting)
        })
        .call(|master: Master, caller, StartVerify| async move {
            master.order(&caller, Replicas::start_verify)
        })
        .call(|master: Master, caller, AwaitVerify| async move {
            master.wait(&caller, &master.changed, LONG_POLL, |core| !core.replicas.is_verifying()).await
        })
        .call(|master: Master, caller, Rebalance| async move {
            master.order(&caller, Replicas::start_rebalance)
        })
        .call(|master: Master, caller, SetMode { node, mode }| async move {
            master.read(&caller, |core, _| check_known(core, &node)).await?;
            master.decree(&caller, Command::SetMode(node, mode)).await
        })
        .call(|master: Master, caller, RemoveChunkserver(node)| async move {
            let running = || Error::invalid(format!("removal of `{node}'"), "it is running; drain it, then stop it");
            let stopped = |core: &Core, _| if core.replicas.is_alive(&node) { Err(running()) } else { check_known(core, &node) };
            master.read(&caller, stopped).await?;
            master.decree(&caller, Command::Forget(node)).await
        })
        .call(|master: Master, caller, RemoveMaster(node)| async move {
            master.read(&caller, |_, _| Ok(())).await?;
            master.group.remove(&node).await
        })
        .call(|master: Master, caller, AcceptMetadata| async move {
            if master.read(&caller, |core, _| Ok(core.fs.history.is_outdated())).await? {
                master.decree(&caller, Command::AcceptMetadata).await?;
            }
            Ok(())
        })
        .download(|master: Master, caller, Backup| async move {
            master.read(&caller, |_, _| Ok(())).await?;
            master.group.backup().await.map(raft::stream)
        })
}

fn check_known(core: &Core, node: &str) -> Result<()> {
    let unknown =
        || Error::invalid(format!("chunkserver `{node}'"), "there is none of that name; see `dfs status`");
    core.fs.chunkservers.get(node).map(drop).ok_or_else(unknown)
}

impl Master {
    /// Logs an operator's command.
    pub(super) async fn decree(&self, caller: &Claims, command: Command) -> Result<()> {
        self.direct(caller, |_, _| Ok(()))?;
        self.group.propose_for(Some(caller.user.clone()), command).await.map(drop)
    }

    async fn census(&self, caller: &Claims, verified: bool) -> Result<Census> {
        let mut census = Census::new(verified);
        while !census.is_done() {
            census = self
                .read(caller, |core, now| Ok(core.replicas.continue_census(&core.fs, census, now)))
                .await?;
            tokio::task::yield_now().await;
        }
        Ok(census)
    }

    async fn health(&self, caller: &Claims) -> Result<Health> {
        let now = self.shared.clock.now();
        let recent = self
            .health
            .lock()
            .filter(|(health, at)| health.chunks > QUICK_CENSUS && now < at + HEALTH_LIFETIME);
        if let Some((health, _)) = recent {
            return Ok(health);
        }
        let health = self.census(caller, false).await?.health;
        *self.health.lock() = Some((health, now));
        Ok(health)
    }
}

async fn overview(master: Master, caller: Claims, _: GetOverview) -> Result<Overview> {
    let health = master.health(&caller).await?;
    let (masters, member_problems) = master.group.check_members().await;
    let mut problems = Vec::new();
    if health.missing > 0 {
        let count = health.missing;
        problems.push(format!(
            "{count} chunks have no good copy on a live chunkserver; `dfs fsck` names their files"
        ));
    }
    if health.under_replicated > 0 {
        let count = health.under_replicated;
        problems.push(format!(
            "{count} chunks have too few copies; they are repaired once a chunkserver can take them"
        ));
    }
    problems.extend(member_problems);
    let describe = |core: &Core, now| {
        Ok(Overview {
            cluster: core.fs.history.cluster(),
            masters,
            chunkservers: core.replicas.describe(&core.fs, now),
            space: core.replicas.space(),
            files: core.fs.file_count(),
            health,
            copying: core.replicas.copying() as u64,
            rebalancing: core.replicas.is_rebalancing(),
            problems: [core.problems(now), problems].concat(),
        })
    };
    master.read(&caller, describe).await
}

async fn fsck(master: Master, caller: Claims, Fsck { verified }: Fsck) -> Result<Checkup> {
    master.wait(&caller, &master.changed, LONG_POLL, |core| !core.replicas.is_settling()).await?;
    let Census { health, ailing, .. } = master.census(&caller, verified).await?;
    let fs = master.read(&caller, |core, _| Ok(core.fs.clone())).await?;
    blocking(move || {
        let mut files = std::collections::BTreeSet::new();
        if !ailing.is_empty() {
            fs.visit_all(&caller, |path, id| {
                let worst = fs.pieces(id).filter_map(|piece| ailing.get(&piece.chunk)).min();
                files.extend(worst.map(|ailment| (*ailment, path.clone())));
                if files.len() > MAX_NAMED_FILES {
                    files.pop_last();
                }
            })?;
        }
        Ok(Checkup { health, files: files.into_iter().map(|(ailment, path)| (path, ailment)).collect() })
    })
    .await
}
