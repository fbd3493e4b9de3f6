//! The machines, their workers and slots, and the effects on their way out.

use std::collections::{HashMap, VecDeque};

use proto::NodeName;
use proto::job::{ContentHash, WorkerReport};
use proto::units::Millis;
use proto::worker::{Order, SILENCE_LIMIT, WorkerInfo};

use super::Effect;

/// Failures that are a node's own, within [`STRIKE_MEMORY`], after which it is set aside.
const STRIKES: usize = 3;
const STRIKE_MEMORY: Millis = 5 * 60 * 1000;
/// Long enough to keep a broken node out of most jobs, and short enough that a mended one soon returns.
const ASIDE_FOR: Millis = 60 * 1000;

pub type NodeIx = usize;
pub type RackIx = usize;

/// A machine that holds data, or runs a worker, or both.
pub struct Node {
    pub name: NodeName,
    pub rack: RackIx,
    /// The worker as it last registered.
    pub info: Option<WorkerInfo>,
    /// Present while the worker is alive.
    session: Option<u64>,
    /// An operator has said that it is not to be missed.
    retired: bool,
    heard: Millis,
    running: u32,
    strikes: Vec<Millis>,
    aside_until: Millis,
    /// Why the worker says that it cannot run tasks.
    fault: Option<String>,
}

pub struct Cluster {
    pub now: Millis,
    /// What to add to a time to get the wall clock's.
    pub wall_offset: i64,
    pub effects: Vec<Effect>,
    pub nodes: Vec<Node>,
    /// Of all live workers.
    pub slots: u32,
    by_name: HashMap<NodeName, NodeIx>,
    by_session: HashMap<u64, NodeIx>,
    racks: HashMap<String, RackIx>,
    workers_in_rack: Vec<u32>,
    sessions_opened: u64,
    /// Nodes with a slot that no job has yet been offered. Only these are looked at after an event, so that
    /// one event costs the same on a thousand machines as on three.
    offers: VecDeque<NodeIx>,
    offer_all: bool,
    /// Where map outputs are kept for `--incremental`. Only a hint.
    cached: HashMap<ContentHash, NodeIx>,
}

impl Cluster {
    pub fn new(now: Millis) -> Self {
        Self {
            now,
            wall_offset: 0,
            effects: Vec::new(),
            nodes: Vec::new(),
            slots: 0,
            by_name: HashMap::new(),
            by_session: HashMap::new(),
            racks: HashMap::new(),
            workers_in_rack: Vec::new(),
            sessions_opened: 0,
            offers: VecDeque::new(),
            offer_all: false,
            cached: HashMap::new(),
        }
    }

    /// The node of that name, new if need be.
    pub fn node(&mut self, name: &NodeName, rack: &str) -> NodeIx {
        if let Some(&node) = self.by_name.get(name) {
            return node;
        }
        let rack = self.rack(rack);
        self.by_name.insert(name.clone(), self.nodes.len());
        self.nodes.push(Node {
            name: name.clone(),
            rack,
            info: None,
            session: None,
            retired: false,
            heard: 0,
            running: 0,
            strikes: Vec::new(),
            aside_until: 0,
            fault: None,
        });
        self.nodes.len() - 1
    }

    fn rack(&mut self, name: &str) -> RackIx {
        *self.racks.entry(name.to_owned()).or_insert_with(|| {
            self.workers_in_rack.push(0);
            self.workers_in_rack.len() - 1
        })
    }

    /// Opens a session for the node's worker, which must have none.
    pub fn join(&mut self, at: NodeIx, info: WorkerInfo, cached: Vec<ContentHash>) -> u64 {
        self.sessions_opened += 1;
        self.by_session.insert(self.sessions_opened, at);
        self.slots += info.slots;
        let rack = self.rack(&info.rack);
        self.workers_in_rack[rack] += 1;
        self.cached.extend(cached.into_iter().map(|key| (key, at)));
        self.offers.push_back(at);

        let node = &mut self.nodes[at];
        if node.info.as_ref().is_some_and(|old| old.incarnation != info.incarnation) {
            node.aside_until = 0;
        }
        (node.rack, node.heard, node.running, node.retired) = (rack, self.now, 0, false);
        node.fault = None;
        node.info = Some(info);
        node.session = Some(self.sessions_opened);
        self.sessions_opened
    }

    /// Ends the node's session, and says whether it had one.
    pub fn leave(&mut self, at: NodeIx) -> bool {
        let Some(session) = self.nodes[at].session.take() else { return false };
        self.by_session.remove(&session);
        self.slots -= self.worker(at).slots;
        self.workers_in_rack[self.nodes[at].rack] -= 1;
        self.cached.retain(|_, holder| *holder != at);
        self.effects.push(Effect::SessionEnded(session));
        true
    }

    pub fn retire(&mut self, name: &str) -> bool {
        let Some(node) = self.by_name.get(name).map(|&at| &mut self.nodes[at]) else { return false };
        node.retired = true;
        node.info.is_some()
    }

    pub fn worker(&self, node: NodeIx) -> &WorkerInfo {
        self.nodes[node].info.as_ref().expect("only nodes whose worker has registered run attempts")
    }

    pub fn node_of(&self, session: u64) -> Option<NodeIx> {
        self.by_session.get(&session).copied()
    }

    pub fn heard_from(&mut self, node: NodeIx) {
        self.nodes[node].heard = self.now;
    }

    pub fn silent_workers(&self) -> Vec<NodeIx> {
        let limit = SILENCE_LIMIT.as_millis() as Millis;
        self.live().filter(|&node| self.now - self.nodes[node].heard > limit).collect()
    }

    pub fn order(&mut self, node: NodeIx, order: Order) {
        if let Some(session) = self.nodes[node].session {
            self.effects.push(Effect::Order { session, order });
        }
    }

    pub fn live_workers(&self) -> usize {
        self.by_session.len()
    }

    pub fn live(&self) -> impl Iterator<Item = NodeIx> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].session.is_some())
    }

    /// Whether new attempts may go to the node, now or when it has a slot.
    pub fn is_usable(&self, node: NodeIx) -> bool {
        let node = &self.nodes[node];
        node.session.is_some() && node.aside_until <= self.now && node.fault.is_none()
    }

    pub fn set_fault(&mut self, node: NodeIx, fault: Option<String>) {
        self.nodes[node].fault = fault;
        self.offer(node);
    }

    pub fn usable(&self) -> impl Iterator<Item = NodeIx> {
        (0..self.nodes.len()).filter(|&node| self.is_usable(node))
    }

    pub fn rack_has_workers(&self, rack: RackIx) -> bool {
        self.workers_in_rack[rack] > 0
    }

    pub fn has_free_slot(&self, node: NodeIx) -> bool {
        self.is_usable(node) && self.nodes[node].running < self.worker(node).slots
    }

    /// Nodes with a free slot, the least busy first.
    pub fn free_nodes(&self) -> Vec<NodeIx> {
        let mut free: Vec<_> = self.usable().filter(|&node| self.has_free_slot(node)).collect();
        free.sort_by_key(|&node| self.nodes[node].running);
        free
    }

    pub fn take_slot(&mut self, node: NodeIx) {
        self.nodes[node].running += 1;
    }

    pub fn free_slot(&mut self, node: NodeIx) {
        self.nodes[node].running -= 1;
        self.offer(node);
    }

    pub fn offer(&mut self, node: NodeIx) {
        self.offers.push_back(node);
    }

    /// For when there is new work, which slots that were declined before may suit.
    pub fn offer_all(&mut self) {
        self.offer_all = true;
    }

    pub fn next_offer(&mut self) -> Option<NodeIx> {
        if std::mem::take(&mut self.offer_all) {
            self.offers = self.free_nodes().into();
        }
        while let Some(node) = self.offers.pop_front() {
            if self.has_free_slot(node) {
                return Some(node);
            }
        }
        None
    }

    /// Counts a failure against the node. Half the workers at most are set aside: beyond that the fault
    /// is more likely a job's.
    pub fn strike(&mut self, at: NodeIx) {
        let (now, node) = (self.now, &mut self.nodes[at]);
        node.strikes.retain(|&time| now - time < STRIKE_MEMORY);
        node.strikes.push(now);
        if node.strikes.len() < STRIKES {
            return;
        }
        node.strikes.remove(0);
        if self.is_usable(at) && 2 * (self.usable().count() - 1) >= self.live_workers() {
            self.nodes[at].aside_until = now + ASIDE_FOR;
        }
    }

    pub fn cached_at(&self, key: &ContentHash) -> Option<NodeIx> {
        self.cached.get(key).copied()
    }

    pub fn note_cached(&mut self, key: ContentHash, node: NodeIx) {
        self.cached.insert(key, node);
    }

    pub fn forget_cached(&mut self, node: NodeIx, keys: &[ContentHash]) {
        for key in keys {
            if self.cached_at(key) == Some(node) {
                self.cached.remove(key);
            }
        }
    }

    pub fn reports(&self) -> Vec<WorkerReport> {
        let report = |node: &Node| {
            let info = node.info.as_ref().filter(|_| node.session.is_some() || !node.retired)?;
            Some(WorkerReport {
                node: node.name.clone(),
                rack: info.rack.clone(),
                address: info.address.clone(),
                alive: node.session.is_some(),
                set_aside: node.aside_until > self.now,
                fault: node.fault.clone(),
                slots: info.slots,
                running: node.running,
            })
        };
        let mut reports: Vec<_> = self.nodes.iter().filter_map(report).collect();
        reports.sort_by(|a, b| a.node.cmp(&b.node));
        reports
    }
}
