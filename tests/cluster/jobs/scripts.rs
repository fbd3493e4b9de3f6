//! How Streaming finds, starts and ends a script, and which settings reach it.

use tests::{Cluster, Run};

use super::{run_stream, words};

const LOCAL: &str = "--local -input in -output - -numReduceTasks 0";

fn place() -> Cluster {
    let place = Cluster::none();
    place.file("in", "c\na\nb\n");
    place
}

fn job(place: &Cluster, options: &str) -> Run {
    place.shell(&format!("dfs job stream {LOCAL} -Dmapred.map.tasks=1 -Dmapred.map.max.attempts=1 {options}"))
}

#[test]
fn lines_that_a_child_prints_after_the_script_exits_are_kept() {
    let place = place();
    for script in [
        "exec bash -c 'exec > >(sort); cat'",
        "exec bash -c 'exec > >(sleep 6; sort); cat'",
        "exec 3<&0; (sleep 0.3; sort <&3) &",
    ] {
        assert_eq!(run_stream(&place, "map.sh", script, LOCAL).ok(), "a\t\nb\t\nc\t\n", "{script}");
    }
}

#[test]
fn a_child_gets_all_the_input_of_a_script_that_has_exited() {
    let place = place();
    place.file("in", "123456789\n".repeat(500_000));
    assert_eq!(run_stream(&place, "map.sh", "exec 3<&0; wc -l <&3 &", LOCAL).ok(), "500000\t\n");
}

#[test]
fn a_child_that_never_finishes_its_output_fails_the_attempt() {
    let place = place();
    for child in ["while :; do echo tick; sleep 1; done", "while :; do :; done"] {
        let options = format!("{LOCAL} -D mapreduce.task.timeout=2000");
        let error = run_stream(&place, "map.sh", &format!("({child}) &"), &options).failed();
        assert!(error.contains("still printing or at work"), "{error}");
    }
}

#[test]
fn an_idle_child_is_killed_with_a_warning_if_it_holds_the_output() {
    let place = place();
    for (child, is_warned) in [("sleep 600 &", true), ("sleep 600 >/dev/null &", false)] {
        let run = run_stream(&place, "map.sh", &format!("{child} sort"), LOCAL);
        assert_eq!(run.stderr.contains("left an idle process"), is_warned, "{}", run.stderr);
        assert_eq!(run.ok(), "a\t\nb\t\nc\t\n");
    }
}

#[test]
fn scripts_saved_on_windows_run() {
    let place = place();
    place.file("lib/letters", "A-Z");
    for (script, mapper) in [
        ("#!/bin/sh\r\ntr a-z $(cat $(dirname $0)/letters)\r\n", "lib/m"),
        ("\u{feff}#!/usr/bin/env bash\r\nto=$1\r\ntr a-z $to\r\n", "lib/m A-Z"),
        ("#!/bin/bash\r\nif [[ $BASH_SOURCE == \"$0\" ]]; then tr a-z A-Z; fi\r\n", "lib/m"),
        ("#!/usr/bin/env -S sh -e\r\nto=A-Z\r\ntr a-z $to\r\necho -n \"${to#A-Z}\"\r\n", "lib/m"),
        ("\u{feff}tr a-z A-Z\n", "lib/m"),
        ("set -e\r\ntr a-z A-Z\r\n", "sh -u lib/m"),
        ("\u{feff}{ print toupper($0) }\r\n", "awk -f lib/m"),
    ] {
        place.file("lib/m", script);
        assert_eq!(
            job(&place, &format!("-files lib -mapper '{mapper}'")).ok(),
            "C\t\nA\t\nB\t\n",
            "{script:?}"
        );
    }
}

#[test]
fn a_shipped_script_may_be_named_by_its_local_path() {
    let place = place();
    place.file("src/jobs/up.sh", "#!/bin/sh\ntr a-z A-Z\n");
    for options in [
        "-files src/jobs/up.sh -mapper src/jobs/up.sh",
        "-files src/jobs/up.sh#m -mapper 'sh ./src/jobs/up.sh'",
        "-file src/jobs/up.sh -mapper \"sh -c 'cat | src/jobs/up.sh'\"",
        "-files src/jobs -mapper src/jobs/up.sh",
        "-files src -mapper src/jobs/up.sh",
    ] {
        assert_eq!(job(&place, options).ok(), "C\t\nA\t\nB\t\n", "{options}");
    }
}

#[test]
fn a_phases_variables_are_set_as_in_hadoop() {
    let place = place();
    place.file("show", "echo \"$A|$B|$C|${PATH##*:}|$(test $D = $PWD/lib && echo here)|${R-unset}\"");
    let settings = "-D mapreduce.map.env=A=1,B=2 -D mapreduce.map.env.B=x,y -D 'mapreduce.map.env.C=$NONE.$' \
        -D 'mapreduce.map.env.PATH=$PATH:/mine' -D 'mapreduce.map.env.D=${PWD}/lib' -D mapreduce.reduce.env.R=r";
    assert_eq!(
        job(&place, &format!("-files show -mapper show {settings}")).ok(),
        "1|x,y|.$|/mine|here|unset\t\n"
    );
}

#[test]
fn a_long_setting_arrives_whole_or_is_refused() {
    let place = place();
    let length = |bytes: usize, options: &str| {
        let xml =
            format!("<configuration><property name='long' value='{}'/></configuration>", "x".repeat(bytes));
        place.file("conf.xml", xml);
        job(&place, &format!("-conf conf.xml -mapper \"sh -c 'echo \\${{#long}}'\" {options}"))
    };
    assert_eq!(length(120_000, "").ok(), "120000\t\n");
    assert!(length(140_000, "").failed().contains("stream.jobconf.truncate.limit"));
    assert_eq!(length(140_000, "-D stream.jobconf.truncate.limit=20").ok(), "20\t\n");
}

#[test]
fn a_job_may_lower_its_limit_on_counters() {
    let script = "for n in $(seq 20); do echo reporter:counter:g,$n,1 >&2; done";
    let error =
        run_stream(&place(), "map.sh", script, &format!("{LOCAL} -D mapreduce.job.counters.max=15")).failed();
    assert!(error.contains("more than 15 counters"), "{error}");
}

#[test]
fn what_concerns_only_a_secure_hadoop_cluster_is_accepted() {
    let options = "-tokenCacheFile tokens -D mapreduce.job.credentials.binary=tokens \
        -D mapreduce.job.acl-view-job=ann -mapper cat";
    assert_eq!(job(&place(), options).ok(), "c\t\na\t\nb\t\n");
}

#[test]
fn an_empty_separator_is_a_tab() {
    let options =
        "-D mapred.textoutputformat.separator= -D stream.map.output.field.separator= -mapper 'sed s/$/\\t9/'";
    assert_eq!(job(&place(), options).ok(), "c\t9\na\t9\nb\t9\n");
}

#[test]
fn a_built_in_job_honours_or_refuses_hadoops_settings() {
    let place = place();
    let run = |setting: &str| {
        place.run(&words(&format!("job run wordcount --local --input in --output - -D {setting}")))
    };
    assert_eq!(run("mapred.textoutputformat.separator=,").ok(), "a,1\nb,1\nc,1\n");
    for (setting, cause) in [
        ("mapred.output.key.comparator.class=KeyFieldBasedComparator", "only a Streaming job"),
        ("mapreduce.map.env.A=1", "only a Streaming job"),
        ("mapreduce.input.pathFilter.class=com.example.Logs", "Java classes"),
    ] {
        assert!(run(setting).failed().contains(cause), "{setting}");
    }
}
