//! `dfs job replay`.

use tests::{Cluster, Run, built};

use super::{run_stream, words};

fn id_of(failed: Run) -> String {
    let id = failed.json()["id"].as_str().unwrap().to_owned();
    failed.failed();
    id
}

/// What the replay of a job that has failed reports.
fn report_on(cluster: &Cluster, failed: Run) -> String {
    String::from_utf8(cluster.run(&["job", "replay", &id_of(failed)]).stdout).unwrap()
}

/// The value in the row of a replay's report that has this label.
fn row<'a>(report: &'a str, label: &str) -> &'a str {
    let row = report.lines().find_map(|row| row.strip_prefix("  ")?.strip_prefix(label));
    row.unwrap_or_else(|| panic!("no {label} in {report}")).trim_start()
}

#[test]
fn a_failed_task_is_replayed_and_narrowed_to_its_record() {
    let cluster = Cluster::start(&["--nodes", "1", "--chunk-size", "64K"]);
    let good = format!("{}\n", "good ".repeat(200));
    let input = [good.repeat(100), "it's bad\n".to_owned(), good.repeat(50)].concat();
    cluster.put("/in", &input);
    let script = "awk '/bad/ { print \"cannot parse\" > \"/dev/stderr\"; exit 3 }'";
    let id =
        id_of(run_stream(&cluster, "map.sh", script, "--json -input /in -output /out -numReduceTasks 0"));
    cluster.ok(&words("rm -skipTrash /in"));

    let replay = cluster.run(&["job", "replay", &id]);
    assert!(replay.code == Some(1) && replay.stderr.contains("cannot parse"), "{}", replay.stderr);
    let report = String::from_utf8(replay.stdout).unwrap();
    let offset = input.find("it's").unwrap().to_string();
    assert_eq!(["file", "offset", "record"].map(|label| row(&report, label)), ["/in", &offset, "it's bad"]);
    assert!(cluster.shell(row(&report, "command")).failed().contains("cannot parse"));
    let by_hand = cluster.shell(&format!("chmod +x map.sh; {}", row(&report, "by hand")));
    assert_eq!(by_hand.code, Some(3), "{}", by_hand.stderr);
    assert!(cluster.ok(&["job", "replay", &id, "--task", "m0"]).contains("succeeded"));
    assert!(cluster.fails(&["job", "replay", &id, "--task", "m9"]).contains("no task"));
    assert!(!cluster.ok(&words("ls -R /")).contains("replay"));
}

#[test]
fn a_reduce_is_replayed_and_a_fault_of_the_script_is_not_blamed_on_a_record() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in/1", "b\n");
    cluster.put("/in/2", "a\n");
    let reducer = cluster.file("reduce.sh", "#!/bin/sh\necho saw $(cat) >&2; exit 4\n");
    let options = format!("--json -input /in -output /out -file {reducer} -reducer reduce.sh");
    let id = id_of(run_stream(&cluster, "map.sh", "cat", &options));
    assert!(cluster.fails(&["job", "replay", &id]).contains("saw a b"));

    let report =
        report_on(&cluster, run_stream(&cluster, "map.sh", "exit 5", "--json -input /in -output /out"));
    assert!(row(&report, "cause").starts_with("no record"));
}

#[test]
fn a_mapper_that_needs_its_header_is_narrowed_to_the_failure_that_it_had() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "n\n1\n2\nx\n4\n");
    let rest = "if grep -q x; then echo not a number >&2; exit 1; fi";
    for (header, records) in [("read name", "2-3"), ("read name && [ $name = n ]", "0-3")] {
        let script = format!("{header} || {{ echo no header >&2; exit 1; }}; {rest}");
        let report =
            report_on(&cluster, run_stream(&cluster, "map.sh", &script, "--json -input /in -output /out"));
        assert!(row(&report, "record") == "x" && row(&report, "command").ends_with(records), "{report}");
        assert!(cluster.shell(row(&report, "command")).failed().contains("not a number"));
    }
}

#[test]
fn a_command_to_run_by_hand_is_shown_only_if_it_repeats_the_failure() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "good\nbad\n");
    let report = |script: &str, options: &[&str]| {
        cluster.file("my map.sh", format!("#!/bin/sh\n{script}\n"));
        let job = words("job stream --json -input /in -output /out -D mapreduce.map.maxattempts=1 -file");
        report_on(&cluster, cluster.run(&[&job, &["my map.sh"][..], options].concat()))
    };
    let (mapper, combiner) = (["-mapper", "'my map.sh' $1;"], ["-mapper", "cat", "-combiner", "'my map.sh'"]);

    for (script, options, status) in [
        (r#"[ "$MODE $1" = "it's on \$1;" ] && grep -q bad && exit 3; true"#, ["-cmdenv", "MODE=it's on"], 3),
        ("! grep -q '^5.bad'", ["-inputformat", "n-lines"], 1),
        ("grep -q bad && kill -KILL $$; true", ["-numReduceTasks", "0"], 137),
    ] {
        let report = report(script, &[mapper, options].concat());
        let by_hand = cluster.shell(&format!("chmod +x 'my map.sh'; {}", row(&report, "by hand")));
        assert_eq!(by_hand.code, Some(status), "{report}{}", by_hand.stderr);
    }

    let needs_its_task = r#"[ "$mapreduce_task_id" ] || { echo no task >&2; exit 1; }; ! grep -q bad"#;
    for report in [report("! grep -q bad", &combiner), report(needs_its_task, &mapper)] {
        assert!(row(&report, "record") == "bad" && !report.contains("by hand"), "{report}");
    }
}

#[test]
fn a_rust_job_is_replayed_and_only_what_ran_is_reported_on() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "ann 1\nbob 2\nann soon\nbob 4\nann 5\n");
    let job = words("--json --input /in --output /out -D mapreduce.map.maxattempts=1");
    let id = id_of(
        cluster.run(&[&["job", "run", built("examples/sessions").to_str().unwrap()], &job[..]].concat()),
    );
    let replay = |options: &str| cluster.run(&words(&format!("job replay {id} {options}")));

    let report = String::from_utf8(replay("").stdout).unwrap();
    assert_eq!(["offset", "record"].map(|label| row(&report, label)), ["12", "ann soon"]);
    let again = cluster.shell(row(&report, "command"));
    assert!(again.code == Some(1) && String::from_utf8(again.stdout).unwrap().contains("invalid digit"));

    assert!(replay("--records 4").ok().contains("succeeded"));
    assert!(replay("--records 5").failed().contains("numbered 0 to 4"));
    let report = String::from_utf8(replay("--task r0").stdout).unwrap();
    assert!(report.starts_with("r_000000 did not run") && report.contains("m_000000 failed"), "{report}");
    assert!(row(&report, "command").ends_with("--task m_000000"));
}
