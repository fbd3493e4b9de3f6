//! A throwaway `DFS_HOME`, with a cluster of real processes in it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use client::{Client, Profile};
use tempfile::TempDir;

use crate::{Process, Run, built, wait_for};

/// Stopped when dropped. After a failure its folder, logs included, is kept and named.
pub struct Cluster {
    dir: TempDir,
}

impl Cluster {
    /// Runs `dfs up` with these flags.
    pub fn start(flags: &[&str]) -> Self {
        let cluster = Self::none();
        cluster.ok(&[&["up"], flags].concat());
        cluster
    }

    /// One node, on loopback, with keys from `dfs init`, so that it speaks only TLS.
    pub fn with_tls() -> Self {
        let cluster = Self::none();
        cluster.ok(&["init", "--dir", ".home/local/m1", "--listen", "127.0.0.1"]);
        cluster.file(".home/local/n1/quern.toml", r#"listen = "127.0.0.1""#);
        // Under root, such a cluster's tasks run as other users.
        cluster.shell("chmod o+x . .home .home/local; dfs up --nodes 1").ok();
        cluster
    }

    /// A home with no cluster in it.
    pub fn none() -> Self {
        Self { dir: TempDir::with_prefix("quern-test-").unwrap() }
    }

    /// Where commands run, and local files go.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn home(&self) -> PathBuf {
        self.dir().join(".home")
    }

    /// Any program, set up so that a `dfs` which it runs is this cluster's.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("DFS_")) {
            command.env_remove(name);
        }
        let path = format!("{}:{}", built("dfs").parent().unwrap().display(), std::env::var("PATH").unwrap());
        command.current_dir(self.dir()).env("DFS_HOME", self.home()).env("PATH", path);
        command
    }

    /// A `dfs` command that has not been started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(built("dfs"));
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        self.feed(args, b"")
    }

    pub fn feed(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Run {
        Run::of(&mut self.command(args), stdin.as_ref())
    }

    /// The output of a `dfs` command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).ok()
    }

    /// The error output of a `dfs` command that must fail.
    #[track_caller]
    pub fn fails(&self, args: &[&str]) -> String {
        self.run(args).failed()
    }

    pub fn shell(&self, script: &str) -> Run {
        Run::of(self.program("bash").args(["-euo", "pipefail", "-c", script]), b"")
    }

    /// Writes a local file, making its folders, and returns its absolute path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    #[track_caller]
    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.feed(&["put", "-", path], contents).ok();
    }

    #[track_caller]
    pub fn cat(&self, pattern: &str) -> Vec<u8> {
        self.run(&["cat", pattern]).bytes()
    }

    pub fn profile(&self) -> Profile {
        Profile::load(&self.home()).unwrap().unwrap()
    }

    pub fn client(&self) -> Client {
        Client::from_profile(&self.profile()).unwrap()
    }

    /// Starts every process that is not running.
    #[track_caller]
    pub fn up(&self) {
        self.ok(&["up"]);
    }

    /// Adds a line such as `capacity = "1M"` to a node's settings, and restarts the node.
    pub fn configure(&self, node: &str, setting: &str) {
        let file = self.home().join("local").join(node).join("quern.toml");
        let name = setting.split_inclusive('=').next().unwrap();
        let others = fs::read_to_string(&file).unwrap();
        let lines = [setting].into_iter().chain(others.lines().filter(|line| !line.starts_with(name)));
        fs::write(&file, lines.collect::<Vec<_>>().join("\n")).unwrap();
        self.processes()
            .iter()
            .filter(|process| process.node == node && process.alive)
            .for_each(Process::stop);
        self.up();
    }

    pub fn processes(&self) -> Vec<Process> {
        serde_json::from_value(self.run(&["status", "--json"]).json()["processes"].take()).unwrap()
    }

    /// Masters are on the nodes `m1`, `m2`…, and chunkservers and workers on `n1`, `n2`….
    #[track_caller]
    pub fn process(&self, role: &str, node: &str) -> Process {
        let found = self.processes().into_iter().find(|process| process.role == role && process.node == node);
        found.unwrap_or_else(|| panic!("no {role} on {node}"))
    }

    /// Waits for a `dfs-master` or `mr-master` to lead.
    #[track_caller]
    pub fn leader(&self, role: &str) -> Process {
        wait_for("a leader", || {
            self.processes().into_iter().find(|process| process.role == role && process.leader)
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let stopped = self.run(&["down"]);
        if std::thread::panicking() {
            self.dir.disable_cleanup(true);
            eprintln!("the cluster's state and logs are in {}", self.home().display());
        } else {
            stopped.ok();
        }
    }
}
