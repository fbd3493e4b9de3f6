//! The state of one run, and its dice.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use proto::auth::Secret;
use proto::chunk::SMALL_CHUNK;
use proto::units::Millis;
use tokio::time::{Instant, sleep};

use crate::checkers::Model;
use crate::chunkservers::{CHUNKSERVERS, Chunkserver};
use crate::masters::Group;
use crate::network::Network;

pub const SECRET: Secret = Secret::from_bytes([1; 32]);
/// When every run begins. Chunkservers check grants by the real clock, and none that is signed this late has expired.
const EPOCH: Millis = 1 << 44;

/// Planted to show that a checker notices.
#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    /// Disks ignore syncs.
    NoSync,
    /// The master lets a writer commit after another has taken its lease.
    NoFence,
    /// The master acknowledges some new files without logging them.
    UnloggedCommit,
    /// The master hands out a chunk for a second time.
    ReusedChunk,
    /// A replica gets other bytes, with checksums to match.
    WrongCopy,
    NoScrub,
    /// Orders to copy are never sent.
    NoRepair,
    /// Orders to delete the chunks of removed files are never sent.
    NoDelete,
    /// A follower leaves out an entry of the log.
    SkippedEntry,
    /// Sessions never expire.
    NoExpiry,
}

pub struct World {
    pub random: fastrand::Rng,
    /// Whether faults are still being injected.
    pub stormy: bool,
    pub network: Network,
    pub group: Group,
    pub chunkservers: Vec<Chunkserver>,
    pub model: Model,
}

#[derive(Clone)]
pub struct Sim {
    pub bug: Option<Bug>,
    pub chunk_size: u64,
    began: Instant,
    world: Arc<Mutex<World>>,
}

/// The servers hold the world that holds them, so it is freed only if they are stopped.
pub struct StopOnDrop(Sim);

impl Sim {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        // Small chunks are cheap, and reach the master's code more often. Large ones travel down chains.
        let chunk_size =
            if seed.is_multiple_of(2) { SMALL_CHUNK + random.u64(1..100_000) } else { random.u64(200..2000) };
        let racks = random.usize(1..=2);
        let world = World {
            stormy: false,
            network: Network::new(&mut random, bug),
            group: Group::new(random.fork(), chunk_size, bug, EPOCH),
            chunkservers: (0..CHUNKSERVERS).map(|at| Chunkserver::new(at % racks)).collect(),
            model: Model::default(),
            random,
        };
        Self { bug, chunk_size, began: Instant::now(), world: Arc::new(Mutex::new(world)) }
    }

    pub fn stop_on_drop(&self) -> StopOnDrop {
        StopOnDrop(self.clone())
    }

    #[track_caller]
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.try_lock().expect("the world is borrowed once at a time")
    }

    pub fn now(&self) -> Millis {
        EPOCH + self.began.elapsed().as_millis() as Millis
    }

    pub fn is_stormy(&self) -> bool {
        self.world().stormy
    }

    pub fn pick(&self, range: Range<usize>) -> usize {
        self.world().random.usize(range)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.pick(0..times) == 0
    }

    /// True one time in `times`, and only while faults are injected.
    pub fn mishap(&self, times: usize) -> bool {
        self.is_stormy() && self.one_in(times)
    }

    pub async fn idle(&self, millis: Range<usize>) {
        sleep(Duration::from_millis(self.pick(millis) as u64)).await;
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let mut world = self.0.world();
        world.chunkservers.clear();
        world.network.close();
    }
}
