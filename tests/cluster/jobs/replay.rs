//! `dfs job replay`.

use tests::{Cluster, Run};

use super::{run_stream, words};

fn id_of(failed: Run) -> String {
    let id = failed.json()["id"].as_str().unwrap().to_owned();
    failed.failed();
    id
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

    let id = id_of(run_stream(&cluster, "map.sh", "exit 5", "--json -input /in -output /out"));
    let report = String::from_utf8(cluster.run(&["job", "replay", &id]).stdout).unwrap();
    assert!(row(&report, "cause").starts_with("no record"));
}
