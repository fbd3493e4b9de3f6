//! Commands that wait on others, or leave others waiting: `tail -f`, `setrep -w` and `append --records`.

use std::fs::{self, File};

use tests::{Cluster, wait_until};

#[test]
fn a_file_is_free_once_its_records_are_appended() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.shell("echo a | dfs append --records - /log; echo b | dfs append - /log").ok();
    cluster.shell("echo c | dfs append --records - /log; dfs truncate 5 /log").ok();
    assert_eq!(cluster.cat("/log"), b"a\nb\nc");
}

#[test]
fn tail_follows_a_log_across_its_rotation() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/log", "one\n");
    let out = cluster.dir().join("out");
    let mut tail =
        cluster.command(&["tail", "-f", "/log"]).stdout(File::create(&out).unwrap()).spawn().unwrap();
    let shows = |lines: &str| wait_until(lines, || fs::read_to_string(&out).unwrap() == lines);
    shows("one\n");

    // It misses the whole of the first rotation, and then sees the name missing in the second.
    let (pid, add) = (tail.id(), r#"add() { echo "$1" | dfs append - "$2"; }"#);
    cluster
        .shell(&format!(
            "{add}; kill -STOP {pid}; add two /log; dfs mv /log /log.1; add three /log; kill -CONT {pid}"
        ))
        .ok();
    shows("one\ntwo\nthree\n");
    cluster.shell(&format!("{add}; dfs mv /log /log.2; add four /log.2")).ok();
    shows("one\ntwo\nthree\nfour\n");
    cluster.put("/log", "five\n");
    shows("one\ntwo\nthree\nfour\nfive\n");
    tail.kill().unwrap();
    tail.wait().unwrap();
}

#[test]
fn setrep_does_not_wait_for_more_copies_than_there_are_chunkservers() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/file", "fox");
    assert!(cluster.fails(&["setrep", "-w", "2", "/file"]).contains("2 chunkservers, and 1 can hold a copy"));
}
