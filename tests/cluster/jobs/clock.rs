//! Steps of the wall clock on all of a cluster's servers at once, as when NTP corrects a boot with a dead battery.

use std::time::SystemTime;

use tests::{Cluster, wait_until};

use super::{pid_in, spawn, stream, words};

/// Preloaded, it puts the wall clock ahead by as many days as the file `$CLOCK` says.
const SHIM: &str = r#"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    char days[16] = "";
    int file = clock == CLOCK_REALTIME ? open(getenv("CLOCK"), O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0 && read(file, days, sizeof days - 1) > 0) time->tv_sec += atol(days) * 86400;
    if (file >= 0) close(file);
    return result;
}
"#;

/// Runs `script` with a clock that is `days` ahead. Servers that it starts keep that clock until [`correct`].
fn with_wrong_clock(days: i32, script: &str) -> Cluster {
    let cluster = Cluster::none();
    cluster.file("shim.c", SHIM);
    cluster.file("clock", days.to_string());
    let preload = "cc -shared -fPIC -o shim.so shim.c; export CLOCK=$PWD/clock LD_PRELOAD=$PWD/shim.so";
    cluster.shell(&format!("{preload}; {script}")).ok();
    cluster
}

fn correct(cluster: &Cluster) {
    std::fs::remove_file(cluster.dir().join("clock")).unwrap();
}

#[track_caller]
fn assert_a_job_runs_and_is_dated_today(cluster: &Cluster) {
    cluster.put("/new", "fig\n");
    let report = cluster.run(&words("job run wordcount --input /new --output /counts --json")).json();
    assert_eq!(cluster.cat("/counts/part-*"), b"fig\t1\n");
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert!(now.abs_diff(report["submitted_ms"].as_u64().unwrap()) < 3_600_000, "{report}");
    assert!(report["seconds"].as_f64().unwrap() < 3600.0, "{report}");
}

#[test]
fn jobs_old_and_new_run_after_a_step_forward() {
    let cluster = with_wrong_clock(-40, "dfs up --nodes 1; echo a | dfs put - /in");
    let script = "echo $$ > $TEST/started; while [ -e $TEST/clock ]; do sleep 0.05; done; cat";
    let mut running = spawn(&mut stream(&cluster, "map.sh", script, "-input /in -output /out"));
    pid_in(&cluster, "started");
    correct(&cluster);
    assert!(running.wait().unwrap().success());
    assert_eq!(cluster.cat("/out/part-*"), b"a\t\n");
    assert_a_job_runs_and_is_dated_today(&cluster);
}

#[test]
fn a_step_forward_leaves_the_trash_alone() {
    let cluster = with_wrong_clock(-40, "dfs up --nodes 1; echo a | dfs put - /old; dfs rm /old");
    correct(&cluster);
    assert_a_job_runs_and_is_dated_today(&cluster);
    cluster.ok(&words("trash restore /old"));
    assert_eq!(cluster.cat("/old"), b"a\n");
}

#[test]
fn repair_and_expiry_go_on_after_a_step_back() {
    let start = "mkdir -p .home/local/m1; echo 'trash-lifetime = \"5s\"' > .home/local/m1/quern.toml
        dfs up --nodes 4 --repair-after 2s; echo a | dfs put - /a; echo b | dfs put - /b; dfs rm /b";
    let cluster = with_wrong_clock(40, start);
    let holders = || cluster.run(&words("locate /a --json")).json()["chunks"][0]["nodes"].take();
    let lost = holders()[0].take();
    cluster.process("chunkserver", lost.as_str().unwrap()).stop();
    correct(&cluster);
    wait_until("repair", || {
        holders().as_array().is_some_and(|nodes| nodes.len() == 3 && !nodes.contains(&lost))
    });
    wait_until("the trash to expire", || !cluster.ok(&words("trash list")).contains("/b"));
}

#[test]
fn certificates_and_jobs_work_after_a_step_back() {
    let tls = "dfs init --dir .home/local/m1 --listen 127.0.0.1; mkdir .home/local/n1
        echo 'listen = \"127.0.0.1\"' > .home/local/n1/quern.toml; chmod o+x . .home .home/local";
    let cluster = with_wrong_clock(5, &format!("{tls}; dfs up --nodes 1"));
    correct(&cluster);
    assert_a_job_runs_and_is_dated_today(&cluster);
}
