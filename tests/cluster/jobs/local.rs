//! `--local`.

use rustix::process::{Pid, Signal, kill_process};
use tests::{Cluster, Run};

use super::{pid_in, run_stream, spawn, stream, words};

#[test]
fn a_local_job_needs_no_cluster_and_leaves_only_its_output() {
    let place = Cluster::none();
    place.file("in/a.txt", "fig pear\n");
    place.file("in/b.txt", "fig");
    std::fs::create_dir(place.dir().join("tmp")).unwrap();
    let run = |line: &str| Run::of(place.command(&words(line)).env("TMPDIR", place.dir().join("tmp")), b"");

    run("job run wordcount --local --input in --output out").ok();
    assert!(run("job run sort --local --input in --output out").failed().contains("File exists"));
    assert!(run("job run sort --local --input absent --output other").failed().contains("absent"));
    assert!(run("job run sort --local --detach --input in --output other").failed().contains("--detach"));
    run("job run sumlong --local --input in --output out --overwrite").failed();
    assert_eq!(run("job run sort --local --input out --output -").ok(), "fig\t2\npear\t1\n");
    let left = place.shell("find . -mindepth 1 -not -path './in*' | LC_ALL=C sort").ok();
    assert_eq!(left, "./out\n./out/_SUCCESS\n./out/part-00000\n./tmp\n");
}

#[test]
fn a_local_job_shows_what_its_tasks_print() {
    let place = Cluster::none();
    place.file("in", "a\n");
    let run = run_stream(&place, "chatty.sh", "echo a remark >&2; cat", "--local -input in -output out");
    assert!(run.stderr.contains("<==\na remark\n"), "{}", run.stderr);
    run.ok();
}

#[test]
fn the_working_directorys_name_is_never_a_glob() {
    let place = Cluster::none();
    place.file("d1/a.txt", "wrong\n");
    place.file("d1/b.txt", "wrong\n");
    for directory in ["d[1]", "{d1", "d*", r"d\1"] {
        place.file(&format!("{directory}/a.txt"), "right\n");
        let sort = |input| {
            let mut command =
                place.command(&["job", "run", "sort", "--local", "--output", "-", "--input", input]);
            Run::of(command.current_dir(place.dir().join(directory)), b"")
        };
        for input in ["a.txt", "*.txt", ".", "./{a,b}.txt"] {
            assert_eq!(sort(input).ok(), "right\n", "{input} in {directory}");
        }
        assert!(sort("b.txt").failed().contains("No such file"));
    }
}

#[test]
fn a_pipe_is_refused_and_not_taken_for_an_empty_file() {
    let place = Cluster::none();
    place.shell("mkfifo pipe; touch empty").ok();
    let sort = |input| place.shell(&format!("echo a | dfs job run sort --local --output - --input {input}"));
    for input in ["pipe", "/dev/stdin", "/proc/version"] {
        assert!(sort(input).failed().contains("not a regular file"), "{input}");
    }
    assert_eq!(sort("empty /dev/null").ok(), "");
}

#[test]
fn overwriting_never_takes_the_input_with_it() {
    let place = Cluster::none();
    place.file("data/raw/a", "a\n");
    let sort = |paths: &str| place.run(&words(&format!("job run sort --local --overwrite {paths}")));
    place.file("data/partners/a", "a\n");
    place.shell("ln -s data/raw link").ok();
    for paths in [
        "--input data/raw --output data",
        "--input data/*/a --output .",
        "--input data/partners --output data",
        "--input d*/raw --output data",
        "--input link --output data",
    ] {
        assert!(sort(paths).failed().contains("would delete the input"));
    }
    for input in ["data/raw", "data/r", "data/r/part-*"] {
        sort(&format!("--input {input} --output data/r")).ok();
    }
    assert_eq!(place.shell("cat data/raw/a data/r/part-*").ok(), "a\na\n");
}

#[test]
fn a_closed_terminal_leaves_nothing_behind() {
    let place = Cluster::none();
    place.file("here/in", "a\n");
    let script = "echo $$ > $TEST/pid; exec sleep 600";
    let mut command = stream(&place, "map.sh", script, "--local -input here/in -output here/out");
    let mut job = spawn(command.env("TMPDIR", place.dir().join("here")));
    pid_in(&place, "pid");
    let is_under_nohup = place.shell("kill -HUP $$").code == Some(0);
    kill_process(Pid::from_child(&job), if is_under_nohup { Signal::TERM } else { Signal::HUP }).unwrap();
    assert!(matches!(job.wait().unwrap().code(), Some(129 | 143)));
    assert_eq!(place.shell("ls -A here").ok(), "in\n");
}
