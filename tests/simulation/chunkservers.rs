//! Production chunk stores on disks that lose power, beating to every master and carrying out orders.

use std::sync::Arc;

use chunkserver::Reporter;
use chunkserver::store::{Limits, MemoryDisk, Store};
use proto::chunk::Extent;
use proto::heartbeat::Order;
use proto::units::GIB;
use proto::{Result, Server};

use crate::masters::MASTERS;
use crate::world::{Machine, Sabotage, Sim, no_answer};

pub const CHUNKSERVERS: usize = 5;

pub struct Chunkserver {
    pub server: Server,
    pub disk: MemoryDisk,
    /// `None` while it is down.
    running: Option<Running>,
    incarnation: u64,
}

struct Running {
    store: Store,
    reporters: Vec<Reporter>,
}

/// Which chunkserver this is.
pub fn place_of(server: &Server) -> usize {
    server.node.parse().unwrap()
}

impl Chunkserver {
    pub fn new(at: usize, rack: usize, sabotage: Option<Sabotage>) -> Self {
        let address = format!("127.0.0.1:{}", at + 1).parse().unwrap();
        let server = Server { node: at.to_string().into(), rack: rack.to_string(), address };
        let mut new = Self { server, disk: MemoryDisk::new("disk", GIB), running: None, incarnation: 0 };
        new.disk.skip_syncs(sabotage == Some(Sabotage::NoSync));
        new.boot();
        new
    }

    pub fn store(&self) -> Result<&Store> {
        self.running.as_ref().map(|running| &running.store).ok_or_else(no_answer)
    }

    pub fn lose_power(&mut self, seed: u64) {
        // Nothing that the store does as it is dropped may reach the disk.
        self.disk.fail_after(0);
        self.running = None;
        self.disk.lose_power(seed);
    }

    pub fn lose_disk(&mut self) {
        (self.running, self.disk) = (None, MemoryDisk::new("new disk", GIB));
    }

    /// It stays down if its disk fails meanwhile.
    pub fn boot(&mut self) {
        if self.running.is_none() {
            self.incarnation += 1;
            let reporters =
                (0..MASTERS).map(|_| Reporter::new(self.server.clone(), self.incarnation)).collect();
            let store = Store::open(vec![Arc::new(self.disk.clone())], Limits::default());
            self.running = store.ok().map(|store| Running { store, reporters });
        }
    }
}

pub fn start(sim: &Sim) {
    for (at, master) in (0..CHUNKSERVERS).flat_map(|at| (0..MASTERS).map(move |master| (at, master))) {
        let sim = sim.clone();
        sim.clone().spawn(async move {
            loop {
                let leads = beat(&sim, at, master).await.unwrap_or(true);
                sim.idle(if leads { 300..1200 } else { 1000..3000 }).await;
            }
        });
    }
}

/// Acts as one run of a chunkserver's process, unless that has ended.
fn as_process<T>(sim: &Sim, at: usize, incarnation: u64, act: impl FnOnce(&mut Running) -> T) -> Result<T> {
    let chunkserver = &mut sim.world().chunkservers[at];
    chunkserver
        .running
        .as_mut()
        .filter(|_| chunkserver.incarnation == incarnation)
        .map(act)
        .ok_or_else(no_answer)
}

/// Says whether the master claims to lead.
async fn beat(sim: &Sim, at: usize, master: usize) -> Result<bool> {
    let incarnation = sim.world().chunkservers[at].incarnation;
    let beat = as_process(sim, at, incarnation, |Running { store, reporters }| {
        let changes = store.take_changes();
        reporters.iter_mut().for_each(|reporter| reporter.note(&changes));
        reporters[master].beat(store, 0)
    })?;
    let handler = async move |sim: &Sim| sim.world().group.core(master).heartbeat(&beat, sim.now());
    let reply = sim.call(Machine::Chunkserver(at), Machine::Master(master), handler).await?;
    as_process(sim, at, incarnation, |Running { store, reporters }| {
        reply.authority.map_or(Ok(()), |authority| store.obey(authority))?;
        for order in &reply.orders {
            match order {
                Order::Delete(chunk) => store.delete(&[*chunk]),
                Order::Verify(chunk) => {
                    drop(store.verify(*chunk));
                    reporters.iter_mut().for_each(|reporter| reporter.note_finished(&[*chunk]));
                }
                Order::Copy { extent, sources } => {
                    sim.spawn(copy(sim.clone(), at, incarnation, *extent, sources.clone()))
                }
            }
        }
        if !reply.orders.is_empty() {
            drop(store.compact());
        }
        reporters[master].answered(&reply);
        Ok(reply.authority.is_some())
    })?
}

async fn copy(sim: Sim, at: usize, incarnation: u64, extent: Extent, sources: Vec<Arc<Server>>) {
    sim.idle(0..500).await;
    for source in sources {
        if let Ok(bytes) = read(&sim, Machine::Chunkserver(at), &source, extent).await {
            drop(as_process(&sim, at, incarnation, |running| running.store.replace(extent.chunk, &bytes)));
            break;
        }
    }
    drop(as_process(&sim, at, incarnation, |running| {
        running.reporters.iter_mut().for_each(|reporter| reporter.note_finished(&[extent.chunk]));
    }));
}

pub async fn read(sim: &Sim, reader: Machine, from: &Server, extent: Extent) -> Result<Vec<u8>> {
    let at = place_of(from);
    let handler =
        async move |sim: &Sim| sim.world().chunkservers[at].store()?.read(extent.chunk, 0..extent.length);
    sim.call(reader, Machine::Chunkserver(at), handler).await
}
