//! Files that share chunks, and users that share a cluster.

use proto::PathFault;
use tests::{Cluster, Run, seeded_bytes, wait_until};

#[test]
fn a_copy_has_the_replicas_that_it_shows_and_leaves_none_behind() {
    let cluster = Cluster::start(&[]);
    let copies = |path| {
        let located = cluster.run(&["locate", path, "--json"]).json();
        located["chunks"][0]["nodes"].as_array().unwrap().len()
    };
    cluster.feed(&["put", "-D", "dfs.replication=1", "-", "/single"], "fig").ok();
    cluster.ok(&["cp", "/single", "/copy"]);
    assert_eq!(cluster.ok(&["stat", "%r", "/copy"]), "3\n");
    wait_until("three replicas", || copies("/copy") == 3);
    cluster.ok(&["rm", "-skipTrash", "/copy"]);
    wait_until("one replica", || copies("/single") == 1);
    assert_eq!(cluster.cat("/single"), b"fig");
}

#[test]
fn a_refused_file_gives_its_space_back_while_the_session_lasts() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/taken", "");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(async { cluster.client() });
    let used = || runtime.block_on(client.space()).unwrap().used;
    let mut writer = client.writer(None);
    runtime.block_on(writer.write_slice(&seeded_bytes(1, 500_000))).unwrap();
    runtime.block_on(writer.flush()).unwrap();
    wait_until("the bytes to count", || used() >= 500_000);
    let refusal = runtime.block_on(writer.publish("/taken".parse().unwrap())).unwrap_err();
    assert_eq!(refusal.path_fault(), Some(PathFault::Exists));
    wait_until("the space to come back", || used() < 500_000);
}

#[test]
fn a_listing_goes_on_past_a_directory_that_may_not_be_read() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let bob = cluster.ok(&["admin", "user", "add", "bob"]);
    cluster.ok(&["mkdir", "-p", "/t/a/x", "/t/b/secret", "/t/c/y"]);
    cluster.ok(&["chmod", "700", "/t/b"]);
    let master = cluster.process("dfs-master", "m1").address;
    for (args, first) in [(&["ls", "-R", "-C", "/t"][..], ""), (&["find", "/t"][..], "/t\n")] {
        let run = Run::of(cluster.command(args).env("DFS_CLUSTER", &master).env("DFS_TOKEN", &bob), b"");
        assert_eq!(run.stdout, format!("{first}/t/a\n/t/a/x\n/t/b\n/t/c\n/t/c/y\n").as_bytes());
        assert_eq!((run.code, run.stderr), (Some(1), format!("{}: `/t/b': Permission denied\n", args[0])));
    }
}

#[test]
fn lookups_that_share_a_request_each_get_their_own_answer() {
    let cluster = Cluster::start(&["--nodes", "1", "--chunk-size", "64K"]);
    cluster.put("/0", seeded_bytes(1, 40 << 16));
    // Doubled until its extents alone are more than one reply takes.
    for size in 1..=6 {
        let (half, whole) = (format!("/{}", size - 1), format!("/{size}"));
        cluster.ok(&["cp", &half, &whole]);
        cluster.ok(&["cp", &half, "/first"]);
        cluster.ok(&["mv", &whole, "/second"]);
        cluster.ok(&["touchz", &whole]);
        cluster.ok(&["concat", &whole, "/first", "/second"]);
    }
    crate::masters::block_on(async {
        let client = cluster.client();
        let look_up = async |number: usize| {
            let (size, path) = (number % 8, format!("/{}", number % 8).parse().unwrap());
            let (status, entry) = tokio::join!(client.stat(&path), client.entry(&path));
            if size == 7 {
                assert!(status.unwrap_err().is_not_found() && entry.unwrap_err().is_not_found());
            } else {
                assert_eq!(
                    (status.unwrap().length, entry.unwrap().extents.len()),
                    (40 << 16 << size, 40 << size)
                );
            }
        };
        futures_util::future::join_all((0..24).map(look_up)).await;
    });
}
