//! A job's settings reach its submitter and administrators, and nobody else.

use proto::job::Provenance;
use proto::master::GetManyAttributes;
use tests::{Cluster, Run};

use super::words;

/// No name here says that its value is a secret.
const OPTIONS: &str = "job stream -verbose -input /in -cmdenv A=hunter2 -D db.pwd=hunter2 -D url=x?${db.pwd} \
                       -D other=${env.OTHER} -D mapreduce.map.maxattempts=1";

struct Users {
    cluster: Cluster,
    ann: String,
    bob: String,
}

impl Users {
    fn start() -> Self {
        let cluster = Cluster::start(&["--nodes", "1"]);
        cluster.put("/in", "a\n");
        let [ann, bob] = ["ann", "bob"].map(|name| cluster.ok(&["admin", "user", "add", name]));
        Self { cluster, ann, bob }
    }

    fn run(&self, token: &str, args: &[&str]) -> Run {
        Run::of(self.cluster.command(args).env("DFS_TOKEN", token).env("OTHER", "hunter2"), b"")
    }

    #[track_caller]
    fn assert_bob_learns_nothing(&self, command: &str) {
        let run = self.run(&self.bob, &words(command));
        let said = String::from_utf8_lossy(&run.stdout) + run.stderr.as_str();
        assert!(!said.contains("hunter2"), "{command}: {said}");
    }
}

#[test]
fn provenance_shows_values_only_to_the_submitter_and_administrators() {
    let users = Users::start();
    let job = [words(OPTIONS), vec!["-output", "/tmp/out", "-mapper", "sed /hunter2/d"]].concat();
    let run = users.run(&users.ann, &job);
    assert!(run.stderr.contains("db.pwd=(hidden)") && run.stderr.contains("maxattempts=1"), "{}", run.stderr);
    assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
    run.ok();

    users.run(&users.bob, &words("snapshot /tmp/out /tmp/snapshot")).ok();
    users.run(&users.bob, &words("cp -p /tmp/out /tmp/copy")).ok();
    users.assert_bob_learns_nothing("why /tmp/copy");
    let paths = ["/tmp/out", "/tmp/snapshot"];
    for path in paths {
        let url = |token| users.run(token, &["why", path, "--json"]).json()["settings"]["url"].take();
        let admin = users.cluster.profile().token;
        assert_eq!(
            [&*users.ann, admin.reveal(), &users.bob].map(url),
            ["x?hunter2", "x?hunter2", "(hidden)"]
        );
        users.assert_bob_learns_nothing(&format!("why {path}"));
    }

    let bob = users.cluster.client().with_token(&proto::auth::Token::new(&users.bob)).unwrap();
    let request = GetManyAttributes(paths.map(|path| path.parse().unwrap()).into());
    let all = tokio::runtime::Runtime::new().unwrap().block_on(bob.master().call(&request)).unwrap();
    for attributes in all {
        let record = String::from_utf8_lossy(&attributes.unwrap()[Provenance::ATTRIBUTE]).into_owned();
        assert!(record.contains("db.pwd") && !record.contains("hunter2"), "{record}");
    }
}

#[test]
fn a_failed_jobs_settings_reach_no_other_user_and_no_log() {
    let users = Users::start();
    let job = [words(OPTIONS), vec!["-output", "/tmp/out", "-mapper", "false hunter2", "--json"]].concat();
    let report = users.run(&users.ann, &job).json();
    assert!(report["failure"]["message"].as_str().unwrap().contains("hunter2"), "{report}");
    let id = report["id"].as_str().unwrap();

    for command in ["status", "status --json", "wait", "explain", "logs", "replay --trust", "kill"] {
        users.assert_bob_learns_nothing(&format!("job {command} {id}"));
    }
    users.assert_bob_learns_nothing("job list --json");
    for command in ["cat ID/spec", "ls ID", "ls ID/work", "snapshot ID mine", "snapshot ID/spec mine"] {
        let command = command.replace("ID", &format!("/.quern/jobs/{id}"));
        assert!(users.run(&users.bob, &words(&command)).failed().contains("Permission denied"), "{command}");
    }
    users.cluster.ok(&["down"]);
    let logs = "cat .home/local/*/logs/* .home/local/m1/dfs-master/audit/*";
    let logs = users.cluster.shell(logs).ok();
    assert!(logs.contains("job ended") && !logs.contains("hunter2") && !logs.contains("qn1_"), "{logs}");
}

#[test]
fn a_task_runs_dfs_and_hadoop_as_its_submitter() {
    let users = Users::start();
    users.cluster.shell("dfs hadoop-home hadoop; echo x | dfs put - /private; dfs chmod 600 /private").ok();
    users.run(&users.ann, &words("cp /in mine")).ok();
    // The administrator's `hadoop` knows where the administrator's login is.
    let script =
        "for fs in dfs 'hadoop fs' 'hdfs dfs' \"$HADOOP_HOME/bin/hadoop fs\" \"$TEST/hadoop/bin/hadoop fs\"
                  do $fs -cat mine /private 2>&1; done; true";
    let mut job = super::stream(&users.cluster, "map.sh", script, "-input /in -output - -numReduceTasks 0");
    let printed = Run::of(job.env("DFS_TOKEN", &users.ann), b"").ok();
    let count = |text| printed.lines().filter(|line| line.contains(text)).count();
    assert_eq!((printed.matches("a\t\n").count(), count("Permission denied")), (5, 5), "{printed}");
}
