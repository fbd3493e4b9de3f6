//! What a task's processes get, what they may use, and that none outlives its attempt.

use tests::{Cluster, Run};

use super::{is_alive, pid_in, run_stream, spawn, stream, wait_until_gone};

/// Starts a process that leaves the script's session and ignores polite requests to stop.
const DAEMON: &str = "setsid sh -c 'trap \"\" TERM HUP; echo $$ > $TEST/daemon; exec sleep 600' &
    until [ -s $TEST/daemon ]; do sleep 0.01; done";

fn place() -> Cluster {
    let place = Cluster::none();
    place.file("in", "a\n");
    place
}

#[test]
fn a_daemon_dies_with_its_attempt() {
    let place = place();
    let reducer = place.file("check.sh", "#!/bin/sh\ncat; ! [ -e /proc/$(cat $TEST/daemon) ]\n");
    let options = format!("--local -input in -output out -file {reducer} -reducer check.sh");
    run_stream(&place, "map.sh", &format!("{DAEMON}; cat"), &options).ok();
    assert!(!is_alive(pid_in(&place, "daemon")));
}

#[test]
fn a_daemon_dies_with_a_worker_that_is_killed() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let script = format!("[ -e $TEST/daemon ] && exec cat\n{DAEMON}; echo $$ > $TEST/script; exec sleep 600");
    let mut job = spawn(&mut stream(&cluster, "map.sh", &script, "-input /in -output /out"));
    let processes = [pid_in(&cluster, "script"), pid_in(&cluster, "daemon")];
    cluster.process("mr-worker", "n1").kill();
    processes.into_iter().for_each(wait_until_gone);

    cluster.up();
    assert!(job.wait().unwrap().success(), "the loss is not charged to the task, which has one attempt");
}

#[test]
fn a_task_past_a_limit_is_killed_and_told_which() {
    let hog = "dd if=/dev/zero bs=200M count=1 | sleep 600";
    for (script, setting, cause) in [
        ("sleep 600", "mapreduce.task.timeout=300", "no progress"),
        (hog, "mapreduce.map.memory.mb=100", "of memory, over its limit of 100 MiB"),
        (
            "head -c 3000000 /dev/urandom > $TMPDIR/big; sleep 600",
            "quern.task.scratch.mb=2",
            "of scratch disk",
        ),
    ] {
        let options = format!("--local -input in -output out -D {setting}");
        let error = run_stream(&place(), "map.sh", script, &options).failed();
        assert!(error.contains(cause) && error.contains(setting.split('=').next().unwrap()), "{error}");
    }
}

#[test]
fn memory_that_processes_share_counts_once() {
    const PROGRAM: &str =
        "#include <stdlib.h>\n#include <string.h>\n#include <sys/mman.h>\n#include <unistd.h>
        int main(int count, char **words) {
            size_t size = (size_t) atoi(words[2]) << 20;
            int sharing = strcmp(words[1], \"shared\") ? MAP_PRIVATE : MAP_SHARED;
            char *memory = mmap(0, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
            memset(memory, 1, size);
            for (int child = 0; child < 4 && fork(); child++) {}
            sleep(1);
            if (strcmp(words[1], \"idle\")) memset(memory, 2, size);
            sleep(atoi(words[3]));
        }";
    let place = place();
    place.file("use.c", PROGRAM);
    place.shell("cc -o use use.c").ok();
    let run = |arguments: &str| {
        let options = "--local -input in -output - -D mapreduce.map.memory.mb=100";
        run_stream(&place, "map.sh", &format!("$TEST/use {arguments}"), options)
    };
    for fits in ["idle 50 1", "shared 50 1"] {
        run(fits).ok();
    }
    for too_much in ["shared 120 600", "written 50 600"] {
        assert!(run(too_much).failed().contains("over its limit of 100 MiB"), "{too_much}");
    }
}

#[test]
fn a_task_process_that_crashes_is_reported_with_its_signal() {
    let error = run_stream(&place(), "map.sh", "kill -KILL $PPID", "--local -input in -output out").failed();
    assert!(error.contains("SIGKILL"), "{error}");
}

#[test]
fn attempts_share_a_process_and_nothing_else() {
    let cluster = Cluster::start(&["--nodes", "1", "--slots", "1"]);
    ["a", "b", "c"].iter().for_each(|name| cluster.put(&format!("/in/{name}"), "x\n"));
    let script = "echo $PPID $(ls); touch litter";
    let printed = run_stream(&cluster, "map.sh", script, "-input /in -output - -numReduceTasks 0").ok();
    let lines: Vec<_> = printed.lines().collect();
    assert!(lines.len() == 3 && lines.iter().all(|line| *line == lines[0]), "{printed}");
    assert!(!printed.contains("litter"));
}

#[test]
fn a_task_sees_none_of_the_workers_environment() {
    let place = place();
    let mut job = stream(&place, "map.sh", "env", "--local -input in -output - -numReduceTasks 0");
    let environment = Run::of(job.env("PRIVATE_KEY", "hush").env("TZ", "UTC"), b"").ok();
    assert!(environment.contains("TZ=UTC"));
    assert!(!environment.contains("hush") && !environment.contains("DFS_") && !environment.contains("qn1_"));
}

#[test]
fn large_files_and_directories_are_shipped_and_no_job_sees_anothers_edits() {
    let cluster = Cluster::start(&["--nodes", "1", "--chunk-size", "64K"]);
    cluster.put("/in", "a\n");
    cluster.file("table", tests::seeded_bytes(1, 400_000));
    cluster.file("lib/deep/note", "nested\n");
    let expected = cluster.shell("cksum < table; cat lib/deep/note").ok();
    let script = "cksum < table; cat lib/deep/note; chmod u+w table; echo more >> table";
    for _ in 0..2 {
        let options = "-input /in -output - -numReduceTasks 0 -files table,lib";
        assert_eq!(run_stream(&cluster, "map.sh", script, options).ok().replace('\t', ""), expected);
    }
    assert!(!cluster.ok(&["ls", "-R", "/"]).contains("shipping"));
}
