//! Starting, stopping and looking at clusters.
//!
//! A machine's servers live in one [`node::NodeDir`], and `dfs serve` runs them. A cluster from `dfs up` is
//! several such folders side by side, with one `dfs serve` process for each role of each.

mod access;
mod bulletins;
mod init;
mod keys;
mod local;
mod logging;
mod memory;
mod node;
mod process;
mod roles;
mod serve;
mod servers;
mod settings;
mod status;
mod tokens;
mod up;

use std::process::ExitCode;

use proto::Result;

pub use self::node::DirArg;
pub use self::roles::Role;
use crate::connect::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a cluster on this machine, or the parts of it that are not running
    Up(up::Args),
    /// Stop the cluster on this machine, keeping its data
    Down,
    /// Show the cluster's processes, and what is wrong with it
    Status(status::Args),
    /// Create a cluster for many machines, with this one as its first
    Init(Box<init::Args>),
    /// Run this machine's servers in the foreground
    Serve(Box<serve::Args>),
    /// Save a cluster's address and your token, read from DFS_TOKEN or the standard input
    Login(access::Login),
    /// Show who you are to the cluster: your name, groups and rights
    Whoami(tokens::WhoAmI),
    /// Show, list and revoke tokens, or make one that joins a machine or signs in an administrator
    #[command(subcommand)]
    Token(tokens::Command),
}

pub async fn run(command: Command, cluster: &Cluster) -> Result<ExitCode> {
    match command {
        Command::Up(args) => up::run(args).await?,
        Command::Down => local::LocalCluster::open()?.stop().await?,
        Command::Status(args) => return status::run(args, cluster).await,
        Command::Init(args) => init::run(*args)?,
        Command::Serve(args) => serve::run(*args).await?,
        Command::Login(args) => access::login(args).await?,
        Command::Whoami(args) => tokens::whoami(args, cluster).await?,
        Command::Token(command) => tokens::run(command, cluster).await?,
    }
    Ok(ExitCode::SUCCESS)
}
