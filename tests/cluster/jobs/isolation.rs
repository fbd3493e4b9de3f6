//! Users' tasks on a cluster made by `dfs init`. What can be promised depends on who runs the test.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tests::{Cluster, Run, wait_for, wait_until};

use super::{stream, words};

/// One machine with every role, on loopback.
struct Machine {
    shell: Cluster,
    dir: TempDir,
    server: Child,
    master: String,
}

impl Machine {
    fn start() -> Self {
        // Tasks must be able to reach it, wherever the test's own temporary files go.
        let dir = TempDir::with_prefix_in("quern-test-", "/tmp").unwrap();
        std::fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
        // Below the ports that the kernel hands out to other tests.
        let port = wait_for("five free ports", || {
            let first = fastrand::u16(10_000..30_000);
            (first..first + 5).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()).then_some(first)
        });
        let (shell, node) = (Cluster::none(), format!("--dir {}/node", dir.path().display()));
        let settings =
            format!("--listen 127.0.0.1 --advertise 127.0.0.1 --port {port} --replication 1 --slots 2");
        shell.ok(&words(&format!("init {node} {settings}")));
        let server = shell.command(&words(&format!("serve {node}"))).stderr(Stdio::null()).spawn().unwrap();
        let machine = Self { shell, dir, server, master: format!("127.0.0.1:{port}") };
        wait_until("the cluster to serve", || {
            machine.shell.feed(&words("put -f - /in"), "a\n").code == Some(0)
        });
        machine
    }

    fn add_user(&self, name: &str) -> String {
        self.shell.ok(&["admin", "user", "add", name]).trim().to_owned()
    }

    fn run_as(&self, token: &str, mut command: Command) -> Run {
        Run::of(command.env("DFS_CLUSTER", &self.master).env("DFS_TOKEN", token), b"")
    }

    fn task(&self, token: &str, script: &str, options: &str) -> Run {
        let options = format!("-input /in -cmdenv NODE={}/node {options}", self.dir.path().display());
        self.run_as(token, stream(&self.shell, "map.sh", script, &options))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.server),
            rustix::process::Signal::TERM,
        );
        let _ = self.server.wait();
    }
}

#[test]
fn a_users_task_is_isolated_or_is_not_run() {
    let machine = Machine::start();
    let (ann, bob) = (machine.add_user("ann"), machine.add_user("bob"));
    if !rustix::process::geteuid().is_root() {
        let admin = machine.shell.ok(&words("token show"));
        assert_eq!(machine.task(admin.trim(), "cat", "-output -").ok(), "a\t\n");
        assert!(machine.task(&ann, "cat", "-output -").failed().contains("permission denied"));
        return;
    }

    let script = "echo private > note; echo $(id -u) $PWD > /dev/stderr; exec sleep 600";
    let job = machine.task(&ann, script, "--detach -output out").ok();
    let logs = |token| machine.run_as(token, machine.shell.command(&["job", "logs", job.trim()]));
    let line = wait_for("Ann's task", || logs(&ann).ok().lines().nth(1).map(str::to_owned));
    let (anns_uid, anns_dir) = line.split_once(' ').unwrap();
    assert!(logs(&bob).failed().contains("permission denied"));
    assert!(machine.shell.fails(&["job", "replay", job.trim(), "--task", "m0"]).contains("--trust"));

    let private = format!(
        "$NODE/keys $NODE/chunkserver $NODE/dfs-master $NODE/mr-worker/logs {anns_dir} {anns_dir}/note"
    );
    let node = machine.dir.path().join("node");
    machine.shell.shell(&format!("NODE={}; ls {private}", node.display())).ok();
    let script =
        format!("id -u; id -G; for path in map.sh {private}; do [ -r $path ] && echo $path; done; true");
    let seen = machine.task(&bob, &script, "-output -").ok();
    let [uid, groups, "map.sh"] = words(&seen)[..] else { panic!("{seen}") };
    assert!(uid != "0" && anns_uid != "0" && uid != anns_uid && groups == uid, "{seen}");
    let denied = machine.task(&bob, "hadoop fs -ls /user/ann 2>&1; true", "-output -").ok();
    assert!(denied.contains("Permission denied") && denied.starts_with("ls:"), "{denied}");
    assert!(machine.task(&bob, "cat", "-output /user/ann/taken").failed().contains("Permission denied"));
}
