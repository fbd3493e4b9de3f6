//! `put` and `get`: what goes in comes out, and a copy that fails leaves nothing.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::sync::Arc;

use client::transfer::{Options, Plan, upload};
use client::{LocalStorage, Storage};
use tests::{Cluster, seeded_bytes, wait_until};

#[test]
fn a_tree_with_links_and_odd_names_comes_back_identical() {
    let cluster = Cluster::start(&["--chunk-size", "256K"]);
    let names =
        ["week 1 /day one.txt", "run-08:15:00.log", "north,south.txt", "c+d", "5%", "c%20d", "[x]*", "-é\n"];
    for name in names {
        cluster.file(&format!("tree/{name}"), name);
    }
    cluster.file("tree/deep/er/large", seeded_bytes(1, 1_500_000));
    cluster.file("tree/as-saved", b"\xEF\xBB\xBFfig\r\nfig");
    cluster.file("tree/empty", "");
    let tree = cluster.dir().join("tree");
    fs::create_dir(tree.join("hollow")).unwrap();
    symlink("deep", tree.join("to-dir")).unwrap();
    symlink("c+d", tree.join("to-file")).unwrap();

    cluster.ok(&["put", "tree", "/made/on/the/way"]);
    cluster.shell("dfs get /made/on/the/way back; diff -r tree back").ok();
    for name in names {
        assert_eq!(cluster.cat(&format!("/made/on/the/way/{name}")), name.as_bytes());
    }
    let located = cluster.run(&["locate", "/made/on/the/way/deep/er/large", "--json"]).json();
    assert_eq!(located["chunks"][5]["offset"], 5 * 256 * 1024);
    assert_eq!(located["chunks"][5]["nodes"], serde_json::json!(["n1", "n2", "n3"]));

    symlink("nowhere", tree.join("dangling")).unwrap();
    let put = cluster.run(&["put", "tree", "/again"]);
    assert!(put.stderr.contains("dangling") && put.code == Some(0), "{}", put.stderr);

    let early_exit = cluster.shell("dfs cat /again/deep/er/large | head -c 1 >/dev/null");
    assert_eq!((early_exit.code, early_exit.stderr.as_str()), (Some(0), ""));
    cluster.shell("dfs get -f /again/deep/er/large /dev/fd/1 | cmp - tree/deep/er/large").ok();
    cluster.shell("dfs put <(cat tree/deep/er/large) /piped; dfs cat /piped | cmp - tree/deep/er/large").ok();
}

#[test]
fn a_tree_too_large_for_one_batch_appears_whole_under_its_own_name() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    for index in 0..5100 {
        cluster.file(&format!("many/{}/{index}", index % 7), if index % 100 == 0 { "x" } else { "" });
    }
    cluster.ok(&["put", "-p", "many", "/in/many"]);
    assert_eq!(cluster.ok(&["ls", "-C", "/in"]), "/in/many\n");
    assert_eq!(
        cluster.ok(&["count", "/in/many"]).split_whitespace().collect::<Vec<_>>(),
        ["8", "5100", "51", "/in/many"]
    );
    assert_eq!(cluster.ok(&["find", "/in/many"]).lines().count(), 5108);
}

#[test]
fn copies_merge_and_replace_only_on_request() {
    let cluster = Cluster::start(&[]);
    cluster.file("d/a", "old");
    cluster.ok(&["put", "d", "/"]);
    cluster.file("d/a", "new");
    cluster.file("d/b", "b");
    assert_eq!(cluster.fails(&["put", "d", "/"]), "put: `/d/a': File exists\n");
    assert_eq!(cluster.cat("/d/*"), b"oldb");
    cluster.ok(&["-put", "d", "/", "-f"]);
    assert_eq!(cluster.cat("/d/*"), b"newb");

    assert_eq!(cluster.fails(&["get", "/d/b", "d/a"]), "get: `d/a': File exists\n");
    assert_eq!(cluster.fails(&["get", "/d/b", "no/such"]), "get: `no/such': No such file or directory\n");
    assert_eq!(cluster.fails(&["put", "d/a", "d/b", "/d/a"]), "put: `/d/a': Is not a directory\n");
    assert_eq!(cluster.fails(&["put", "absent", "/x"]), "put: `absent': No such file or directory\n");
    assert_eq!(cluster.feed(&["put", "-", "/d/a"], "x").failed(), "put: `/d/a': File exists\n");

    // The home directory is made when it is first needed.
    cluster.ok(&["put", "d/a"]);
    assert_eq!(cluster.ok(&["ls", "-C"]), "a\n");
    let kept =
        "chmod 640 d/b; touch -d @1000000000 d/b; dfs put -p d/b /p; dfs get -p /p p; stat -c '%a %Y' p";
    assert_eq!(cluster.shell(kept).ok(), "640 1000000000\n");
    cluster.ok(&["moveFromLocal", "d", "/moved"]);
    assert!(!cluster.dir().join("d").exists());
    assert_eq!(cluster.shell("dfs getmerge -nl /moved merged; cat merged").ok(), "new\nb\n");
}

#[test]
fn a_put_that_fails_or_is_stopped_changes_nothing() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    cluster.file("tree/a", "fine");
    // It is listed as a file, and fails when it is read.
    symlink("/proc/self/mem", cluster.dir().join("tree/unreadable")).unwrap();
    assert!(cluster.fails(&["put", "tree", "/new/tree"]).contains("unreadable"));
    assert_eq!(cluster.run(&["test", "-e", "/new"]).code, Some(1));

    cluster.put("/file", "old");
    let mut put = cluster.command(&["put", "-f", "-", "/file"]).stdin(Stdio::piped()).spawn().unwrap();
    put.stdin.as_mut().unwrap().write_all(&seeded_bytes(2, 3 << 20)).unwrap();
    assert_eq!(cluster.cat("/file"), b"old");
    put.kill().unwrap();
    put.wait().unwrap();
    assert_eq!(cluster.cat("/file"), b"old");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_upload_frees_its_finished_files_while_its_client_lives_on() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let client = cluster.client();
    // So large that, one at a time, it is finished before the next begins.
    cluster.file("tree/a", vec![0; 32 << 20]);
    let vanishing = cluster.file("tree/b", "b");
    let tree = LocalStorage.resolve(cluster.dir().join("tree").to_str().unwrap()).await.unwrap();
    let pairs = vec![(LocalStorage.lookup(&tree, true).await.unwrap(), "/tree".parse().unwrap())];
    let plan = Plan::new(&LocalStorage, &client, pairs, false).await.unwrap();
    fs::remove_file(vanishing).unwrap();

    let options = Options { parallel: 1, ..Options::default() };
    assert!(upload(Arc::new(LocalStorage), &client, plan.steps, &options).await.unwrap_err().is_not_found());
    assert_eq!(options.meter.bytes(), 32 << 20);
    let chunks = cluster.process("chunkserver", "n1").dir.join("chunks");
    let is_data = |file: fs::DirEntry| file.path().extension().is_some_and(|kind| kind == "data");
    wait_until("the chunk to be freed", || !fs::read_dir(&chunks).unwrap().flatten().any(is_data));
}

#[test]
fn lines_from_many_writers_land_whole_and_are_followed() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    cluster.feed(&["append", "-", "/log"], "first\n").ok();
    let followed = cluster.dir().join("followed");
    let mut tail = cluster
        .command(&["tail", "-f", "/log"])
        .stdout(fs::File::create(&followed).unwrap())
        .spawn()
        .unwrap();
    wait_until("tail to start", || fs::read(&followed).unwrap() == b"first\n");

    let lines = |writer| (0..2000).map(move |line| format!("writer {writer} line {line}"));
    std::thread::scope(|scope| {
        for writer in 0..4 {
            // No newline ends the last line.
            let (cluster, text) = (&cluster, Vec::from_iter(lines(writer)).join("\n"));
            scope.spawn(move || cluster.feed(&["append", "--records", "-", "/log"], text).ok());
        }
    });
    let log = cluster.ok(&["cat", "/log"]);
    for writer in 0..4 {
        assert!(log.lines().filter(|line| line.starts_with(&format!("writer {writer} "))).eq(lines(writer)));
    }
    assert_eq!(log.lines().count(), 8001);
    wait_until("tail to catch up", || fs::read_to_string(&followed).unwrap() == log);
    tail.kill().unwrap();
    tail.wait().unwrap();

    // What a pipe has sent becomes visible while it stays open.
    let mut slow = cluster.command(&["append", "-", "/slow"]).stdin(Stdio::piped()).spawn().unwrap();
    slow.stdin.as_mut().unwrap().write_all(b"so far").unwrap();
    wait_until("the append to show", || cluster.run(&["cat", "/slow"]).stdout == b"so far");
    assert!(slow.wait().unwrap().success());
}

#[test]
fn a_move_removes_only_what_it_copied() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    for name in ["tree/plain/a", "tree/odd/b", "outside/c"] {
        cluster.file(name, name);
    }
    cluster.shell("mkfifo tree/odd/pipe; ln -s nowhere tree/dangling; ln -s ../outside tree/link").ok();
    assert!(cluster.fails(&["moveFromLocal", "tree", "/tree"]).contains("pipe': Not copied"));
    let left = cluster.shell("find tree outside ! -type d | sort; test ! -e tree/plain").ok();
    assert_eq!(left, "outside/c\ntree/dangling\ntree/odd/pipe\n");
    assert_eq!(cluster.cat("/tree/*/*"), b"outside/ctree/odd/btree/plain/a");
}
