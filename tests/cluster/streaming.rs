//! `dfs job stream`. The comparison with Hadoop itself is in `tests/differential`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tests::{Cluster, Run, wait_until};

/// Runs a job on the local file `in`, printing its output.
fn local(home: &Cluster, input: impl AsRef<[u8]>, options: &[&str]) -> Run {
    home.file("in", input);
    let fixed =
        ["job", "stream", "--local", "-input", "in", "-output", "-", "-D", "mapred.map.max.attempts=1"];
    home.run(&[&fixed, options].concat())
}

fn example(name: &str) -> String {
    format!("{}/../examples/distinct-users/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn distinct_users_in_awk_c_and_python_equal_the_pipeline() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut users = BTreeMap::new();
    for hour in 0..3 {
        let mut log = String::from("a line with &xnbc=but no end\n");
        for _ in 0..2500 {
            let cookie = format!("{}{}", ["", "0"][random.usize(..2)], random.u32(..900));
            log += &format!("10.0.0.1 GET /a?x=1&xnbc={cookie}|| HTTP/1.1 200\n");
            *users.entry(cookie).or_insert(0) += 1;
        }
        cluster.put(&format!("/logs/{hour:02}.log"), log);
    }
    cluster.put("/idle/00.log", "");
    let expected: String = users.iter().map(|(cookie, count)| format!("{cookie}\t{count}\n")).collect();
    let pipeline = format!(
        "dfs cat '/logs/*' | awk -f {} | LC_ALL=C sort | awk -f {}",
        example("map.awk"),
        example("reduce.awk")
    );
    assert_eq!(cluster.shell(&pipeline).ok(), expected);

    // The tests may need nothing but Rust and a C compiler.
    let has_python = cluster.shell("python3 -V").code == Some(0);
    for language in ["awk", "c", "python"].into_iter().filter(|&language| has_python || language != "python")
    {
        let count = |logs| {
            cluster.shell(&format!("{} {language} /{logs} /{logs}-{language}", example("run.sh"))).ok()
        };
        assert_eq!(count("logs").trim(), users.len().to_string(), "{language}");
        assert_eq!(
            cluster.shell(&format!("dfs cat '/logs-{language}/part*' | LC_ALL=C sort")).ok(),
            expected
        );
        assert_eq!(count("idle").trim(), "0", "{language}");
    }
}

#[test]
fn a_cluster_job_has_hadoops_inputs_environment_and_statuses() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    for name in ["week 1 /day one.txt", "run-08:15:00.log", "north,south.txt"] {
        cluster.put(&format!("/in/{name}"), "x");
    }
    cluster.put("/lib/word", "stored");
    cluster.file(
        "tell",
        "echo reporter:counter:Mine,files,1 >&2\necho \"$map_input_file $NOTE $my_key $(cat w)\"\n",
    );
    let job = |inputs: &str, output: &str| {
        let options =
            "-files tell,hdfs:///lib/word#w -mapper tell -cmdenv 'NOTE=a b' -Dmy.key=c -D mapred.map.tasks=1";
        cluster.shell(&format!("dfs job stream -input {inputs} -output {output} {options} --json"))
    };
    let report = job("'/in/week 1 ,/in/run*' /in/north,south.txt", "/out").json();
    assert_eq!(report["counters"]["Mine"]["files"], 3);
    let expected = ["north,south.txt", "run-08:15:00.log", "week 1 /day one.txt"];
    assert_eq!(
        cluster.ok(&["cat", "/out/part-00000"]),
        expected.map(|name| format!("hdfs:///in/{name} a b c stored\t\n")).concat()
    );
    for (inputs, output) in [("/in", "/out"), ("/none", "/new"), ("'/in/*.gz'", "/new")] {
        assert_eq!(job(inputs, output).code, Some(5), "{inputs} {output}");
    }

    // This line spans more chunks than a split carries.
    let text = format!("a\n{}\nb\n", "x".repeat(1_500_000));
    cluster.put("/long", &text);
    let lengths = ["job", "stream", "-input", "/long", "-output", "-", "-mapper", "awk '{ print length }'"];
    assert_eq!(cluster.ok(&lengths), "1\t\n1\t\n1500000\t\n");

    cluster.put("/bad.gz", "not gzip at all");
    let error = cluster.fails(&["job", "stream", "-input", "/bad.gz", "-output", "/new", "-mapper", "cat"]);
    assert!(error.contains("/bad.gz"), "{error}");
    cluster.fails(&["ls", "/new"]);
}

#[test]
fn lines_become_keys_and_values_as_in_hadoop() {
    let home = Cluster::none();
    let cat = |input: &[u8], options: &[&str]| {
        local(&home, input, &[&["-mapper", "cat", "-reducer", "cat"], options].concat()).bytes()
    };
    assert_eq!(cat(b"n\xE9\t1\nn\xE8\t1\n\nb\r\na\tb\tc", &[]), b"\t\na\tb\tc\nb\t\nn\xE8\t1\nn\xE9\t1\n");
    let dotted = ["-D", "stream.map.output.field.separator=.", "-D", "stream.num.map.output.key.fields=2"];
    assert_eq!(cat(b"a.b.c.d\na.b\n", &dotted), b"a.b\tc.d\na.b\t\n");
    assert_eq!(
        cat(b"b\na\n", &["-D", "stream.reduce.output=keyonlytext", "-D", "stream.reduce.input=keyonlytext"]),
        b"a\nb\n"
    );
    let numeric = [
        "-D",
        "mapred.output.key.comparator.class=KeyFieldBasedComparator",
        "-D",
        "mapred.text.key.comparator.options=-nr",
    ];
    assert_eq!(cat(b"9\tx\n10\ty\n-1\tz\n", &numeric), b"10\ty\n9\tx\n-1\tz\n");
    let sums = local(&home, "LongValueSum:a\t2\n".repeat(9), &["-mapper", "cat", "-reducer", "aggregate"]);
    assert_eq!(sums.ok(), "a\t18\n");
}

#[test]
fn no_order_of_reading_and_writing_deadlocks() {
    let home = Cluster::none();
    let input = format!("k\t{}\n", "v".repeat(997)).repeat(20_000);
    home.file("chatty", "yes \"$(printf %0999d 0)\" | head -n 1500 | tee /dev/stderr\ncat\n");
    let run = |mapper| {
        local(
            &home,
            &input,
            &["-mapper", mapper, "-files", "chatty", "-reducer", "wc -l", "-Dmapred.map.tasks=1"],
        )
    };
    for (mapper, lines) in [("cat", "20000"), ("sort", "20000"), ("chatty", "21500"), ("head -n 3", "3")] {
        assert_eq!(run(mapper).ok().trim(), lines, "{mapper}");
    }
}

#[test]
fn a_mapper_that_fails_without_reading_shows_its_status_and_last_words() {
    let home = Cluster::none();
    for input in ["123456789\n".into(), "123456789\n".repeat(1 << 20)] {
        let error = local(
            &home,
            input,
            &["-mapper", "sh -c 'exec >&-; sleep 1; printf %s-%s out of-luck >&2; exit 3'"],
        )
        .failed();
        assert!(
            error.contains("status 3") && error.contains("out-of-luck") && error.contains("/in:"),
            "{error}"
        );
    }
}

#[test]
fn a_silent_mapper_times_out() {
    let error =
        local(&Cluster::none(), "x\n", &["-mapper", "sleep 600", "-D", "mapred.task.timeout=300"]).failed();
    assert!(error.contains("progress"), "{error}");
}

#[test]
fn a_child_that_outlives_its_mapper_is_killed() {
    let home = Cluster::none();
    let pid_file = home.file("pid", "");
    let mapper = format!("sh -c 'sleep 600 & echo $! >{pid_file}; cat'");
    assert_eq!(local(&home, "x\n", &["-mapper", &mapper, "-Dmapred.map.tasks=1"]).ok(), "x\t\n");
    let process = Path::new("/proc").join(fs::read_to_string(pid_file).unwrap().trim());
    wait_until("the child is gone", || !process.exists());
}

#[test]
fn scripts_that_cannot_start_say_why() {
    let home = Cluster::none();
    let run = |script: &str| {
        home.file("map.sh", script);
        local(&home, "x\n", &["-file", "map.sh", "-mapper", "./map.sh"])
    };
    assert_eq!(run("#!/bin/sh\ncat\n").ok(), "x\t\n");
    assert_eq!(local(&home, "x\n", &["-mapper", &home.file("unshipped", "cat\n")]).ok(), "x\t\n");
    for (script, cause) in [
        ("#!/opt/none/python9\n", "interpreter /opt/none/python9"),
        ("#!/usr/bin/env python9\n", "interpreter python9"),
    ] {
        let error = run(script).failed();
        assert!(error.contains(cause), "{error}");
    }
    assert!(local(&home, "x\n", &["-mapper", "map.sh"]).failed().contains("ship it with -files"));
}

#[test]
fn a_combiner_may_change_keys() {
    let options = ["-mapper", "cat", "-combiner", "tr ab za", "-reducer", "uniq -c", "-numReduceTasks", "3"];
    let output = local(&Cluster::none(), "a\nb\nz\n".repeat(50), &options).ok();
    let mut runs: Vec<_> = output.lines().map(str::trim).collect();
    runs.sort_unstable();
    assert_eq!(runs, ["100 z", "50 a"]);
}

#[test]
fn records_that_crash_a_script_are_skipped_on_request() {
    let home = Cluster::none();
    let input: String =
        (0..200).map(|n| if n % 70 == 69 { "poison\n".into() } else { format!("{n}\n") }).collect();
    home.file("in", input);
    let job = |limit: &str| {
        let mapper = "awk '/poison/ { exit 1 } { print }'";
        let options = ["-input", "in", "-output", "out", "-mapper", mapper, "-reducer", "wc -l"];
        home.run(
            &[&["job", "stream", "--local", "--json", "--skip-bad-records", limit], &options[..]].concat(),
        )
    };
    assert_eq!(job("1").json()["state"], "failed");
    assert_eq!(job("2").json()["skipped_records"], 2);
    assert_eq!(home.shell("cat out/part*").ok().trim(), "198");
    assert_eq!(home.shell("cat out/_skipped/* | grep -c poison").ok().trim(), "2");
}

#[test]
fn mistakes_get_one_line_and_status_1() {
    let home = Cluster::none();
    for (options, cause) in [
        (&["-mapper", "com.example.Tokenizer"][..], "com.example.Tokenizer"),
        (&["-mapper", "cat", "stray"], "stray"),
        (&["-mappr", "cat"], "mappr"),
        (&["-io", "typedbytes"], "typedbytes"),
        (&["-files", "absent.py"], "absent.py"),
        (&["-conf", "absent.xml"], "absent.xml"),
        (&["-cmdenv", "NAME"], "NAME=VALUE"),
    ] {
        let run = local(&home, "x\n", options);
        assert!(
            run.code == Some(1) && run.stderr.lines().count() == 1 && run.stderr.contains(cause),
            "{}",
            run.stderr
        );
    }
}
