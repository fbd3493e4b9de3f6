//! The cluster that `dfs up` keeps under `DFS_HOME`: its nodes, and their processes.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use proto::{Address, Error, IoContext, Result, durable};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::node::NodeDir;
use super::process;
use super::roles::Role;
use super::settings::Settings;

/// How long a server gets to stop by itself. Killing it loses nothing, and only spares clients a retry.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
/// A process that has been killed may hold its lock while a large sync ends.
const KILL_PATIENCE: Duration = Duration::from_secs(60);
/// The servers are not our children, so there is no exit to wait on.
pub const POLL: Duration = Duration::from_millis(5);

pub struct LocalCluster {
    pub root: PathBuf,
}

/// One role of one node, running or not.
#[derive(Clone)]
pub struct Member {
    pub role: Role,
    pub node: NodeDir,
    pub settings: Settings,
}

impl LocalCluster {
    pub fn open() -> Result<Self> {
        let home = client::home_dir()?;
        Ok(Self { root: std::path::absolute(&home).context(home.display())?.join("local") })
    }

    /// Keeps other `dfs up` and `dfs down` commands waiting until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        durable::create_dir(&self.root)?;
        let file = File::open(&self.root).context(self.root.display())?;
        file.lock().context(self.root.display())?;
        Ok(file)
    }

    /// Masters' nodes are `m1`, `m2`…, and the others `n1`, `n2`….
    pub fn node(&self, name: &str) -> NodeDir {
        NodeDir(self.root.join(name))
    }

    pub fn members(&self) -> Result<Vec<Member>> {
        let series = |letter: char| {
            (1..)
                .map(move |number| self.node(&format!("{letter}{number}")))
                .take_while(|node| node.settings_file().exists())
        };
        let mut members = Vec::new();
        for node in series('m').chain(series('n')) {
            let settings = node.settings()?;
            let member = |&role| Member { role, node: node.clone(), settings: settings.clone() };
            members.extend(settings.roles().iter().map(member));
        }
        Ok(members)
    }

    pub async fn stop(&self) -> Result<()> {
        if !self.root.exists() {
            return Ok(());
        }
        let _alone = self.lock()?;
        stop_all(&self.members()?).await
    }
}

/// Stops the servers that use the file system before those that provide it, so that none waits on the dead.
pub async fn stop_all(members: &[Member]) -> Result<()> {
    let (storage, users): (Vec<_>, Vec<_>) =
        members.iter().partition(|member| member.role == Role::DfsMaster);
    for group in [users, storage] {
        // A paused process must run to act on a signal.
        if !signal_and_wait(&group, &[Signal::TERM, Signal::CONT], STOP_PATIENCE).await?
            && !signal_and_wait(&group, &[Signal::KILL], KILL_PATIENCE).await?
        {
            return Err(Error::Busy { reason: "a killed server has not exited yet".to_owned() });
        }
    }
    Ok(())
}

async fn signal_and_wait(group: &[&Member], signals: &[Signal], patience: Duration) -> Result<bool> {
    let running = || group.iter().filter_map(|member| member.pid().transpose()).collect::<Result<Vec<_>>>();
    for pid in running()? {
        for &signal in signals {
            match kill_process(pid, signal) {
                Ok(()) | Err(Errno::SRCH) => {}
                Err(error) => return Err(error).context(format_args!("process {pid}")),
            }
        }
    }
    let began = Instant::now();
    while !running()?.is_empty() {
        if began.elapsed() > patience {
            return Ok(false);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(true)
}

impl Member {
    pub fn dir(&self) -> PathBuf {
        self.node.role_dir(self.role)
    }

    pub fn address(&self) -> Result<Address> {
        self.settings.address(self.role)
    }

    pub fn pid(&self) -> Result<Option<Pid>> {
        process::holder(&self.dir())
    }

    /// Starts the server on a socket that is already listening, so that no other has to wait for it.
    pub fn spawn(&self, socket: TcpListener) -> Result<Child> {
        let program = std::env::current_exe().context("this program's path")?;
        let mut command = Command::new(&program);
        command.args(["serve", "--spawned", "--roles", &self.role.to_string(), "--dir"]).arg(&self.node.0);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DFS_"))
        {
            command.env_remove(name);
        }
        let stderr = File::create(self.stderr_file()).context(self.stderr_file().display())?;
        command
            .current_dir("/")
            .stdin(std::os::fd::OwnedFd::from(socket))
            .stdout(Stdio::null())
            .stderr(stderr);
        command.spawn().context(program.display())
    }

    /// What the server said when it last failed or panicked, on one line.
    pub fn last_words(&self) -> String {
        let text = fs::read_to_string(self.stderr_file()).unwrap_or_default();
        text.trim_start_matches("dfs: ").lines().take(3).collect::<Vec<_>>().join(" ")
    }

    fn stderr_file(&self) -> PathBuf {
        self.node.0.join(format!("{}.stderr", self.role))
    }
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} on {}", self.role, self.settings.node())
    }
}
