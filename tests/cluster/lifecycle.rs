//! `dfs up`, `down` and `status`.

use std::net::TcpListener;

use tests::{Cluster, Process, Run, built, wait_for, wait_until};

#[test]
fn a_bad_flag_is_one_line_and_starts_nothing() {
    let cluster = Cluster::none();
    for flags in [["--nodes", "0"], ["--chunk-size", "1K"], ["--chunk-size", "big"], ["--nodez", "3"]] {
        let error = cluster.fails(&[&["up"], &flags[..]].concat());
        assert!(error.contains(flags[0]) && error.lines().count() == 1, "{error}");
    }
    assert!(!cluster.home().exists());
    assert!(cluster.fails(&["status"]).contains("dfs up"));
}

#[test]
fn up_starts_only_what_is_not_running_and_down_keeps_the_data() {
    let cluster = Cluster::start(&["--nodes", "2", "--racks", "2"]);
    cluster.put("/kept", "grist");
    let before = cluster.processes();
    let layout: Vec<_> =
        before.iter().map(|process| format!("{} {} {}", process.role, process.node, process.rack)).collect();
    let masters = ["dfs-master m1 r1", "mr-master m1 r1", "gateway m1 r1"];
    let nodes = ["chunkserver n1 r1", "mr-worker n1 r1", "chunkserver n2 r2", "mr-worker n2 r2"];
    assert_eq!(layout, [&masters[..], &nodes].concat());

    before[0].kill();
    let status = cluster.ok(&["status"]);
    assert!(status.contains("Run `dfs up` to start the dfs-master on m1"), "{status}");
    cluster.up();
    let restarted: Vec<_> =
        before.iter().zip(cluster.processes()).map(|(old, new)| old.pid != new.pid).collect();
    assert_eq!(restarted, [true, false, false, false, false, false, false]);

    cluster.ok(&["down"]);
    assert!(cluster.processes().iter().all(|process| !process.alive));
    assert!(cluster.fails(&["ls", "/"]).contains("dfs up"));
    assert!(cluster.fails(&["up", "--nodes", "1"]).contains("can only grow"));
    cluster.up();
    assert_eq!(cluster.cat("/kept"), b"grist");
}

#[test]
fn a_cluster_moves_when_another_program_has_taken_its_port() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/kept", "grist");
    let master = cluster.process("dfs-master", "m1");
    master.kill();
    let _squatter = wait_for("the port to be free", || TcpListener::bind(&master.address).ok());
    cluster.up();
    assert_ne!(cluster.process("dfs-master", "m1").address, master.address);
    assert_eq!(cluster.cat("/kept"), b"grist");
}

#[test]
fn an_unknown_setting_is_refused_by_name_and_line() {
    let cluster = Cluster::none();
    cluster.file("node/quern.toml", "\u{feff}rack = \"a\"\r\nslotz = 4\r\n");
    let error = cluster.fails(&["serve", "--dir", "node"]);
    assert!(error.contains("line 2") && error.contains("slotz"), "{error}");
}

#[test]
fn completions_and_man_pages_cover_files_and_jobs() {
    let cluster = Cluster::none();
    let offered = cluster.shell(
        r#"dfs completions bash > dfs.bash
        bash -c '. ./dfs.bash; COMP_WORDS=(dfs job re); COMP_CWORD=2; _dfs dfs re job; echo "${COMPREPLY[@]}"'"#,
    );
    assert_eq!(offered.ok(), "replay\n");
    cluster.ok(&["man", "pages"]);
    cluster.shell("grep -q incremental pages/dfs-job-run.1 && test -s pages/dfs-put.1").ok();
}

#[test]
fn the_quick_start_counts_words() {
    let cluster = Cluster::none();
    let book = cluster.file("a book.txt", "to be or not to be\n");
    let mut script = cluster.program(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/quickstart.sh"));
    let run = Run::of(script.env("DFS", built("dfs")).arg(book), b"");
    assert!(run.stderr.contains("node-local"), "{}", run.stderr);
    assert!(run.ok().ends_with("be\t2\nto\t2\nnot\t1\nor\t1\n"));
}

#[test]
fn up_sets_aside_a_login_to_another_cluster() {
    let (other, cluster) = (Cluster::start(&["--nodes", "1"]), Cluster::none());
    other.put("/there", "grist");
    let address = other.process("dfs-master", "m1").address;
    cluster.feed(&["login", &address], other.ok(&["token", "show"])).ok();

    let notice = format!("no longer go to {address}");
    let up = || cluster.run(&["up", "--nodes", "1"]).stderr;
    assert_eq!([up(), up()].map(|said| said.contains(&notice)), [true, false]);
    cluster.fails(&["cat", "/there"]);
    assert_eq!(cluster.shell("DFS_HOME=$DFS_HOME/previous dfs cat /there").ok(), "grist");
}

#[test]
fn a_server_logs_json_to_a_dated_file_and_keeps_fourteen() {
    let cluster = Cluster::none();
    let logs = ".home/local/n1/logs";
    (1..=20).for_each(|day| _ = cluster.file(&format!("{logs}/chunkserver.2020-01-{day:02}.log"), ""));
    cluster.file(&format!("{logs}/notes.txt"), "");
    cluster.ok(&["up", "--nodes", "1"]);

    let kept = cluster.shell(&format!("cd {logs}; test -e notes.txt; ls chunkserver.*")).ok();
    assert_eq!(kept.lines().count(), 14, "{kept}");
    let first = cluster.shell(&format!("head -n 1 {logs}/{}", kept.lines().last().unwrap())).json();
    assert_eq!((&first["message"], &first["role"]), (&"starting".into(), &"chunkserver".into()));
}

#[test]
fn status_from_elsewhere_names_a_gateway_or_else_the_masters_that_answer() {
    let (cluster, elsewhere) = (Cluster::start(&["--nodes", "1", "--masters", "3"]), Cluster::none());
    let masters = ["m1", "m2", "m3"].map(|node| cluster.process("dfs-master", node));
    elsewhere.feed(&["login", &masters[0].address], cluster.ok(&["token", "show"])).ok();
    let gateway = |place: &Cluster| place.run(&["status", "--json"]).json()["webhdfs"].take();
    wait_until("the gateway to be found", || gateway(&elsewhere) == gateway(&cluster));
    masters[1..].iter().for_each(Process::kill);

    let said = wait_for("the leader to step down", || {
        Some(elsewhere.run(&["status"]).stderr).filter(|said| said.contains("no dfs-master leads"))
    });
    assert!(said.contains(&format!("{} is up", masters[0].address)), "{said}");
    assert!(said.contains(&format!("cannot reach {}", masters[2].address)), "{said}");
}

#[test]
fn a_disk_is_the_same_wherever_its_server_is_started_from() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.configure("n1", r#"disks = ["grist"]"#);
    assert!(cluster.home().join("local/n1/grist/identity").exists());

    let saved =
        cluster.shell("DFS_HOME=other dfs init --dir node --disks a >/dev/null; cat node/quern.toml").ok();
    assert!(
        saved.contains(&format!("disks = [{:?}]", cluster.dir().canonicalize().unwrap().join("a"))),
        "{saved}"
    );
}

#[test]
fn a_path_is_refused_as_a_nodes_name() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/data/kept", "grist");
    let member = cluster.home().join("local/n1");
    for name in ["/data", "../../data", "..", ""] {
        let serve = ["serve", "--roles", "gateway", "--dir", member.to_str().unwrap(), "--node", name];
        for command in [&["init", "--dir", "new", "--node", name][..], &serve] {
            let refusal = cluster.fails(command);
            assert!(refusal.contains(&format!("node name `{name}'")), "{refusal}");
        }
    }
    assert_eq!(cluster.cat("/data/kept"), b"grist");
    assert!(!cluster.dir().join("new").exists());
}
