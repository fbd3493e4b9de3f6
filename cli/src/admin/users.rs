//! `dfs admin user`.

use std::time::Duration;

use proto::admin::User;
use proto::rpc::Leader;
use proto::users::{AddUser, ListUsers, RevokeUser, SetUser};
use proto::{Result, units};

use crate::output::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user with a home directory, and print a token for `dfs login`; a known user keeps their rights
    Add {
        name: String,
        /// Groups to join
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        groups: Vec<String>,
        /// Pass every permission check, and allow `dfs admin`
        #[arg(long)]
        admin: bool,
        /// How long the token lasts [default: until it is revoked]
        #[arg(long, value_parser = units::parse_duration, value_name = "DURATION")]
        expires: Option<Duration>,
    },
    /// Change what is named, for all of a user's tokens and jobs, at once
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        name: String,
        /// All of the user's groups; '' for none
        #[arg(long, value_delimiter = ',', value_name = "A,B", group = "change")]
        groups: Option<Vec<String>>,
        /// Pass every permission check, and allow `dfs admin`
        #[arg(long, group = "change")]
        admin: bool,
        /// Make the user an ordinary one
        #[arg(long, group = "change", conflicts_with = "admin")]
        no_admin: bool,
    },
    /// List the users
    List {
        #[arg(long)]
        json: bool,
    },
    /// Refuse every token that a user holds; their files stay. `dfs token revoke` refuses one
    Revoke { name: String },
}

pub async fn run(master: &Leader, command: Command) -> Result<()> {
    match command {
        Command::Add { name, groups, admin, expires } => {
            say!("{}", master.call(&AddUser { name, groups, admin, lifetime: expires }).await?.reveal())
        }
        Command::Set { name, groups, admin, no_admin } => {
            let groups = groups.map(|groups| groups.into_iter().filter(|group| !group.is_empty()).collect());
            master.call(&SetUser { name, groups, admin: (admin || no_admin).then_some(admin) }).await
        }
        Command::List { json: true } => output::json(&master.call(&ListUsers).await?),
        Command::List { json: false } => {
            let row = |User { name, groups, admin, revoked, .. }| {
                let rights = match (revoked, admin) {
                    (true, _) => "revoked",
                    (false, true) => "administrator",
                    (false, false) => "user",
                };
                [name, rights.to_owned(), groups.join(",")]
            };
            output::table(["USER", "RIGHTS", "GROUPS"], master.call(&ListUsers).await?.into_iter().map(row))
        }
        Command::Revoke { name } => master.call(&RevokeUser(name)).await,
    }
}
