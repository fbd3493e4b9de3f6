//! The state of the whole cluster, as Prometheus gauges on every gateway's `/metrics`.

use std::time::Duration;

use client::Client;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use proto::admin::{GetOverview, Overview};

/// Prometheus's usual scrape interval.
const REFRESH_EVERY: Duration = Duration::from_secs(15);

type Reading = fn(&Overview) -> u64;

const GAUGES: [(&str, &str, Reading); 9] = [
    ("used_bytes", "Bytes stored, counting every replica", |cluster| cluster.space.used),
    ("available_bytes", "Bytes that can still be stored", |cluster| cluster.space.available),
    ("files", "Files", |cluster| cluster.files),
    ("chunks", "Chunks", |cluster| cluster.health.chunks),
    ("chunks_under_replicated", "Chunks that are short of copies", |cluster| cluster.health.under_replicated),
    ("chunks_missing", "Chunks with no live copy", |cluster| cluster.health.missing),
    ("chunks_corrupt", "Chunks with a damaged copy", |cluster| cluster.health.corrupt),
    ("repairs", "Copies under way", |cluster| cluster.copying),
    ("failed_disks", "Disks that have failed", |cluster| {
        cluster.chunkservers.iter().map(|server| server.failed_disks.len() as u64).sum()
    }),
];

pub(crate) async fn keep_current(client: Client) {
    let (up, gauges) = (Gauge::<i64>::default(), GAUGES.map(|_| Gauge::<i64>::default()));
    let down = Family::<[(&str, &str); 1], Gauge>::default();
    {
        let mut registry = proto::metrics::REGISTRY.lock();
        let registry = registry.sub_registry_with_prefix("cluster");
        registry.register("up", "Whether a dfs-master leads", up.clone());
        registry.register("servers_down", "Servers that should be up and are not", down.clone());
        for ((name, help, _), gauge) in GAUGES.iter().zip(&gauges) {
            registry.register(*name, *help, gauge.clone());
        }
    }
    loop {
        let overview = client.master().call(&GetOverview).await;
        up.set(overview.is_ok().into());
        if let Ok(cluster) = overview {
            for ((_, _, read), gauge) in GAUGES.iter().zip(&gauges) {
                gauge.set(read(&cluster) as i64);
            }
            let count = |role, servers: usize| down.get_or_create(&[("role", role)]).set(servers as i64);
            count("dfs-master", cluster.masters.iter().filter(|master| !master.reachable).count());
            count("chunkserver", cluster.chunkservers.iter().filter(|server| !server.alive).count());
        }
        tokio::time::sleep(REFRESH_EVERY).await;
    }
}
