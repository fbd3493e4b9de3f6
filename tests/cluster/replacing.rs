//! What commands and jobs replace can be had back, and keeps its protections.

use tests::Cluster;

use crate::space::Team;

const COUNT: &str = "job run wordcount --reducers 1 --overwrite";

#[test]
fn overwrite_takes_only_an_output_an_empty_directory_or_the_input() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    let files = "mkdir -p warehouse/sales empty own; echo a | tee in warehouse/sales/1 own/1 >notes";
    cluster.shell(&format!("{files}; dfs put in notes warehouse empty own .")).ok();
    for (run, cat) in [(format!("dfs {COUNT}"), "dfs cat"), (format!("dfs {COUNT} --local"), "cat")] {
        for target in ["warehouse/", "notes"] {
            let error = cluster.shell(&format!("{run} --input in --output {target}")).failed();
            assert!(error.contains("--overwrite replaces only a job's output"), "{error}");
        }
        assert_eq!(cluster.shell(&format!("{cat} warehouse/sales/1 notes")).ok(), "a\na\n");
        let unmarked = "-D mapreduce.fileoutputcommitter.marksuccessfuljobs=false";
        for (input, output) in [("in", "empty"), ("own", "own"), ("in", "own"), ("in", "empty")] {
            cluster.shell(&format!("{run} {unmarked} --input {input} --output {output}")).ok();
            assert_eq!(cluster.shell(&format!("{cat} {output}/part-00000")).ok(), "a\t1\n");
        }
    }
}

#[test]
fn a_table_that_appears_while_the_job_runs_is_not_replaced() {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    let mapper = "sh -c 'dfs cp /in /table/rows'";
    cluster.ok(&["mkdir", "/table"]);
    let job = ["job", "stream", "--overwrite", "-input", "/in", "-output", "/table", "-mapper", mapper];
    assert!(
        cluster
            .fails(&[&job[..], &["-D", "mapreduce.job.maps=1"]].concat())
            .contains("no job made /table/rows")
    );
    assert_eq!(cluster.cat("/table/rows"), b"a\n");
}

#[test]
fn the_old_output_or_file_is_in_the_trash_and_the_new_has_its_protections() {
    let team = Team::start();
    team.run(&format!("echo old | ann put - in; ann {COUNT} --input in --output /tmp/out")).ok();
    team.run("dfs chown -R ann:team /tmp/out; dfs chmod -R o= /tmp/out; dfs admin quota /tmp/out --names 9")
        .ok();
    team.run(&format!(
        "ann chmod 600 in; echo new | ann put -f - in; ann {COUNT} --input in --output /tmp/out"
    ))
    .ok();
    let access = team.run("dfs stat '%a %u %g' /user/ann/in /tmp/out /tmp/out/part-00000").ok();
    assert_eq!(access, "600 ann supergroup\n750 ann team\n640 ann team\n");
    assert!(team.run("dfs count -q /tmp/out").ok().trim_start().starts_with("9 "));

    assert_eq!(team.run("ann cat in /tmp/out/part-00000").ok(), "new\nnew\t1\n");
    assert_eq!(
        team.run("ann trash restore -f in /tmp/out; ann cat in /tmp/out/part-00000").ok(),
        "old\nold\t1\n"
    );
}

#[test]
fn a_local_output_keeps_its_protections() {
    let cluster = Cluster::none();
    let job = format!("dfs {COUNT} --local --input in --output out");
    let script =
        format!("umask 022; echo a >in; {job}; chmod -R o= out; {job}; stat -c %a out out/part-00000");
    assert_eq!(cluster.shell(&script).ok(), "750\n640\n");
}

#[test]
fn a_job_that_could_not_commit_is_refused_at_once_and_blocks_nobody() {
    let team = Team::start();
    team.run(&format!("echo a | dfs put - /in; ann {COUNT} --input /in --output /tmp/ann")).ok();
    team.run("bob snapshot /tmp/ann kept; bob snapshot /in kept-file").ok();
    for (script, cause) in [
        (format!("bob {COUNT} --detach --input /in --output /tmp/ann"), "Permission denied"),
        (format!("bob {COUNT} --detach --input /in --output kept"), "read-only snapshot"),
        (format!("bob {COUNT} --detach --input /in --output kept/below"), "read-only snapshot"),
        ("echo b | bob put -f - kept-file".to_owned(), "read-only snapshot"),
    ] {
        let error = team.run(&script).failed();
        assert!(error.contains(cause), "{script}: {error}");
    }
    team.run(&format!("ann {COUNT} --input /in --output /tmp/ann/below")).ok();
}
