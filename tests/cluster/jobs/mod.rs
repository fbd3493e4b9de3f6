//! The `dfs job` commands, and what workers do with a job's processes and files.

mod clock;
mod commands;
mod health;
mod incremental;
mod isolation;
mod local;
mod processes;
mod replay;
mod scripts;
mod secrets;
mod side_files;

use std::path::Path;
use std::process::{Child, Stdio};

use tests::{Cluster, wait_for, wait_until};

/// The words of a command line that needs no quoting.
fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// A Streaming job that runs `script` as its mapper, with no retries. The script finds the test's folder in `$TEST`.
fn stream(cluster: &Cluster, name: &str, script: &str, options: &str) -> std::process::Command {
    let script = cluster.file(name, format!("#!/bin/sh\n{script}\n"));
    let mut command =
        cluster.command(&words("job stream -D mapreduce.map.maxattempts=1 -D mapreduce.job.maps=1"));
    command.args([
        "-file",
        &script,
        "-mapper",
        name,
        "-cmdenv",
        &format!("TEST={}", cluster.dir().display()),
    ]);
    command.args(words(options));
    command
}

fn run_stream(cluster: &Cluster, name: &str, script: &str, options: &str) -> tests::Run {
    tests::Run::of(&mut stream(cluster, name, script, options), b"")
}

fn spawn(command: &mut std::process::Command) -> Child {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Waits for a task to write a process id, and a line end, to a file in the test's folder.
fn pid_in(cluster: &Cluster, file: &str) -> i32 {
    wait_for("a task to start", || {
        std::fs::read_to_string(cluster.dir().join(file)).ok()?.strip_suffix('\n')?.parse().ok()
    })
}

fn is_alive(pid: i32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

fn wait_until_gone(pid: i32) {
    wait_until("a task's process to die", || !is_alive(pid));
}

/// Waits until no worker has a directory for any job.
fn wait_until_workers_are_clean(cluster: &Cluster) {
    let list = |dir: &Path| std::fs::read_dir(dir).into_iter().flatten().flatten();
    for worker in cluster.processes().iter().filter(|process| process.role == "mr-worker") {
        wait_until("a worker to clean up", || {
            let mut entries = list(&worker.dir.join("tasks")).flat_map(|user| list(&user.path()));
            !entries.any(|entry| entry.file_name().to_string_lossy().starts_with("job_"))
        });
    }
}
