//! Masters that die, stall, are replaced, or come back with the wrong metadata.

use std::fs;
use std::process::Stdio;

use proto::admin::{GetOverview, Overview};
use proto::master::Stat;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tests::{Cluster, wait_for, wait_until};

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub fn overview(cluster: &Cluster) -> Overview {
    block_on(async { cluster.client().master().call(&GetOverview).await.unwrap() })
}

fn await_problem(cluster: &Cluster, words: &str) {
    wait_until(words, || overview(cluster).problems.iter().any(|problem| problem.contains(words)));
}

#[test]
fn one_master_grows_into_three_that_replace_a_wiped_member_and_serve_no_stale_read() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/a", "from the group of one");
    cluster.ok(&["up", "--masters", "3"]);

    let founder = cluster.process("dfs-master", "m1");
    founder.kill();
    fs::remove_dir_all(&founder.dir).unwrap();
    cluster.ok(&["mv", "/a", "/b"]);
    cluster.up();
    wait_until("three voters that answer", || {
        let masters = overview(&cluster).masters;
        masters.len() == 3 && masters.iter().all(|master| master.voter && master.reachable)
    });

    // Electing a successor takes the vote of the new member.
    let deposed = cluster.leader("dfs-master");
    deposed.pause();
    cluster.ok(&["mv", "/b", "/c"]);
    let stale = block_on(async {
        let (client, address, stat) =
            (cluster.client(), deposed.address.parse().unwrap(), Stat(vec!["/b".parse().unwrap()]));
        let wake = async {
            tokio::task::yield_now().await;
            deposed.resume();
        };
        tokio::join!(client.transport().call(&address, &stat), wake).0
    });
    assert!(!matches!(stale.as_deref(), Ok([Ok(_)])), "{stale:?}");
    assert_eq!(cluster.cat("/c"), b"from the group of one");

    deposed.kill();
    wait_until("the removal", || cluster.run(&["admin", "remove-master", &deposed.node]).code == Some(0));
    assert_eq!(overview(&cluster).masters.len(), 2);
}

#[test]
fn a_change_that_cannot_be_logged_is_refused() {
    let cluster = Cluster::none();
    // With the signal ignored, a write past the limit on a file's size fails as one to a broken disk does.
    cluster.shell("trap '' XFSZ; dfs up --nodes 1").ok();
    cluster.put("/kept", "acknowledged");
    let master = cluster.process("dfs-master", "m1");
    let refused = block_on(async {
        let client = cluster.client();
        let impatient = client.master().with_patience(std::time::Duration::ZERO);
        let session = client.session().await.unwrap().id();
        let nothing = Rlimit { current: Some(0), maximum: Some(0) };
        prlimit(Pid::from_raw(master.pid.unwrap()), Resource::Fsize, nothing).unwrap();
        let path = "/refused".parse().unwrap();
        let changes =
            vec![proto::namespace::Change::MakeDir { path, properties: Default::default(), parents: false }];
        impatient
            .call(&proto::master::Batch { session, sequence: 0, oldest_pending: 0, fence: None, changes })
            .await
    });
    assert!(refused.is_err());
    wait_until("the master to stop", || !cluster.process("dfs-master", "m1").alive);

    cluster.up();
    assert_eq!(cluster.cat("/kept"), b"acknowledged");
    assert_eq!(cluster.run(&["test", "-e", "/refused"]).code, Some(1));
}

#[test]
fn empty_foreign_and_outdated_masters_destroy_nothing() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let master = || cluster.process("dfs-master", "m1");
    let (dir, node) = (master().dir, master().dir.parent().unwrap().display().to_string());
    let saved = |name: &str| cluster.dir().join(name);
    // `dfs up` would wait for chunkservers that rightly refuse to join.
    let start_anyway = || {
        let mut up = cluster.command(&["up"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_for("the master to start", || Some(master()).filter(|master| master.alive));
        move || drop((up.kill(), up.wait()))
    };
    cluster.put("/early", "before the backup");
    cluster.ok(&["admin", "backup", "backup"]);
    master().kill();
    cluster.shell(&format!("cp -r '{}' outdated", dir.display())).ok();
    cluster.up();
    cluster.put("/late", "after the backup");
    // A chunkserver that has made two full reports has obeyed this master.
    cluster.ok(&["fsck", "--verify"]);
    master().kill();
    fs::rename(&dir, saved("latest")).unwrap();

    let mut give_up = start_anyway();
    let address = master().address.parse().unwrap();
    let role = wait_for("an answer", || {
        block_on(cluster.client().transport().call(&address, &proto::admin::GetRole)).ok()
    });
    assert!(!role.leader && !role.joined);
    give_up();
    master().kill();

    fs::remove_dir_all(&dir).unwrap();
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("founder"), "").unwrap();
    let mut give_up = start_anyway();
    wait_until("a leader", || master().leader);
    await_problem(&cluster, "another file system");
    give_up();
    master().kill();

    fs::remove_dir_all(&dir).unwrap();
    fs::rename(saved("outdated"), &dir).unwrap();
    let mut give_up = start_anyway();
    wait_until("a leader", || master().leader);
    await_problem(&cluster, "accept-metadata");
    assert!(cluster.fails(&["rm", "-skipTrash", "/early"]).contains("older than"));
    give_up();
    master().kill();

    fs::remove_dir_all(&dir).unwrap();
    fs::rename(saved("latest"), &dir).unwrap();
    cluster.up();
    assert_eq!(cluster.cat("/*"), b"before the backupafter the backup");
    assert!(cluster.fails(&["admin", "restore", "backup", "--dir", &node]).contains("holds a file system"));
    master().kill();

    fs::remove_dir_all(&dir).unwrap();
    cluster.ok(&["admin", "restore", "backup", "--dir", &node]);
    cluster.up();
    cluster.put("/new", ", and after the restore");
    assert_eq!(cluster.cat("/*"), b"before the backup, and after the restore");
    await_problem(&cluster, "never had");
}
