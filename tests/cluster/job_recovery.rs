//! Jobs whose tasks, workers and masters fail at awkward moments.
//!
//! Tasks are shell scripts that leave a mark when they start and then wait for the test's word, so each
//! fault strikes at a known point.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};

use proto::job::{JobCode, JobSpec, Output, Program, SubmitJob};
use serde_json::Value;
use tests::{Cluster, wait_for, wait_until};

use crate::masters::block_on;

/// What every script can use. A mark is `<m or r><partition>.<attempt>`, and holds the script's pid.
const PRELUDE: &str = r#"
task=$([ "$mapreduce_task_ismap" = true ] && echo m || echo r)$mapreduce_task_partition
runs() { ls "$DIR/marks" | grep -c "^$task\."; }
await() { until [ -e "$DIR/$1" ]; do sleep 0.05; done; }
earlier=0; until mkdir "$DIR/turn-$task-$earlier" 2>/dev/null; do earlier=$((earlier + 1)); [ -d "$DIR" ] || exit 1; done
echo $$ > "$DIR/marks/$task.$mapreduce_task_attempt_id"
"#;

const IDS: usize = 200;

fn start(flags: &str) -> Cluster {
    let cluster = Cluster::start(&flags.split(' ').collect::<Vec<_>>());
    cluster.put("/in/ids", ids().join("\n"));
    fs::create_dir(cluster.dir().join("marks")).unwrap();
    cluster
}

fn ids() -> Vec<String> {
    (0..IDS).map(|id| format!("{id:03}")).collect()
}

/// Starts an attached Streaming job from `/in` to `/out`.
fn stream(cluster: &Cluster, mapper: &str, reducer: &str, reduces: u32) -> Child {
    let script = |name, body| {
        let text = format!("DIR='{}'{PRELUDE}{body}\n", cluster.dir().display());
        format!("bash {}", cluster.file(name, text))
    };
    let mut command = cluster.command(&["job", "stream", "--json", "-input", "/in", "-output", "/out"]);
    command.args(["-mapper", &script("map.sh", mapper), "-reducer", &script("reduce.sh", reducer)]);
    command.args(["-numReduceTasks", &reduces.to_string(), "-D", "mapreduce.job.maps=1"]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Waits for the job, and checks that its output is each id once and that it has left nothing else.
#[track_caller]
fn succeeds(cluster: &Cluster, job: Child) -> Value {
    let ended = job.wait_with_output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    check_output(cluster);
    serde_json::from_slice(&ended.stdout).unwrap()
}

#[track_caller]
fn check_output(cluster: &Cluster) {
    let output = cluster.ok(&["cat", "/out/part-*"]);
    let mut lines: Vec<_> = output.lines().map(str::trim_end).collect();
    lines.sort_unstable();
    assert_eq!(lines, ids());
    let listing = cluster.ok(&["ls", "-C", "/out"]);
    assert_eq!(
        listing.lines().filter(|path| !path.starts_with("/out/part-")).collect::<Vec<_>>(),
        ["/out/_SUCCESS"]
    );
    assert_eq!(cluster.ok(&["ls", "-C", "/.quern/jobs/*"]), "");
}

fn marks(cluster: &Cluster, task: &str) -> Vec<fs::DirEntry> {
    let all = fs::read_dir(cluster.dir().join("marks")).unwrap().map(Result::unwrap);
    all.filter(|mark| mark.file_name().to_string_lossy().starts_with(&format!("{task}."))).collect()
}

fn await_start(cluster: &Cluster, task: &str) {
    wait_until(&format!("task {task} to start"), || !marks(cluster, task).is_empty());
}

fn await_parts(cluster: &Cluster, parts: usize) {
    let committed =
        || cluster.run(&["ls", "-C", "/.quern/jobs/*/parts"]).stdout.iter().filter(|&&b| b == b'\n').count();
    wait_until("parts to be committed", || committed() >= parts);
}

fn newest_job(cluster: &Cluster) -> String {
    cluster.run(&["job", "list", "--json"]).json()[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_reduce_and_its_backup_give_one_part() {
    let cluster = start("--nodes 3 --slots 2");
    // The first reduce ends together with its backup. The second writes half, stalls, and exits 0 if told to.
    let reducer = r#"
        if [ $task = r0 ]; then until [ $(runs) -gt 1 ]; do sleep 0.02; done; fi
        if [ $task = r1 ] && [ $earlier = 0 ]; then trap 'exit 0' TERM; head -n 20; await never; fi
        cat"#;
    let report = succeeds(&cluster, stream(&cluster, "cat", reducer, 3));
    assert!(report["attempts"]["backup"].as_u64() >= Some(2), "{report}");
}

#[test]
fn a_paused_workers_reduce_changes_nothing_once_the_job_has_ended() {
    let cluster = start("--nodes 3 --slots 1");
    let reducer = r#"
        if [ $task = r0 ] && [ $earlier = 0 ]; then await ended; echo late; else await paused; fi
        cat"#;
    let job = stream(&cluster, "cat", reducer, 2);
    await_start(&cluster, "r0");
    await_start(&cluster, "r1");
    let zombie = wait_for("its pid", || {
        fs::read_to_string(marks(&cluster, "r0")[0].path()).ok()?.trim().parse::<u32>().ok()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let jobs = client::jobs::Jobs::new(&cluster.client());
    let attempts = jobs.attempts(newest_job(&cluster).parse().unwrap(), "r0".parse().ok(), false);
    let worker = cluster.process("mr-worker", &runtime.block_on(attempts).unwrap()[0].node);

    worker.pause();
    cluster.file("paused", "");
    succeeds(&cluster, job);
    cluster.file("ended", "");
    worker.resume();
    wait_until("the late reduce to go", || !fs::exists(format!("/proc/{zombie}/cwd")).unwrap_or(false));
    check_output(&cluster);
}

#[test]
fn an_erratic_map_that_is_lost_between_two_reduces_gives_each_id_once() {
    let cluster = start("--nodes 1 --slots 1");
    let mapper = r#"awk -v run=$earlier 'BEGIN { srand(run + 1) } { print rand() "\t" $0 }'"#;
    let reducer = "if [ $task = r1 ] && [ $earlier = 0 ]; then await never; fi; cut -f2";
    let job = stream(&cluster, mapper, reducer, 2);
    await_start(&cluster, "r1");
    cluster.process("mr-worker", "n1").kill();
    cluster.up();
    let report = succeeds(&cluster, job);
    assert!(marks(&cluster, "r0").len() > 1, "the outdated part ran again");
    assert_eq!(report["attempts"]["failed"], 0);
}

#[test]
fn a_map_whose_output_has_rotted_runs_again() {
    // With one slot, the second reduce fetches only once the first has ended.
    let cluster = start("--nodes 1 --slots 1");
    let job = stream(&cluster, "cat", "cat > $DIR/read; touch $DIR/fetched; await rotted; cat $DIR/read", 2);
    wait_until("the first reduce to have its input", || cluster.dir().join("fetched").exists());
    let worker = cluster.process("mr-worker", "n1").dir;
    let output = cluster.shell(&format!("find '{}' -path '*/outputs/0_0'", worker.display())).ok();
    let file = fs::File::options().write(true).open(output.trim()).unwrap();
    file.write_all_at(b"rot", file.metadata().unwrap().len() - 10).unwrap();
    cluster.file("rotted", "");

    let report = succeeds(&cluster, job);
    assert_eq!((marks(&cluster, "m0").len(), marks(&cluster, "r0").len()), (2, 1));
    assert_eq!(report["attempts"]["failed"], 0);
}

#[test]
fn a_running_job_owns_its_output_and_keeps_its_input() {
    let cluster = start("--nodes 1 --slots 1");
    let job = stream(&cluster, "if [ $earlier = 0 ]; then await changed; exit 1; fi; cat", "cat", 1);
    await_start(&cluster, "m0");
    for output in ["/out", "/out/below"] {
        let refusal = cluster.fails(&["job", "run", "sort", "--input", "/in", "--output", output]);
        assert!(refusal.contains(&format!("is taken by {}", newest_job(&cluster))), "{refusal}");
    }
    cluster.ok(&["rm", "-r", "-skipTrash", "/in"]);
    cluster.put("/in/ids", "something else");
    cluster.file("changed", "");
    succeeds(&cluster, job);
}

#[test]
fn a_job_whose_path_is_taken_meanwhile_fails_and_leaves_it_alone() {
    let cluster = start("--nodes 1");
    let job = stream(&cluster, "await taken; cat", "cat", 1);
    await_start(&cluster, "m0");
    cluster.put("/out/mine", "kept");
    cluster.file("taken", "");
    let ended = job.wait_with_output().unwrap();
    assert!(
        !ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("`/out': File exists")
    );
    assert_eq!(cluster.ok(&["ls", "-C", "/out"]), "/out/mine\n");
    assert!(!cluster.ok(&["ls", "-R", "/.quern/jobs"]).contains("part-"));
}

#[test]
fn a_job_outlives_each_kind_of_master_and_repeats_no_committed_work() {
    let cluster = start("--masters 3 --nodes 1 --slots 4");
    let job = stream(&cluster, "cat", "await go-$task; cat", 4);
    let finish = |reduce: usize| {
        cluster.file(&format!("go-r{reduce}"), "");
        await_parts(&cluster, reduce + 1);
    };
    finish(0);
    cluster.leader("mr-master").kill();
    finish(1);
    let paused = cluster.leader("mr-master");
    cluster.leader("dfs-master").kill();
    finish(2);
    paused.pause();
    cluster.file("go-r3", "");
    succeeds(&cluster, job);
    paused.resume();

    assert_eq!(marks(&cluster, "r0").len(), 1);
    cluster.up();
    assert_eq!(cluster.run(&["job", "status", &newest_job(&cluster), "--json"]).json()["state"], "succeeded");
    check_output(&cluster);
}

/// A job with no input, too large to travel in the batch that stores it.
fn large_spec(reduces: u32) -> JobSpec {
    let (program, shared) = (Program::Builtin("grep".into()), vec![7; 1 << 20].into());
    let code = JobCode { program, settings: Default::default(), reduces, shared, files: Vec::new() };
    let output = Output::Directory { path: "/empty".into(), overwrite: false };
    let (splits, pinned, inputs) = Default::default();
    JobSpec { name: "nothing".into(), code, splits, pinned, inputs, output }
}

#[test]
fn a_job_that_cannot_be_read_back_fails_alone() {
    let cluster = start("--nodes 1");
    cluster.process("mr-worker", "n1").stop();
    let call = SubmitJob { request: 1, spec: large_spec(1) };
    let lost =
        block_on(async { client::jobs::Jobs::new(&cluster.client()).call(&call).await.unwrap() }).to_string();
    cluster.process("mr-master", "m1").kill();
    let chunkserver = cluster.process("chunkserver", "n1");
    chunkserver.stop();
    fs::remove_dir_all(chunkserver.dir).unwrap();

    cluster.up();
    let report = cluster.run(&["job", "status", &lost, "--json"]).json();
    assert_eq!(report["state"], "failed");
    assert!(
        report["failure"]["message"].as_str().unwrap().contains("could not read the job back"),
        "{report}"
    );
    cluster.put("/words", "grist");
    assert_eq!(cluster.ok(&["job", "run", "wordcount", "--input", "/words", "--output", "-"]), "grist\t1\n");
}

#[test]
fn a_takeover_waits_for_the_chunkserver_that_holds_a_job() {
    let cluster = start("--nodes 1 --masters 3");
    cluster.process("mr-worker", "n1").stop();
    let call = SubmitJob { request: 1, spec: large_spec(1) };
    let job = block_on(async { client::jobs::Jobs::new(&cluster.client()).call(&call).await.unwrap() });
    let active = cluster.leader("mr-master");
    cluster.process("chunkserver", "n1").stop();
    active.kill();
    let look = format!("grep -rq --include='*.log' 'waits for a chunkserver' '{}'", cluster.home().display());
    wait_until("a standby to miss the job", || cluster.shell(&look).code == Some(0));

    cluster.up();
    // It gets as far as running its task, which has no program to speak of.
    let report = cluster.run(&["job", "wait", &job.to_string(), "--json"]).json();
    assert_ne!(report["attempts"]["failed"], 0, "{report}");
}

#[test]
fn only_the_latest_jobs_are_remembered_and_those_that_still_keep_their_input() {
    let cluster = start("--nodes 1");
    let run = |mapper: &str, output: &str| {
        let job =
            "job stream --json -D mapreduce.map.maxattempts=1 -input /in -reducer NONE -mapper".split(' ');
        let report = cluster.run(&Vec::from_iter(job.chain([mapper, "-output", output]))).json();
        report["id"].as_str().unwrap().to_owned()
    };
    let (failed, old, new) = (run("false", "/a"), run("cat", "/b"), run("cat", "/c"));
    cluster.configure("m1", "job-history = 1");
    wait_until("the old job to go", || {
        cluster.run(&["job", "status", &old]).stderr.contains("there is no job")
    });
    assert_eq!(
        cluster.ok(&["ls", "-C", "/.quern/jobs"]),
        format!("/.quern/jobs/{failed}\n/.quern/jobs/{new}\n")
    );
    assert_eq!(cluster.run(&["job", "list", "--json"]).json().as_array().unwrap().len(), 2);
    cluster.ok(&["test", "-e", "/b/_SUCCESS"]);
}

#[test]
fn a_repeated_submission_starts_nothing_even_after_the_history_is_lost() {
    let cluster = start("--nodes 1");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = cluster.client();
    let call = SubmitJob { request: 42, spec: large_spec(0) };
    let submit = || {
        let master = cluster.leader("mr-master").address.parse().unwrap();
        runtime.block_on(client.transport().call(&master, &call)).unwrap().to_string()
    };

    let first = submit();
    assert_eq!(submit(), first);
    cluster.ok(&["job", "wait", &first]);
    let master = cluster.leader("mr-master");
    master.kill();
    fs::remove_dir_all(master.dir.join("history-v1")).unwrap();
    cluster.up();
    assert_eq!(submit(), first);
    assert_eq!(cluster.run(&["job", "list", "--json"]).json().as_array().unwrap().len(), 1);
    assert_eq!(cluster.ok(&["ls", "-C", "/empty"]), "/empty/_SUCCESS\n");
}

#[test]
fn a_map_only_rerun_takes_unchanged_parts_from_the_cache() {
    let cluster = start("--nodes 1");
    let grep = || {
        let args =
            "job stream --json --incremental --overwrite -input /in -output /out -mapper cat -reducer NONE";
        let report =
            cluster.run(&args.split(' ').chain(["-D", "mapreduce.job.maps=1"]).collect::<Vec<_>>()).json();
        (report["maps"]["reused"].clone(), cluster.ok(&["cat", "/out/part-*"]))
    };
    let (reused, all) = grep();
    assert_eq!(reused, 0);
    // It is larger and sorts first, so the cached part gets another number.
    let new = "new".repeat(1000);
    cluster.put("/in/a", &new);
    assert_eq!(grep(), (1.into(), format!("{new}\t\n{all}")));
    cluster.ok(&["rm", "-r", "-skipTrash", "/.quern/cache/*"]);
    assert_eq!(grep(), (0.into(), format!("{new}\t\n{all}")));
}
