//! `run`, `list`, `status`, `wait`, `logs`, `kill` and `explain` on a cluster.

use std::io::{BufRead, BufReader};

use client::jobs::{Builtins, Executable, Job, Jobs};
use tests::{Cluster, built};

use super::{pid_in, run_stream, spawn, stream, wait_until_gone, wait_until_workers_are_clean, words};

#[test]
fn a_job_is_run_listed_and_explained() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    cluster.put("/in/a.txt", "fig pear fig\n".repeat(20_000));
    let run =
        cluster.run(&words("job run wordcount --input /in --output /out --reducers 2 --json --name fruit"));
    let report = run.json();
    assert!(run.stderr.contains("4 node-local, 0 rack-local, 0 remote"), "{}", run.stderr);
    assert_eq!((&report["state"], &report["reduces"]["total"]), (&"succeeded".into(), &2.into()));
    assert_eq!(cluster.shell("dfs cat '/out/part-*' | sort").ok(), "fig\t40000\npear\t20000\n");

    let id = report["id"].as_str().unwrap();
    assert_eq!(cluster.run(&["job", "wait", id, "--json"]).json(), report);
    assert_eq!(cluster.run(&["job", "list", "--json"]).json()[0]["id"], id);
    assert!(cluster.ok(&["job", "list"]).lines().any(|row| row.starts_with(id) && row.ends_with("fruit")));
    assert!(cluster.ok(&["job", "status", id]).contains("output   /out"));
    assert!(cluster.fails(&["job", "kill", id]).contains("already succeeded"));
    let explanation = cluster.run(&["job", "explain", id, "--json"]).json();
    assert_eq!(explanation["maps"]["input_records"], 20_000);
    assert!(cluster.ok(&["job", "explain", id]).contains("user code"));

    assert_eq!(cluster.ok(&words("job run grep --pattern ^pear --input /out --output -")), "pear\t20000\n");
    let piped = cluster.shell("dfs job run sort --input /in --output - | head -1");
    assert_eq!(piped.ok(), "fig pear fig\n");
    assert_eq!(cluster.ok(&words("job run wordcount --input /in --sample 3")), "fig\t6\npear\t3\n");
    cluster.ok(&words("job run grep --pattern ^fig --input /out --output /out --overwrite"));
    assert_eq!(cluster.cat("/out/part-*"), b"fig\t40000\n");
    wait_until_workers_are_clean(&cluster);
}

#[test]
fn bad_input_is_one_line_and_changes_nothing() {
    let refused = |cluster: &Cluster, line: &str, cause: &str| {
        let error = cluster.fails(&words(line));
        assert!(error.contains(cause) && error.lines().count() == 1, "{line}: {error}");
    };
    refused(&Cluster::none(), "job run wordcount --input /in --output /out", "dfs up");

    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    cluster.put("/taken/file", "mine\n");
    cluster.file("notes.txt", "not a program\n");
    let before = cluster.ok(&words("ls -R /"));
    for (line, cause) in [
        ("job run wordcount --input /absent --output /out", "/absent"),
        ("job run wordcount --input /in --output /taken", "File exists"),
        ("job run wordcount --input /in --output /in/below", "/in"),
        ("job run wordcount --input /in", "--output"),
        ("job run wordcount --input= --output /out", "names no path"),
        ("job run wordcount --input /in --output /out --reducers many", "--reducers"),
        ("job run wordcount --input /in --output /out --reducers 100001", "limit"),
        ("job run wordcount --input /in --output /out --split-size 0", "split size"),
        ("job run wordcount --input /in --output /out -D novalue", "KEY=VALUE"),
        ("job run wordcount --input /in --output /out -D dfs.replication=lots", "dfs.replication"),
        ("job run wordcount --input /in --output - --detach", "detached"),
        ("job run wordcount --input /in --output /out --file absent.txt", "absent.txt"),
        ("job run wordcont --input /in --output /out", "wordcount"),
        ("job run grep --input /in --output /out", "pattern"),
        ("job run grep --pattern ( --input /in --output /out", "unclosed"),
        ("job run ./absent --input /in --output /out", " ./absent: No such file"),
        ("job run ./notes.txt --input /in --output /out", "Permission denied"),
        ("job run /bin/cat --input /in --output /out", "dfs job stream"),
        ("job status nonsense", "job_1767340800_0001"),
        ("job wait job_1_0001", "no job"),
        ("job logs job_1_0001", "no job"),
        ("job kill job_1_0001", "no job"),
        ("job replay job_1_0001", "no job"),
        ("why /in", "not the output of a job"),
    ] {
        refused(&cluster, line, cause);
    }
    let names = |listing: String| -> Vec<_> {
        let paths = listing.lines().filter_map(|row| row.split(' ').next_back());
        paths.filter(|path| !path.starts_with("/user")).map(str::to_owned).collect()
    };
    assert_eq!(names(cluster.ok(&words("ls -R /"))), names(before));
    assert_eq!(cluster.ok(&words("job list --json")), "[]\n");
}

#[test]
fn a_failure_shows_its_cause_and_its_logs_stay() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in/day one.txt", "a\n");
    let script =
        "echo first >&2; head -c 5000000 /dev/zero | tr '\\0' '\\n' >&2; echo the reason >&2; exit 3";
    let run = run_stream(&cluster, "fail.sh", script, "--json -input /in -output /out");
    let id = run.json()["id"].as_str().unwrap().to_owned();
    let error = run.failed();
    for part in ["status 3", "the reason", "node n1", "/in/day one.txt:0+2", &format!("dfs job replay {id}")]
    {
        assert!(error.contains(part), "{part}: {error}");
    }
    cluster.fails(&words("test -e /out"));
    cluster.fails(&["job", "wait", &id]);

    for flags in ["--failed", "--task m0", "--follow"] {
        let log = cluster.ok(&words(&format!("job logs {id} {flags}")));
        assert!(
            log.contains("<==\nfirst\n") && log.contains("bytes left out") && log.ends_with("the reason\n")
        );
        assert!(log.len() < 2_200_000);
    }
    assert_eq!(cluster.ok(&["job", "logs", &id, "--task", "r0"]), "");
}

#[test]
fn a_detached_job_is_followed_and_killed() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let script = "echo working >&2; echo $$ > $TEST/pid; exec sleep 600";
    let id = run_stream(&cluster, "slow.sh", script, "--detach -input /in -output /out").ok();
    let id = id.trim();
    let mut follower = spawn(&mut cluster.command(&["job", "logs", id, "--follow"]));
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "working"));
    let task = pid_in(&cluster, "pid");

    cluster.ok(&["job", "kill", id]);
    wait_until_gone(task);
    assert!(follower.wait().unwrap().success());
    let waited = cluster.run(&["job", "wait", id, "--json"]);
    assert_eq!((waited.code, &waited.json()["state"]), (Some(1), &"killed".into()));
    wait_until_workers_are_clean(&cluster);
}

#[test]
fn an_attached_job_outlasts_its_master_and_dies_with_a_signal() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let script = "echo $$ > $TEST/$NAME; until [ -e $TEST/go ]; do sleep 0.05; done; cat";
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let options = format!("-input /in -output /out -cmdenv NAME={signal}");
        let mut job = spawn(&mut stream(&cluster, "wait.sh", script, &options));
        let task = pid_in(&cluster, signal);
        cluster.shell(&format!("kill -{signal} {}", job.id())).ok();
        assert_eq!(job.wait().unwrap().code(), Some(code));
        wait_until_gone(task);
        cluster.fails(&words("test -e /out"));
    }

    let mut job = spawn(&mut stream(&cluster, "wait.sh", script, "-input /in -output /out -cmdenv NAME=pid"));
    pid_in(&cluster, "pid");
    cluster.leader("mr-master").kill();
    cluster.up();
    cluster.file("go", "");
    assert!(job.wait().unwrap().success());
    assert_eq!(cluster.cat("/out/part-*"), b"a\t\n");
}

#[test]
fn a_rust_driver_chains_jobs() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "b a b\n");
    let builtin = |name: &str| Executable::Builtin(name.to_owned());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let jobs = Jobs::new(&cluster.client()).with_builtins(Builtins::Command(built("dfs")));
        jobs.run(&Job::new(builtin("wordcount"), ["/in"], "counts")).await.unwrap();
        jobs.run(&Job::new(builtin("sumlong"), ["counts", "counts/part-*"], "/twice")).await.unwrap();
        let failure = jobs.run(&Job::new(builtin("sumlong"), ["/in"], "/bad")).await;
        assert!(matches!(failure, Err(client::Error::JobUnsuccessful { .. })), "{failure:?}");
    });
    assert_eq!(cluster.cat("/twice/part-*"), b"a\t2\nb\t4\n");
}

#[test]
fn explain_names_a_hot_key_and_is_silent_about_an_even_job() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let even: String = (0..20_000).map(|key| format!("{key}\n")).collect();
    cluster.put("/even", &even);
    cluster.put("/skewed", even + &"null\n".repeat(60_000));
    let suggestions = |input: &str| {
        let options = format!("--json -input {input} -output {input}.out -numReduceTasks 4");
        let report = run_stream(&cluster, "map.sh", "cat", &options).json();
        cluster.run(&["job", "explain", report["id"].as_str().unwrap(), "--json"]).json()["suggestions"]
            .to_string()
    };
    assert!(suggestions("/skewed").contains(r#"The key \"null\" has 7"#));
    assert!(!suggestions("/even").contains("key"));
}

#[test]
fn explain_names_the_buffer_that_spills_and_claims_no_memory_it_did_not_measure() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a line\n".repeat(200));
    let job = "job run sort --input /in --output /out --json -D quern.task.sort.bytes=400";
    let report = cluster.run(&words(job)).json();
    let explanation = cluster.ok(&["job", "explain", report["id"].as_str().unwrap()]);
    assert!(explanation.contains("Raise -D mapreduce.task.io.sort.mb"), "{explanation}");
    assert!(!explanation.contains(" 0 B"), "{explanation}");
}

#[test]
fn a_sample_is_text_whatever_the_output_would_be() {
    let place = Cluster::none();
    place.file("in", "a\t1\nb\t2\nc\t3\n");
    for job in ["run sumlong --input in", "stream -input in -mapper cat"] {
        for form in ["output.fileoutputformat.compress=true", "job.outputformat.class=sequence-file"] {
            let line = format!("job {job} --local --sample 2 -D mapreduce.{form}");
            assert_eq!(place.ok(&words(&line)), "a\t1\nb\t2\n", "{line}");
        }
    }
}

#[test]
fn a_name_is_shown_as_text_wherever_it_appears() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let job = words("job run wordcount --input /in --output /out --json --name");
    let id = cluster.run(&[&job[..], &["it's\n\x1b[2J"]].concat()).json()["id"].take();
    let id = id.as_str().unwrap();
    for command in ["job list", &format!("job status {id}"), &format!("job explain {id}"), "why /out"] {
        let shown = cluster.ok(&words(command));
        assert!(shown.contains(r"it's\n\u{1b}[2J"), "{shown}");
    }
}
