//! What goes wrong. Anything may crash or lose power at any time, all at once too. Only one chunkserver's disk rots or
//! is lost, since no promise covers the loss of every copy.

use dfs_master::Command;
use proto::admin::Mode;

use crate::chunkservers::{self, CHUNKSERVERS};
use crate::masters::MASTERS;
use crate::network::Machine;
use crate::workloads::CLIENTS;
use crate::world::{Bug, Sim};

/// Faults in one run, about a second apart.
const FAULTS: usize = 20;

pub async fn inject(sim: &Sim) {
    sim.world().stormy = true;
    let bad_disk = sim.pick(0..CHUNKSERVERS);
    let mut outages = Vec::new();
    let mut cut_power = |at| outages.push(tokio::spawn(cut_power(sim.clone(), at)));
    for _ in 0..FAULTS {
        sim.idle(0..2000).await;
        let (at, master, now) = (sim.pick(0..CHUNKSERVERS), sim.pick(0..MASTERS), sim.now());
        match sim.pick(0..16) {
            0..=2 => cut_power(at),
            3 if sim.one_in(2) => {
                (0..CHUNKSERVERS).for_each(&mut cut_power);
                (0..MASTERS).for_each(|master| sim.world().group.restart(master, now));
            }
            4 => {
                sim.world().chunkservers[bad_disk].lose_disk();
                cut_power(bad_disk);
            }
            5 => {
                sim.world().chunkservers[at].kill();
                chunkservers::boot(sim, at);
            }
            6 | 7 => rot(sim, bad_disk),
            8 => sim.world().group.restart(master, now),
            9 => sim.world().group.compact(master),
            10 => sim.world().group.elect(master, now),
            11 | 12 => partition(sim, master),
            13 => set_mode(sim, at, [Mode::Draining, Mode::Maintenance, Mode::InService][sim.pick(0..3)]),
            _ => sim.world().network.cut_off.clear(),
        }
        if sim.bug == Some(Bug::WrongCopy) {
            plant_wrong_copies(sim, at);
        }
    }

    sim.world().stormy = false;
    sim.world().network.cut_off.clear();
    for outage in outages {
        outage.await.unwrap();
    }
    (0..CHUNKSERVERS).for_each(|at| set_mode(sim, at, Mode::InService));
}

/// The disk dies in the middle of whatever it is doing, and the machine comes back some time later.
async fn cut_power(sim: Sim, at: usize) {
    let (changes, seed) = (sim.pick(0..8) as u64, sim.world().random.u64(..));
    sim.world().chunkservers[at].disk.fail_after(changes);
    sim.idle(0..500).await;
    sim.world().chunkservers[at].kill();
    sim.world().chunkservers[at].disk.lose_power(seed);
    let back = sim.now() + sim.pick(if sim.one_in(3) { 0..12_000 } else { 0..1000 }) as u64;
    while sim.is_stormy() && sim.now() < back {
        sim.idle(100..300).await;
    }
    chunkservers::boot(&sim, at);
}

fn rot(sim: &Sim, at: usize) {
    for _ in 0..sim.pick(1..4) {
        let seed = sim.world().random.u64(..);
        sim.world().chunkservers[at].disk.rot(seed);
    }
}

/// Cuts one master off with some of the rest. If it was leading, it does not learn of its successor.
fn partition(sim: &Sim, master: usize) {
    let others = (0..CHUNKSERVERS).map(Machine::Chunkserver).chain((0..CLIENTS).map(Machine::Client));
    let side = others.filter(|_| sim.one_in(3)).chain([Machine::Master(master)]).collect();
    let mut world = sim.world();
    world.network.cut_off = side;
    if world.group.leader == master {
        world.group.elect((master + 1) % MASTERS, sim.now());
    }
}

fn set_mode(sim: &Sim, at: usize, mode: Mode) {
    sim.world().group.commit(Command::SetMode(at.to_string().into(), mode), sim.now()).unwrap();
}

fn plant_wrong_copies(sim: &Sim, at: usize) {
    let world = sim.world();
    let Some(store) = world.chunkservers[at].store() else { return };
    for (chunk, _) in store.replicas() {
        drop(store.verify(chunk).and_then(|length| store.replace(chunk, &vec![0; length as usize])));
    }
}
