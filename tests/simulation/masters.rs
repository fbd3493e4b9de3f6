//! Three production cores on one log.

use std::time::Duration;

use dfs_master::{Command, Config, Core, Done, FileSystem, Position, Proposal};
use proto::auth::Secret;
use proto::master::Batch;
use proto::namespace::Outcome;
use proto::units::Millis;
use proto::{ClusterId, Error, Result, rpc};

use crate::world::{Machine, Sim, no_answer, server_rights};

pub const MASTERS: usize = 3;
pub const CHUNK_SIZE: u64 = 64;

pub struct Group {
    /// What Raft has committed.
    log: Vec<(Position, Proposal)>,
    term: u64,
    /// The one master whose proposals commit. Another may still believe that it leads.
    pub leader: usize,
    masters: Vec<Master>,
    random: fastrand::Rng,
}

struct Master {
    core: Core,
    applied: usize,
    /// How many entries it includes, and the encoded state.
    snapshot: (usize, Vec<u8>),
}

impl Group {
    pub fn new(random: fastrand::Rng, now: Millis) -> Self {
        let first = (0, rpc::encode(&FileSystem::new(ClusterId(1), now)));
        let mut group = Self { log: Vec::new(), term: 0, leader: 0, masters: Vec::new(), random };
        group.masters = (0..MASTERS).map(|_| group.boot(first.clone(), now)).collect();
        group.elect(0, now);
        group
    }

    fn boot(&mut self, snapshot: (usize, Vec<u8>), now: Millis) -> Master {
        let (repair_after, trash_lifetime) = (Duration::from_secs(6), Duration::from_secs(3));
        let config = Config { chunk_size: CHUNK_SIZE, repair_after, trash_lifetime, ..Config::default() };
        let mut core = Core::new(config, Secret::from_bytes([1; 32]), self.random.u64(..));
        let at = self.log[..snapshot.0].last().map_or_else(Position::default, |(at, _)| *at);
        core.replace(at, rpc::decode(&snapshot.1).unwrap(), Vec::new(), now);
        Master { core, applied: snapshot.0, snapshot }
    }

    pub fn core(&mut self, master: usize) -> &mut Core {
        &mut self.masters[master].core
    }

    pub fn leading_core(&mut self) -> &mut Core {
        self.core(self.leader)
    }

    /// A crash loses all but the snapshot and the log.
    pub fn restart(&mut self, master: usize, now: Millis) {
        self.masters[master] = self.boot(self.masters[master].snapshot.clone(), now);
        if master == self.leader {
            let successor = self.random.usize(..MASTERS);
            self.elect(successor, now);
        }
    }

    pub fn compact(&mut self, master: usize) {
        let master = &mut self.masters[master];
        master.snapshot = (master.applied, rpc::encode(master.core.fs()));
    }

    pub fn elect(&mut self, master: usize, now: Millis) {
        (self.leader, self.term) = (master, self.term + 1);
        self.core(master).step_down(now);
        let (claim, term) = (self.core(master).claim(), self.term);
        self.commit(claim, now).unwrap();
        self.core(master).lead(term, now);
    }

    pub fn commit(&mut self, command: Command, now: Millis) -> Result<Vec<Done>> {
        let at = Position { term: self.term, index: self.log.len() as u64 + 1 };
        self.log.push((at, Proposal { now, operator: None, command }));
        self.catch_up(self.leader, now)
    }

    /// Applies the rest of the log, and returns the last reply. Hearing from the leader ends another's rule.
    pub fn catch_up(&mut self, at: usize, now: Millis) -> Result<Vec<Done>> {
        let master = &mut self.masters[at];
        if at != self.leader {
            master.core.step_down(now);
        }
        let mut reply = Ok(Vec::new());
        for (at, proposal) in &self.log[std::mem::replace(&mut master.applied, self.log.len())..] {
            reply = master.core.apply(*at, proposal.clone(), now);
        }
        reply
    }
}

pub fn start(sim: &Sim) {
    for master in 0..MASTERS {
        let sim = sim.clone();
        sim.clone().spawn(async move {
            loop {
                let busy = tick(&sim, master);
                sim.idle(if busy { 1..20 } else { 300..700 }).await;
            }
        });
    }
}

/// Says whether the master has more to do.
fn tick(sim: &Sim, master: usize) -> bool {
    let (now, lags) = (sim.now(), sim.mishap(2));
    let mut world = sim.world();
    if !lags && !world.cut_off.contains(&Machine::Master(master)) {
        drop(world.group.catch_up(master, now));
    }
    let commands = world.group.core(master).tick(now);
    if master != world.group.leader {
        return false;
    }
    commands.into_iter().for_each(|command| drop(world.group.commit(command, now)));
    world.group.core(master).has_work(now)
}

/// Has a master admit a request, and commits it a moment later unless that master has been deposed.
pub async fn propose<T>(
    sim: &Sim,
    master: usize,
    admit: impl FnOnce(&mut Core, Millis) -> Result<(Command, T)>,
) -> Result<(Vec<Done>, T)> {
    let term = sim.world().group.core(master).leading_term().ok_or(Error::NotLeader { leader: None })?;
    let (command, kept) = admit(sim.world().group.core(master), sim.now())?;
    sim.idle(1..10).await;
    let group = &mut sim.world().group;
    if term == group.term { Ok((group.commit(command, sim.now())?, kept)) } else { Err(no_answer()) }
}

pub async fn batch(sim: &Sim, master: usize, batch: Batch) -> Result<Vec<Outcome>> {
    let (done, allocations) =
        propose(sim, master, |core, now| core.admit(server_rights(), batch, now)).await?;
    sim.world().group.core(master).complete(done, &allocations, sim.now())
}
