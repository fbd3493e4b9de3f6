//! The promises, and what clients have been told. Each failure's message begins with the promise that was broken.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use axum::extract::Request;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use dfs_master::{Census, Command};
use proto::auth::{Claims, Rank, SERVER_USER};
use proto::chunk::{Located, WriteChunk, WriteSmall};
use proto::master::List;
use proto::namespace::Entry;
use proto::rpc::Upload;
use proto::units::Millis;
use proto::{Address, ChunkId, DfsPath, Error, rpc};
use tokio::time::sleep;

use crate::chunkservers::{SCRUB_EVERY, place_of};
use crate::masters::MASTERS;
use crate::workloads::{APPENDED, CLIENTS, RECORDS};
use crate::world::Sim;

/// How long after the last fault all must be well: past the time after which a copy is tried again.
const RECOVERY: Millis = 200_000;

#[derive(Default)]
pub struct Model {
    /// All that each file may hold: more than one thing after a change with an unknown outcome.
    pub files: BTreeMap<DfsPath, Vec<Option<Bytes>>>,
    pub ever_put: Vec<Bytes>,
    pub appended: Appended,
    /// Each begins with its place here.
    pub records: Vec<Bytes>,
    /// The records that each successful flush acknowledged, in order.
    pub flushes: Vec<Vec<usize>>,
    /// Clients that have succeeded since the last fault.
    pub finished: usize,
    pub last_error: Option<Error>,
    /// What has been sent to each replica, by its server's port.
    writes: BTreeMap<(ChunkId, u16), Vec<Range<u64>>>,
}

/// The file holds some first part of what was sent, and no less than was acknowledged.
#[derive(Default)]
pub struct Appended {
    pub sent: Vec<u8>,
    pub acknowledged: usize,
}

impl Appended {
    pub fn acknowledge(&mut self) {
        self.acknowledged = self.sent.len();
    }

    pub fn settle_at(&mut self, length: usize) {
        let possible = self.acknowledged..=self.sent.len();
        assert!(possible.contains(&length), "acknowledged data is right: {length} bytes, not {possible:?}");
        self.sent.truncate(length);
        self.acknowledge();
    }
}

impl Model {
    pub fn possible(&self, path: &DfsPath) -> Vec<Option<Bytes>> {
        self.files.get(path).cloned().unwrap_or_else(|| vec![None])
    }

    /// Sees every request that anyone sends.
    pub fn note_write(&mut self, to: &Address, request: &Request) {
        let segment = head_of(request).map(|WriteChunk { permit, range, .. }| (permit.chunk, range));
        let small = head_of(request).into_iter().flat_map(|WriteSmall(permits)| permits);
        for (chunk, new) in small.map(|permit| (permit.chunk, 0..1)).chain(segment) {
            let earlier = self.writes.entry((chunk, to.port())).or_default();
            let is_new = earlier.iter().all(|old| old.end <= new.start || new.end <= old.start);
            assert!(is_new, "each offset is written once: {new:?} of {chunk}, after {earlier:?}");
            earlier.push(new);
        }
    }

    fn check_records(&self, file: &[u8]) {
        let mut places = BTreeMap::new();
        for (place, line) in String::from_utf8_lossy(file).split_inclusive('\n').enumerate() {
            let number = line.split(' ').next().and_then(|number| number.parse::<usize>().ok());
            let number =
                number.filter(|number| self.records.get(*number).is_some_and(|record| record == line));
            let number = number.unwrap_or_else(|| panic!("records land once, and whole: line {place}"));
            assert!(places.insert(number, place).is_none(), "records land once: {number} is there twice");
        }
        for flush in &self.flushes {
            let found: Option<Vec<_>> = flush.iter().map(|number| places.get(number)).collect();
            assert!(
                found.is_some_and(|found| found.is_sorted()),
                "records land once, and in order: {flush:?}"
            );
        }
    }
}

fn head_of<U: Upload>(request: &Request) -> Option<U> {
    let head = request.headers().get("quern-head").filter(|_| request.uri().path() == U::ROUTE)?;
    Some(rpc::decode(&BASE64.decode(head).unwrap()).unwrap())
}

pub async fn check_outcome(sim: &Sim) {
    // A server that is only now restarting begins its round late, and a round takes longer than its period.
    let scrubbed = sleep(3 * SCRUB_EVERY);
    eventually(sim, || {
        let model = &sim.world().model;
        (model.finished < CLIENTS).then(|| format!("writers get on: {:?}", model.last_error))
    })
    .await;
    scrubbed.await;
    eventually(sim, || unsettled(sim)).await;
    check_contents(sim);

    let group = &mut sim.world().group;
    group.commit(Command::Sweep { trash_before: 0 }, sim.now()).unwrap();
    let states: BTreeSet<_> = (0..MASTERS)
        .map(|master| {
            drop(group.catch_up(master, sim.now()));
            rpc::encode(group.core(master).fs())
        })
        .collect();
    assert!(states.len() == 1, "masters agree: {} states", states.len());
}

fn check_contents(sim: &Sim) {
    let files = all_files(sim).expect("the cluster has settled");
    let contents: BTreeMap<_, _> = files.iter().map(|file| (file.path.as_str(), read(sim, file))).collect();
    let model = &mut sim.world().model;
    for (path, possible) in &model.files {
        assert!(
            possible.contains(&contents.get(path.as_str()).cloned()),
            "acknowledged data is right: {path}"
        );
    }
    model.check_records(&contents[RECORDS]);
    model.appended.settle_at(contents[APPENDED].len());
    assert!(contents[APPENDED] == model.appended.sent, "acknowledged data is right: {APPENDED}");
}

async fn eventually(sim: &Sim, broken: impl Fn() -> Option<String>) {
    let deadline = sim.now() + RECOVERY;
    while let Some(promise) = broken() {
        assert!(sim.now() < deadline, "{promise}");
        sleep(Duration::from_secs(1)).await;
    }
}

/// `None` while the leader is waiting for reports.
fn all_files(sim: &Sim) -> Option<Vec<Entry>> {
    let list = List { path: DfsPath::root(), recursive: false, with_extents: true, after: None, limit: 100 };
    let server = Claims::new(SERVER_USER, Rank::Server, 0);
    Some(sim.world().group.leading_core().list(&server, &list, sim.now()).ok()?.entries)
}

/// The promise that the cluster has yet to make good by repair and deletion, if any.
fn unsettled(sim: &Sim) -> Option<String> {
    let Some(files) = all_files(sim) else { return Some("chunkservers report".to_owned()) };
    let mut world = sim.world();
    let core = world.group.leading_core();
    let health = core.replicas().continue_census(core.fs(), Census::new(false), sim.now()).health;
    if health.missing > 0 {
        return Some(format!("acknowledged data is readable: {health:?}"));
    }
    let mut listed = BTreeSet::new();
    for Located { extent, replicas } in files.iter().flat_map(|file| &file.extents) {
        let wanted = core.fs().chunk(extent.chunk).unwrap().replication;
        let racks: BTreeSet<_> = replicas.iter().map(|server| &server.rack).collect();
        let all_racks: BTreeSet<_> = core.replicas().live_servers().map(|server| &server.rack).collect();
        if replicas.len() != usize::from(wanted) || racks != all_racks {
            return Some(format!(
                "chunks have their copies, on two racks: {extent:?} wants {wanted}: {replicas:?}"
            ));
        }
        listed.extend(replicas.iter().map(|server| (extent.chunk, place_of(server))));
    }
    let mut stored = BTreeSet::new();
    for (at, chunkserver) in world.chunkservers.iter().enumerate() {
        let Some(store) = chunkserver.store() else { return Some(format!("chunkserver {at} recovers")) };
        stored.extend(store.replicas().into_iter().map(|(chunk, _)| (chunk, at)));
    }
    let differing = stored.symmetric_difference(&listed).next()?;
    Some(format!(
        "nothing leaks, and the master knows what is stored: {differing:?} stored: {}",
        stored.contains(differing)
    ))
}

/// Reads every replica of a file.
fn read(sim: &Sim, file: &Entry) -> Bytes {
    let world = sim.world();
    let mut bytes = Vec::new();
    for Located { extent, replicas } in &file.extents {
        let stores = replicas.iter().map(|server| world.chunkservers[place_of(server)].store().unwrap());
        let copies: Vec<_> = stores.map(|store| store.read(extent.chunk, 0..extent.length)).collect();
        let errors: Vec<_> = copies.iter().map(|copy| copy.as_ref().err()).collect();
        let are_alike = copies.iter().all(|copy| copy.is_ok() && *copy == copies[0]);
        assert!(are_alike, "replicas are sound and alike: {extent:?}: {errors:?}");
        bytes.extend_from_slice(copies[0].as_ref().unwrap());
    }
    bytes.into()
}
