//! Production chunkservers, on disks in memory.

use std::sync::Arc;
use std::time::Duration;

use chunkserver::Config;
use chunkserver::store::{Limits, MemoryDisk, Store};
use proto::Server;
use proto::units::GIB;
use tokio_util::task::AbortOnDropHandle;

use crate::network::{Machine, Process};
use crate::world::{Bug, Sim};

pub const CHUNKSERVERS: usize = 5;
pub const SCRUB_EVERY: Duration = Duration::from_secs(10);

pub struct Chunkserver {
    pub disk: MemoryDisk,
    rack: usize,
    /// `None` while it is down.
    running: Option<Running>,
}

struct Running {
    process: Process,
    server: chunkserver::Chunkserver,
    _heartbeats: AbortOnDropHandle<()>,
}

/// Which chunkserver this is.
pub fn place_of(server: &Server) -> usize {
    server.node.parse().unwrap()
}

impl Chunkserver {
    pub fn new(rack: usize) -> Self {
        Self { disk: MemoryDisk::new("disk", GIB), rack, running: None }
    }

    pub fn store(&self) -> Option<&Store> {
        self.running.as_ref().map(|running| running.server.store())
    }

    /// What it wrote and did not sync is still there, until the power goes.
    pub fn kill(&mut self) {
        self.disk = self.disk.take_over();
        if let Some(running) = self.running.take() {
            running.process.kill();
        }
    }

    pub fn lose_disk(&mut self) {
        self.kill();
        *self = Self::new(self.rack);
    }
}

pub fn start(sim: &Sim) {
    (0..CHUNKSERVERS).for_each(|at| boot(sim, at));
}

/// Starts a chunkserver that is down. It stays down if its disk fails meanwhile.
pub fn boot(sim: &Sim, at: usize) {
    let (disk, rack) = match &sim.world().chunkservers[at] {
        Chunkserver { disk, rack, running: None } => (disk.clone(), rack.to_string()),
        _ => return,
    };
    disk.skip_syncs(sim.bug == Some(Bug::NoSync));
    let Ok(store) = Store::open(vec![Arc::new(disk)], Limits::default()) else { return };
    let mut config = Config::default();
    if sim.bug != Some(Bug::NoScrub) {
        config.scrub_every = SCRUB_EVERY;
    }
    let process = Process::new(Machine::Chunkserver(at));
    let host = process.host(sim, at.to_string(), rack);
    let server = chunkserver::Chunkserver::start(host, store, &config, Some(disk_threads(sim.clone())));
    let _heartbeats = AbortOnDropHandle::new(tokio::spawn(server.send_heartbeats()));

    let mut world = sim.world();
    world.network.listen(&process, server.routes());
    world.chunkservers[at].running = Some(Running { process, server, _heartbeats });
}

/// As on real threads, work may be overtaken, and goes on when its caller has gone.
fn disk_threads(sim: Sim) -> chunkserver::Spawner {
    Box::new(move |work| {
        if !sim.mishap(8) {
            return work();
        }
        let sim = sim.clone();
        tokio::spawn(async move {
            sim.idle(if sim.one_in(10) { 0..3000 } else { 0..20 }).await;
            work();
        });
    })
}
