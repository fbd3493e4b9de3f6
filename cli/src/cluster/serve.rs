//! `dfs serve`: this machine's servers, in the foreground.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;

use futures_util::future::try_join_all;
use proto::auth::{Secret, Token};
use proto::rpc::{Leader, Listener, Transport};
use proto::{Error, Host, IoContext, Join, Result, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::bulletins::Subscriber;
use super::node::{DirArg, NodeDir};
use super::roles::Role;
use super::settings::{Settings, overlay};
use super::{logging, process, servers};
use crate::interrupts::interruption;

/// Not a flag, because flags show in process listings.
pub const JOIN_TOKEN: &str = "DFS_JOIN_TOKEN";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArg,
    /// Detach, and take the standard input as the one role's listening socket, as `dfs up` arranges.
    #[arg(long, hide = true)]
    spawned: bool,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(args: Args) -> Result<()> {
    let dir = args.dir.resolve()?;
    let settings = overlay(&args.settings, &dir.settings()?.anchored_at(&dir.0))?.checked()?;
    let secret = match dir.secret()? {
        Some(secret) => secret,
        None => join(&dir, &settings).await?,
    };
    if args.spawned {
        rustix::process::setsid().context("a new process session")?;
    }
    logging::start(&settings)?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        .context("the limit on open files")?;

    let server = |role| {
        Ok::<_, Error>(Server {
            node: settings.node(),
            rack: settings.rack(),
            address: settings.address(role)?,
        })
    };
    let masters = settings.masters.clone().unwrap_or_default();
    let machine = Host::new(server(Role::DfsMaster)?, dir.0.clone(), secret.clone(), masters)?;
    let machine = Host { shutdown: interruption()?, ..machine };
    tokio::spawn(Subscriber::new(machine.clone(), dir.clone())?.run());

    let (mut claims, mut running) = (Vec::new(), Vec::new());
    for &role in settings.roles() {
        claims.push(process::claim(&dir.role_dir(role))?);
        let host = Host { server: server(role)?, dir: dir.role_dir(role), ..machine.clone() };
        let socket = if args.spawned { inherited_socket()? } else { bind(&settings, role, &secret)? };
        let listener = Listener::for_host(socket, &host)?;
        tracing::info!(%role, address = %host.server.address, version = env!("CARGO_PKG_VERSION"), "starting");
        running.push(servers::serve(role, host, listener, &settings, &dir));
    }
    try_join_all(running).await.inspect_err(|error| tracing::error!(%error, "stopping"))?;
    tracing::info!("stopped");
    Ok(())
}

/// Fetches the cluster's keys, and saves the settings so that a bare `dfs serve` works from now on.
async fn join(dir: &NodeDir, settings: &Settings) -> Result<Secret> {
    let (Ok(token), Some(masters)) = (std::env::var(JOIN_TOKEN), &settings.masters) else {
        let advice = "it is in no cluster yet; run `dfs init`, or the command that `dfs token join` prints on a member";
        return Err(Error::invalid(format!("folder {}", dir.0.display()), advice));
    };
    let members = Leader::new(Transport::new(&Token::new(&token))?, masters.clone());
    let secret = members.expecting_an_answer().call(&Join).await?;
    dir.save_settings(&Settings { node: Some(settings.node().to_string()), ..settings.clone() })?;
    dir.save_secret(&secret)?;
    Ok(secret)
}

pub fn bind(settings: &Settings, role: Role, secret: &Secret) -> Result<TcpListener> {
    let ip = if secret.uses_tls() {
        settings.listen.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    } else {
        Ipv4Addr::LOCALHOST.into()
    };
    let port = settings.port(role);
    TcpListener::bind((ip, port)).context(format_args!("{role} cannot listen on {ip} port {port}"))
}

fn inherited_socket() -> Result<TcpListener> {
    std::io::stdin().as_fd().try_clone_to_owned().map(TcpListener::from).context("the inherited socket")
}
