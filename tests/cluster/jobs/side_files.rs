//! Files that a script writes under `mapreduce_task_output_dir`.

use tests::Cluster;

use super::run_stream;

#[test]
fn the_side_files_of_winning_attempts_join_the_output() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let script = "try=${mapreduce_task_attempt_id##*_}
                  dfs put - $mapreduce_task_output_dir/side/try$try; [ $try != 0 ]";
    for (output, reducers) in [("/mapped", 0), ("/reduced", 1)] {
        let options = format!(
            "-D mapreduce.map.maxattempts=2 -D mapreduce.map.speculative=false -lazyOutput \
             -input /in -output {output} -numReduceTasks {reducers}"
        );
        run_stream(&cluster, "map.sh", script, &options).ok();
        assert_eq!(cluster.cat(&format!("{output}/side/*")), b"a\n");
        cluster.fails(&["ls", &format!("{output}/side/try0")]);
        cluster.fails(&["ls", &format!("{output}/part-00000")]);
    }
    let misplaced = "dfs put - $mapreduce_task_output_dir";
    let run = run_stream(&cluster, "map.sh", misplaced, "-input /in -output /misplaced");
    assert!(run.failed().contains("$mapreduce_task_output_dir/NAME"));
}

#[test]
fn a_search_for_bad_records_adds_no_side_files() {
    let place = Cluster::none();
    place.file("in", "a\nbad\nc\n");
    let script = "side=${mapreduce_task_output_dir#file:}/side; cat >> $side; ! grep -q bad $side";
    run_stream(&place, "map.sh", script, "--local --skip-bad-records 1 -input in -output out").ok();
    assert_eq!(place.shell("cat out/side").ok(), "a\nc\n");
}

#[test]
fn only_parts_are_printed() {
    let place = Cluster::none();
    place.file("in", "a\n");
    let script = "tee ${mapreduce_task_output_dir#file:}/side";
    let run = run_stream(&place, "map.sh", script, "--local -input in -output -");
    assert!(run.stderr.contains("also wrote `side'"), "{}", run.stderr);
    assert_eq!(run.stderr.matches("also wrote").count(), 1, "{}", run.stderr);
    assert_eq!(run.ok(), "a\t\n");
}

#[test]
fn a_reused_map_renumbers_its_part_and_not_its_side_files() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let script = "read word; echo $word; dfs put - $mapreduce_task_output_dir/$word-100000";
    let options = "-input /in -output /out -numReduceTasks 0 --incremental --overwrite --json";
    // The larger file takes the first number.
    for (word, reused) in [("b", 0), ("aaaa", 1)] {
        cluster.put(&format!("/in/{word}"), format!("{word}\n"));
        assert_eq!(run_stream(&cluster, "map.sh", script, options).json()["maps"]["reused"], reused);
    }
    assert_eq!(cluster.ok(&["ls", "-C", "/out/*-1*"]), "/out/aaaa-100000\n/out/b-100000\n");
    assert_eq!(cluster.cat("/out/part-00001"), b"b\t\n");
}
