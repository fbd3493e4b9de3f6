//! Quotas, a full cluster and a full master, as users meet them. Each cluster has one node, so a byte counts once.

use std::time::Duration;

use proto::auth::Token;
use tests::{Cluster, Run, wait_for, wait_until};

const MIB: u64 = 1 << 20;

/// Bob's home has room for 5 MiB. Scripts act as a user through the functions `ann` and `bob`.
pub struct Team {
    pub cluster: Cluster,
    prelude: String,
}

impl Team {
    pub fn start() -> Self {
        let cluster = Cluster::start(&["--nodes", "1", "--chunk-size", "1M"]);
        let function = |name| {
            let token = cluster.ok(&["admin", "user", "add", name]);
            format!("{name}() {{ DFS_TOKEN={} dfs \"$@\"; }}\n", token.trim())
        };
        let prelude = function("ann") + &function("bob") + "zeros() { head -c $1 /dev/zero; }\n";
        cluster.ok(&["admin", "quota", "/user/bob", "--space", "5M"]);
        Self { cluster, prelude }
    }

    pub fn run(&self, script: &str) -> Run {
        self.cluster.shell(&format!("{}{script}", self.prelude))
    }

    /// What Bob's quota counts.
    fn used(&self) -> u64 {
        let summary = &self.cluster.run(&["count", "--json", "/user/bob"]).json()[0];
        ["bytes_with_replicas", "charged"].iter().map(|field| summary[field].as_u64().unwrap()).sum()
    }

    #[track_caller]
    fn assert_over_quota(&self, script: &str) -> String {
        let error = self.run(script).failed();
        assert!(error.contains("`/user/bob': Quota exceeded: the limit is 5242880 bytes"), "{error}");
        error
    }
}

#[test]
fn a_write_is_refused_before_it_passes_the_quota() {
    let team = Team::start();
    let error = team.assert_over_quota("zeros 6M >big; bob put big big");
    assert!(error.contains("0 are in use, and this needs 6291456 more"), "{error}");
    // These have no end, so only a refusal can stop them.
    team.assert_over_quota("bob put - endless </dev/zero");
    team.assert_over_quota("bob append - log </dev/zero");
    team.run("bob rm -skipTrash log").ok();
    team.assert_over_quota("bob append --records - records < <(yes)");
    team.run("bob rm -skipTrash records").ok();
    wait_until("the refused bytes to be refunded", || team.used() == 0);

    // A quota can be filled to the byte, by any number of files.
    team.run("mkdir many; zeros 5M | split -b 20K - many/; bob put many many").ok();
    assert_eq!(team.used(), 5 * MIB);
}

#[test]
fn an_unfinished_put_counts() {
    let team = Team::start();
    let mut open = team.cluster.command(&["put", "-", "/user/bob/open"]);
    let mut open = open.stdin(std::process::Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(open.stdin.as_mut().unwrap(), &[0; 4 * MIB as usize]).unwrap();
    wait_until("the bytes to be charged", || team.used() >= 3 * MIB);
    assert!(team.assert_over_quota("zeros 3M >f; bob put f f").contains("being written"));
    drop(open.stdin.take());
    assert!(open.wait().unwrap().success());
    assert_eq!(team.used(), 4 * MIB);
}

#[test]
fn a_writer_that_is_short_of_room_gives_up_only_its_own_trash() {
    let team = Team::start();
    team.cluster.configure("n1", r#"capacity = "16M""#);
    team.run("zeros 2M | ann put - precious; ann rm precious; zeros 4M >4m").ok();
    team.run("for i in 1 2 3 4 5; do bob put 4m x; bob rm x; done; yes | head -c 4M >lines || true").ok();
    team.run("bob append --records lines records; bob rm records").ok();

    // With no quota, it is the cluster that runs out.
    assert!(team.run("bob put - /tmp/endless </dev/zero").failed().contains("the cluster is full"));
    assert_eq!(team.run("bob trash list").ok(), "");
    assert!(team.run("bob trash empty --all").failed().contains("permission denied"));
    team.run("ann trash restore precious; ann rm precious; dfs trash empty --user ann").ok();
    assert_eq!(team.run("ann trash list").ok(), "");
}

#[test]
fn a_job_meets_the_quota_while_it_writes() {
    let team = Team::start();
    let job = "bob job stream -D mapreduce.map.maxattempts=1 -D mapreduce.job.maps=1 -input in -reducer NONE";
    team.run("echo a | bob put - in").ok();
    team.assert_over_quota(&format!("{job} -output out -mapper yes"));
    team.assert_over_quota(&format!("{job} -output - -mapper yes"));
    wait_until("the staged bytes to be refunded", || team.used() == 2);

    team.run("dfs admin quota /user/bob --names 4").ok();
    let error = team.run("bob job run wordcount --input in --output out --reducers 3 --detach").failed();
    assert!(error.contains("the limit is 4 files and directories; 2 are in use"), "{error}");
    assert!(team.run("dfs count -q /user/bob").ok().split_whitespace().take(3).eq(["4", "2", "5242880"]));
    assert!(team.run("dfs admin quota /user/bob").failed().contains("--space"));
    team.run("dfs admin quota /user/bob --space none").ok();
    assert!(team.run("dfs count -q /user/bob").ok().split_whitespace().take(3).eq(["4", "2", "none"]));
}

#[test]
fn a_session_that_a_task_leaves_open_ends_with_its_job() {
    let team = Team::start();
    team.run("echo a | bob put - in").ok();
    let mapper =
        team.cluster.file("mapper", "echo $DFS_TOKEN >$0.token; while [ ! -e $0.done ]; do sleep 0.1; done");
    let job = format!(
        "bob job stream --detach -input in -output out -D mapreduce.job.maps=1 -mapper 'sh {mapper}'"
    );
    team.run(&job).ok();
    let token = wait_for("the task's token", || {
        std::fs::read_to_string(format!("{mapper}.token")).ok().filter(|token| token.ends_with('\n'))
    });

    // The runtime is never driven again, so the client neither closes this session nor frees its chunk.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = team.cluster.client().with_token(&Token::new(&token)).unwrap();
    let mut writer = client.with_session_ttl(Duration::from_secs(3600)).writer(None);
    runtime.block_on(async { writer.write_slice(&[0; 1000]).await.and(writer.flush().await) }).unwrap();
    assert_eq!(team.used(), 1002);
    team.cluster.file("mapper.done", "");
    wait_until("the room to be given back", || team.used() == 2);
}

#[test]
fn what_only_a_failed_job_or_a_cache_keeps_counts_and_makes_way() {
    let team = Team::start();
    team.run("yes | head -c 2M >2m || true; bob put 2m in").ok();
    let job = "bob job stream -D mapreduce.map.maxattempts=1 -input in -output out -reducer NONE";
    team.run(&format!("{job} -mapper false")).failed();
    team.run("bob job run grep --pattern y --input in --output out --incremental").ok();
    assert_eq!(team.used(), 4 * MIB);
    team.run("bob rm -r -skipTrash in out").ok();
    wait_until("the pins to be charged", || team.used() == 4 * MIB);
    team.run("zeros 5M >5m; bob put 5m f").ok();
    assert_eq!(team.used(), 5 * MIB);
}

#[test]
fn a_master_refuses_to_outgrow_its_memory_and_says_so() {
    let team = Team::start();
    team.cluster.configure("m1", r#"metadata-memory = "1M""#);
    let doubling = "ann mkdir d; for i in $(seq 30); do ann cp d next; ann mv next d/$i; done";
    assert!(team.run(doubling).failed().contains("the masters' memory is full"));
    team.run("ann rm -r -skipTrash d").ok();
    wait_until("the memory to be free", || team.run("ann mkdir -p a/b; ann cp a c").code == Some(0));
}
