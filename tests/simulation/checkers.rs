//! The promises. Each failure's message begins with the one that was broken.

use std::collections::BTreeSet;

use dfs_master::{Census, Command};
use proto::chunk::Located;
use proto::master::List;
use proto::namespace::Entry;
use proto::units::Millis;
use proto::{DfsPath, rpc};

use crate::chunkservers::{self, place_of};
use crate::masters::MASTERS;
use crate::world::{Machine, Sim, server_rights};
use crate::writers::{Account, Accounts, CLIENTS, RECORDS};

/// How long after the last fault all must be well: past the time after which a copy is tried again.
const RECOVERY: Millis = 200_000;

/// `None` while the leader is waiting for reports.
fn all_files(sim: &Sim) -> Option<Vec<Entry>> {
    let list = List { path: DfsPath::root(), recursive: false, with_extents: true, after: None, limit: 100 };
    Some(sim.world().group.leading_core().list(&server_rights(), &list, sim.now()).ok()?.entries)
}

/// Whatever a replica serves, at any time, is what was committed.
pub async fn keep_reading(sim: Sim) {
    while sim.is_stormy() {
        sim.idle(0..1000).await;
        let extents: Vec<_> = all_files(&sim).into_iter().flatten().flat_map(|file| file.extents).collect();
        let Some(Located { extent, replicas }) = extents.get(sim.pick(0..extents.len() + 1)) else {
            continue;
        };
        for replica in replicas {
            if let Ok(bytes) = chunkservers::read(&sim, Machine::Client(0), replica, *extent).await {
                assert!(sim.world().sent[&extent.chunk].starts_with(&bytes), "reads are right: {extent:?}");
            }
        }
    }
}

pub async fn check_outcome(sim: &Sim, accounts: Accounts) {
    eventually(sim, || (accounts.borrow().len() < CLIENTS).then(|| "writers get on".to_owned())).await;
    // Long enough for every machine to be back, and every late message to have arrived.
    sim.sleep(13_000).await;
    eventually(sim, || unsettled(sim)).await;

    let files = all_files(sim).expect("the cluster has settled");
    let contents =
        |path: &str| files.iter().find(|file| file.path.as_str() == path).map(|file| read(sim, file));
    let log = String::from_utf8(contents(RECORDS).unwrap_or_default()).unwrap();
    for Account { files, records } in accounts.borrow().iter() {
        for (path, allowed) in files {
            assert!(allowed.contains(&contents(path.as_str())), "acknowledged data is right: {path}");
        }
        for (record, acknowledged) in records {
            let times = log.split_inclusive('\n').filter(|line| line == record).count();
            assert!(
                (usize::from(*acknowledged)..=1).contains(&times),
                "records land once: {record:?} in {log:?}"
            );
        }
    }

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

async fn eventually(sim: &Sim, broken: impl Fn() -> Option<String>) {
    let deadline = sim.now() + RECOVERY;
    while let Some(promise) = broken() {
        assert!(sim.now() < deadline, "{promise}");
        sim.sleep(1000).await;
    }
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
        let Ok(store) = chunkserver.store() else { return Some(format!("chunkserver {at} recovers")) };
        stored.extend(store.replicas().into_iter().map(|(chunk, _)| (chunk, at)));
    }
    let differing = stored.symmetric_difference(&listed).next()?;
    Some(format!(
        "nothing leaks, and the master knows what is stored: {differing:?} stored: {}",
        stored.contains(differing)
    ))
}

/// Reads every replica of a file.
fn read(sim: &Sim, file: &Entry) -> Vec<u8> {
    let world = sim.world();
    let piece = |Located { extent, replicas }: &Located| {
        let sent = &world.sent[&extent.chunk][..extent.length as usize];
        for server in replicas {
            let stored =
                world.chunkservers[place_of(server)].store().unwrap().read(extent.chunk, 0..extent.length);
            assert!(
                stored.as_deref() == Ok(sent),
                "acknowledged data is the same on every replica: {extent:?}"
            );
        }
        sent
    };
    file.extents.iter().flat_map(piece).copied().collect()
}
