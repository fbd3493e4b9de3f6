//! Three production cores on one log, and the routes that lead to them.

use std::time::Duration;

use dfs_master::{Command, Config, Core, Done, FileSystem, Position, Proposal};
use proto::auth::Claims;
use proto::heartbeat::{Heartbeat, HeartbeatReply, Order};
use proto::master::{
    Batch, CloseSession, GetDefaults, KeepAlive, Locate, Open, OpenRecords, OpenSession, ReportDamage, Stat,
};
use proto::namespace::{Change, FileRef, Outcome};
use proto::rpc::Routes;
use proto::units::Millis;
use proto::{ClusterId, Error, Result, rpc};

use crate::network::{Machine, Process};
use crate::workloads::RECORDS;
use crate::world::{Bug, SECRET, Sim};

pub const MASTERS: usize = 3;

pub struct Group {
    /// What Raft has committed.
    log: Vec<(Position, Proposal)>,
    term: u64,
    /// The one master whose proposals commit. Another may still believe that it leads.
    pub leader: usize,
    masters: Vec<Replica>,
    config: Config,
    bug: Option<Bug>,
    random: fastrand::Rng,
}

struct Replica {
    core: Core,
    applied: usize,
    /// How many entries it includes, and the encoded state.
    snapshot: (usize, Vec<u8>),
}

/// What a master's handlers get.
#[derive(Clone)]
struct Master {
    sim: Sim,
    at: usize,
}

impl Group {
    pub fn new(random: fastrand::Rng, chunk_size: u64, bug: Option<Bug>, now: Millis) -> Self {
        let (repair_after, trash_lifetime) = (Duration::from_secs(6), Duration::from_secs(3));
        let config = Config { chunk_size, repair_after, trash_lifetime, ..Config::default() };
        let mut group =
            Self { log: Vec::new(), term: 0, leader: 0, masters: Vec::new(), config, bug, random };
        let first = (0, rpc::encode(&FileSystem::new(ClusterId(1), now)));
        group.masters = (0..MASTERS).map(|_| group.boot(first.clone(), now)).collect();
        group.elect(0, now);
        group
    }

    fn boot(&mut self, snapshot: (usize, Vec<u8>), now: Millis) -> Replica {
        let mut core = Core::new(self.config.clone(), SECRET, self.random.u64(..));
        core.set_masters((0..MASTERS).map(|at| Machine::Master(at).address()).collect());
        let at = self.log[..snapshot.0].last().map_or_else(Position::default, |(at, _)| *at);
        core.replace(at, rpc::decode(&snapshot.1).unwrap(), Vec::new(), now);
        Replica { core, applied: snapshot.0, snapshot }
    }

    pub fn core(&mut self, master: usize) -> &mut Core {
        &mut self.masters[master].core
    }

    pub fn leading_core(&mut self) -> &mut Core {
        self.core(self.leader)
    }

    pub fn digest(&self) -> u32 {
        crc32fast::hash(&rpc::encode(&Vec::from_iter(
            self.log.iter().map(|(at, proposal)| (at, proposal.now)),
        )))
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
        let (master, follows) = (&mut self.masters[at], at != self.leader);
        if follows {
            master.core.step_down(now);
        }
        let mut reply = Ok(Vec::new());
        for (at, proposal) in &self.log[std::mem::replace(&mut master.applied, self.log.len())..] {
            let is_skipped =
                self.bug == Some(Bug::SkippedEntry) && matches!(proposal.command, Command::SetMode(..));
            if !(follows && is_skipped && at.index.is_multiple_of(2)) {
                reply = master.core.apply(*at, proposal.clone(), now);
            }
        }
        reply
    }
}

pub fn start(sim: &Sim) {
    for at in 0..MASTERS {
        let (master, process) = (Master { sim: sim.clone(), at }, Process::new(Machine::Master(at)));
        let routes = routes(process.host(sim, format!("m{at}"), String::new()).routes(master.clone()));
        sim.world().network.listen(&process, routes.into());
        tokio::spawn(async move {
            loop {
                let busy = master.tick();
                master.sim.idle(if busy { 1..20 } else { 300..700 }).await;
            }
        });
    }
}

fn routes(routes: Routes<Master>) -> Routes<Master> {
    routes
        .call(batch)
        .call(heartbeat)
        .call(|master: Master, _, GetDefaults| async move { master.confirmed(|core, _| Ok(core.defaults())) })
        .call(|master: Master, caller, Stat(paths)| async move {
            master.confirmed(|core, _| Ok(paths.iter().map(|path| core.fs().stat(&caller, path)).collect()))
        })
        .call(|master: Master, caller, Open(paths)| async move {
            master.confirmed(|core, now| core.open_many(&caller, paths, now))
        })
        .call(|master: Master, _, Locate(extents)| async move {
            master.confirmed(|core, now| core.locate(&extents, now))
        })
        .call(|master: Master, caller, open: OpenRecords| async move {
            master.confirmed(|core, now| core.open_records(&caller, &open, now))
        })
        .call(|master: Master, caller, KeepAlive(session)| async move {
            master.confirmed(|core, now| core.keep_alive(&caller, session, now))
        })
        // The chunkserver has met the same damage, and reports it.
        .call(|_, _, _: ReportDamage| async { Ok(()) })
        .call(|master: Master, caller, OpenSession { ttl }| async move {
            let ((session, command), defaults) =
                master.leading(|core, _| Ok((core.open_session(&caller, ttl)?, core.defaults())))?;
            master.propose(command).await.map(|_| (session, defaults))
        })
        .call(|master: Master, _, CloseSession(session)| async move {
            master.propose(Command::EndSessions(vec![session])).await.map(drop)
        })
}

impl Master {
    /// Says whether the master has more to do.
    fn tick(&self) -> bool {
        let (now, lags) = (self.sim.now(), self.sim.mishap(2));
        let mut world = self.sim.world();
        if !lags && !world.network.cut_off.contains(&Machine::Master(self.at)) {
            drop(world.group.catch_up(self.at, now));
        }
        let mut commands = world.group.core(self.at).tick(now);
        if self.at != world.group.leader {
            return false;
        }
        if self.sim.bug == Some(Bug::NoExpiry) {
            commands.retain(|command| !matches!(command, Command::EndSessions(_)));
        }
        commands.into_iter().for_each(|command| drop(world.group.commit(command, now)));
        world.group.core(self.at).has_work(now)
    }

    /// Uses the core if it believes that it leads.
    fn leading<T>(&self, act: impl FnOnce(&mut Core, Millis) -> Result<T>) -> Result<T> {
        let group = &mut self.sim.world().group;
        match group.core(self.at).leading_term() {
            Some(_) => act(group.core(self.at), self.sim.now()),
            None => Err(Error::NotLeader { leader: Some(Machine::Master(group.leader).address()) }),
        }
    }

    /// Uses the core if a majority would confirm that it leads.
    fn confirmed<T>(&self, act: impl FnOnce(&mut Core, Millis) -> Result<T>) -> Result<T> {
        let leads = self.sim.world().group.leader == self.at;
        self.leading(|core, now| if leads { act(core, now) } else { Err(Error::NotLeader { leader: None }) })
    }

    /// Commits a command a moment later, unless this master has been deposed.
    async fn propose(&self, command: Command) -> Result<Vec<Done>> {
        let term = self.leading(|core, _| Ok(core.leading_term()))?;
        self.sim.idle(1..10).await;
        let group = &mut self.sim.world().group;
        if term != Some(group.term) {
            return Err(Error::NotLeader { leader: None });
        }
        group.commit(command, self.sim.now())
    }
}

async fn batch(master: Master, caller: Claims, mut batch: Batch) -> Result<Vec<Outcome>> {
    let sim = &master.sim;
    if sim.bug == Some(Bug::NoFence) {
        pass_the_fence(&master, &caller, &mut batch).await?;
    }
    if sim.bug == Some(Bug::UnloggedCommit)
        && matches!(batch.changes[..], [Change::Create { .. }])
        && sim.mishap(2)
    {
        return Ok(vec![Outcome::Done]);
    }
    let (command, allocations) = master.leading(|core, now| core.admit(caller, batch, now))?;
    let mut done = master.propose(command).await?;
    if sim.bug == Some(Bug::ReusedChunk) && sim.mishap(2) {
        for done in &mut done {
            if let Done::Allocated { first } = done {
                first.0 -= 1;
            }
        }
    }
    sim.world().group.core(master.at).complete(done, &allocations, sim.now())
}

/// Makes a commit of records name the current lease and length, whichever its writer held.
async fn pass_the_fence(master: &Master, caller: &Claims, batch: &mut Batch) -> Result<()> {
    let [Change::Extend { lease, offset, producers, .. }] = &mut batch.changes[..] else { return Ok(()) };
    let file = master.leading(|core, _| core.fs().stat(caller, &RECORDS.parse()?))?;
    if producers.is_empty() || *offset == file.length {
        return Ok(());
    }
    let changes = vec![Change::Acquire { file: FileRef::Id(file.id), steal: true }];
    let steal = Batch {
        sequence: u64::MAX - batch.sequence,
        changes,
        fence: None,
        session: batch.session,
        oldest_pending: batch.oldest_pending,
    };
    let (command, _) = master.leading(|core, now| core.admit(caller.clone(), steal, now))?;
    if let [Done::Leased { lease: current, .. }] = &master.propose(command).await?[..] {
        (*lease, *offset) = (current.id, current.status.length);
    }
    Ok(())
}

async fn heartbeat(Master { sim, at }: Master, _: Claims, beat: Heartbeat) -> Result<HeartbeatReply> {
    let group = &mut sim.world().group;
    let mut reply = group.core(at).heartbeat(&beat, sim.now())?;
    reply.orders.retain(|order| match (order, sim.bug) {
        (Order::Copy { .. }, Some(Bug::NoRepair)) => false,
        (Order::Delete(chunk), Some(Bug::NoDelete)) => group.core(at).fs().chunk(*chunk).is_some(),
        _ => true,
    });
    Ok(reply)
}
