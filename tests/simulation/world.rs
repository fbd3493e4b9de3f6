//! All the machines, and the network between them.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::rc::Rc;

use proto::auth::{Claims, Rank};
use proto::units::Millis;
use proto::{ChunkId, Error, Result};

use crate::chunkservers::{CHUNKSERVERS, Chunkserver};
use crate::executor::Executor;
use crate::masters::Group;

/// How long a caller waits for a reply that never comes.
const TIMEOUT: Millis = 400;

/// A safeguard that is taken out, to show that a checker notices.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    /// Disks ignore syncs.
    NoSync,
    /// A writer that has lost its lease gets its commit through all the same.
    NoFence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    Master(usize),
    Chunkserver(usize),
    Client(usize),
}

pub struct World {
    pub random: fastrand::Rng,
    pub sabotage: Option<Sabotage>,
    pub group: Group,
    pub chunkservers: Vec<Chunkserver>,
    /// Whether faults are still being injected, and writers still start new work.
    pub stormy: bool,
    /// These reach each other, and nobody else.
    pub cut_off: Vec<Machine>,
    /// What each chunk's writers sent, whether or not it was committed.
    pub sent: BTreeMap<ChunkId, Vec<u8>>,
}

#[derive(Clone)]
pub struct Sim {
    executor: Executor,
    world: Rc<RefCell<World>>,
}

pub fn server_rights() -> Claims {
    Claims::new("quern", Rank::Server, 0)
}

pub fn no_answer() -> Error {
    Error::Busy { reason: "no answer".to_owned() }
}

impl Deref for Sim {
    type Target = Executor;

    fn deref(&self) -> &Executor {
        &self.executor
    }
}

impl Sim {
    pub fn new(executor: Executor, seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let racks = random.usize(1..=2);
        let world = World {
            group: Group::new(random.fork(), executor.now()),
            chunkservers: (0..CHUNKSERVERS).map(|at| Chunkserver::new(at, at % racks, sabotage)).collect(),
            random,
            sabotage,
            stormy: true,
            cut_off: Vec::new(),
            sent: BTreeMap::new(),
        };
        Self { executor, world: Rc::new(RefCell::new(world)) }
    }

    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn is_stormy(&self) -> bool {
        self.world().stormy
    }

    pub fn pick(&self, range: Range<usize>) -> usize {
        self.world().random.usize(range)
    }

    /// True one time in `times`, and only while faults are injected.
    pub fn mishap(&self, times: usize) -> bool {
        self.is_stormy() && self.pick(0..times) == 0
    }

    pub async fn idle(&self, span: Range<usize>) {
        self.sleep(self.pick(span) as Millis).await;
    }

    /// Carries one message, and says whether it arrived.
    async fn travel(&self, from: Machine, to: Machine) -> bool {
        self.idle(if self.mishap(40) { 0..TIMEOUT as usize } else { 1..10 }).await;
        let side = |machine| self.world().cut_off.contains(&machine);
        side(from) == side(to) && !self.mishap(40)
    }

    /// A request and its reply. Either may be lost, and the request may arrive again, seconds late.
    pub async fn call<T>(
        &self,
        from: Machine,
        to: Machine,
        handler: impl AsyncFn(&Sim) -> Result<T> + Clone + 'static,
    ) -> Result<T> {
        if self.mishap(25) {
            let (sim, handler) = (self.clone(), handler.clone());
            self.spawn(async move {
                sim.idle(0..5000).await;
                drop(handler(&sim).await);
            });
        }
        if self.travel(from, to).await {
            let reply = handler(self).await;
            if self.travel(to, from).await {
                return reply;
            }
        }
        self.sleep(TIMEOUT).await;
        Err(no_answer())
    }
}
