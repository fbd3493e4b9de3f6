//! A master's decisions, with no I/O, no clock and no hidden randomness.
//!
//! The shell gives the core requests, heartbeats, committed log entries and the time. The core gives back
//! replies, and commands for the shell to put in the log. The simulation drives the same calls from a seed.

mod freshness;
mod reads;
mod users;
mod wall_clock;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use proto::auth::Secret;
use proto::heartbeat::{Authority, Heartbeat, HeartbeatReply, Order};
use proto::units::Millis;
use proto::{Address, Error, FileId, NodeName, Result, SessionId};

use self::freshness::Freshness;
use self::wall_clock::WallClock;
pub use self::writes::Allocation;
use crate::Config;
use crate::fs::{self, Command, Done, Event, FileSystem, Position, Proposal};
use crate::replicas::Replicas;

/// A longer gap between ticks means that this process was stopped.
const PAUSE: Millis = 2_500;
/// The most by which masters' clocks are taken to differ.
const CLOCK_SKEW: Millis = 60_000;
/// Sessions that one command ends.
const MAX_EXPIRED: usize = 64;
/// How long a foreign chunkserver is mentioned after its last heartbeat.
const STRANGER_MEMORY: Millis = 10_000;
/// How many chunks' worth of trash a writer gives up at a time, when the cluster is full.
const TRASH_STEP: u64 = 8;

pub struct Core {
    pub(crate) fs: FileSystem,
    pub(crate) replicas: Replicas,
    pub(crate) config: Config,
    secret: Secret,
    applied: Position,
    masters: Vec<Address>,
    leading: Option<Leading>,
    freshness: Freshness,
    last_tick: Millis,
    wall: WallClock,
    random: fastrand::Rng,
}

/// What a leader keeps in memory alone. Its successor starts afresh.
#[derive(Default)]
struct Leading {
    term: u64,
    began: Millis,
    /// When each session was last heard from.
    heard: BTreeMap<SessionId, Millis>,
    /// By job. They end with it, since a task that was killed holds room under a quota until its session ends.
    job_sessions: BTreeMap<String, BTreeSet<SessionId>>,
    /// The chunkserver that orders each file's records, where that is not the one that its id picks.
    record_holders: BTreeMap<FileId, NodeName>,
    /// Chunkservers of another file system, and when each was last heard from.
    strangers: BTreeMap<NodeName, Millis>,
    /// What a chunkserver has seen and the log lacks.
    disputed: Option<Authority>,
    /// To go in the log, in answer to heartbeats.
    pending: BTreeMap<NodeName, Command>,
    /// Writers who found the cluster full, and have trash to give up.
    short_of_room: BTreeSet<String>,
    /// When the trash holds dates in the future: the number of its last item, and when that is due by our own count.
    misdated_trash: Option<(u64, Millis)>,
}

impl Core {
    pub fn new(config: Config, secret: Secret, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            fs: FileSystem::default(),
            replicas: Replicas::new(
                config.repair_after.as_millis() as Millis,
                config.chunk_size,
                random.u64(..),
            ),
            config,
            secret,
            applied: Position::default(),
            masters: Vec::new(),
            leading: None,
            freshness: Freshness::default(),
            last_tick: 0,
            wall: WallClock::default(),
            random,
        }
    }

    pub fn fs(&self) -> &FileSystem {
        &self.fs
    }

    pub fn replicas(&self) -> &Replicas {
        &self.replicas
    }

    /// Applies a committed entry.
    pub fn apply(&mut self, at: Position, proposal: Proposal, now: Millis) -> Result<Vec<Done>> {
        let (reply, events) = self.fs.apply(at, proposal);
        self.absorb(at, events, now);
        reply
    }

    /// Takes over a state from a snapshot, or one to which a long command was applied apart from the core.
    /// Returns the old one, which may take a while to drop.
    pub fn replace(&mut self, at: Position, fs: FileSystem, events: Vec<Event>, now: Millis) -> FileSystem {
        let old = std::mem::replace(&mut self.fs, fs);
        if self.leading.is_none() {
            self.replicas.adopt(&self.fs, now);
        }
        self.absorb(at, events, now);
        old
    }

    fn absorb(&mut self, at: Position, events: Vec<Event>, now: Millis) {
        self.applied = at;
        for event in events {
            self.replicas.follow(&self.fs, event, now);
        }
    }

    /// How far the wall clock is ahead of the time that the core is given.
    pub fn wall_offset(&self) -> i64 {
        self.wall.offset()
    }

    pub fn set_wall_offset(&mut self, offset: i64, now: Millis) {
        self.wall.set_offset(offset, now, self.trash_lifetime());
    }

    pub fn set_masters(&mut self, masters: Vec<Address>) {
        self.masters = masters;
    }

    /// The command with which a new leader begins. Once it is applied, [`Core::lead`] follows.
    pub fn claim(&mut self) -> Command {
        Command::BeginTerm {
            reign: self.random.u32(1..),
            version: fs::VERSION,
            max_footprint: self.config.metadata_memory,
        }
    }

    pub fn lead(&mut self, term: u64, now: Millis) {
        self.leading = Some(Leading { term, began: now, ..Leading::default() });
        self.replicas.set_leading(true, now);
    }

    pub fn step_down(&mut self, now: Millis) {
        if self.leading.take().is_some() {
            self.replicas.set_leading(false, now);
        }
    }

    pub fn leading_term(&self) -> Option<u64> {
        self.leading.as_ref().map(|leading| leading.term).filter(|term| *term == self.applied.term)
    }

    fn leading(&mut self) -> Result<&mut Leading> {
        self.leading.as_mut().ok_or(Error::NotLeader { leader: None })
    }

    pub fn heartbeat(&mut self, beat: &Heartbeat, now: Millis) -> Result<HeartbeatReply> {
        let history = &self.fs.history;
        let authority =
            self.leading_term().filter(|_| !history.is_outdated()).map(|_| history.authority(self.applied));
        let mut reply = HeartbeatReply {
            authority,
            masters: self.masters.clone(),
            wants_full_report: false,
            orders: Vec::new(),
        };
        let node = &beat.server.node;
        if beat.seen.is_some_and(|seen| seen.cluster != history.cluster()) {
            self.leading.iter_mut().for_each(|leading| _ = leading.strangers.insert(node.clone(), now));
            return Ok(reply);
        }
        let disputed = beat.seen.filter(|seen| !history.covers(seen, self.applied.index));
        if let Some(leading) = &mut self.leading {
            if let Some(seen) = disputed {
                leading.disputed = disputed;
                // If this master has merely been deposed, the command never commits.
                if !history.is_outdated() {
                    leading.pending.insert(node.clone(), Command::Outdated(seen));
                }
                reply.authority = None;
            } else if self.fs.chunkservers.get(node).is_none_or(|(known, _)| *known != beat.server)
                && !beat.leaving
            {
                leading.pending.insert(node.clone(), Command::Register(beat.server.clone()));
            }
        }
        if disputed.is_none() {
            self.note_agreement(node, now);
        }

        let answer = self.replicas.heartbeat(&self.fs, beat, now)?;
        // A lone master is about to lead, and would then have everything reported a second time.
        reply.wants_full_report =
            answer.wants_full_report && (self.leading.is_some() || self.masters.len() != 1);
        reply.orders = answer.orders.into_iter().filter(|_| reply.authority.is_some()).collect();
        for order in &mut reply.orders {
            if let Order::Copy { extent, .. } = order {
                extent.grant = self.secret.grant(extent.scope(), self.wall.at(now));
            }
        }
        Ok(reply)
    }

    /// Lets time pass, and does a bounded step of background work. Returns commands for the log.
    ///
    /// Call it about twice a second, and again at once while [`Core::has_work`].
    pub fn tick(&mut self, now: Millis) -> Vec<Command> {
        let paused = now.abs_diff(std::mem::replace(&mut self.last_tick, now)) > PAUSE;
        self.replicas.watch(now, paused);
        let to_seal = self.replicas.step(&self.fs, now);
        let Some(leading) = &mut self.leading else { return Vec::new() };
        leading.strangers.retain(|_, heard| now < *heard + STRANGER_MEMORY);
        let mut commands: Vec<_> = std::mem::take(&mut leading.pending).into_values().collect();
        if paused || self.fs.history.is_outdated() {
            leading.heard.clear();
            return commands;
        }

        if leading.heard.len() > 2 * self.fs.sessions().len() {
            let live = self.fs.sessions().filter_map(|(id, _)| Some((id, *leading.heard.get(&id)?)));
            leading.heard = live.collect();
        }
        let expired = self.fs.sessions().filter_map(|(id, ttl)| {
            (now.saturating_sub(*leading.heard.entry(id).or_insert(now)) > ttl.as_millis() as Millis)
                .then_some(id)
        });
        let mut expired: Vec<_> = expired.take(MAX_EXPIRED).collect();
        for (_, sessions) in leading.job_sessions.extract_if(.., |job, _| users::has_ended(&self.fs, job)) {
            expired.extend(sessions.into_iter().filter(|session| self.fs.has_session(*session)));
        }
        commands.extend((!expired.is_empty()).then_some(Command::EndSessions(expired)));
        commands.extend((!to_seal.is_empty()).then_some(Command::Seal(to_seal)));
        for user in std::mem::take(&mut leading.short_of_room) {
            commands.push(Command::ShrinkTrash { user, bytes: TRASH_STEP * self.config.chunk_size });
        }
        if self.needs_sweep(now) {
            commands.push(Command::Sweep { trash_before: self.trash_cutoff(now) });
        }
        commands.extend(self.expire_misdated_trash(now));
        if self.fs.history.is_running_out() {
            commands.push(self.claim());
        }
        commands
    }

    pub fn has_work(&self, now: Millis) -> bool {
        let due = |leading: &Leading| {
            let frees_space = !leading.short_of_room.is_empty() || self.needs_sweep(now);
            !leading.pending.is_empty() || (frees_space && !self.fs.history.is_outdated())
        };
        self.replicas.has_work(now) || self.leading.as_ref().is_some_and(due)
    }

    fn needs_sweep(&self, now: Millis) -> bool {
        let cutoff = self.trash_cutoff(now);
        self.fs.has_garbage() || self.fs.oldest_removal().is_some_and(|removed| removed < cutoff)
    }

    fn trash_cutoff(&self, now: Millis) -> Millis {
        self.wall.for_expiry(now).saturating_sub(self.trash_lifetime())
    }

    fn trash_lifetime(&self) -> Millis {
        self.config.trash_lifetime.as_millis() as Millis
    }

    /// After the clock is set back, an item with a future date would hold up the expiry of all behind it.
    fn expire_misdated_trash(&mut self, now: Millis) -> Option<Command> {
        let is_misdated =
            self.fs.oldest_removal().is_some_and(|removed| removed > self.wall.at(now) + CLOCK_SKEW);
        let (numbers, due) = (self.fs.trash_numbers(), now + self.trash_lifetime());
        let misdated = &mut self.leading.as_mut()?.misdated_trash;
        misdated.take_if(|(last, _)| !numbers.contains(last));
        if misdated.is_none() && is_misdated {
            *misdated = Some((*numbers.end(), due));
        }
        misdated.filter(|&(_, due)| due <= now).map(|(through, _)| Command::ExpireTrash { through })
    }

    /// What is wrong with the metadata and the chunkservers, a sentence each.
    pub fn problems(&self, now: Millis) -> Vec<String> {
        let strangers = self.leading.iter().flat_map(|leading| leading.strangers.keys()).map(|node| {
            format!(
                "chunkserver {node} holds another file system's chunks, and obeys no master of this one; \
                 bring back that file system's master directory, or restore its backup"
            )
        });
        let outdated = self.check_fresh(now).err().map(|error| match error {
            Error::Busy { reason } => reason,
            error => error.to_string(),
        });
        let (used, limit) = self.fs.memory();
        let nearly_full = (used > limit / 10 * 9).then(|| {
            format!(
                "the metadata takes {used} of the {limit} bytes that it may; remove files and empty the trash, \
                 or raise `metadata-memory` on the masters"
            )
        });
        outdated
            .into_iter()
            .chain(nearly_full)
            .chain(strangers)
            .chain(self.shortage())
            .chain(self.replicas.problems(now))
            .collect()
    }
}
