//! `dfs sync` between local files, the cluster and a second cluster's WebHDFS.

use std::process::Stdio;

use serde_json::{Value, json};
use tests::{Cluster, Run, seeded_bytes, wait_until};

const DESCRIBE: &str = r"describe() { (cd $1; find . -printf '%p %y %m %Ts\n' | sort); }";

fn totals(run: Run) -> [Value; 3] {
    let totals: Value = serde_json::from_str(&run.ok()).unwrap();
    ["copied", "unchanged", "deleted"].map(|name| totals[name].clone())
}

fn make_tree(cluster: &Cluster) {
    cluster.file("src/large", seeded_bytes(3, 1_200_000));
    for name in ["c+d", "c d", "5%", "c%20d", "sub/run-08:15:00.log"] {
        cluster.file(&format!("src/{name}"), name);
    }
    cluster
        .shell("mkdir src/hollow; chmod 600 src/5%; chmod 750 src/sub; touch -d @1000000000 src/sub src/c+d")
        .ok();
}

fn assert_same(cluster: &Cluster, copy: &str) {
    cluster
        .shell(&format!("{DESCRIBE}; diff -r src {copy} >&2; diff <(describe src) <(describe {copy}) >&2"))
        .ok();
}

#[test]
fn only_what_changed_is_copied_and_nothing_is_deleted_unasked() {
    let cluster = Cluster::start(&[]);
    make_tree(&cluster);
    let sync =
        |flags: &[&str]| totals(cluster.run(&[&["sync", "--json", "src", "hdfs:///dst"], flags].concat()));
    assert_eq!(sync(&[]), [6, 0, 0].map(Value::from));
    assert_eq!(cluster.ok(&["sync", "--dry-run", "src", "hdfs:///dst"]), "");

    cluster
        .shell("rm -r src/sub; echo more >> src/5%; printf C+D > src/c+d; touch -d @1000000000 src/c+d")
        .ok();
    assert_eq!(
        cluster.ok(&["sync", "-n", "--delete", "src", "hdfs:///dst"]),
        "delete /dst/sub\ncopy /dst/5%\nset /dst\n"
    );
    assert_eq!(sync(&[]), [1, 4, 0].map(Value::from));
    assert_eq!(sync(&["--checksum", "--delete"]), [1, 4, 1].map(Value::from));

    cluster.shell("rm src/large; mkdir src/large").ok();
    assert!(cluster.fails(&["sync", "src", "hdfs:///dst"]).contains("`/dst/large': Is not a directory"));
    sync(&["--delete"]);
    assert!(cluster.fails(&["sync", "--delete", "absent", "hdfs:///dst"]).contains("No such file"));
    assert!(cluster.fails(&["sync", "--delete", "hdfs:///dst/large", "hdfs:///dst"]).contains("overlap"));
    cluster.ok(&["sync", "hdfs:///dst", "back"]);
    assert_same(&cluster, "back");
}

#[test]
fn nothing_outside_the_target_is_changed_through_a_link() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.file("src/sub/new", "new");
    cluster.file("outside/precious", "kept");
    cluster.shell("mkdir a b b/sub c; ln -s ../outside a/sub; ln -s ../../outside/precious b/sub/new").ok();
    let source = format!("file://{}/src", cluster.dir().display());
    for target in ["a", "b"] {
        assert!(cluster.fails(&["sync", "--delete", &source, target]).contains("link `"));
    }
    cluster.shell(&format!("ln -s ../outside c/surplus; dfs sync --delete '{source}' c; diff -r src c")).ok();
    cluster.shell("mkdir c/inner; echo kept > c/inner/only; ln -s ../c/inner src/inward").ok();
    assert!(cluster.fails(&["sync", "--delete", &source, "c"]).contains("overlap"));
    assert_eq!(cluster.shell("cat c/inner/only").ok(), "kept\n");
    let precious = format!("file://{}/outside/precious", cluster.dir().display());
    assert!(cluster.fails(&["-moveFromLocal", "-f", "outside/precious", &precious]).contains("use mv"));
    assert_eq!(cluster.shell("ls outside; cat outside/precious").ok(), "precious\nkept");
}

#[test]
fn the_copy_of_a_link_that_now_leads_nowhere_is_kept() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.file("disk/precious", "kept");
    cluster
        .shell(
            "mkdir src; ln -s ../disk src/mounted; dfs sync src hdfs:///dst; rm -r disk; echo new > src/new",
        )
        .ok();
    let sync = ["sync", "--delete", "src", "hdfs:///dst"];
    assert!(cluster.fails(&sync).contains("remove it to have `/dst/mounted' deleted"));
    assert_eq!(cluster.ok(&["cat", "/dst/mounted/precious", "/dst/new"]), "keptnew\n");
    cluster.shell("rm src/mounted").ok();
    cluster.ok(&sync);
    assert_eq!(cluster.ok(&["ls", "-C", "/dst"]), "/dst/new\n");
}

fn webhdfs_of(cluster: &Cluster) -> String {
    cluster.run(&["status", "--json"]).json()["webhdfs"].as_str().unwrap().replace("http", "webhdfs")
}

/// Runs `dfs sync` with `token` for whichever end is WebHDFS.
fn sync_as(cluster: &Cluster, token: &str, args: &[&str]) -> Run {
    let mut command = cluster.command(&[&["sync", "--json"], args].concat());
    Run::of(command.env("DFS_SOURCE_TOKEN", token).env("DFS_TARGET_TOKEN", token), b"")
}

/// Runs `dfs sync` with the token of `remote`, where `REMOTE` in `args` stands for its WebHDFS.
fn sync_with(cluster: &Cluster, remote: &Cluster, args: &[&str]) -> Run {
    let url = webhdfs_of(remote);
    let args = Vec::from_iter(args.iter().map(|arg| arg.replace("REMOTE", &url)));
    sync_as(cluster, remote.profile().token.reveal(), &Vec::from_iter(args.iter().map(String::as_str)))
}

#[test]
fn ends_that_overlap_are_refused_whatever_they_are_called() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.file("tree/sub/sub", "kept");
    cluster.shell("touch -d @1000000000 tree tree/sub; ln -s tree alias; dfs put -p tree /tree").ok();
    let everything =
        || cluster.shell(&format!("{DESCRIBE}; describe tree; dfs ls -R /tree; dfs ls -d /tree")).ok();
    let (before, token) = (everything(), cluster.profile().token);

    let (gateway, here) = (webhdfs_of(&cluster), cluster.dir().display());
    let names = [
        ("hdfs:///tree".to_owned(), format!("{gateway}/tree")),
        (format!("{gateway}/tree"), "hdfs:///tree".to_owned()),
        (format!("{gateway}/tree"), format!("{}/tree", gateway.replace("127.0.0.1", "localhost"))),
        (format!("file://{here}/alias"), "tree".to_owned()),
    ];
    for (one, other) in names {
        for (source, target) in
            [("/sub", ""), ("", "/sub"), ("", ""), ("", "/new/deep"), ("", "/sub/sub"), ("/sub/sub", "")]
        {
            let args = ["--delete", &format!("{one}{source}"), &format!("{other}{target}")];
            let refusal = sync_as(&cluster, token.reveal(), &args).failed();
            assert!(refusal.contains("overlap"), "{args:?}: {refusal}");
        }
    }
    assert_eq!(everything(), before);
    sync_with(&cluster, &cluster, &["--delete", "hdfs:///tree", "REMOTE/beside"]).ok();
}

#[test]
fn what_is_replaced_or_deleted_goes_to_the_trash_and_a_snapshot_stays() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.file("src/changed", "newer");
    for (scheme, dir) in [("hdfs://", "/direct"), ("REMOTE", "/backup")] {
        let (changed, surplus, snapshot) =
            (format!("{dir}/changed"), format!("{dir}/surplus"), format!("{dir}.old"));
        cluster.put(&changed, "old");
        cluster.put(&surplus, "er");
        cluster.ok(&["snapshot", dir, &snapshot]);
        sync_with(&cluster, &cluster, &["--delete", "src", &format!("{scheme}{snapshot}")]).failed();
        assert_eq!(cluster.cat(&format!("{snapshot}/*")), b"older");

        sync_with(&cluster, &cluster, &["--delete", "src", &format!("{scheme}{dir}")]).ok();
        assert_eq!(cluster.cat(&format!("{dir}/*")), b"newer");
        cluster.ok(&["trash", "restore", "-f", &changed, &surplus]);
        assert_eq!(cluster.cat(&format!("{dir}/*")), b"older");
    }
}

#[test]
fn a_copy_is_private_until_it_has_its_group() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.file("secret", "for one group");
    cluster.shell("chmod 640 secret").ok();
    // Ann may not give files away, so her sync stops with the copy as it was first written.
    let ann = cluster.ok(&["admin", "user", "add", "ann"]);
    let target = format!("{}/user/ann/secret", webhdfs_of(&cluster));
    sync_as(&cluster, &ann, &["secret", &target]).failed();
    assert_eq!(cluster.ok(&["stat", "%a", "/user/ann/secret"]), "600\n");
    sync_as(&cluster, &ann, &["--no-owner", "secret", &target]).ok();
    assert_eq!(cluster.ok(&["stat", "%a", "/user/ann/secret"]), "640\n");
}

#[test]
fn a_tree_goes_to_a_cluster_that_speaks_tls_and_back() {
    let (cluster, backup) = (Cluster::none(), Cluster::with_tls());
    make_tree(&cluster);
    let (token, gateway) = (backup.profile().token, backup.process("gateway", "m1").address);
    let url = format!("swebhdfs://{gateway}/copy");
    assert_eq!(totals(sync_as(&cluster, token.reveal(), &["src", &url]))[0], json!(6));
    sync_as(&cluster, token.reveal(), &[&url, "back"]).ok();
    assert_same(&cluster, "back");
    assert!(sync_as(&cluster, token.reveal(), &[&url[1..], "back"]).failed().contains("swebhdfs://"));
}

#[test]
fn a_second_cluster_serves_as_a_backup() {
    let (cluster, backup) = (Cluster::start(&[]), Cluster::start(&["--nodes", "1"]));
    make_tree(&cluster);
    cluster.ok(&["sync", "src", "hdfs:///data"]);
    assert_eq!(totals(sync_with(&cluster, &backup, &["hdfs:///data", "REMOTE/copy"]))[0], json!(6));
    assert_eq!(
        totals(sync_with(&cluster, &backup, &["--checksum", "hdfs:///data", "REMOTE/copy"]))[0],
        json!(0)
    );
    // Two clusters' roots have the same inode number, and yet do not overlap.
    sync_with(&cluster, &backup, &["hdfs:///", "REMOTE/whole"]).ok();
    sync_with(&cluster, &backup, &["--job", "REMOTE/copy", "hdfs:///restored"]).ok();
    let job = cluster.run(&["job", "list", "--json"]).json()[0]["id"].take();
    let report = cluster.run(&["job", "status", job.as_str().unwrap(), "--json"]).json();
    assert_eq!(report["counters"]["Sync"]["Bytes copied"], 1_200_033);
    cluster.ok(&["sync", "hdfs:///restored", "back"]);
    assert_same(&cluster, "back");
}

#[test]
fn a_sync_that_is_killed_goes_on_where_it_stopped() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    for index in 0..32 {
        cluster.file(&format!("src/a{index}"), "small");
    }
    cluster.file("src/z", seeded_bytes(4, 2 << 20));
    cluster
        .shell("touch -d @1000000000 src/*; chmod 700 src; chmod 600 src/z; dfs sync src hdfs:///data")
        .ok();

    // At this rate the small files take a moment, and the large one an hour.
    let slowly = ["sync", "--rate", "600", "--parallel", "1", "hdfs:///data", "back"];
    let mut asked_to_stop = cluster
        .command(&["sync", "--rate", "600", "hdfs:///data/z", "z"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("a draft", || cluster.shell("ls ._COPYING_*").code == Some(0));
    assert_eq!(
        cluster.shell("stat -c %a ._COPYING_*").ok(),
        "600\n",
        "a private file is private from the start"
    );
    cluster.shell(&format!("kill {}", asked_to_stop.id())).ok();
    assert_eq!(asked_to_stop.wait().unwrap().code(), Some(1));
    assert_eq!(cluster.shell("LC_ALL=C ls -A").ok(), ".home\nsrc\n");

    let mut sync = cluster.command(&slowly).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the large file to be begun", || {
        cluster.shell("test $(stat -c %Y back/a9) = 1000000000; ls back/._COPYING_*").code == Some(0)
    });
    sync.kill().unwrap();
    sync.wait().unwrap();
    assert_eq!(cluster.shell("stat -c %a back").ok(), "700\n", "a private tree is private from the start");
    assert_eq!(totals(cluster.run(&["sync", "--json", "hdfs:///data", "back"])), [1, 32, 0].map(Value::from));
    assert_same(&cluster, "back");
}
