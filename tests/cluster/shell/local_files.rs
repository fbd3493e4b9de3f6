//! This machine's files: paths mean what they mean to the shell, and no copy is more open than its source.

use rustix::fs::{XattrFlags, setxattr};
use rustix::io::Errno;
use tests::{Cluster, Run};

#[test]
fn two_dots_after_a_link_lead_where_they_do_in_the_shell() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/src/a", "one two\n");
    cluster.file("dir/out/precious", "kept");
    cluster.file("far/out/surplus", "");
    cluster.shell("mkdir far/deep; ln -s ../far/deep dir/link").ok();

    cluster.ok(&["sync", "--delete", "hdfs:///src", "dir/link/../out"]);
    assert_eq!(cluster.shell("ls far/out").ok(), "a\n");
    cluster.ok(&["put", "dir/link/../out", "/back"]);
    assert_eq!(cluster.ok(&["ls", "-C", "/back"]), "/back/a\n");
    cluster.ok(&["get", "/src/a", "dir/link/../got"]);
    cluster.ok(&[
        "job",
        "run",
        "wordcount",
        "--local",
        "--input",
        "dir/l*/../out",
        "--output",
        "dir/link/../counts",
    ]);
    assert_eq!(cluster.shell("cat far/got far/counts/part-*").ok(), "one two\none\t1\ntwo\t1\n");

    let here = format!("file://{}", cluster.dir().display());
    assert!(cluster.fails(&["rm", "-r", &format!("{here}/dir/missing/../out")]).contains("No such file"));
    cluster.ok(&["rm", "-r", &format!("{here}/dir/link/../out")]);
    assert_eq!(
        cluster.shell("ls far; ls dir dir/out").ok(),
        "counts\ndeep\ngot\ndir:\nlink\nout\n\ndir/out:\nprecious\n"
    );
}

#[test]
fn the_mask_of_an_acl_is_not_given_to_the_group() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let file = cluster.file("src/secret", "for its owner and one more");
    // user::rw- user:1234:rw- group::--- mask::rw- other::---, as `setfacl` stores it.
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, bits) in [(0x01, 6), (0x02, 6), (0x04, 0), (0x10, 6), (0x20, 0)] {
        acl.extend([tag, 0, bits, 0].into_iter().chain(1234u32.to_le_bytes()));
    }
    match setxattr(&*file, "system.posix_acl_access", &acl, XattrFlags::empty()) {
        // The second is for a user namespace that lacks the id.
        Err(Errno::NOTSUP | Errno::INVAL) => return eprintln!("skipped: this file system takes no such ACL"),
        set => set.unwrap(),
    }
    let source = format!("file://{file}");
    assert_eq!(cluster.ok(&["stat", "%a", &source]), "660\n");

    cluster.ok(&["sync", "src", "hdfs:///synced"]);
    cluster.ok(&["put", "-p", "src", "/put"]);
    cluster.ok(&["cp", "-pa", &source, "/copied"]);
    cluster.ok(&["get", "-p", &source, "got"]);
    assert_eq!(cluster.ok(&["stat", "%a", "/synced/secret", "/put/secret", "/copied"]), "600\n".repeat(3));
    cluster.ok(&["get", "-f", "/copied", "src/secret"]);
    assert_eq!(cluster.shell("stat -c %a got src/secret").ok(), "600\n".repeat(2));
}

#[test]
fn a_local_file_that_is_replaced_keeps_its_mode() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/new", "new");
    cluster.shell("touch a b; chmod 640 a b; dfs get -f /new a; dfs getmerge /new b").ok();
    assert_eq!(cluster.shell("stat -c %a a b; cat a b").ok(), "640\n640\nnewnew");
}

#[test]
fn a_file_that_changes_while_it_is_moved_is_not_removed() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    // Once the pipe is being read, the log has been looked up, and the move has not ended.
    let script = "echo one > log; mkfifo pipe; dfs mkdir /moved
        (exec 3> pipe; echo two >> log) &
        dfs -moveFromLocal log pipe /moved";
    assert!(cluster.shell(script).failed().contains("log': Changed during the copy, so not removed"));
    assert_eq!(cluster.shell("cat log").ok(), "one\ntwo\n");
}

#[test]
fn a_sync_goes_on_past_what_it_cannot_list() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.file("src/z", "local");
    cluster.put("/dst/surplus", "kept");
    cluster.shell("ln -s . src/loop").ok();
    assert!(cluster.fails(&["sync", "--delete", "src", "hdfs:///dst"]).contains("src/loop'"));
    assert_eq!(cluster.cat("/dst/*"), b"keptlocal");

    cluster.put("/dst/closed/file", "secret");
    cluster.shell("dfs chmod 700 /dst/closed /dst/surplus").ok();
    let (ann, master) =
        (cluster.ok(&["admin", "user", "add", "ann"]), cluster.process("dfs-master", "m1").address);
    let mut sync = cluster.command(&["sync", "hdfs:///dst", "back"]);
    let messages =
        Run::of(sync.env("DFS_CLUSTER", master.as_str()).env("DFS_TOKEN", ann.trim()), b"").failed();
    assert!(messages.contains("`/dst/closed'") && messages.contains("`/dst/surplus'"), "{messages}");
    assert_eq!(cluster.shell("cat back/z").ok(), "local");
}
