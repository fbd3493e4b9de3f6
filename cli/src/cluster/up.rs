//! `dfs up`: lays out a cluster on this machine and starts whatever part of it is not running.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use client::{Client, Profile};
use proto::auth::{Secret, Token};
use proto::rpc::{Leader, Transport};
use proto::units::{self, GIB, KIB, Millis};
use proto::users::RecoverAdmin;
use proto::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};
use tokio::process::Child;

use super::access::switch_to;
use super::keys::Keys;
use super::local::{LocalCluster, Member, POLL, stop_all};
use super::node::{load_toml, save_toml};
use super::roles::Role;
use super::settings::{Settings, Size, Span, overlay};
use super::{serve, status};
use crate::output::note;

const CHUNK_SIZES: RangeInclusive<u64> = 64 * KIB..=GIB;
/// Below the ports that the kernel hands to outgoing connections, so that a stopped server's stays free.
const PORTS: Range<u16> = 10_000..32_000;
/// A killed process lets go of its port a moment after its lock.
const PORT_PATIENCE: Duration = Duration::from_secs(1);
/// Covers a master that is loading a large namespace on a busy machine.
const START_PATIENCE: Duration = Duration::from_secs(60);
/// The dashboard's link stays in terminals and logs, so it signs in for a working day and no longer.
const LINK_LIFETIME: Millis = 12 * 60 * 60 * 1000;

/// Saved, so that a later bare `dfs up` keeps them.
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Args {
    /// Machines to stand in for, each a chunkserver and an mr-worker [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=100))]
    nodes: Option<u16>,
    /// Racks to spread the nodes over [default: 1]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=100))]
    racks: Option<u16>,
    /// Copies of each master; three outlive the loss of one [default: 1]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=7))]
    masters: Option<u16>,
    /// Tasks at once on each node [default: the node's share of the cores, and at least 2]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// The most that one chunk holds, from 64K to 1G [default: 64M]
    #[arg(long)]
    chunk_size: Option<Size>,
    /// How long a chunkserver may be away before its chunks are copied elsewhere [default: 60s]
    #[arg(long)]
    repair_after: Option<Span>,
    /// The names that hdfs://NAME/… may use for this cluster
    #[arg(long, value_delimiter = ',')]
    names: Option<Vec<String>>,
}

impl Args {
    fn nodes(&self) -> u16 {
        self.nodes.unwrap_or(3)
    }

    fn masters(&self) -> u16 {
        self.masters.unwrap_or(1)
    }

    fn check(&self, saved: Option<&Self>) -> Result<()> {
        if self.chunk_size.as_ref().is_some_and(|size| !CHUNK_SIZES.contains(&size.value)) {
            return Err(Error::invalid("--chunk-size", "it must be from 64K to 1G"));
        }
        if saved.is_some_and(|saved| self.nodes() < saved.nodes() || self.masters() < saved.masters()) {
            return Err(Error::invalid(
                "size",
                "this cluster is already larger, and can only grow; set DFS_HOME to start another",
            ));
        }
        Ok(())
    }
}

pub async fn run(args: Args) -> Result<()> {
    let began = Instant::now();
    args.check(None)?;
    let cluster = LocalCluster::open()?;
    let _alone = cluster.lock()?;
    let options_file = cluster.root.join("up.toml");
    let saved = load_toml(&options_file)?;
    let options = overlay(&args, saved.as_ref().unwrap_or(&Args::default()))?;
    options.check(saved.as_ref())?;

    let first = cluster.node("m1");
    let secret = cluster.members()?.iter().find_map(|member| member.node.secret().transpose());
    let secret = secret.unwrap_or_else(Secret::generate)?;
    if saved.is_none() {
        first.mark_as_founder()?;
    }
    let mut members = lay_out(&cluster, &options, &secret)?;
    save_toml(&options_file, &options)?;

    let mut children = loop {
        match start_stopped(&members, &secret).await? {
            Ok(children) => break children,
            Err(displaced) => {
                note!(
                    "Another program has taken the port of {displaced}; restarting the cluster on a new one."
                );
                stop_all(&members).await?;
                displaced.node.save_settings(&Settings { port: None, ..displaced.settings })?;
                members = lay_out(&cluster, &options, &secret)?;
            }
        }
    };

    let masters = members.iter().filter(|member| member.role == Role::DfsMaster).map(Member::address);
    let keys = Keys::new(secret.clone(), masters.collect::<Result<_>>()?);
    let token = save_profile(&keys)?;
    // The saved token may have been revoked.
    let masters =
        Leader::new(Transport::new(&keys.server_token())?, keys.masters.clone()).expecting_an_answer();
    let client = Client::from_leader(masters)?;
    tokio::select! {
        ready = tokio::time::timeout(START_PATIENCE, status::serving(&client, &members)) => {
            ready.map_err(|_| Error::Busy { reason: "the cluster is not serving yet; see `dfs status`".to_owned() })??;
        }
        failure = watch_over(&members, &mut children, &secret) => failure?,
        failure = status::cannot_serve(&client, &members) => return Err(failure),
    }
    let token = keep_or_recover(token, &client, &keys).await?;
    let (nodes, seconds) = (options.nodes(), began.elapsed().as_secs_f32());
    note!("The cluster is up: {nodes} node{}, ready in {seconds:.2} s.", if nodes == 1 { "" } else { "s" });
    if let Some(gateway) = members.iter().find(|member| member.role == Role::Gateway) {
        // The token follows the `#`, which a browser never sends anywhere.
        let visitor = token.claims()?.until(units::now() + LINK_LIFETIME);
        note!("Dashboard: http://{}/#token={}", gateway.address()?, secret.issue(&visitor).reveal());
    }
    Ok(())
}

/// Writes each node's settings and keys. Settings that `up` has no flag for stay as the user left them.
fn lay_out(cluster: &LocalCluster, options: &Args, secret: &Secret) -> Result<Vec<Member>> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
    let master = |number: u16| Settings {
        node: Some(format!("m{number}")),
        roles: Some(
            [Role::DfsMaster, Role::MrMaster]
                .into_iter()
                .chain((number == 1).then_some(Role::Gateway))
                .collect(),
        ),
        chunk_size: options.chunk_size.clone(),
        replication: Some(options.nodes().min(3) as u8),
        repair_after: options.repair_after.clone().or("60s".parse().ok()),
        names: options.names.clone(),
        ..Settings::default()
    };
    let worker = |number: u16| Settings {
        node: Some(format!("n{number}")),
        roles: Some(vec![Role::Chunkserver, Role::MrWorker]),
        rack: Some(format!("r{}", (number - 1) % options.racks.unwrap_or(1) + 1)),
        slots: Some(options.slots.unwrap_or(cores.div_ceil(options.nodes().into()).max(2))),
        ..Settings::default()
    };

    let mut nodes = Vec::new();
    for wanted in (1..=options.masters()).map(master).chain((1..=options.nodes()).map(worker)) {
        let dir = cluster.node(&wanted.node());
        nodes.push((overlay(&wanted, &dir.settings()?)?, dir));
    }
    let mut taken: Vec<_> = nodes.iter().filter_map(|(settings, _)| settings.port).collect();
    let mut masters = BTreeMap::new();
    for (settings, _) in &mut nodes {
        settings.port = Some(settings.port.map_or_else(|| free_ports(&mut taken), Ok)?);
        settings.advertise = Some(Ipv4Addr::LOCALHOST.to_string());
        if settings.roles().contains(&Role::DfsMaster) {
            masters.insert(settings.node(), settings.address(Role::DfsMaster)?);
        }
    }
    for (settings, dir) in &mut nodes {
        settings.masters = Some(masters.values().cloned().collect());
        settings.master_addresses = Some(masters.clone());
        settings.log_dir = Some(dir.0.join("logs"));
        if dir.secret()?.is_none() {
            dir.save_secret(secret)?;
        }
        dir.save_settings(settings)?;
    }
    cluster.members()
}

/// The first of a free run of ports, one for each role.
fn free_ports(taken: &mut Vec<u16>) -> Result<u16> {
    let run = Role::ALL.len() as u16;
    let is_free = |first: &u16| {
        !taken.contains(first)
            && (*first..first + run).all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    let first = (0..1000).map(|_| fastrand::u16(PORTS) / run * run).find(is_free);
    let first = first.ok_or_else(|| Error::invalid("loopback", "no port is free"))?;
    taken.push(first);
    Ok(first)
}

/// The new process of each member that was not running, or the member whose port a stranger holds.
async fn start_stopped(members: &[Member], secret: &Secret) -> Result<Result<Vec<Option<Child>>, Member>> {
    let mut sockets = Vec::new();
    for member in members {
        sockets.push(match member.pid()? {
            Some(_) => None,
            None => match listen(member, secret).await {
                Err(error) if error.io_kind() == std::io::ErrorKind::AddrInUse => {
                    return Ok(Err(member.clone()));
                }
                socket => Some(socket?),
            },
        });
    }
    let start =
        |(member, socket): (&Member, Option<_>)| socket.map(|socket| member.spawn(socket)).transpose();
    members.iter().zip(sockets).map(start).collect::<Result<_>>().map(Ok)
}

async fn listen(member: &Member, secret: &Secret) -> Result<TcpListener> {
    let began = Instant::now();
    loop {
        match serve::bind(&member.settings, member.role, secret) {
            Err(_) if began.elapsed() < PORT_PATIENCE => tokio::time::sleep(POLL).await,
            outcome => return outcome,
        }
    }
}

/// Fails when a server that we started exits. One that only seemed alive, because it was dying, is started.
async fn watch_over(members: &[Member], children: &mut [Option<Child>], secret: &Secret) -> Result<()> {
    loop {
        for (member, child) in members.iter().zip(&mut *children) {
            match child {
                None if member.pid()?.is_none() => {
                    *child = Some(member.spawn(listen(member, secret).await?)?)
                }
                None => {}
                Some(child) => {
                    if let Some(exit) = child.try_wait().context(member)? {
                        let cause = format!("{} ({exit})", member.last_words());
                        return Err(Error::Io {
                            what: format!("{member} did not start"),
                            cause,
                            os_code: None,
                        });
                    }
                }
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Keeps the saved token if it is this cluster's, so that copies of it go on matching `dfs token show`.
fn save_profile(keys: &Keys) -> Result<Token> {
    let saved = Profile::load(&client::home_dir()?)?.map(|profile| profile.token);
    let saved = saved.filter(|token| keys.secret.verify(token.reveal(), units::now()).is_ok());
    let token = saved.unwrap_or_else(|| keys.offline_administrator_token());
    switch_to(&Profile { masters: keys.masters.clone(), token: token.clone() })?;
    Ok(token)
}

/// Replaces the saved token if the master does not take it for an administrator's.
async fn keep_or_recover(saved: Token, server: &Client, keys: &Keys) -> Result<Token> {
    match server.with_token(&saved)?.identity().await {
        Ok(identity) if identity.claims.is_admin() => return Ok(saved),
        Ok(_) | Err(Error::BadToken(_)) => {}
        Err(error) => return Err(error),
    }
    let name = client::whoami();
    let token = server.master().call(&RecoverAdmin(name.clone())).await?;
    switch_to(&Profile { masters: keys.masters.clone(), token: token.clone() })?;
    note!("Your login was no administrator's. You are now logged in as {name}, who is one.");
    Ok(token)
}
