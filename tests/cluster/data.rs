//! The paths that file bytes take, through the Rust client, with chunkservers that die, stall, rot and fill up.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::SeekFrom;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use client::Client;
use client::data::FileReader;
use futures_util::future::{join_all, try_join_all};
use proto::{DfsPath, Error, PathFault, Result};
use tests::{Cluster, Run, built, seeded_bytes, wait_for, wait_until};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::runtime::Runtime;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn path(text: &str) -> DfsPath {
    text.parse().unwrap()
}

async fn store(client: &Client, name: &str, bytes: &[u8]) -> Result<()> {
    let mut writer = client.writer(None);
    writer.write_slice(bytes).await?;
    writer.publish(path(name)).await
}

async fn open(client: &Client, name: &str) -> FileReader {
    client.open(&path(name)).await.unwrap()
}

async fn load(client: &Client, name: &str) -> Vec<u8> {
    open(client, name).await.read_range(0..u64::MAX).await.unwrap().into()
}

/// A chunkserver's files of one kind.
fn files(cluster: &Cluster, node: &str, extension: &str) -> Vec<PathBuf> {
    files_in(&cluster.process("chunkserver", node).dir.join("chunks"), extension)
}

fn files_in(disk: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(disk).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn flip_bit(path: &PathBuf, offset: usize) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset as u64).unwrap();
}

#[test]
fn every_way_of_reading_gives_what_was_written() {
    let cluster = Cluster::start(&["--chunk-size", "9M"]);
    let (client, bytes) = (cluster.client(), seeded_bytes(1, 18 * MIB + 5 * KIB));
    Runtime::new().unwrap().block_on(async {
        let mut writer = client.writer(None);
        writer.write_all(&bytes[..100]).await.unwrap();
        writer.flush().await.unwrap();
        writer.write(bytes[100..3 * MIB + 1].to_vec().into()).await.unwrap();
        tokio::io::copy(&mut &bytes[3 * MIB + 1..], &mut writer).await.unwrap();
        writer.publish(path("/f")).await.unwrap();

        // One client reads the replicas' files, and the other is on no replica's node.
        for client in [client.clone(), client.on_node("elsewhere".into())] {
            let mut reader = open(&client, "/f").await;
            let mut rng = fastrand::Rng::with_seed(2);
            for _ in 0..60 {
                let near = rng.choice([0, 64 * KIB, 9 * MIB, 18 * MIB, bytes.len(), 5 * MIB]).unwrap();
                let start = (near + rng.usize(..3)).saturating_sub(rng.choice([1, 70 * KIB]).unwrap());
                let mut buffer = vec![0; rng.choice([0, 1, 4 * KIB, 64 * KIB, MIB + 7]).unwrap()];
                let read = reader.read_at(start as u64, &mut buffer).await.unwrap();
                assert!(
                    buffer[..read] == bytes[start.min(bytes.len())..(start + buffer.len()).min(bytes.len())]
                );
            }

            let mut all = Vec::new();
            reader.read_to_end(&mut all).await.unwrap();
            assert!(all == bytes);
            assert_eq!(reader.seek(SeekFrom::End(-9)).await.unwrap(), bytes.len() as u64 - 9);
            assert_eq!(reader.read_u8().await.unwrap(), bytes[bytes.len() - 9]);
            reader.seek(SeekFrom::Current(2)).await.unwrap();
            assert_eq!(reader.read_u8().await.unwrap(), bytes[bytes.len() - 6]);
        }
    });
}

#[test]
fn small_files_share_disk_files_outlive_a_crash_and_give_their_space_back() {
    let cluster = Cluster::start(&[]);
    let (runtime, client) = (Runtime::new().unwrap(), cluster.client());
    let small =
        |n: u64| (format!("/{}/{n}", if n < 20 { "kept" } else { "removed" }), seeded_bytes(n, 4 * KIB));
    let all: Vec<_> = (0..400).map(small).collect();
    runtime.block_on(try_join_all(all.iter().map(|(name, bytes)| store(&client, name, bytes)))).unwrap();
    assert_eq!((files(&cluster, "n1", "pack").len(), files(&cluster, "n1", "data").len()), (1, 0));

    cluster.processes().iter().for_each(tests::Process::kill);
    cluster.up();
    let client = cluster.client();
    runtime.block_on(client.remove_all(&path("/removed"))).unwrap();
    let size = |pack: &PathBuf| pack.metadata().map_or(0, |found| found.len());
    wait_until("compaction", || files(&cluster, "n1", "pack").iter().map(size).sum::<u64>() < 120 << 10);
    let read = runtime.block_on(join_all(all[..20].iter().map(|(name, _)| load(&client, name))));
    assert!(read.iter().eq(all[..20].iter().map(|(_, bytes)| bytes)));
}

#[test]
fn writes_and_reads_in_flight_outlive_a_killed_and_a_stalled_replica() {
    let cluster = Cluster::start(&["--nodes", "4", "--chunk-size", "1M"]);
    let (client, bytes) = (cluster.client(), seeded_bytes(3, 12 * MIB));
    let [killed, stalled] = ["n1", "n2"].map(|node| cluster.process("chunkserver", node));
    Runtime::new().unwrap().block_on(async {
        let mut writer = client.writer(None);
        writer.write_slice(&bytes[..3 * MIB + 300 * KIB]).await.unwrap();
        killed.kill();
        writer.write_slice(&bytes[3 * MIB + 300 * KIB..]).await.unwrap();
        writer.publish(path("/first")).await.unwrap();

        // This reader starts on the replica that will stall.
        let mut reader = open(&client.on_node("n2".into()), "/first").await;
        let mut read = vec![0; 100];
        reader.read_exact(&mut read).await.unwrap();
        stalled.pause();
        let (stored, rest) = tokio::join!(store(&client, "/second", &bytes), reader.read_to_end(&mut read));
        stalled.resume();
        assert_eq!((stored, rest.unwrap()), (Ok(()), bytes.len() - 100));
        assert!(read == bytes && load(&client, "/second").await == bytes);
    });
}

#[test]
fn flipped_bits_are_never_read_and_are_mended_even_if_every_replica_has_one() {
    let cluster = Cluster::start(&[]);
    let bytes = seeded_bytes(4, MIB);
    cluster.put("/f", &bytes);
    let nodes = ["n1", "n2", "n3"];
    let replicas = nodes.map(|node| files(&cluster, node, "data").remove(0));
    let (runtime, client) = (Runtime::new().unwrap(), cluster.client());
    let readers =
        [client.clone(), client.on_node("elsewhere".into())].map(|by| runtime.block_on(open(&by, "/f")));
    replicas.iter().enumerate().for_each(|(block, replica)| flip_bit(replica, block * 64 * KIB + 9));

    for reader in readers {
        assert!(runtime.block_on(reader.read_range(0..u64::MAX)).unwrap() == bytes);
    }
    let is_sound = |file: &PathBuf| fs::read(file).is_ok_and(|found| found == bytes);
    wait_until("every replica to be mended", || {
        nodes.iter().all(|node| files(&cluster, node, "data").iter().any(is_sound))
    });
}

#[test]
fn the_scrubber_finds_damage_that_nobody_reads_and_a_lost_block_is_an_error() {
    let cluster = Cluster::start(&[]);
    cluster.configure("n1", r#"scrub-every = "500ms""#);
    let bytes = seeded_bytes(5, 300 * KIB);
    cluster.put("/f", &bytes);
    flip_bit(&files(&cluster, "n1", "data")[0], 70 * KIB);
    wait_until(
        "the replica to be replaced",
        || matches!(&files(&cluster, "n1", "data")[..], [only] if fs::read(only).is_ok_and(|found| found == bytes)),
    );

    for node in ["n2", "n3", "n1"] {
        flip_bit(&files(&cluster, node, "data")[0], 200 * KIB);
    }
    let cat = cluster.run(&["cat", "/f"]);
    assert!(bytes[..200 * KIB].starts_with(&cat.stdout));
    assert!(cat.failed().contains("dfs fsck"));
}

#[test]
fn a_write_moves_off_a_full_server_and_a_full_cluster_refuses_it_whole() {
    let cluster = Cluster::start(&["--chunk-size", "1M"]);
    for (node, capacity) in [("n1", "2500K"), ("n2", "9M"), ("n3", "9M")] {
        cluster.configure(node, &format!(r#"capacity = "{capacity}""#));
    }
    let bytes = seeded_bytes(6, 5 * MIB);
    cluster.put("/old", &bytes);

    assert!(cluster.feed(&["put", "-", "/new"], seeded_bytes(7, 12 * MIB)).failed().contains("full"));
    cluster.fails(&["test", "-e", "/new"]);
    assert!(cluster.cat("/old") == bytes);
    cluster.ok(&["rm", "-skipTrash", "/old"]);
    wait_until("the space to come back", || cluster.feed(&["put", "-", "/new"], &bytes).code == Some(0));
    assert!(cluster.cat("/new") == bytes);

    cluster.ok(&["rm", "/new"]);
    cluster.put("/in-place-of-the-trash", &bytes);
}

#[test]
fn a_server_outlives_one_of_its_disks_and_gets_the_lost_replicas_back() {
    let cluster = Cluster::start(&["--chunk-size", "300K"]);
    let [lost, kept] = ["lost", "kept"].map(|name| cluster.dir().join(name));
    cluster.configure("n1", &format!("disks = [{lost:?}, {kept:?}]"));
    let bytes = seeded_bytes(8, 1200 * KIB);
    cluster.put("/f", &bytes);
    assert!(!files_in(&lost, "data").is_empty());

    fs::rename(&lost, cluster.dir().join("unplugged")).unwrap();
    let size = |file: &PathBuf| file.metadata().map_or(0, |found| found.len() as usize);
    wait_until("the other disk to hold it all", || {
        files_in(&kept, "data").iter().map(size).sum::<usize>() >= bytes.len()
    });
    let holders = || cluster.run(&["locate", "/f", "--json"]).json().to_string().matches("n1").count();
    wait_until("the copies to count", || {
        holders() == 4 && files_in(&kept, "sums").iter().all(|sums| size(sums) > 0)
    });
    for node in ["n2", "n3"] {
        cluster.process("chunkserver", node).kill();
    }
    assert!(cluster.cat("/f") == bytes);
}

#[test]
fn what_a_dead_writer_flushed_stays_and_its_file_can_be_appended_to_again() {
    let cluster = Cluster::start(&[]);
    let lines: String = (0..100).map(|n| format!("line {n}\n")).collect();
    cluster.put("/log", "");
    let (doomed, client) =
        (Runtime::new().unwrap(), cluster.client().with_session_ttl(Duration::from_secs(5)));
    let writer = doomed.block_on(async {
        let mut writer = client.append(&path("/log")).await.unwrap();
        writer.write_slice(lines.as_bytes()).await.unwrap();
        writer.flush().await.unwrap();
        writer.write_slice(b"never flushed\n").await.unwrap();
        let rival = cluster.client().append(&path("/log")).await.err();
        assert_eq!(rival.and_then(|error| error.path_fault()), Some(PathFault::Leased));
        writer
    });
    // With its runtime gone the writer can send nothing more, just as if it had been killed.
    drop((doomed, writer));
    cluster.processes().iter().for_each(tests::Process::kill);
    cluster.up();

    assert_eq!(cluster.ok(&["stat", "%b", "/log"]).trim(), lines.len().to_string());
    assert_eq!(cluster.cat("/log"), lines.as_bytes());
    let grep = ["job", "run", "grep", "--pattern", "e", "--input", "/log", "--output", "-"];
    assert_eq!(cluster.ok(&grep), lines);
    wait_until("the lease to expire", || cluster.feed(&["append", "-", "/log"], "more\n").code == Some(0));
    assert_eq!(cluster.cat("/log"), format!("{lines}more\n").as_bytes());
}

#[test]
fn appends_one_after_another_stay_in_one_chunk() {
    let cluster = Cluster::start(&[]);
    let client = cluster.client();
    Runtime::new().unwrap().block_on(async {
        let mut expected = "first\n".to_owned();
        store(&client, "/log", expected.as_bytes()).await.unwrap();
        for line in (0..30).map(|n| format!("{n}\n")) {
            let mut writer = client.append(&path("/log")).await.unwrap();
            writer.write_slice(line.as_bytes()).await.unwrap();
            writer.finish().await.unwrap();
            expected += &line;
            assert_eq!(load(&client, "/log").await, expected.as_bytes());
        }
        assert_eq!(client.entry(&path("/log")).await.unwrap().extents.len(), 1);
    });
}

#[test]
fn records_land_once_whole_and_in_order_while_chunkservers_are_killed() {
    const PRODUCERS: usize = 4;
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    cluster.put("/events", "");
    let (runtime, client) = (Runtime::new().unwrap(), cluster.client());
    let record = |producer: usize, n: usize| format!("{producer} {n} {}\n", "x".repeat(n * 37 % 900));
    let (stop, stopping) = tokio::sync::watch::channel(false);
    let produce = |producer| {
        let (client, stopping) = (client.clone(), stopping.clone());
        runtime.spawn(async move {
            let (mut events, mut count) = (client.append_records(&path("/events")).await?, 0);
            assert!(matches!(events.append(&[0; 65 * KIB]).await, Err(Error::OverLimit { .. })));
            while count == 0 || !*stopping.borrow() {
                for n in count..count + 5 {
                    events.append(record(producer, n).as_bytes()).await?;
                }
                events.flush().await?;
                count += 5;
            }
            Ok::<_, Error>(count)
        })
    };
    let producers: Vec<_> = (0..PRODUCERS).map(produce).collect();

    let length = || runtime.block_on(client.stat(&path("/events"))).unwrap().length;
    let await_progress = || {
        let before = length();
        wait_for("more records", || (length() > before + 40_000).then_some(()));
    };
    for node in ["n1", "n2", "n3"] {
        await_progress();
        cluster.process("chunkserver", node).kill();
        await_progress();
        cluster.up();
    }
    stop.send_replace(true);
    let counts = runtime.block_on(try_join_all(producers)).unwrap();

    let text = String::from_utf8(cluster.cat("/events")).unwrap();
    for (producer, count) in counts.into_iter().enumerate() {
        let landed = text.split_inclusive('\n').filter(|line| line.starts_with(&format!("{producer} ")));
        assert!(landed.eq((0..count.unwrap()).map(|n| record(producer, n))), "producer {producer}");
    }
    let chunks = cluster.run(&["locate", "/events", "--json"]).json();
    let starts =
        chunks["chunks"].as_array().unwrap().iter().map(|chunk| chunk["offset"].as_u64().unwrap() as usize);
    assert_eq!(BTreeSet::from_iter(starts.skip(1).map(|start| text.as_bytes()[start - 1])), [b'\n'].into());
}

#[test]
fn the_example_client_runs() {
    let cluster = Cluster::start(&[]);
    let printed = Run::of(cluster.program(built("examples/files")).arg("/squares"), b"").ok();
    assert_eq!(printed, "100001 squares\nthe last is 10000000000\nthat of 12 is 144\n");
}
