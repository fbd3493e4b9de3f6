//! Getting into a cluster: `dfs login`, and the tokens that people and machines do it with.

use std::io::{IsTerminal, stdin};

use client::{Client, Profile};
use proto::auth::{Claims, Rank, SERVER_USER, Secret, Token};
use proto::units::{self, Millis};
use proto::{Address, Error, IoContext, Result};

use super::node::DirArg;
use super::serve::JOIN_TOKEN;
use crate::connect::Cluster;
use crate::output::{note, say, shell_word};

/// A join token fetches the cluster's keys, so one that is left in a shell history should soon be worthless.
const JOIN_LIFETIME: Millis = 24 * 60 * 60 * 1000;

#[derive(clap::Args)]
pub struct Login {
    /// One or more of the cluster's dfs-masters
    #[arg(required = true, value_delimiter = ',', value_name = "HOST:PORT")]
    masters: Vec<Address>,
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print your token, for DFS_TOKEN or for WebHDFS's delegation=
    Show,
    /// On a machine of the cluster: print a command, good for a day, that joins another
    Join {
        #[command(flatten)]
        dir: DirArg,
        /// Print the token alone
        #[arg(long)]
        bare: bool,
    },
    /// On a machine of the cluster: print a new administrator's token
    Admin(DirArg),
}

pub async fn login(args: Login) -> Result<()> {
    let mut text = std::env::var("DFS_TOKEN").unwrap_or_default();
    if text.is_empty() {
        if stdin().is_terminal() {
            note!("Paste your token:");
        }
        stdin().read_line(&mut text).context("standard input")?;
    }
    let token = Token::new(&text);
    let client = Client::new(args.masters, &token)?;
    client.defaults().await?;
    switch_to(&Profile { masters: client.master().addresses(), token })?;
    note!("Logged in as {}.", client.claims().user);
    Ok(())
}

/// Points later commands at `profile`. A login to another cluster is set aside, as its token may be the only copy.
pub fn switch_to(profile: &Profile) -> Result<()> {
    let home = client::home_dir()?;
    let is_elsewhere = |old: &Profile| {
        old.token != profile.token && !old.masters.iter().any(|master| profile.masters.contains(master))
    };
    // Logging in must also mend a profile that cannot be read.
    if let Some(old) = Profile::load(&home).ok().flatten().filter(is_elsewhere) {
        let aside = home.join("previous");
        old.save(&aside)?;
        note!(
            "Commands no longer go to {}. Reach that cluster with DFS_HOME={}",
            comma_separated(&old.masters),
            shell_word(&aside.to_string_lossy())
        );
    }
    profile.save(&home)
}

pub fn token(command: TokenCommand, cluster: &Cluster) -> Result<()> {
    let keys_of = |dir: &DirArg| {
        let dir = dir.resolve()?;
        let secret =
            dir.secret()?.ok_or_else(|| Error::invalid(dir.0.display(), "it holds no cluster's keys"))?;
        Ok::<_, Error>((secret, dir.settings()?.masters.unwrap_or_default()))
    };
    match command {
        TokenCommand::Show => say!("{}", cluster.client()?.transport().token().reveal()),
        TokenCommand::Join { dir, bare: true } => say!("{}", join_token(&keys_of(&dir)?.0).reveal()),
        TokenCommand::Join { dir, bare: false } => {
            let (secret, masters) = keys_of(&dir)?;
            say!("{}", join_command(&secret, &masters))
        }
        TokenCommand::Admin(dir) => say!("{}", administrator_token(&keys_of(&dir)?.0).reveal()),
    }
}

/// A token for whoever is running this command.
pub fn administrator_token(secret: &Secret) -> Token {
    secret.issue(&Claims::new(&client::whoami(), Rank::Admin, units::now()))
}

fn join_token(secret: &Secret) -> Token {
    let now = units::now();
    secret
        .issue(&Claims { expires: Some(now + JOIN_LIFETIME), ..Claims::new(SERVER_USER, Rank::Server, now) })
}

pub fn join_command(secret: &Secret, masters: &[Address]) -> String {
    format!("{JOIN_TOKEN}={} dfs serve --masters {}", join_token(secret).reveal(), comma_separated(masters))
}

fn comma_separated(masters: &[Address]) -> String {
    masters.iter().map(Address::as_str).collect::<Vec<_>>().join(",")
}
