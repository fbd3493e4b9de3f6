//! One situation each, between a core and chunkservers that hold no bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use proto::admin::Mode;
use proto::auth::{Claims, Rank, Secret};
use proto::chunk::{Writable, Written};
use proto::heartbeat::{Heartbeat, HeartbeatReply, Order, ReplicaState, Slice};
use proto::master::{Batch, Space};
use proto::namespace::{Change, Content, Existing, Outcome, Properties};
use proto::units::{MIB, Millis};
use proto::{ChunkId, ClusterId, Error, Result, Server, SessionId};

use crate::fs::{Command, Done, FileSystem, Piece, Position, Proposal};
use crate::{Config, Core};

const LENGTH: u64 = MIB;
const WHOLE: ReplicaState = ReplicaState::Stored { length: LENGTH };
const CAPACITY: u64 = 100 * MIB;
/// In seconds, as every span here is.
const REPAIR_AFTER: u64 = 60;
/// Enough to notice silence, and then to seal, copy and trim.
const SETTLE: u64 = 20;

struct Rig {
    core: Core,
    servers: Vec<FakeServer>,
    now: Millis,
    at: Position,
    session: SessionId,
}

struct FakeServer {
    server: Server,
    is_up: bool,
    /// It answers no request for a full report.
    is_slow_to_report: bool,
    stored: BTreeMap<ChunkId, ReplicaState>,
    /// Every order that it has had.
    orders: Vec<Order>,
    changed: BTreeSet<ChunkId>,
    finished: Vec<ChunkId>,
    owes_report: bool,
    beats: u64,
}

fn server_rights() -> Claims {
    Claims::new("quern", Rank::Server, 0)
}

impl FakeServer {
    fn new(at: usize, rack: char) -> Self {
        let address = format!("n{at}:1").parse().unwrap();
        Self {
            server: Server { node: at.to_string().into(), rack: rack.to_string(), address },
            is_up: true,
            is_slow_to_report: false,
            stored: BTreeMap::new(),
            orders: Vec::new(),
            changed: BTreeSet::new(),
            finished: Vec::new(),
            owes_report: true,
            beats: 0,
        }
    }

    fn set(&mut self, chunk: ChunkId, state: ReplicaState) {
        self.stored.insert(chunk, state);
        self.stored.retain(|_, state| *state != ReplicaState::Gone);
        self.changed.insert(chunk);
    }

    fn beat(&mut self) -> Heartbeat {
        let is_full = self.owes_report && !self.is_slow_to_report;
        let mut named = mem::take(&mut self.changed);
        named.extend(self.stored.keys().filter(|_| is_full));
        let state = |chunk| (chunk, self.stored.get(&chunk).copied().unwrap_or(ReplicaState::Gone));
        let used = self.stored.len() as u64 * LENGTH;
        self.beats += 1;
        Heartbeat {
            server: self.server.clone(),
            seen: None,
            incarnation: 1,
            sequence: self.beats - 1,
            attempt: 2 * self.beats,
            space: Space { capacity: CAPACITY, used, available: CAPACITY - used },
            failed_disks: Vec::new(),
            load: 0,
            slice: is_full.then_some(Slice { first: true, last: true }),
            replicas: named.into_iter().map(state).collect(),
            finished: mem::take(&mut self.finished),
            leaving: false,
        }
    }

    fn obey(&mut self, reply: HeartbeatReply) {
        self.owes_report = reply.wants_full_report;
        for order in reply.orders {
            match &order {
                Order::Delete(chunk) => self.set(*chunk, ReplicaState::Gone),
                Order::Copy { extent, .. } => {
                    self.set(extent.chunk, WHOLE);
                    self.finished.push(extent.chunk);
                }
                Order::Verify(chunk) => {
                    self.changed.insert(*chunk);
                    self.finished.push(*chunk);
                }
            }
            self.orders.push(order);
        }
    }
}

impl Rig {
    /// One chunkserver for each letter, which names its rack.
    fn new(racks: &str) -> Self {
        let config = Config {
            chunk_size: LENGTH,
            repair_after: Duration::from_secs(REPAIR_AFTER),
            ..Config::default()
        };
        let (mut core, now) = (Core::new(config, Secret::from_bytes([1; 32]), 1), 1 << 40);
        core.replace(Position::default(), FileSystem::new(ClusterId(1), now), Vec::new(), now);
        let (session, open) = core.open_session(&server_rights(), Duration::from_secs(3600)).unwrap();
        let servers = racks.chars().enumerate().map(|(at, rack)| FakeServer::new(at, rack)).collect();
        let mut rig = Self { core, servers, now, at: Position::default(), session };
        rig.begin_term();
        rig.commit(open).unwrap();
        rig.run(5);
        rig
    }

    fn begin_term(&mut self) {
        self.core.step_down(self.now);
        self.at.term += 1;
        let claim = self.core.claim();
        self.commit(claim).unwrap();
        self.core.lead(self.at.term, self.now);
    }

    fn commit(&mut self, command: Command) -> Result<Vec<Done>> {
        self.at.index += 1;
        self.core.apply(self.at, Proposal { now: self.now, operator: None, command }, self.now)
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += 1000;
            for server in self.servers.iter_mut().filter(|server| server.is_up) {
                let reply = self.core.heartbeat(&server.beat(), self.now).unwrap();
                server.obey(reply);
            }
            for command in self.core.tick(self.now) {
                self.commit(command).unwrap();
            }
        }
    }

    fn change(&mut self, change: Change) -> Result<Outcome> {
        let (session, sequence) = (self.session, self.at.index);
        let batch = Batch { session, sequence, oldest_pending: sequence, fence: None, changes: vec![change] };
        let (command, allocations) = self.core.admit(server_rights(), batch, self.now)?;
        let done = self.commit(command)?;
        Ok(self.core.complete(done, &allocations, self.now)?.remove(0))
    }

    fn allocate(&mut self, replication: u8, near: Option<&str>, avoid: &[&str]) -> Result<Writable> {
        let (near, avoid) = (near.map(Into::into), avoid.iter().map(|node| (*node).into()).collect());
        match self.change(Change::Allocate { count: 1, replication, near, avoid })? {
            Outcome::Allocated(mut chunks) => Ok(chunks.remove(0)),
            other => panic!("{other:?}"),
        }
    }

    /// A file of one chunk, which its writer says that it has put on these servers.
    fn publish(&mut self, replication: u8, on: &[usize]) -> ChunkId {
        let chunk = self.allocate(replication, None, &[]).unwrap().chunk;
        let replicas = on.iter().map(|at| at.to_string().into()).collect();
        self.change(Change::Create {
            path: format!("/{chunk}").parse().unwrap(),
            content: vec![Content::Written(Written { chunk, length: LENGTH, replicas })],
            properties: Properties::default(),
            existing: Existing::Refuse,
            parents: false,
        })
        .unwrap();
        chunk
    }

    fn put(&mut self, replication: u8, on: &[usize]) -> ChunkId {
        let chunk = self.publish(replication, on);
        on.iter().for_each(|at| self.servers[*at].set(chunk, WHOLE));
        self.run(1);
        chunk
    }

    fn remove(&mut self, chunk: ChunkId) {
        let path = format!("/{chunk}").parse().unwrap();
        self.change(Change::Remove { path, recursive: false, to_trash: false, missing_ok: false }).unwrap();
    }

    fn set_mode(&mut self, at: usize, mode: Mode) {
        self.commit(Command::SetMode(at.to_string().into(), mode)).unwrap();
    }

    /// The servers that have a whole replica, up or not.
    fn holders(&self, chunk: ChunkId) -> Vec<usize> {
        (0..self.servers.len()).filter(|at| self.servers[*at].stored.get(&chunk) == Some(&WHOLE)).collect()
    }

    /// The servers that a reader is sent to.
    fn located(&self, chunk: ChunkId) -> Vec<usize> {
        let servers = self.core.replicas().locate(Piece { chunk, length: LENGTH as u32 });
        BTreeSet::from_iter(servers.iter().map(|server| server.node.parse().unwrap())).into_iter().collect()
    }

    fn orders(&self) -> Vec<&Order> {
        self.servers.iter().flat_map(|server| &server.orders).collect()
    }
}

#[test]
fn a_chain_starts_at_the_writer_spans_two_racks_and_leaves_out_what_failed() {
    let mut rig = Rig::new("aaabbb");
    for _ in 0..50 {
        let chain = rig.allocate(3, Some("1"), &["4"]).unwrap().chain;
        let nodes: BTreeSet<_> = chain.iter().map(|server| &*server.node).collect();
        assert!(&*chain[0].node == "1" && nodes.len() == 3 && !nodes.contains("4"), "{chain:?}");
        assert!(chain.iter().any(|server| server.rack == "b"), "{chain:?}");
    }
}

#[test]
fn a_write_takes_two_copies_for_three_but_not_one() {
    let mut rig = Rig::new("aaa");
    assert_eq!(rig.allocate(3, None, &["0"]).unwrap().chain.len(), 2);
    assert_eq!(rig.allocate(3, None, &["0", "1"]), Err(Error::TooFewServers { needed: 2, available: 1 }));
}

#[test]
fn a_silent_server_is_waited_for_unless_one_copy_is_left() {
    let mut rig = Rig::new("aaaa");
    let (safe, at_risk) = (rig.put(3, &[0, 1, 2]), rig.put(2, &[0, 1]));
    rig.servers[0].is_up = false;
    rig.run(SETTLE);
    assert_eq!((rig.located(safe), rig.located(at_risk).len()), (vec![1, 2], 2));
    rig.run(REPAIR_AFTER);
    assert_eq!(rig.located(safe), [1, 2, 3]);

    rig.servers[0].is_up = true;
    rig.run(SETTLE);
    assert_eq!((rig.holders(safe).len(), rig.holders(at_risk).len()), (3, 2));
}

#[test]
fn a_server_in_maintenance_is_waited_for_without_end() {
    let mut rig = Rig::new("aaaa");
    rig.put(3, &[0, 1, 2]);
    rig.set_mode(0, Mode::Maintenance);
    rig.servers[0].is_up = false;
    rig.run(3 * REPAIR_AFTER);
    assert!(rig.orders().is_empty());
}

#[test]
fn a_draining_server_keeps_a_replica_until_it_is_elsewhere() {
    let mut rig = Rig::new("aaaa");
    let (movable, stuck) = (rig.put(3, &[0, 1, 2]), rig.put(4, &[0, 1, 2, 3]));
    rig.set_mode(0, Mode::Draining);
    rig.run(SETTLE);
    assert_eq!((rig.holders(movable), rig.holders(stuck)), (vec![1, 2, 3], vec![0, 1, 2, 3]));
}

#[test]
fn a_chunk_on_one_rack_spreads_and_trimming_keeps_it_spread() {
    let mut rig = Rig::new("aaab");
    let chunks = [rig.put(3, &[0, 1, 2]), rig.put(2, &[0, 1, 2, 3])];
    rig.run(SETTLE);
    for (chunk, copies) in chunks.into_iter().zip([3, 2]) {
        let holders = rig.holders(chunk);
        assert!(holders.len() == copies && holders.contains(&3), "{holders:?}");
    }
}

#[test]
fn a_damaged_or_short_replica_is_not_read_and_is_replaced() {
    for state in [ReplicaState::Damaged, ReplicaState::Stored { length: LENGTH - 1 }] {
        let mut rig = Rig::new("aaaa");
        let chunk = rig.put(3, &[0, 1, 2]);
        rig.servers[0].set(chunk, state);
        rig.run(1);
        assert_eq!(rig.located(chunk), [1, 2]);
        rig.run(SETTLE);
        assert_eq!(rig.holders(chunk).len(), 3);
        assert_ne!(rig.servers[0].stored.get(&chunk), Some(&state));
    }
}

#[test]
fn the_last_replica_is_kept_though_damaged() {
    let mut rig = Rig::new("aaa");
    let chunk = rig.put(1, &[0]);
    rig.servers[0].set(chunk, ReplicaState::Damaged);
    rig.run(3 * REPAIR_AFTER);
    assert!(rig.orders().is_empty());
    assert_eq!(rig.located(chunk), [0]);
}

#[test]
fn replicas_that_are_all_damaged_are_the_sources_of_a_copy() {
    let mut rig = Rig::new("aaa");
    let chunk = rig.put(2, &[0, 1]);
    (0..2).for_each(|at| rig.servers[at].set(chunk, ReplicaState::Damaged));
    rig.run(SETTLE);
    assert!(rig.orders().iter().any(|order| matches!(order, Order::Copy { sources, .. }
        if ["0", "1"].iter().all(|node| sources.iter().any(|source| &*source.node == *node)))));
    assert_eq!(rig.holders(chunk).len(), 2);
}

#[test]
fn a_replica_that_only_its_writer_has_named_is_checked() {
    let mut rig = Rig::new("aaa");
    let chunk = rig.publish(3, &[0, 1, 2]);
    (0..2).for_each(|at| rig.servers[at].set(chunk, WHOLE));
    rig.run(SETTLE);
    assert_eq!(rig.servers[2].orders[0], Order::Verify(chunk));
    assert_eq!(rig.holders(chunk), [0, 1, 2]);
}

#[test]
fn a_freed_chunk_is_deleted_even_on_a_server_that_was_away_and_an_unknown_one_is_kept() {
    let mut rig = Rig::new("aaa");
    let (freed, unknown) = (rig.put(3, &[0, 1, 2]), ChunkId(7));
    rig.servers[0].set(unknown, WHOLE);
    rig.servers[0].is_up = false;
    rig.run(SETTLE);
    rig.remove(freed);
    rig.run(SETTLE);
    assert_eq!(rig.holders(freed), [0]);
    rig.servers[0].is_up = true;
    rig.run(SETTLE);
    assert_eq!((rig.holders(freed), rig.holders(unknown)), (vec![], vec![0]));
    assert!(rig.core.problems(rig.now)[0].contains("that this metadata never had"));
}

/// The last leader may have had the replica on server 0 deleted.
#[test]
fn a_new_leader_trims_only_on_reports_of_its_own_term() {
    let mut rig = Rig::new("aa");
    let chunk = rig.put(1, &[0]);
    rig.begin_term();
    rig.servers[0].is_slow_to_report = true;
    rig.servers[0].stored.clear();
    rig.servers[1].set(chunk, WHOLE);
    // The fuller server is the one that trimming would relieve.
    rig.put(1, &[1]);
    rig.run(5 * REPAIR_AFTER);
    assert_eq!(rig.holders(chunk), [1]);
}

#[test]
fn a_follower_knows_where_replicas_are_and_orders_nothing() {
    let mut rig = Rig::new("aaaa");
    let chunk = rig.put(3, &[0, 1, 2]);
    rig.core.step_down(rig.now);
    rig.servers[0].set(chunk, ReplicaState::Gone);
    rig.run(3 * REPAIR_AFTER);
    assert_eq!(rig.located(chunk), [1, 2]);
    assert!(rig.orders().is_empty());
}

#[test]
fn orders_are_sent_until_a_reply_arrives_and_an_overtaken_beat_is_refused() {
    let mut rig = Rig::new("a");
    let chunk = rig.put(1, &[0]);
    rig.remove(chunk);
    let beat = rig.servers[0].beat();
    let again = Heartbeat { attempt: beat.attempt + 1, ..beat.clone() };
    for beat in [&beat, &again] {
        assert_eq!(rig.core.heartbeat(beat, rig.now).unwrap().orders, [Order::Delete(chunk)]);
    }
    assert!(rig.core.heartbeat(&beat, rig.now).is_err());
    assert_eq!(rig.core.heartbeat(&rig.servers[0].beat(), rig.now).unwrap().orders, []);
}

#[test]
fn rebalancing_fills_empty_servers_and_loses_no_copy() {
    let mut rig = Rig::new("aaaa");
    let chunks: Vec<_> = (0..40).map(|_| rig.put(2, &[0, 1])).collect();
    rig.core.replicas.start_rebalance();
    rig.run(SETTLE);
    assert!(!rig.core.replicas.is_rebalancing());
    assert!(chunks.iter().all(|chunk| rig.holders(*chunk).len() == 2));
    let counts: Vec<_> = rig.servers.iter().map(|server| server.stored.len()).collect();
    assert!(counts.iter().all(|count| (18..=22).contains(count)), "{counts:?}");
}
