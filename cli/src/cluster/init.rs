//! `dfs init`: the keys and settings of a new cluster's first machine.

use client::Profile;
use proto::auth::Secret;
use proto::{Error, Result};

use super::access::switch_to;
use super::keys::Keys;
use super::node::DirArg;
use super::roles::Role;
use super::settings::{Settings, overlay};
use crate::output::{note, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dir: DirArg,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: Args) -> Result<()> {
    let dir = args.dir.resolve()?;
    if dir.secret()?.is_some() {
        return Err(Error::invalid(format!("folder {}", dir.0.display()), "it already belongs to a cluster"));
    }
    let mut settings = overlay(&args.settings, &dir.settings()?)?.checked()?;
    if !settings.roles.get_or_insert_with(|| Role::ALL.to_vec()).contains(&Role::DfsMaster) {
        return Err(Error::invalid("roles", "the first machine must run a dfs-master"));
    }
    let masters = vec![settings.address(Role::DfsMaster)?];
    settings.masters = Some(masters.clone());
    settings.node = Some(settings.node().to_string());

    let secret = Secret::generate_with_tls()?;
    dir.save_settings(&settings)?;
    dir.mark_as_founder()?;
    dir.save_secret(&secret)?;
    let keys = Keys::new(secret, masters.clone());
    switch_to(&Profile { masters, token: keys.offline_administrator_token() })?;

    note!("Created a cluster in {}, with you as its administrator.", dir.0.display());
    note!("Start this machine with `dfs serve`, then run this on each of the others, within a day:");
    say!("{}", keys.join_command(&keys.join_token()))
}
