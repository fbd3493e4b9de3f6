//! `dfs token` and `dfs whoami`.

use std::io::stdin;

use proto::auth::{Claims, Token};
use proto::users::{Identity, ListTokens, RevokeToken, TokenInfo, time_of};
use proto::{Error, IoContext, Result, TokenId, units};
use serde_json::json;

use super::access::comma_separated;
use super::keys::Keys;
use super::node::DirArg;
use crate::connect::Cluster;
use crate::job::local_time;
use crate::output::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print your token, for DFS_TOKEN or for WebHDFS's delegation=
    Show,
    /// List your tokens by id, or everyone's if you are an administrator
    List {
        /// Only this user's
        user: Option<String>,
        #[arg(long)]
        json: bool,
    },
    /// Refuse one token from now on, with the jobs and dashboard links that came from it
    Revoke {
        /// An id from `dfs token list`, or the token itself, or - to read that from the standard input
        #[arg(value_name = "ID|TOKEN|-")]
        token: String,
    },
    /// On a machine of the cluster: print a command, good for a day, that joins another
    Join {
        #[command(flatten)]
        dir: DirArg,
        /// Print the token alone
        #[arg(long)]
        bare: bool,
    },
    /// On a machine of the cluster: make yourself an administrator, and print a new token
    Admin(DirArg),
}

#[derive(clap::Args)]
pub struct WhoAmI {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::Show => say!("{}", cluster.client()?.transport().token().reveal()),
        Command::List { user, json } => {
            list(&cluster.client()?.master().call(&ListTokens { user }).await?, json)
        }
        Command::Revoke { token } => cluster.client()?.master().call(&to_revoke(token)?).await,
        Command::Join { dir, bare } => {
            let keys = Keys::find(&dir)?;
            let token = keys.listed_join_token().await;
            if bare { say!("{}", token.reveal()) } else { say!("{}", keys.join_command(&token)) }
        }
        Command::Admin(dir) => say!("{}", Keys::find(&dir)?.administrator_token().await?.reveal()),
    }
}

fn list(tokens: &[TokenInfo], as_json: bool) -> Result<()> {
    let state = |token: &TokenInfo| match token.expires {
        _ if token.revoked => "revoked",
        Some(expires) if expires <= units::now() => "expired",
        _ => "valid",
    };
    if as_json {
        let object = |token: &TokenInfo| {
            json!({
                "id": token.id.to_string(), "user": token.user, "state": state(token),
                "issued_ms": time_of(token.issued), "expires_ms": token.expires,
            })
        };
        return output::json(&tokens.iter().map(object).collect::<Vec<_>>());
    }
    let row = |token: &TokenInfo| {
        let expires = token.expires.map_or("never".to_owned(), local_time);
        let issued = local_time(time_of(token.issued));
        [token.id.to_string(), token.user.clone(), state(token).to_owned(), issued, expires]
    };
    output::table(["ID", "USER", "STATE", "ISSUED", "EXPIRES"], tokens.iter().map(row))
}

fn to_revoke(mut text: String) -> Result<RevokeToken> {
    if text == "-" {
        text.clear();
        stdin().read_line(&mut text).context("standard input")?;
    }
    let token = Token::new(&text);
    match u64::from_str_radix(text.trim(), 16) {
        Ok(id) => Ok(RevokeToken::Listed(TokenId(id))),
        Err(_) if token.claims().is_ok() => Ok(RevokeToken::Given(token)),
        // It is not quoted, since it may be most of a token.
        Err(_) => {
            Err(Error::invalid("token to revoke", "expected an id from `dfs token list`, or a whole token"))
        }
    }
}

pub async fn whoami(args: WhoAmI, cluster: &Cluster) -> Result<()> {
    let client = cluster.client()?;
    let Identity { claims, cluster } = client.identity().await?;
    let (admin, token, masters) = (claims.is_admin(), claims.token_id(), client.master().addresses());
    let Claims { user, groups, expires, job, .. } = claims;
    if args.json {
        return output::json(&json!({
            "name": user, "groups": groups, "admin": admin, "cluster": cluster.to_string(), "masters": masters,
            "token_id": token.to_string(), "expires_ms": expires, "job": job,
        }));
    }
    say!("name     {user}")?;
    say!("groups   {}", if groups.is_empty() { "(none)".to_owned() } else { groups.join(",") })?;
    say!("rights   {}", if admin { "administrator" } else { "user" })?;
    say!("cluster  {cluster} at {}", comma_separated(&masters))?;
    match (job, expires) {
        (Some(job), _) => say!("token    {token}, until {job} ends"),
        (None, Some(expires)) => say!("token    {token}, until {}", local_time(expires)),
        (None, None) => say!("token    {token}"),
    }
}
