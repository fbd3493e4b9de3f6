//! What goes wrong. Anything may lose power at any time, all at once too, and one disk is lost for good.

use dfs_master::Command;
use proto::admin::Mode;

use crate::chunkservers::CHUNKSERVERS;
use crate::masters::MASTERS;
use crate::world::{Machine, Sim};
use crate::writers::CLIENTS;

/// Faults in one run, about a second apart.
const FAULTS: usize = 20;

pub async fn inject(sim: &Sim) {
    let mut disk_lost = false;
    for _ in 0..FAULTS {
        sim.idle(0..2000).await;
        let (at, master, now) = (sim.pick(0..CHUNKSERVERS), sim.pick(0..MASTERS), sim.now());
        match sim.pick(0..12) {
            0..=2 => sim.spawn(cut_power(sim.clone(), at)),
            3 if sim.mishap(2) => {
                (0..CHUNKSERVERS).for_each(|at| sim.spawn(cut_power(sim.clone(), at)));
                (0..MASTERS).for_each(|master| sim.world().group.restart(master, now));
            }
            4 if !std::mem::replace(&mut disk_lost, true) => {
                sim.world().chunkservers[at].lose_disk();
                sim.spawn(cut_power(sim.clone(), at));
            }
            5 => sim.world().group.restart(master, now),
            6 => sim.world().group.compact(master),
            7 => sim.world().group.elect(master, now),
            8 | 9 => partition(sim, master),
            10 => set_mode(sim, at, [Mode::Draining, Mode::Maintenance, Mode::InService][sim.pick(0..3)]),
            _ => sim.world().cut_off.clear(),
        }
    }

    (0..CHUNKSERVERS).for_each(|at| set_mode(sim, at, Mode::InService));
    let mut world = sim.world();
    world.stormy = false;
    world.cut_off.clear();
}

/// The disk dies in the middle of whatever it is doing, and the machine comes back some time later.
async fn cut_power(sim: Sim, at: usize) {
    let (changes, seed) = (sim.pick(0..6) as u64, sim.world().random.u64(..));
    sim.world().chunkservers[at].disk.fail_after(changes);
    sim.idle(0..500).await;
    sim.world().chunkservers[at].lose_power(seed);
    sim.idle(if sim.mishap(3) { 0..12_000 } else { 0..1000 }).await;
    sim.world().chunkservers[at].boot();
}

/// Cuts one master off with some of the rest. If it was leading, it does not learn of its successor.
fn partition(sim: &Sim, master: usize) {
    let others = (0..CHUNKSERVERS).map(Machine::Chunkserver).chain((0..CLIENTS).map(Machine::Client));
    let side = others.filter(|_| sim.mishap(3)).chain([Machine::Master(master)]).collect();
    let mut world = sim.world();
    world.cut_off = side;
    if world.group.leader == master {
        world.group.elect((master + 1) % MASTERS, sim.now());
    }
}

fn set_mode(sim: &Sim, at: usize, mode: Mode) {
    sim.world().group.commit(Command::SetMode(at.to_string().into(), mode), sim.now()).unwrap();
}
