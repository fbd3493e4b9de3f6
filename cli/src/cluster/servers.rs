//! How a machine's settings configure each kind of server.

use proto::rpc::Listener;
use proto::units::MIB;
use proto::{Host, Result};

use super::memory;
use super::node::NodeDir;
use super::roles::Role;
use super::settings::Settings;

pub async fn serve(
    role: Role,
    host: Host,
    listener: Listener,
    settings: &Settings,
    dir: &NodeDir,
) -> Result<()> {
    match role {
        Role::DfsMaster => dfs_master::serve(host, listener, dfs_master_config(settings, dir)).await,
        Role::Chunkserver => chunkserver::serve(host, listener, chunkserver_config(settings)).await,
        Role::MrMaster => {
            let config = settings.job_history.map(|jobs| mr_master::Config { history: jobs as usize });
            mr_master::serve(host, listener, config.unwrap_or_default()).await
        }
        Role::MrWorker => {
            let config = mr_worker_config(settings, host.secret.uses_tls());
            mr_worker::serve(host, listener, config).await
        }
        Role::Gateway => {
            let is_beside_chunks = settings.roles().contains(&Role::Chunkserver);
            gateway::serve(host, listener, gateway::Config { is_beside_chunks, ..Default::default() }).await
        }
    }
}

fn chunkserver_config(settings: &Settings) -> chunkserver::Config {
    let default = chunkserver::Config::default();
    chunkserver::Config {
        disks: settings.disks.clone().unwrap_or(default.disks),
        reserved: settings.reserved.as_ref().map_or(default.reserved, |size| size.value),
        capacity: settings.capacity.as_ref().map(|size| size.value),
        repair_rate: settings.repair_rate.as_ref().map_or(default.repair_rate, |size| size.value),
        scrub_every: settings.scrub_every.as_ref().map_or(default.scrub_every, |span| span.value),
    }
}

fn dfs_master_config(settings: &Settings, dir: &NodeDir) -> dfs_master::Config {
    let defaults = dfs_master::Config::default();
    dfs_master::Config {
        chunk_size: settings.chunk_size.as_ref().map_or(defaults.chunk_size, |size| size.value),
        replication: settings.replication.unwrap_or(defaults.replication),
        repair_after: settings.repair_after.as_ref().map_or(defaults.repair_after, |span| span.value),
        trash_lifetime: settings.trash_lifetime.as_ref().map_or(defaults.trash_lifetime, |span| span.value),
        metadata_memory: settings.metadata_memory.as_ref().map_or_else(metadata_memory, |size| size.value),
        scrub_every: settings.scrub_every.as_ref().map_or(defaults.scrub_every, |span| span.value),
        names: settings.names.clone().unwrap_or_default(),
        found: dir.is_founder(),
        addresses: settings.master_addresses.clone().unwrap_or_default(),
    }
}

/// The other half is for the pages that change while a snapshot is written, and for the allocator's slack.
fn metadata_memory() -> u64 {
    /// What a master needs to take in, log and apply a batch of the largest size.
    const WORKING_MEMORY: u64 = 320 * MIB;
    let all = memory::available();
    (all.saturating_sub(WORKING_MEMORY) / 2).max(all / 8)
}

fn mr_worker_config(settings: &Settings, isolate_users: bool) -> mr_worker::Config {
    let defaults = mr_worker::Config::default();
    mr_worker::Config {
        slots: settings.slots,
        memory: settings.memory.as_ref().map(|size| size.value),
        scratch_limit: settings.scratch.as_ref().map(|size| size.value),
        cache_limit: settings.file_cache.as_ref().map_or(defaults.cache_limit, |size| size.value),
        incremental_limit: settings
            .incremental_cache
            .as_ref()
            .map_or(defaults.incremental_limit, |size| size.value),
        isolate_users,
    }
}
