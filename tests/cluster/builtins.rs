//! The built-in jobs, against coreutils and against known answers.

use tests::{Cluster, seeded_bytes};

/// Runs a built-in job on local files, and returns what it prints.
fn local(cluster: &Cluster, job: &[&str], input: &str) -> String {
    cluster.ok(&[&["job", "run", "--local", "--input", input, "--output", "-"], job].concat())
}

#[test]
fn wordcount_sort_and_grep_equal_coreutils_through_spills_and_the_shuffle() {
    let cluster = Cluster::start(&["--chunk-size", "64K"]);
    let alphabet = b"aabc\xE8\xE9  \t\n";
    let mut text: Vec<u8> =
        seeded_bytes(1, 300_000).iter().map(|byte| alphabet[usize::from(*byte) % alphabet.len()]).collect();
    text.push(b'\n');
    cluster.file("text", &text);
    cluster.put("/text", &text);
    let run = |job: &[&str]| {
        let common = ["job", "run", "--input", "/text", "--output", "-", "-D", "quern.task.sort.bytes=40000"];
        cluster.run(&[&common, job].concat()).bytes()
    };
    let coreutils = |script: &str| cluster.shell(&format!("export LC_ALL=C; {script}")).bytes();

    assert!(run(&["sort", "--reducers", "4"]) == coreutils("sort text"));
    assert!(run(&["grep", "--pattern", r"^a.b\s"]) == coreutils("grep -a '^a.b[[:space:]]' text"));
    let counts = r#"tr -s ' \t' '\n\n' < text | grep -a . | sort | uniq -c | awk '{ print $2 "\t" $1 }'"#;
    assert!(run(&["wordcount", "--reducers", "1"]) == coreutils(counts));
}

#[test]
fn files_as_people_save_them_give_the_same_words() {
    let cluster = Cluster::none();
    cluster.file("in/bom", b"\xEF\xBB\xBFfig\r\nfig\r\n");
    cluster.file("in/utf16", b"\xFF\xFEf\0i\0g\0\n\0");
    cluster.file("in/unfinished", "pear");
    cluster.file("in/empty", "");
    assert_eq!(local(&cluster, &["wordcount"], "in"), "fig\t3\npear\t1\n");
    assert_eq!(local(&cluster, &["sort"], "in/empty"), "");
}

#[test]
fn count_sumlong_and_index_give_known_answers() {
    let cluster = Cluster::none();
    cluster.file("log", "x id=7; id=8;\nnothing\nid=10;\nid=7;");
    assert_eq!(local(&cluster, &["count", "--pattern", r"id=(\d+);"], "log"), "10\t1\n7\t2\n");

    cluster.file("sums", format!("a\t2\nbig\t{0}\n\na\t-5\nbig\t{0}\nb\tc\t+1\n", i64::MAX));
    assert_eq!(local(&cluster, &["sumlong"], "sums"), "a\t-3\nb\tc\t1\nbig\t18446744073709551614\n");

    let (two, one) = (cluster.file("books/two", "fig fig\nfig\n"), cluster.file("books/one", "pear fig"));
    let index = local(&cluster, &["index", "--split-size", "4"], "books");
    assert_eq!(index, format!("fig\t{one},{two}\npear\t{one}\n"));
}

#[test]
fn a_bad_job_is_refused_in_one_line() {
    let cluster = Cluster::none();
    cluster.file("in", "x\n");
    let refusals: [(&[&str], &str); 5] = [
        (&["wordcont"], "the built-in jobs are"),
        (&["grep"], "--pattern"),
        (&["grep", "--pattern", "(a"], "unclosed group"),
        (&["grep", "--pattern", "a", "--reducers", "2"], "map-only"),
        (&["sort", "-D", "mapreduce.task.io.sort.mb=lots"], "mapreduce.task.io.sort.mb=lots"),
    ];
    for (job, cause) in refusals {
        let error =
            cluster.fails(&[&["job", "run", "--local", "--input", "in", "--output", "out"], job].concat());
        assert!(error.contains(cause) && error.lines().count() == 1, "{error}");
        assert!(!cluster.dir().join("out").exists());
    }
}

#[test]
fn bad_records_fail_a_job_unless_it_may_skip_them() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let good = "a\t1\n".repeat(100);
    cluster.put("/in", format!("first\n{good}a\tmany\n{good}"));
    let run = |flags: &[&str]| {
        cluster.run(&[&["job", "run", "sumlong", "--input", "/in", "--output", "/out"], flags].concat())
    };

    assert!(run(&[]).failed().contains("the line at byte 0 of /in is not"));
    assert!(run(&["--skip-bad-records", "1"]).failed().contains("more records crash the mapper"));
    run(&["--skip-bad-records", "2"]).ok();
    assert_eq!(cluster.cat("/out/part*"), b"a\t200\n");
    assert_eq!(cluster.cat("/out/_skipped/*"), b"/in:0\tfirst\n/in:406\ta\tmany\n");
}

#[test]
fn every_job_counts_what_it_moved() {
    let place = Cluster::none();
    place.file("in", "pear\nfig\nfig\n");
    let counters = &place.shell("dfs job run sort --local --json --input in --output out").json()["counters"];
    for name in ["Map input records", "Map output records", "Reduce input records", "Reduce output records"] {
        assert_eq!(counters["Map-Reduce Framework"][name], 3, "{name}");
    }
    assert_eq!(counters["File Input Format Counters"]["Bytes Read"], 13);
    assert_eq!(counters["File Output Format Counters"]["Bytes Written"], 13);
}
