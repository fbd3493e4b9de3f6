//! `dfs status`: every process, and what is wrong in plain words.

mod job_servers;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use client::Client;
use futures_util::future::{join_all, ready};
use futures_util::{StreamExt, stream};
use proto::admin::{AwaitReady, GetOverview, GetRole, Overview};
use proto::{Address, Error, NodeName, Result, Server, tls};
use serde::Serialize;
use tokio::net::TcpStream;

use self::job_servers::JobServers;
use super::local::{LocalCluster, Member, POLL};
use super::roles::Role;
use crate::connect::Cluster;
use crate::output::{self, say};

/// A report on a broken cluster must come quickly too.
const PATIENCE: Duration = Duration::from_secs(2);
/// Between rounds of asking masters that are starting whether they have any metadata.
const ROLL_CALL_PAUSE: Duration = Duration::from_millis(250);
/// Gateways tried together, so that a few silent machines do not use up the patience.
const KNOCKS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    processes: Vec<Process>,
    webhdfs: Option<String>,
    dashboard: Option<String>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Process {
    role: Role,
    node: NodeName,
    rack: String,
    address: Address,
    /// Known only for a cluster on this machine, like `dir`.
    pid: Option<i32>,
    dir: Option<PathBuf>,
    alive: bool,
    leader: bool,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<ExitCode> {
    let client = cluster.client()?;
    let mut members = LocalCluster::open()?.members()?;
    let masters = client.master().addresses();
    if !members.iter().any(|member| member.address().is_ok_and(|address| masters.contains(&address))) {
        members.clear();
    }
    let master = client.master().with_patience(Duration::ZERO);
    let (overview, jobs) =
        tokio::join!(briefly(master.call(&GetOverview)), briefly(JobServers::ask(&client)));

    client
        .master()
        .learn(overview.iter().flat_map(|overview| &overview.masters).map(|master| master.address.clone()));

    let mut report = match &overview {
        _ if !members.is_empty() => local_report(&client, &members, jobs.as_ref().ok()).await?,
        Ok(overview) => {
            let gateway = briefly(find_gateway(&client)).await.ok().flatten();
            remote_report(overview, jobs.as_ref().ok()).with_gateway(gateway.as_ref(), &client)?
        }
        Err(error) if error.is_transient() => return Err(roll_call(&client).await),
        Err(error) => return Err(error.clone()),
    };
    match (overview, jobs) {
        (Err(error), _) if !error.is_transient() => return Err(error),
        (Err(_), _) => {
            let advice = match lost_metadata(&client, &members).await {
                Some(advice) => format!("None has any metadata: {advice}."),
                None => "More than half of them must be running.".to_owned(),
            };
            report.problems.push(format!("No dfs-master leads, so no file can be read or written. {advice}"));
        }
        (Ok(overview), jobs) => {
            report.problems.extend(overview.problems.into_iter().chain(job_servers::problems(jobs, &members)))
        }
    }
    if args.json { output::json(&report) } else { print(&report) }?;
    Ok(ExitCode::SUCCESS)
}

/// Returns once every member has reported for work.
pub async fn serving(client: &Client, members: &[Member]) -> Result<()> {
    let count = |role| members.iter().filter(|member| member.role == role).count();
    let ready = AwaitReady { masters: count(Role::DfsMaster), chunkservers: count(Role::Chunkserver) };
    match client.master().call(&ready).await {
        // The error is that of whichever master was asked last, so it does not tell whether one leads.
        Err(Error::NotLeader { .. } | Error::Busy { .. }) => return Err(why_not_ready(client).await),
        ready => ready?,
    }
    let all_work =
        |jobs: JobServers| jobs.workers.iter().filter(|worker| worker.alive).count() >= count(Role::MrWorker);
    while !briefly(JobServers::ask(client)).await.is_ok_and(all_work) {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

async fn why_not_ready(client: &Client) -> Error {
    let Ok(overview) = briefly(client.master().call(&GetOverview)).await else {
        return roll_call(client).await;
    };
    let reason = "not every master and chunkserver has joined".to_owned();
    Error::Busy { reason: [vec![reason], overview.problems].concat().join(": ") }
}

/// Returns only if every master has an empty folder, which no wait will mend.
pub async fn cannot_serve(client: &Client, members: &[Member]) -> Error {
    loop {
        if let Some(cause) = lost_metadata(client, members).await {
            return Error::Io { what: "no dfs-master has any metadata".to_owned(), cause, os_code: None };
        }
        tokio::time::sleep(ROLL_CALL_PAUSE).await;
    }
}

/// What to do, if every master of the cluster on this machine says that it has an empty folder.
async fn lost_metadata(client: &Client, members: &[Member]) -> Option<String> {
    let masters: Vec<_> = members.iter().filter(|member| member.role == Role::DfsMaster).collect();
    for master in &masters {
        let role = client.transport().call(&master.address().ok()?, &GetRole).await.ok()?;
        if role.joined || role.problem.is_some() {
            return None;
        }
    }
    let first = masters.first()?;
    Some(format!(
        "run `dfs down`, bring back {} or run `dfs admin restore FILE --dir {}` with the last backup, \
         and run `dfs up`",
        first.dir().display(),
        first.node.0.display()
    ))
}

async fn briefly<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, call).await.unwrap_or(Err(Error::NotLeader { leader: None }))
}

async fn local_report(client: &Client, members: &[Member], jobs: Option<&JobServers>) -> Result<Report> {
    let describe = async |member: &Member| {
        let (address, pid) = (member.address()?, member.pid()?);
        let mut problem = None;
        let leader = match member.role {
            Role::DfsMaster => client.transport().call(&address, &GetRole).await.is_ok_and(|role| {
                problem = role.problem.map(|problem| format!("For now {member} takes no part: {problem}"));
                role.leader
            }),
            Role::MrMaster => jobs.is_some_and(|jobs| jobs.master == address),
            _ => false,
        };
        let server = Server { node: member.settings.node(), rack: member.settings.rack(), address };
        let process = Process::new(member.role, server, pid.is_some(), leader);
        Ok((Process { pid: pid.map(|pid| pid.as_raw_pid()), dir: Some(member.dir()), ..process }, problem))
    };
    let described = join_all(members.iter().map(describe)).await;
    let (processes, waiting): (Vec<_>, Vec<_>) = described.into_iter().collect::<Result<_>>()?;
    let stopped = members.iter().zip(&processes).filter(|(_, process)| !process.alive);
    let problems = match processes.iter().any(|process| process.alive) {
        true => stopped
            .map(|(member, _)| format!("Run `dfs up` to start {member}. {}", member.last_words()))
            .chain(waiting.into_iter().flatten())
            .collect(),
        false => vec!["The cluster is stopped. Run `dfs up` to start it.".to_owned()],
    };
    let gateway =
        processes.iter().find(|process| process.role == Role::Gateway).map(|gateway| gateway.address.clone());
    Report { processes, problems, ..Report::default() }.with_gateway(gateway.as_ref(), client)
}

/// One that takes connections, since the list of gateways keeps those that have gone.
async fn find_gateway(client: &Client) -> Result<Option<Address>> {
    let knock =
        async |address: Address| TcpStream::connect(address.as_str()).await.is_ok().then_some(address);
    let knocks = stream::iter(gateway::announced(client).await?.into_values()).map(knock);
    Ok(knocks.buffer_unordered(KNOCKS_AT_ONCE).filter_map(ready).next().await)
}

/// What each known master says for itself, when none of them leads.
async fn roll_call(client: &Client) -> Error {
    let ask = async |address: Address| match client.transport().call(&address, &GetRole).await {
        Ok(proto::admin::Role { problem: Some(problem), .. }) => {
            format!("{address} takes no part: {problem}")
        }
        Ok(role) if role.joined => format!("{address} is up"),
        Ok(_) => {
            format!(
                "{address} has an empty folder, and waits for the others (if it was the only master, stop it, \
                 and bring the folder back or run `dfs admin restore FILE --dir DIR`)"
            )
        }
        Err(error) => error.to_string(),
    };
    let answers = join_all(client.master().addresses().into_iter().map(ask)).await;
    let what = "no dfs-master leads, which takes more than half of them".to_owned();
    Error::Io { what, cause: answers.join("; "), os_code: None }
}

fn remote_report(overview: &Overview, jobs: Option<&JobServers>) -> Report {
    let unracked = |node: &NodeName, address: &Address| Server {
        node: node.clone(),
        rack: String::new(),
        address: address.clone(),
    };
    let mut processes = Vec::new();
    for master in &overview.masters {
        processes.push(Process::new(
            Role::DfsMaster,
            unracked(&master.node, &master.address),
            master.reachable,
            master.leader,
        ));
    }
    for chunkserver in &overview.chunkservers {
        processes.push(Process::new(Role::Chunkserver, chunkserver.server.clone(), chunkserver.alive, false));
    }
    if let Some(jobs) = jobs {
        let same_machine = processes.iter().find(|process| process.address.host() == jobs.master.host());
        let node = same_machine.map_or_else(|| jobs.master.host().into(), |process| process.node.clone());
        processes.push(Process::new(Role::MrMaster, unracked(&node, &jobs.master), true, true));
        for worker in &jobs.workers {
            let server = Server { rack: worker.rack.clone(), ..unracked(&worker.node, &worker.address) };
            processes.push(Process::new(Role::MrWorker, server, worker.alive, false));
        }
    }
    Report { processes, ..Report::default() }
}

impl Report {
    fn with_gateway(self, gateway: Option<&Address>, client: &Client) -> Result<Self> {
        let scheme = if tls::pinned_by(client.transport().token())?.is_some() { "https" } else { "http" };
        let webhdfs = gateway.map(|address| format!("{scheme}://{address}"));
        Ok(Self { dashboard: webhdfs.as_ref().map(|url| format!("{url}/")), webhdfs, ..self })
    }
}

impl Process {
    fn new(role: Role, Server { node, rack, address }: Server, alive: bool, leader: bool) -> Self {
        Self { role, node, rack, address, pid: None, dir: None, alive, leader }
    }

    fn row(&self) -> [String; 6] {
        let state = match self {
            Self { alive: false, .. } => "down",
            Self { leader: true, .. } => "leading",
            _ => "up",
        };
        let pid = self.pid.map_or_else(|| "-".to_owned(), |pid| pid.to_string());
        [
            self.role.to_string(),
            self.node.to_string(),
            self.rack.clone(),
            self.address.to_string(),
            pid,
            state.to_owned(),
        ]
    }
}

fn print(report: &Report) -> Result<()> {
    output::table(
        ["ROLE", "NODE", "RACK", "ADDRESS", "PID", "STATE"],
        report.processes.iter().map(Process::row),
    )?;
    if let Some(url) = &report.webhdfs {
        say!("\nWebHDFS and the dashboard: {url}")?;
    }
    match report.problems.as_slice() {
        [] => say!("\nAll is well."),
        problems => {
            say!("\n{}", problems.iter().map(|problem| problem.trim_end()).collect::<Vec<_>>().join("\n"))
        }
    }
}
