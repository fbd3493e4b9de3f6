//! `dfs login`: saving a cluster's address and a token for later commands.

use std::io::{IsTerminal, stdin};

use client::{Client, Profile};
use proto::auth::Token;
use proto::{Address, IoContext, Result};

use crate::output::{note, shell_word};

#[derive(clap::Args)]
pub struct Login {
    /// One or more of the cluster's dfs-masters
    #[arg(required = true, value_delimiter = ',', value_name = "HOST:PORT")]
    masters: Vec<Address>,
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

pub fn comma_separated(masters: &[Address]) -> String {
    masters.iter().map(Address::as_str).collect::<Vec<_>>().join(",")
}
