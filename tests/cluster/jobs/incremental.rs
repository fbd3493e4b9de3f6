//! `--incremental` and `dfs why`.

use std::collections::BTreeMap;

use tests::{Cluster, Run, wait_until};

use super::{run_stream, words};

const SHUFFLING: &str = "-input /in -output /out --overwrite --incremental --json -numReduceTasks 2";
const MAP_ONLY: &str = "-input /in -output /out --overwrite --incremental --json -numReduceTasks 0";

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().map(str::trim_end).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn after_any_changes_a_rerun_equals_a_full_run() {
    let cluster = Cluster::start(&["--nodes", "2", "--chunk-size", "64K"]);
    for (seed, options) in [(1, SHUFFLING), (2, MAP_ONLY)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut files = BTreeMap::from([("/in/keep".to_owned(), "kept\n".to_owned())]);
        let (mut edition, mut reused) = (0, 0);
        cluster.ok(&words("rm -r -f /in"));
        cluster.put("/in/keep", "kept\n");
        for step in 0..10 {
            let name = format!("/in/{}", random.u8(..2));
            // Long enough to cross chunks, and cut anywhere, so that an append can finish a record.
            let mut text: String =
                (0..random.usize(..9000)).map(|line| format!("{step} {line} of text\n")).collect();
            text.truncate(text.len().saturating_sub(random.usize(..4)));
            match (random.u8(..8), files.contains_key(&name)) {
                (0, _) => edition += 1,
                (1, true) => {
                    cluster.ok(&["rm", &name]);
                    files.remove(&name);
                }
                (2, true) => {
                    cluster.ok(&["mv", &name, &format!("/in/moved{step}")]);
                    let moved = files.remove(&name).unwrap();
                    files.insert(format!("/in/moved{step}"), moved);
                }
                (3..=6, true) => {
                    cluster.feed(&["append", "-", &name], &text).ok();
                    files.entry(name).or_default().push_str(&text);
                }
                _ => {
                    cluster.feed(&["put", "-f", "-", &name], &text).ok();
                    files.insert(name, text);
                }
            }

            let script = format!("sed \"s|^|{edition} ${{mapreduce_map_input_file##*/}} |\"");
            reused +=
                run_stream(&cluster, "map.sh", &script, options).json()["maps"]["reused"].as_u64().unwrap();
            let lines =
                files.iter().flat_map(|(path, text)| text.lines().map(move |line| (&path[4..], line)));
            let expected: String = lines.map(|(name, line)| format!("{edition} {name} {line}\n")).collect();
            let output = cluster.ok(&["cat", "/out/part-*"]);
            assert!(sorted_lines(&output) == sorted_lines(&expected), "seed {seed}, step {step}");
        }
        assert!(reused >= 5, "seed {seed} reused {reused} maps");
    }
}

#[test]
fn losing_or_damaging_the_cache_costs_only_time() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in/a", "apple\n");
    let reused = || {
        let report = run_stream(&cluster, "map.sh", "cat", SHUFFLING).json();
        assert_eq!(cluster.cat("/out/part-*"), b"apple\t\n", "{report}");
        report["maps"]["reused"].as_u64().unwrap()
    };
    assert_eq!([reused(), reused()], [0, 1]);
    let worker = cluster.process("mr-worker", "n1");
    worker.kill();
    cluster.up();
    assert_eq!(reused(), 1);

    let kept = worker.dir.join("kept").display().to_string();
    for harm in ["sed -i s/apple/maple/ */*/output", "truncate -s 3 */*/record.v1", "rm -r *"] {
        cluster.shell(&format!("cd {kept}; {harm}")).ok();
        assert_eq!([reused(), reused()], [0, 1], "{harm}");
    }
}

#[test]
fn why_names_the_job_and_notices_changed_input() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in/a", "a\n");
    let id = cluster.run(&words("job run wordcount --input /in --output /out --json")).json()["id"].take();
    cluster.ok(&words("mv /out /moved"));
    let why = || cluster.run(&words("why /moved/part-00000 --json")).json();
    assert_eq!(
        (&why()["job"], &why()["program"], &why()["changed"]),
        (&id, &"wordcount".into(), &false.into())
    );

    cluster.put("/in/b", "b\n");
    assert!(cluster.ok(&words("why /moved")).contains("/in (1 file, 2 B): changed, now 2 files"));
    cluster.ok(&words("rm -r /in"));
    assert_eq!(why()["inputs"][0]["now"], "gone");

    cluster.put("/in", "a\n");
    let options = "-input /in -output /out -cmdenv LOGIN=ann -D colour=green";
    run_stream(&cluster, "map.sh", "cat", options).ok();
    let why = cluster.ok(&words("why /out"));
    assert!(why.contains("colour=green") && why.contains("LOGIN=ann"), "{why}");
    assert!(why.contains("  mapper   map.sh\n"), "{why}");
}

#[test]
fn an_edit_to_a_script_that_is_named_by_its_path_is_noticed() {
    let place = Cluster::none();
    place.file("in", "a\n");
    for interpreter in ["", "sh -e "] {
        for word in ["one", "two"] {
            let mapper = format!("{interpreter}{}", place.file("map.sh", format!("sed s/a/{word}/\n")));
            let job = words("job stream --local --incremental -input in -output - -mapper");
            assert_eq!(place.ok(&[&job[..], &[&mapper]].concat()), format!("{word}\t\n"));
        }
    }
}

#[test]
fn a_local_edit_that_keeps_the_size_and_time_is_noticed() {
    let place = Cluster::none();
    let job = words("job run wordcount --local --incremental --input in --output out --overwrite --json");
    for word in ["aaa", "bbb"] {
        place.shell(&format!("echo {word} > in; touch -d 2020-01-01 in")).ok();
        wait_until("the map to be reused", || {
            let report = place.run(&job).json();
            assert_eq!(place.shell("cat out/part-*").ok(), format!("{word}\t1\n"));
            report["maps"]["reused"] == 1
        });
    }
}

#[test]
fn why_outlasts_an_input_that_is_unreadable_or_matches_nothing() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/logs/b1", "a\n");
    cluster.put("/private/a", "a\n");
    cluster.ok(&words("job run wordcount --input /logs/b* /private --output /out"));
    cluster.ok(&words("chmod 700 /private"));
    let ann = cluster.ok(&words("admin user add ann"));
    let why = || Run::of(cluster.command(&words("why /out --json")).env("DFS_TOKEN", ann.trim()), b"").json();

    let record = why();
    assert!(record["changed"].is_null() && record["inputs"][0]["now"] == "unchanged", "{record}");
    assert!(record["inputs"][1]["now"].as_str().unwrap().contains("Permission denied"), "{record}");
    cluster.ok(&words("mv /logs /logs2"));
    let record = why();
    assert!(record["changed"] == true && record["inputs"][0]["now"] == "gone", "{record}");
}

#[test]
fn a_workers_caches_have_the_sizes_that_it_is_given() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let job = words("job run wordcount --input /in --output /out --incremental --overwrite --json");
    let reused = || cluster.run(&job).json()["maps"]["reused"].take();
    cluster.configure("n1", r#"incremental-cache = "1""#);
    assert_eq!([reused(), reused()], [0, 0]);
    cluster.configure("n1", r#"incremental-cache = "1M""#);
    assert_eq!([reused(), reused()], [0, 1]);

    cluster.configure("n1", r#"file-cache = "1M""#);
    let large = cluster.file("large", vec![0; 2 << 20]);
    let refusal = cluster.fails(&[&job[..], &["--file", &large]].concat());
    assert!(refusal.contains("large is over the limit of 1 MiB"), "{refusal}");
}
