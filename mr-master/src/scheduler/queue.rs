//! Which of a job's waiting tasks should take a slot on a given node.
//!
//! A map goes to a node that holds its input. A node that has run out of such maps waits a little, in
//! case their own nodes come free, then takes maps from its rack, and then any. It waits only once.

use std::collections::{HashMap, VecDeque};

use proto::job::{AttemptState, Phase, TaskId};
use proto::units::Millis;

use super::cluster::{Cluster, NodeIx, RackIx};
use super::job::Job;

/// How long a node idles before it takes a map from elsewhere in its rack: a few typical maps.
const RACK_WAIT: Millis = 3000;
/// The same, for a map from another rack.
const REMOTE_WAIT: Millis = 4000;
/// While maps wait for slots, one reduce may fetch alongside this many running maps.
const MAPS_PER_EARLY_REDUCE: u32 = 8;
/// Retries looked at for one slot, which bounds the cost of an offer.
const RETRIES_SCANNED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum List {
    Node(NodeIx),
    Rack(RackIx),
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Absent,
    Listed,
    Retry,
}

/// The waiting tasks of one phase. A task is on several lists; taking it leaves stale entries on the
/// others, which are dropped when they reach the front.
#[derive(Default)]
pub struct Queue {
    places: Vec<Place>,
    lists: HashMap<List, VecDeque<u32>>,
    /// Tasks whose last attempt failed, and when each may run again.
    retries: VecDeque<(u32, Millis)>,
    waiting: u32,
}

impl Queue {
    pub fn new(tasks: u32) -> Self {
        Self { places: vec![Place::Absent; tasks as usize], ..Self::default() }
    }

    pub fn waiting(&self) -> u32 {
        self.waiting
    }

    pub fn contains(&self, task: u32) -> bool {
        self.places[task as usize] != Place::Absent
    }

    pub fn remove(&mut self, task: u32) {
        match std::mem::replace(&mut self.places[task as usize], Place::Absent) {
            Place::Absent => return,
            Place::Listed => {}
            Place::Retry => self.retries.retain(|&(retry, _)| retry != task),
        }
        self.waiting -= 1;
    }

    fn push(&mut self, task: u32, lists: impl Iterator<Item = List>) {
        self.places[task as usize] = Place::Listed;
        self.waiting += 1;
        for list in lists.chain([List::All]) {
            let list = self.lists.entry(list).or_default();
            if list.back() != Some(&task) {
                list.push_back(task);
            }
        }
    }

    fn push_retry(&mut self, task: u32, not_before: Millis) {
        self.places[task as usize] = Place::Retry;
        self.waiting += 1;
        self.retries.push_back((task, not_before));
    }

    fn front(&mut self, list: List) -> Option<u32> {
        let list = self.lists.get_mut(&list)?;
        while self.places[*list.front()? as usize] != Place::Listed {
            list.pop_front();
        }
        list.front().copied()
    }
}

/// Whether a slot may be passed up in the hope of a better one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Wait,
    None,
}

impl Job {
    /// Makes the task wait for a slot, unless it has a winner, a running attempt or a place already.
    pub fn enqueue(&mut self, task: TaskId, cluster: &mut Cluster) {
        if self[task].won || self[task].running > 0 || self.stage(task.phase).queue.contains(task.index) {
            return;
        }
        cluster.offer_all();
        if let Some(pause) = self.retry_pause(task) {
            self.stage_mut(task.phase).queue.push_retry(task.index, cluster.now + pause);
        } else if task.phase == Phase::Reduce {
            self.reduces.queue.push(task.index, std::iter::empty());
        } else if let Some(holder) = self.cache_holder(task.index, cluster) {
            self.maps.queue.push(task.index, [List::Node(holder)].into_iter());
        } else {
            let homes = self.homes[task.index as usize].iter();
            let lists = homes.flat_map(|&home| [List::Node(home), List::Rack(cluster.nodes[home].rack)]);
            self.maps.queue.push(task.index, lists);
        }
    }

    /// Whether [`Job::choose`] could find a task for some node.
    pub fn wants_slots(&self) -> bool {
        self.is_running() && self.maps.queue.waiting() + self.reduces.queue.waiting() > 0
    }

    pub fn choose(&mut self, node: NodeIx, patience: Patience, cluster: &Cluster) -> Option<TaskId> {
        let waiting_maps = self.maps.queue.waiting();
        let early_reduce = 2 * self.maps.won >= self.maps.total()
            && self.reduces.running < self.maps.running / MAPS_PER_EARLY_REDUCE;
        if (waiting_maps == 0 || early_reduce)
            && let Some(reduce) = self.choose_reduce(node, cluster)
        {
            return Some(TaskId::reduce(reduce));
        }
        self.choose_map(node, patience, cluster).map(TaskId::map)
    }

    pub fn choose_map(&mut self, node: NodeIx, patience: Patience, cluster: &Cluster) -> Option<u32> {
        if self.maps.queue.waiting() == 0 || !self.welcomes(Phase::Map, node, cluster) {
            return None;
        }
        let retry = self.choose_retry(Phase::Map, node, cluster);
        if retry.is_some() || self.is_too_late_for(node, cluster) {
            return retry;
        }
        if let Some(map) = self.maps.queue.front(List::Node(node)) {
            return Some(map);
        }

        let idle = match patience {
            Patience::Wait => cluster.now - *self.site(node).idle_since.get_or_insert(cluster.now),
            Patience::None => Millis::MAX,
        };
        let in_rack = self.maps.queue.front(List::Rack(cluster.nodes[node].rack));
        let anywhere = self.maps.queue.front(List::All);
        let homes = |map: u32| self.homes[map as usize].iter().copied();
        let worth_a_node = |map| homes(map).any(|home| self.may_run_on(home, cluster));
        let worth_a_rack = |map| homes(map).any(|home| cluster.rack_has_workers(cluster.nodes[home].rack));
        in_rack
            .filter(|&map| idle >= RACK_WAIT || !worth_a_node(map))
            .or(anywhere.filter(|&map| idle >= REMOTE_WAIT || !worth_a_rack(map)))
    }

    pub fn welcomes(&self, phase: Phase, node: NodeIx, cluster: &Cluster) -> bool {
        let shunned = || self.sites.get(&node).is_some_and(|site| site.shunned_until > cluster.now);
        self.may_run_on(node, cluster) && !(phase == Phase::Map && shunned())
    }

    fn choose_reduce(&mut self, node: NodeIx, cluster: &Cluster) -> Option<u32> {
        if self.reduces.queue.waiting() == 0 || !self.welcomes(Phase::Reduce, node, cluster) {
            return None;
        }
        self.choose_retry(Phase::Reduce, node, cluster).or_else(|| {
            let reduce = self.reduces.queue.front(List::All);
            reduce.filter(|_| !self.avoids_as_slow(node, cluster))
        })
    }

    /// A task is not tried again where it has failed, while there is anywhere else.
    fn choose_retry(&self, phase: Phase, node: NodeIx, cluster: &Cluster) -> Option<u32> {
        let suits = |&&(index, not_before): &&(u32, Millis)| {
            let failed_on = |node| self.has_failed_on(TaskId { phase, index }, node);
            let mut nodes = cluster.usable().filter(|&node| self.welcomes(phase, node, cluster));
            not_before <= cluster.now && (!failed_on(node) || nodes.all(failed_on))
        };
        self.stage(phase).queue.retries.iter().take(RETRIES_SCANNED).find(suits).map(|&(index, _)| index)
    }

    /// The first of the tasks that wait to run again after a failure.
    pub fn tasks_to_retry(&self) -> impl Iterator<Item = TaskId> {
        [Phase::Map, Phase::Reduce].into_iter().flat_map(|phase| {
            let retries = self.stage(phase).queue.retries.iter().take(RETRIES_SCANNED);
            retries.map(move |&(index, _)| TaskId { phase, index })
        })
    }

    pub fn has_failed_on(&self, task: TaskId, node: NodeIx) -> bool {
        self.history(task).any(|(_, attempt)| attempt.node == node && attempt.failure.is_some())
    }

    /// `None` unless the last attempt failed. After a fault of the cluster the pause doubles each time,
    /// from a twentieth of a second to about ten, to give the cluster time to mend.
    fn retry_pause(&self, task: TaskId) -> Option<Millis> {
        let (_, last) = self.history(task).next().filter(|(_, last)| last.failure.is_some())?;
        Some(if last.state == AttemptState::Lost { 25 << self.faults(task).min(9) } else { 0 })
    }

    fn cache_holder(&self, map: u32, cluster: &Cluster) -> Option<NodeIx> {
        cluster.cached_at(self.charter.spec.splits[map as usize].cache_key.as_ref()?)
    }
}
