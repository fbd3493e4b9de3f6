use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use proto::chunk::SMALL_CHUNK;
use proto::frame::{BLOCK, Frame};
use proto::heartbeat::{Authority, ReplicaState};
use proto::{ChunkId, ClusterId, Error};

use super::{Disk, Limits, MemoryDisk, Store};

const A: ChunkId = ChunkId(1);
const B: ChunkId = ChunkId(2);
const LARGE: usize = SMALL_CHUNK as usize + 1000;
const MASTER: Authority = Authority { cluster: ClusterId(1), restores: 0, reign: 9, term: 5, index: 50 };

fn disk() -> MemoryDisk {
    MemoryDisk::new("disk", 1 << 30)
}

fn open(disks: &[&MemoryDisk]) -> Store {
    try_open(disks, Limits::default()).unwrap()
}

fn try_open(disks: &[&MemoryDisk], limits: Limits) -> proto::Result<Store> {
    Store::open(disks.iter().map(|disk| Arc::new(MemoryDisk::clone(disk)) as Arc<dyn Disk>).collect(), limits)
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn flip(disk: &MemoryDisk, extension: &str, offset: u64) {
    let name = disk.list().unwrap().into_iter().find(|name| name.ends_with(extension)).unwrap();
    let byte = disk.read(&name).unwrap()[offset as usize];
    disk.open(&name).unwrap().write_at(&[byte ^ 4], offset).unwrap();
}

/// Random work on two disks, cut short by losses of power. Fails if the store breaks a promise.
fn ride_out_power_cuts(seed: u64, source: &[u8], skip_syncs: bool) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let disks = [disk(), disk()];
    disks.iter().for_each(|disk| disk.skip_syncs(skip_syncs));
    // Chunk N holds the source from offset N on. These are the acknowledged lengths.
    let mut promised = BTreeMap::<ChunkId, usize>::new();
    let bytes = |chunk: ChunkId, length: usize| &source[chunk.0 as usize..][..length];
    let mut next = 0;
    for _ in 0..5 {
        let store = open(&[&disks[0], &disks[1]]);
        for (chunk, length) in &promised {
            if store.read(*chunk, 0..*length as u64).as_deref() != Ok(bytes(*chunk, *length)) {
                return Err(format!("seed {seed}: chunk {chunk} lost acknowledged bytes"));
            }
        }
        for (chunk, state) in store.replicas() {
            let ReplicaState::Stored { length } = state else {
                return Err(format!("seed {seed}: {state:?}"));
            };
            if store.read(chunk, 0..length).as_deref() != Ok(bytes(chunk, length as usize)) {
                return Err(format!("seed {seed}: chunk {chunk} is reported but cannot be read"));
            }
        }

        disks.iter().for_each(|disk| disk.fail_after(rng.u64(..50)));
        while store.failed_disks().is_empty() {
            let size = if rng.u8(..5) == 0 { LARGE } else { rng.usize(1..3000) };
            match (rng.u8(..8), rng.choice(promised.clone())) {
                (0 | 1, Some((chunk, length))) if length < LARGE * 2 => {
                    if store.write(chunk, 1, length as u64, &bytes(chunk, length + size)[length..]).is_ok() {
                        promised.insert(chunk, length + size);
                    }
                }
                (2, Some((chunk, length))) => drop(store.replace(chunk, bytes(chunk, length))),
                (3 | 4, Some((chunk, _))) => {
                    promised.remove(&chunk);
                    store.delete(&[chunk]);
                    drop(store.compact());
                }
                _ => {
                    next += 1;
                    if store.write(ChunkId(next), 1, 0, bytes(ChunkId(next), size)).is_ok() {
                        promised.insert(ChunkId(next), size);
                    }
                }
            }
        }
        disks.iter().for_each(|disk| disk.lose_power(rng.u64(..)));
    }

    let store = open(&[&disks[0], &disks[1]]);
    store.delete(&Vec::from_iter(store.replicas().into_iter().map(|(chunk, _)| chunk)));
    store.compact().unwrap();
    match (disks[0].used() + disks[1].used(), store.space().used) {
        (0, 0) => Ok(()),
        leaked => Err(format!("seed {seed}: {leaked:?} bytes are left, by the disks' count and the store's")),
    }
}

/// `QUERN_SEEDS=10000` runs more.
#[test]
fn acknowledged_bytes_outlive_power_cuts_and_nothing_leaks() {
    let seeds = std::env::var("QUERN_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let source = noise(4 * LARGE);
    (0..seeds).try_for_each(|seed| ride_out_power_cuts(seed, &source, false)).unwrap();
}

#[test]
fn without_syncs_they_do_not() {
    let source = noise(4 * LARGE);
    assert!((0..20).any(|seed| ride_out_power_cuts(seed, &source, true).is_err()));
}

#[test]
fn any_range_reads_back() {
    let (store, bytes) = (open(&[&disk()]), noise(2_500_000));
    for cut in [0, 10, 70_000, 1_200_001, bytes.len()].windows(2) {
        store.write(A, 1, cut[0] as u64, &bytes[cut[0]..cut[1]]).unwrap();
    }
    let edges = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 1 << 20, 2_499_999, 2_500_000];
    for (start, end) in edges.iter().flat_map(|start| edges.map(|end| (*start, end))).filter(|(a, b)| a < b) {
        assert!(store.read(A, start..end).unwrap() == bytes[start as usize..end as usize], "{start}..{end}");
    }
    assert_eq!(store.read(A, 0..2_500_001), Err(Error::NoReplica(A)));
}

#[test]
fn thousands_of_tiny_appends_keep_the_sums_file_short() {
    let (disk, bytes) = (disk(), noise(8000));
    let store = open(&[&disk]);
    (0..bytes.len()).for_each(|at| store.write(A, 1, at as u64, &bytes[at..=at]).unwrap());
    disk.lose_power(0);
    assert_eq!(open(&[&disk]).read(A, 0..8000).unwrap(), bytes);
    assert!(disk.used() < 80_000, "{}", disk.used());
}

#[test]
fn stored_bytes_are_never_written_again_and_an_old_writer_is_fenced_off() {
    let disk = disk();
    let store = open(&[&disk]);
    store.write(A, 1, 0, b"one").unwrap();
    assert!(store.write(A, 1, 0, b"ONE").is_err());
    let mut stalled = store.append(A, 1, 3).unwrap();
    store.write(A, 2, 3, b"two").unwrap();
    assert!(store.write(A, 2, 5, b"O").is_err());
    assert_eq!(stalled.write(&Frame::new(3, vec!["TWO".into()])), Err(Error::LeaseLost));

    let store = open(&[&disk]);
    assert_eq!(store.write(A, 1, 6, b"late"), Err(Error::LeaseLost));
    assert_eq!(store.read(A, 0..6).unwrap(), b"onetwo");
}

#[test]
fn a_segment_counts_only_after_the_one_before_it() {
    let store = open(&[&disk()]);
    let mut second = store.append(A, 1, 3).unwrap();
    second.write(&Frame::new(3, vec!["two".into()])).unwrap();
    assert!(!second.is_due() && store.commit(&second).is_err());
    let mut first = store.append(A, 1, 0).unwrap();
    first.write(&Frame::new(0, vec!["one".into()])).unwrap();
    store.commit(&first).and_then(|()| store.commit(&second)).unwrap();
    assert_eq!(store.read(A, 0..6).unwrap(), b"onetwo");
}

#[test]
fn a_flipped_bit_is_found_wherever_it_is_and_a_copy_mends_it() {
    for (length, extension, offset) in
        [(LARGE, "data", 70_000), (LARGE, "sums", 20), (99, "pack", 9), (99, "pack", 60)]
    {
        let (disk, bytes) = (disk(), noise(length));
        let store = open(&[&disk]);
        store.write(A, 1, 0, &bytes).and_then(|()| store.verify(A)).unwrap();
        flip(&disk, extension, offset);
        assert!(matches!(store.verify(A), Err(Error::Damaged { .. })), "{extension} at {offset}");
        assert_eq!(store.replicas(), [(A, ReplicaState::Damaged)]);

        store.replace(A, &bytes).unwrap();
        assert_eq!(store.state(A), ReplicaState::Stored { length: length as u64 });
        assert_eq!(open(&[&disk]).read(A, 0..length as u64).unwrap(), bytes);
    }
}

#[test]
fn a_damaged_replica_still_serves_its_sound_blocks() {
    let (disk, bytes) = (disk(), noise(LARGE));
    let store = open(&[&disk]);
    store.write(A, 1, 0, &bytes).unwrap();
    flip(&disk, "data", BLOCK + 5);
    assert!(store.read(A, BLOCK + 100..BLOCK + 200).is_err());
    assert_eq!(store.read(A, 0..BLOCK).unwrap(), bytes[..BLOCK as usize]);
}

#[test]
fn compaction_frees_deleted_small_chunks_and_keeps_the_rest() {
    let disk = disk();
    let store = open(&[&disk]);
    (0..100).for_each(|id| store.write(ChunkId(id), 1, 0, &noise(4000 + id as usize)).unwrap());
    store.delete(&Vec::from_iter((10..100).map(ChunkId)));
    store.compact().unwrap();
    assert!(disk.used() < 45_000, "{}", disk.used());
    let store = open(&[&disk]);
    assert_eq!(store.count(), 10);
    (0..10)
        .for_each(|id| assert_eq!(store.read(ChunkId(id), 0..4000 + id).unwrap(), noise(4000 + id as usize)));
}

#[test]
fn a_failed_disk_takes_only_itself_out() {
    let disks = [MemoryDisk::new("first", 1 << 30), MemoryDisk::new("second", 1 << 30)];
    let store = open(&[&disks[0], &disks[1]]);
    [A, B].iter().for_each(|chunk| store.write(*chunk, 1, 0, b"x").unwrap());
    store.take_changes();
    disks[0].fail_after(0);
    assert!(store.write(ChunkId(3), 1, 0, b"x").is_err());

    assert_eq!((store.failed_disks(), store.take_changes()), (vec!["first".to_owned()], vec![A]));
    assert_eq!(store.replicas(), [(B, ReplicaState::Stored { length: 1 })]);
    (4..8).for_each(|id| store.write(ChunkId(id), 1, 0, b"x").unwrap());
}

#[test]
fn a_full_store_refuses_writes_and_still_reads_and_deletes() {
    let capped = try_open(&[&disk()], Limits { reserved: 0, capacity: Some(400_000) }).unwrap();
    let reserved = Limits { reserved: 150_000, capacity: None };
    for store in [capped, try_open(&[&MemoryDisk::new("small", 600_000)], reserved).unwrap()] {
        let bytes = noise(LARGE);
        store.write(A, 1, 0, &bytes).unwrap();
        assert_eq!(store.write(B, 1, 0, &bytes), Err(Error::DiskFull));
        assert_eq!(store.write(ChunkId(3), 1, 0, &bytes[..200_000]), Err(Error::DiskFull));
        assert_eq!(store.verify(A), Ok(LARGE as u64));
        store.delete(&[A]);
        store.write(B, 1, 0, &bytes).unwrap();
    }
}

#[test]
fn a_foreign_or_outdated_master_is_refused_until_a_restore_is_declared() {
    let disk = disk();
    open(&[&disk]).obey(MASTER).unwrap();
    disk.lose_power(0);
    let store = open(&[&disk]);
    for unfit in [
        Authority { cluster: ClusterId(2), restores: 1, term: 9, index: 99, ..MASTER },
        Authority { term: 4, index: 99, ..MASTER },
        Authority { term: 6, index: 49, ..MASTER },
    ] {
        assert!(store.obey(unfit).unwrap_err().to_string().contains("dfs admin restore"));
    }
    store.obey(Authority { restores: 1, term: 1, index: 1, ..MASTER }).unwrap();
    assert!(store.obey(MASTER).is_err());
}

#[test]
fn a_delete_that_waited_through_a_change_of_leader_is_dropped() {
    let store = open(&[&disk()]);
    store.write(A, 1, 0, b"a").unwrap();
    store.write(B, 1, 0, b"b").unwrap();
    store.obey(Authority { index: 51, ..MASTER }).unwrap();
    store.delete_for(MASTER, &[A]);
    store.obey(Authority { term: 6, index: 52, ..MASTER }).unwrap();
    store.delete_for(MASTER, &[B]);
    assert_eq!(store.replicas(), [(B, ReplicaState::Stored { length: 1 })]);
}

#[test]
fn disks_of_two_clusters_are_not_mixed() {
    let (ours, theirs) = (disk(), disk());
    open(&[&ours]).obey(MASTER).unwrap();
    open(&[&theirs]).obey(Authority { cluster: ClusterId(2), ..MASTER }).unwrap();
    assert!(try_open(&[&ours, &theirs], Limits::default()).is_err());
}
