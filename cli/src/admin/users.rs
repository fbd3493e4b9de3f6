//! `dfs admin user`.

use std::time::Duration;

use proto::admin::{AddUser, ListUsers, RevokeUser, User};
use proto::rpc::Leader;
use proto::{Result, units};

use crate::output::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user with a home directory, and print a token for `dfs login`; for a known user, print another
    Add {
        name: String,
        #[arg(long, value_delimiter = ',')]
        groups: Vec<String>,
        /// Pass every permission check, and allow `dfs admin`
        #[arg(long)]
        admin: bool,
        /// How long the token lasts [default: until the user is revoked]
        #[arg(long, value_parser = units::parse_duration, value_name = "DURATION")]
        expires: Option<Duration>,
    },
    /// List the users
    List {
        #[arg(long)]
        json: bool,
    },
    /// Refuse every token that a user holds; their files stay
    Revoke { name: String },
}

pub async fn run(master: &Leader, command: Command) -> Result<()> {
    match command {
        Command::Add { name, groups, admin, expires } => {
            say!("{}", master.call(&AddUser { name, groups, admin, lifetime: expires }).await?.reveal())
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
