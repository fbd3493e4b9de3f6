//! The master keeps replicas whole, current and spread, and does what operators ask of it.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use client::jobs::Jobs;
use proto::master::Batch;
use proto::namespace::{Change, Content, Existing};
use tests::{Cluster, seeded_bytes, wait_until};

use crate::masters::{block_on, overview};

const CHUNK: usize = 64 << 10;

/// The nodes that hold each chunk of a file.
fn holders(cluster: &Cluster, path: &str) -> Vec<BTreeSet<String>> {
    let located = cluster.run(&["locate", path, "--json"]).json();
    let nodes = |chunk: &serde_json::Value| serde_json::from_value(chunk["nodes"].clone()).unwrap();
    located["chunks"].as_array().unwrap().iter().map(nodes).collect()
}

fn replicas(cluster: &Cluster) -> Vec<u64> {
    overview(cluster).chunkservers.iter().map(|server| server.replicas).collect()
}

#[test]
fn a_server_that_was_away_serves_nothing_stale_and_gives_back_what_was_removed() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    cluster.put("/log", "first\n");
    cluster.put("/t", seeded_bytes(1, 4 * CHUNK));
    cluster.process("chunkserver", "n1").kill();
    cluster.feed(&["append", "-", "/log"], "second\n").ok();
    cluster.ok(&["rm", "-skipTrash", "/t"]);
    cluster.put("/t", "new bytes");
    cluster.up();

    let all = cluster.shell("for i in $(seq 50); do echo /log /t; done | xargs dfs cat").ok();
    assert_eq!(all, "first\nsecond\nnew bytes".repeat(50));
    let chunks = (holders(&cluster, "/log").len() + 1) as u64;
    wait_until("every server to hold just the live chunks", || replicas(&cluster) == [chunks; 3]);
    cluster.ok(&["fsck", "--verify"]);
    for node in ["n2", "n3"] {
        cluster.process("chunkserver", node).stop();
    }
    assert_eq!(cluster.cat("/log"), b"first\nsecond\n");
    assert!(cluster.feed(&["put", "-", "/one-copy"], "x").failed().contains("needs 2 chunkservers"));
    wait_until("the status to say why", || {
        cluster.ok(&["status"]).contains("needs 2 chunkservers and 1 can")
    });

    cluster.process("chunkserver", "n1").stop();
    let fsck = cluster.run(&["fsck", "--json"]);
    assert_eq!((fsck.code, fsck.json()["missing"].as_u64()), (Some(1), Some(chunks)));
    assert_eq!(fsck.json()["files"][0], serde_json::json!({"path": "/log", "problem": "missing"}));
}

#[test]
fn chunks_follow_repair_drain_rebalance_and_setrep_and_stay_on_two_racks() {
    let cluster =
        Cluster::start(&["--nodes", "4", "--racks", "2", "--chunk-size", "64K", "--repair-after", "0s"]);
    let bytes = seeded_bytes(2, 16 * CHUNK);
    cluster.put("/f", &bytes);
    let racks: Vec<_> = overview(&cluster).chunkservers.into_iter().map(|one| one.server).collect();
    let settles_at = |copies: usize, without: &str| {
        wait_until("the replicas to settle", || {
            holders(&cluster, "/f").iter().all(|nodes| {
                let racks =
                    racks.iter().filter(|server| nodes.contains(&*server.node)).map(|server| &server.rack);
                nodes.len() == copies && !nodes.contains(without) && racks.collect::<BTreeSet<_>>().len() == 2
            })
        });
    };
    settles_at(3, "");

    cluster.process("chunkserver", "n4").stop();
    settles_at(3, "n4");
    cluster.up();
    cluster.ok(&["setrep", "2", "/f"]);
    settles_at(2, "");

    cluster.ok(&["admin", "drain", "n1", "--wait"]);
    settles_at(2, "n1");
    assert!(cluster.fails(&["admin", "remove", "n1"]).contains("it is running"));
    cluster.ok(&["admin", "resume", "n1"]);
    cluster.ok(&["admin", "rebalance", "--wait"]);
    settles_at(2, "");
    assert!(replicas(&cluster)[0] >= 6, "{:?}", replicas(&cluster));

    cluster.ok(&["admin", "maintenance", "n2"]);
    cluster.process("chunkserver", "n2").stop();
    cluster.ok(&["admin", "remove", "n2"]);
    settles_at(2, "n2");
    assert_eq!((replicas(&cluster).len(), cluster.cat("/f")), (3, bytes));
}

#[test]
fn a_removed_machine_is_no_longer_missed_until_it_has_come_back() {
    let cluster = Cluster::start(&["--nodes", "2"]);
    let workers = || block_on(async { Jobs::new(&cluster.client()).workers().await.unwrap() });
    let states = || Vec::from_iter(workers().iter().map(|worker| worker.alive));
    // mr-master has yet to notice that this worker is gone.
    cluster.process("mr-worker", "n2").pause();
    cluster.process("chunkserver", "n2").stop();
    wait_until("the removal", || cluster.run(&["admin", "remove", "n2"]).code == Some(0));
    cluster.process("mr-worker", "n2").kill();
    wait_until("the worker to be forgotten", || states() == [true]);
    assert_eq!(replicas(&cluster).len(), 1);
    assert!(cluster.fails(&["admin", "remove", "n9"]).contains("none of that name"));

    cluster.up();
    cluster.process("mr-worker", "n2").kill();
    wait_until("the worker to be missed", || states() == [true, false]);
}

#[test]
fn users_are_kept_apart_audited_and_revoked() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.ok(&["admin", "user", "add", name]));
    let master = cluster.process("dfs-master", "m1");
    let run_as = |token: &str, args: &[&str]| {
        tests::Run::of(
            cluster.command(args).env("DFS_CLUSTER", &master.address).env("DFS_TOKEN", token),
            b"hers",
        )
    };
    run_as(&ann, &["put", "-", "notes"]).ok();
    assert_eq!(run_as(&ann, &["cat", "/user/ann/notes"]).ok(), "hers");
    for args in [&["cat", "/user/ann/notes"], &["mkdir", "/top"]] {
        assert!(run_as(&bob, args).failed().contains("Permission denied"));
    }
    assert!(run_as(&bob, &["admin", "user", "add", "eve"]).failed().contains("permission denied"));
    cluster.ok(&["admin", "quota", "/user/ann", "--space", "6"]);
    assert!(run_as(&ann, &["put", "-", "more"]).failed().contains("Quota exceeded"));

    cluster.ok(&["admin", "user", "revoke", "ann"]);
    assert!(run_as(&ann, &["ls", "/"]).failed().contains("revoked"));
    let renewed = cluster.ok(&["admin", "user", "add", "ann"]);
    assert!(run_as(&ann, &["ls", "/"]).failed().contains("revoked"));
    assert_eq!(run_as(&renewed, &["cat", "notes"]).ok(), "hers");

    master.kill();
    cluster.up();
    cluster.ok(&["mkdir", "/last"]);
    let audit = || cluster.shell(&format!("cat '{}'/audit/*", master.dir.display())).ok();
    wait_until("the audit log", || audit().contains("/last"));
    for line in [
        r#""user":"ann","action":"create","target":"/user/ann/notes"}"#,
        r#""user":"bob","action":"mkdir","target":"/top","refused":"#,
        r#""action":"revoke-user","target":"ann"}"#,
    ] {
        assert_eq!(audit().matches(line).count(), 1, "{line} in {}", audit());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_not_published_while_every_copy_of_a_chunk_is_away_or_wiped() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let client = cluster.client();
    let mut writer = client.writer(None);
    writer.write("early".into()).await.unwrap();
    let publish = Change::Create {
        path: "/f".parse().unwrap(),
        content: writer.finish().await.unwrap().into_iter().map(Content::Written).collect(),
        properties: Default::default(),
        existing: Existing::Refuse,
        parents: false,
    };
    let session = client.session().await.unwrap().id();
    let batch = Batch { session, sequence: 100, oldest_pending: 0, fence: None, changes: vec![publish] };
    let impatient = client.master().with_patience(Duration::ZERO);
    let is_refused = async || impatient.call(&batch).await.unwrap_err().to_string().contains("every copy");

    let (server, shelved) = (cluster.process("chunkserver", "n1"), cluster.dir().join("shelved"));
    server.stop();
    tokio::task::block_in_place(|| {
        wait_until("the master to miss it", || !overview(&cluster).chunkservers[0].alive)
    });
    assert!(is_refused().await);

    fs::rename(&server.dir, &shelved).unwrap();
    cluster.up();
    assert!(is_refused().await);

    cluster.process("chunkserver", "n1").stop();
    fs::remove_dir_all(&server.dir).unwrap();
    fs::rename(&shelved, &server.dir).unwrap();
    cluster.up();
    client.master().call(&batch).await.unwrap();
    assert_eq!(cluster.cat("/f"), b"early");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_waits_for_an_unfinished_write_only_if_that_has_too_few_other_copies() {
    let cluster = Cluster::start(&[]);
    let (client, mut content) = (cluster.client().on_node("n1".into()), Vec::new());
    for replication in [3, 1] {
        let mut writer = client.writer(Some(replication));
        writer.write("unpublished".into()).await.unwrap();
        content.push(writer.finish().await.unwrap().remove(0));
    }
    tokio::task::block_in_place(|| {
        wait_until("the reports", || replicas(&cluster) == [2, 1, 1]);
        cluster.ok(&["admin", "drain", "n1"]);
        assert_eq!(replicas(&cluster), [1, 1, 1]);
    });
    client.apply(Change::Abandon { chunks: vec![content[1].chunk] }).await.unwrap();
    cluster.ok(&["admin", "drain", "n1", "--wait"]);
}

#[test]
fn repair_keeps_to_its_rate() {
    let cluster = Cluster::start(&["--nodes", "2", "--chunk-size", "64K"]);
    for node in ["n1", "n2"] {
        cluster.configure(node, r#"repair-rate = "64K""#);
    }
    cluster.feed(&["put", "-D", "dfs.replication=1", "-", "/f"], seeded_bytes(3, 8 * CHUNK)).ok();
    // One of the two servers has half of the 512 KiB to fetch, or more. A slow machine only takes longer.
    let began = Instant::now();
    cluster.ok(&["setrep", "2", "/f"]);
    wait_until("the copies", || holders(&cluster, "/f").iter().all(|nodes| nodes.len() == 2));
    assert!(began.elapsed() >= Duration::from_secs(3), "{:?}", began.elapsed());
}
