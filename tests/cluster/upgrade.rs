//! Clusters that released versions left on disk, opened by this one. `tests/released/record` made them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tests::{Cluster, Run, wait_until};

/// Each recording does everything twice: once before the masters' snapshot, and once in the log after it.
const STAGES: [&str; 2] = ["snapshot", "log"];

/// A cluster of one release, unpacked.
struct Upgraded {
    cluster: Cluster,
    version: String,
}

/// A command, and the JSON that the release printed for it.
#[derive(Deserialize)]
struct Query {
    user: String,
    args: Vec<String>,
    answer: Value,
}

fn releases() -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released").read_dir().unwrap();
    let releases: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases
}

/// Whether `now` says all that `then` did. Objects may have gained fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        (Value::Number(now), Value::Number(then)) => now.as_f64() == then.as_f64(),
        _ => now == then,
    }
}

impl Upgraded {
    fn start(release: &Path, name: &str) -> Self {
        let this = Self::unpack(release, name);
        this.cluster.up();
        this
    }

    fn unpack(release: &Path, name: &str) -> Self {
        let cluster = Cluster::none();
        let archive = File::open(release.join(format!("{name}.tar.zst"))).unwrap();
        tar::Archive::new(zstd::Decoder::new(archive).unwrap()).unpack(cluster.dir()).unwrap();
        // `up` finds free ports for nodes that have none. Under root, tasks run as other users.
        cluster.shell("sed -i '/^port = /d' .home/local/*/quern.toml; chmod o+x .").ok();
        let this = Self { cluster, version: release.file_name().unwrap().to_str().unwrap().to_owned() };
        assert_eq!(this.cluster.profile().token.reveal(), this.read("tokens/founder"));
        this
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.cluster.dir().join(file)).unwrap().trim().to_owned()
    }

    /// Runs a command line that needs no quoting, with the token that the release gave `user`.
    fn run_as(&self, user: &str, line: &str) -> Run {
        let mut command = self.cluster.command(&line.split(' ').collect::<Vec<_>>());
        Run::of(command.env("DFS_TOKEN", self.read(&format!("tokens/{user}"))), b"")
    }

    fn run(&self, line: &str) -> Run {
        self.run_as("founder", line)
    }

    fn check_answers(&self, is_asked: impl Fn(&Query) -> bool) {
        let recorded = self.read("answers.jsonl");
        let queries = recorded.lines().map(|line| serde_json::from_str(line).unwrap());
        for Query { user, args, answer } in queries.filter(is_asked) {
            let mut now = self.run_as(&user, &format!("{} --json", args.join(" "))).json();
            if args == ["admin", "user", "list"] {
                // 0.1.0 did not list the founder, whose token came from the keys.
                let founder = self.run("whoami --json").json();
                now.as_array_mut().unwrap().retain(|listed| listed["name"] != founder["name"]);
            }
            assert!(includes(&now, &answer), "{} {args:?}\nthen: {answer}\n now: {now}", self.version);
        }
    }

    /// Changes nothing, so it can be repeated.
    fn check_contents(&self) {
        self.check_answers(|_| true);
        self.cluster.shell("rm -rf now; mkdir now; dfs get /snapshot /log now; diff -r files now").ok();
    }

    fn check_tokens(&self, stage: &str) {
        self.run_as(&format!("ann-{stage}"), "ls").ok();
        self.run_as(&format!("ann-{stage}"), "admin user list").failed();
        self.run_as(&format!("bob-{stage}"), "admin user list").ok();
        for user in [format!("joe-{stage}-first"), format!("joe-{stage}"), format!("kim-{stage}")] {
            self.run_as(&user, "ls").ok();
        }
        for user in [format!("eve-{stage}"), format!("kim-{stage}-first")] {
            let refusal = self.run_as(&user, "ls /").failed();
            assert!(refusal.contains("revoked"), "{user}: {refusal}");
        }
    }

    fn check_protections(&self, stage: &str) {
        let (ann, for_staff) = (format!("ann-{stage}"), format!("cat /{stage}/files/for-staff"));
        self.run_as(&ann, &for_staff).ok();
        self.run_as(&format!("kim-{stage}"), &for_staff).failed();
        // This token names the group, which the release later took from its user.
        self.run_as(&format!("joe-{stage}-first"), &for_staff).failed();

        let why = format!("why /{stage}/jobs/binary --json");
        let mapper = |user| self.run_as(user, &why).json()["settings"]["stream.map.streamprocessor"].take();
        assert_eq!(["founder", &ann].map(mapper), ["cat", "(hidden)"]);

        self.run(&format!("append tokens/founder /{stage}/frozen/small")).failed();
        let refusal = self.run_as(&ann, &format!("cp /{stage}/files/large /{stage}/rules/quota")).failed();
        assert!(refusal.to_lowercase().contains("quota"), "{refusal}");

        self.run_as(&ann, "trash restore removed").ok();
        assert_eq!(self.run_as(&ann, "cat removed/file").ok().trim(), self.read(&format!("removed-{stage}")));
    }

    /// Appends go on in the replicas that the release wrote, and leave the snapshot that shares them alone.
    fn check_appends(&self, stage: &str) {
        let script = format!(
            "for name in small large appended truncated; do
                 echo more | dfs append - /{stage}/files/$name
                 dfs cat /{stage}/files/$name | cmp - <(cat files/{stage}/files/$name; echo more)
                 dfs cat /{stage}/frozen/$name | cmp - files/{stage}/files/$name
             done"
        );
        self.cluster.shell(&script).ok();
    }

    fn check_running_job(&self, stage: &str) {
        let job = self.read(&format!("running-{stage}"));
        self.run(&format!("job wait {job}")).ok();
        assert_eq!(self.run(&format!("cat /unfinished/{stage}/output/part-*")).ok(), "quick\t\nslow\t\n");
    }

    fn check_job_output(&self, stage: &str) {
        for format in ["binary", "sequence-file"] {
            let inputs = format!("-input /{stage}/jobs/{format} -input /{stage}/jobs/{format}-compressed");
            let job = format!("job stream {inputs} -inputformat {format} -mapper cat -output -");
            let output = self.run(&format!("{job} -numReduceTasks 0")).ok();
            assert_eq!(output, "apple\t1\npear\t2\napple\t3\n".repeat(2), "{format}");
        }
    }

    fn check_incremental(&self, stage: &str) {
        for (job, output) in [("wordcount --reducers 1", "counts"), ("grep --pattern apple", "matches")] {
            let paths = format!("--input /{stage}/jobs/input --output /{stage}/again/{output}");
            let report = self.run(&format!("job run {job} {paths} --incremental --json")).json();
            // A map's output is reused only by the version that made it.
            let reused = u64::from(self.version == env!("CARGO_PKG_VERSION"));
            assert_eq!(report["maps"]["reused"], reused, "{report}");
            let parts = |dir| self.run(&format!("cat /{stage}/{dir}/{output}/part-*")).ok();
            assert_eq!(parts("again"), parts("jobs"));
        }
    }

    /// The release's clients are gone, so their sessions expire and their leases end.
    fn check_sessions_end(&self, stage: &str) {
        let dir = format!("/unfinished/{stage}");
        let append = || self.cluster.feed(&["append", "-", &format!("{dir}/append")], "more\n");
        wait_until("a lease to end", || append().code == Some(0));
        assert_eq!(self.run(&format!("stat %b {dir}/append")).ok(), "1029\n");
        self.run(&format!("test -e {dir}/put")).failed();
    }
}

#[test]
fn a_cluster_with_one_master_keeps_everything() {
    for release in releases() {
        let upgraded = Upgraded::start(&release, "one-master");
        upgraded.check_contents();
        // Whatever was converted at the first start is read back at the second.
        upgraded.cluster.ok(&["down"]);
        upgraded.cluster.up();
        upgraded.check_contents();
        for stage in STAGES {
            upgraded.check_tokens(stage);
            upgraded.check_protections(stage);
            upgraded.check_appends(stage);
            upgraded.check_running_job(stage);
            upgraded.check_job_output(stage);
            upgraded.check_incremental(stage);
            upgraded.check_sessions_end(stage);
        }
        upgraded.run("fsck --verify").ok();
    }
}

/// m1 replays entries that are in m2's snapshot, and m3 is behind both.
#[test]
fn three_masters_agree_from_different_snapshots() {
    for release in releases() {
        // Only a leader answers, so each master in turn is left as the only one.
        for others in [["m2", "m3"], ["m1", "m3"], ["m1", "m2"]] {
            let upgraded = Upgraded::start(&release, "three-masters");
            for node in others {
                let master = upgraded.cluster.process("dfs-master", node);
                let remove = format!("admin remove-master {node}");
                wait_until("a master to be removed", || upgraded.run(&remove).code == Some(0));
                master.stop();
            }
            upgraded.check_contents();
        }
    }
}

#[test]
fn a_cluster_with_tls_keeps_its_keys_and_tokens() {
    for release in releases() {
        let upgraded = Upgraded::start(&release, "tls");
        upgraded.check_answers(|_| true);
        upgraded.check_tokens("log");
        assert_eq!(upgraded.run_as("ann-log", "cat greeting").ok(), "hello\n");
    }
}

#[test]
fn a_backup_can_be_restored() {
    for release in releases() {
        let upgraded = Upgraded::unpack(&release, "one-master");
        let restore = "rm -r .home/local/m1/dfs-master; dfs admin restore backup --dir .home/local/m1";
        upgraded.cluster.shell(restore).ok();
        upgraded.cluster.up();
        upgraded.check_contents();
    }
}
