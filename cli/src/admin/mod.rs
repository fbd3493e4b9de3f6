//! `dfs admin` and `dfs fsck`: looking after servers, metadata and users.

pub mod fsck;
mod metadata;
mod quota;
mod servers;
mod users;

use std::path::PathBuf;
use std::process::ExitCode;

use proto::admin::{AcceptMetadata, Mode, RemoveMaster};
use proto::{NodeName, Result};

use crate::cluster::DirArg;
use crate::connect::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the chunkservers, with their space and replicas
    Nodes {
        #[arg(long)]
        json: bool,
    },
    /// Move every chunk off a chunkserver, so that it can be stopped for good
    Drain {
        node: NodeName,
        /// Return when it holds nothing that is needed
        #[arg(long)]
        wait: bool,
    },
    /// Let a chunkserver be away for any length of time without its chunks being copied again
    Maintenance { node: NodeName },
    /// Put a chunkserver back in service after `drain` or `maintenance`
    Resume { node: NodeName },
    /// Forget a machine's chunkserver and worker once they have stopped, and copy what it held at once
    Remove { node: NodeName },
    /// Take a master out of the group
    RemoveMaster { node: NodeName },
    /// Move chunks from fuller chunkservers to emptier ones
    Rebalance {
        /// Return when it is done
        #[arg(long)]
        wait: bool,
    },
    /// Set a directory's quota; a limit that is left out stays as it is
    #[command(group(clap::ArgGroup::new("limits").required(true).multiple(true)))]
    Quota {
        path: String,
        /// Files and directories, itself included; or `none`
        #[arg(long, group = "limits", value_parser = quota::parse_names)]
        names: Option<quota::Limit>,
        /// Bytes, counting every replica; or `none`
        #[arg(long, group = "limits", value_parser = quota::parse_space)]
        space: Option<quota::Limit>,
    },
    /// Save the metadata to a local file
    Backup { file: PathBuf },
    /// Have this machine's master, stopped and with an empty directory, start from a backup
    Restore {
        file: PathBuf,
        #[command(flatten)]
        dir: DirArg,
    },
    /// Go on with metadata that is older than what chunkservers have seen, giving up the later changes
    AcceptMetadata,
    /// Add, change, list and revoke users
    #[command(subcommand)]
    User(users::Command),
}

pub async fn run(command: Command, cluster: &Cluster) -> Result<ExitCode> {
    if let Command::Restore { file, dir } = &command {
        return metadata::restore(file, dir).map(|()| ExitCode::SUCCESS);
    }
    let client = cluster.client()?;
    let master = client.master();
    match command {
        Command::Nodes { json } => servers::list(master, json).await?,
        Command::Drain { node, wait } => servers::drain(master, node, wait).await?,
        Command::Maintenance { node } => servers::set_mode(master, node, Mode::Maintenance).await?,
        Command::Resume { node } => servers::set_mode(master, node, Mode::InService).await?,
        Command::Remove { node } => servers::remove(&client, node).await?,
        Command::RemoveMaster { node } => master.call(&RemoveMaster(node)).await?,
        Command::Rebalance { wait } => servers::rebalance(master, wait).await?,
        Command::Quota { path, names, space } => quota::set(&client, &path, names, space).await?,
        Command::Backup { file } => metadata::backup(master, &file).await?,
        Command::AcceptMetadata => master.call(&AcceptMetadata).await?,
        Command::User(command) => users::run(master, command).await?,
        Command::Restore { .. } => unreachable!("it needs no cluster, and was handled above"),
    }
    Ok(ExitCode::SUCCESS)
}
