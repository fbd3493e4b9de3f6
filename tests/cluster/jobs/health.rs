//! When jobs cannot run, `dfs status` says why, and a job says what it waits for.

use std::fs;
use std::net::TcpListener;
use std::process::Child;

use tests::{Cluster, wait_until};

use super::words;

fn one_node() -> Cluster {
    let cluster = Cluster::start(&["--nodes", "1"]);
    cluster.put("/in", "a\n");
    cluster
}

fn submit(cluster: &Cluster) -> String {
    cluster.ok(&words("job run wordcount --input /in --output /out --detach")).trim().to_owned()
}

#[track_caller]
fn wait_for_status(cluster: &Cluster, text: &str) {
    wait_until(text, || cluster.ok(&["status"]).contains(text));
}

/// A server that `dfs up` did not start. It is killed when it is dropped.
struct Server(Child);

impl Server {
    fn start(cluster: &Cluster, program: &str, options: &str) -> Self {
        let mut command = cluster.program(program);
        Self(super::spawn(command.arg("serve").args(words(options))))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_worker_that_cannot_start_a_process_is_named_until_it_can() {
    let cluster = one_node();
    cluster.process("mr-worker", "n1").stop();
    // A worker starts tasks from its own binary, so this one gets a copy.
    cluster.shell("cp $(command -v dfs) worker").ok();
    let copy = cluster.dir().join("worker");
    let _worker = Server::start(&cluster, copy.to_str().unwrap(), "--roles mr-worker --dir .home/local/n1");
    cluster.shell("chmod a-x worker").ok();

    let job = submit(&cluster);
    wait_for_status(&cluster, "The mr-worker on n1 cannot run tasks: starting a task process");
    cluster.shell("chmod a+x worker").ok();
    cluster.ok(&["job", "wait", &job]);
    wait_for_status(&cluster, "All is well");
}

#[test]
fn an_mr_master_that_cannot_reach_the_file_system_is_named() {
    let cluster = one_node();
    let master = cluster.leader("mr-master");
    master.stop();
    // The same node, except that the only dfs-master in its settings never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.shell("mkdir cut; cp .home/local/m1/keys cut").ok();
    cluster.shell("grep -E '^(node|advertise|port) ' .home/local/m1/quern.toml > cut/quern.toml").ok();
    let options = format!("--roles mr-master --dir cut --masters {}", silent.local_addr().unwrap());
    let _master = Server::start(&cluster, "dfs", &options);

    let named = format!("No mr-master is active, so jobs wait: the one at {}", master.address);
    wait_until(&named, || {
        cluster.ok(&["status"]).lines().any(|line| line.contains(&named) && line.contains("the file system"))
    });
}

#[test]
fn a_worker_that_cannot_use_its_disk_is_named_until_it_can() {
    let cluster = one_node();
    let tasks = cluster.process("mr-worker", "n1").dir.join("tasks");
    let away = tasks.with_extension("away");
    fs::rename(&tasks, &away).unwrap();
    // The worker's next check may make the directory again.
    wait_until("a file in its place", || {
        _ = fs::remove_dir_all(&tasks);
        fs::write(&tasks, "").is_ok()
    });
    wait_for_status(&cluster, "The mr-worker on n1 cannot run tasks");
    assert!(cluster.ok(&["status"]).contains("Not a directory"));
    cluster.shell("grep -q 'cannot run tasks' $DFS_HOME/local/n1/logs/mr-worker*").ok();

    let job = submit(&cluster);
    assert!(cluster.ok(&["job", "status", &job]).contains("none can run its tasks"));
    cluster.process("mr-master", "m1").kill();
    cluster.up();
    wait_for_status(&cluster, &format!("{job} is waiting for a worker"));

    fs::remove_file(&tasks).unwrap();
    cluster.ok(&["job", "wait", &job]);
    wait_for_status(&cluster, "All is well");
}

#[test]
fn a_worker_with_another_clusters_keys_is_named() {
    let (cluster, other) = (one_node(), one_node());
    cluster.process("mr-worker", "n1").stop();
    cluster.process("mr-master", "m1").stop();
    wait_for_status(&cluster, "No mr-master is active");

    let keys = |cluster: &Cluster| cluster.home().join("local/n1/keys");
    fs::copy(keys(&other), keys(&cluster)).unwrap();
    let _master = Server::start(&cluster, "dfs", "--roles mr-master --dir .home/local/m1");
    let _worker = Server::start(&cluster, "dfs", "--roles mr-worker --dir .home/local/n1");
    wait_for_status(&cluster, "has not accepted the mr-worker on n1");
    assert!(cluster.ok(&["status"]).contains("No mr-worker can take tasks"));
    wait_until("the cause in its log", || {
        cluster.shell("grep -q 'refuse this worker' $DFS_HOME/local/n1/logs/mr-worker*").code == Some(0)
    });
}

#[test]
fn an_mr_master_that_cannot_save_jobs_says_so() {
    let cluster = one_node();
    cluster.ok(&words("admin quota /.quern/jobs --names 1"));
    cluster.fails(&words("job run wordcount --input /in --output /out"));
    wait_for_status(&cluster, "cannot save jobs");

    cluster.ok(&words("admin quota /.quern/jobs --names 1000"));
    wait_for_status(&cluster, "All is well");
    cluster.ok(&["job", "wait", &submit(&cluster)]);
}

#[test]
fn root_in_a_user_namespace_runs_administrators_jobs_and_says_that_it_runs_no_others() {
    let cluster = Cluster::none();
    if cluster.shell("unshare -Ur true").code != Some(0) {
        return eprintln!("skipped: this system allows no user namespaces");
    }
    cluster.ok(&words("init --dir .home/local/m1 --listen 127.0.0.1"));
    cluster.file(".home/local/n1/quern.toml", r#"listen = "127.0.0.1""#);
    cluster.shell("unshare -Ur dfs up --nodes 1").ok();
    cluster.put("/in", "a\n");
    assert_eq!(cluster.ok(&words("job stream -input /in -output - -mapper cat")), "a\t\n");
    wait_for_status(&cluster, "All is well");

    cluster.ok(&words("admin user add ann"));
    wait_for_status(&cluster, "Only administrators' jobs can run");
    cluster.shell("grep -q 'user namespace' $DFS_HOME/local/n1/logs/mr-worker*").ok();
}
