//! The tokens that a machine of the cluster can make from its keys: to join another, and to recover an administrator.

use std::time::Duration;

use proto::auth::{Claims, Rank, SERVER_USER, Secret, Token};
use proto::rpc::{Call, Leader, Transport};
use proto::units::{self, Millis};
use proto::users::{RecoverAdmin, UserTable, WhoAmI};
use proto::{Address, Error, Result};

use super::access::comma_separated;
use super::bulletins;
use super::local::LocalCluster;
use super::node::{DirArg, NodeDir};
use super::serve::JOIN_TOKEN;
use crate::output::note;

/// A join token fetches the cluster's keys, so one that is left in a shell history should soon be worthless.
const JOIN_LIFETIME: Millis = 24 * 60 * 60 * 1000;
/// How long the masters get to answer: an election, and a wait for a server that has hung.
const MASTER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Keys {
    pub secret: Secret,
    pub masters: Vec<Address>,
    /// As this machine last heard it.
    users: UserTable,
}

impl Keys {
    pub fn new(secret: Secret, masters: Vec<Address>) -> Self {
        Self { secret, masters, users: UserTable::default() }
    }

    /// Those in the folder that `dir` names. If it names none, those of `dfs up` will do.
    pub fn find(dir: &DirArg) -> Result<Self> {
        let named = dir.resolve()?;
        let keys = match Self::load(&named)? {
            None if dir.is_default() => Self::load(&LocalCluster::open()?.node("m1"))?,
            keys => keys,
        };
        keys.ok_or_else(|| Error::invalid(named.0.display(), "it holds no cluster's keys"))
    }

    fn load(dir: &NodeDir) -> Result<Option<Self>> {
        let Some(secret) = dir.secret()? else { return Ok(None) };
        let heard = bulletins::load(dir)?;
        let mut masters = [dir.settings()?.masters.unwrap_or_default(), heard.masters].concat();
        masters.sort_by(|one, other| one.as_str().cmp(other.as_str()));
        masters.dedup();
        Ok(Some(Self { secret, masters, users: heard.users }))
    }

    /// A server's token, which no change to the users can touch and no clock can end.
    pub fn server_token(&self) -> Token {
        self.secret.issue(&Claims::new(SERVER_USER, Rank::Server, 0))
    }

    /// Makes whoever is running this command an administrator, whatever was revoked or demoted.
    pub async fn administrator_token(&self) -> Result<Token> {
        let name = client::whoami();
        match self.call(&self.server_token(), &RecoverAdmin(name.clone())).await {
            Err(error) if error.is_transient() => {
                let claims = offline_administrator(&self.users, &name, units::now());
                if claims.user != name {
                    note!(
                        "No master answers, and {name} is no administrator, so this token is for {}.",
                        claims.user
                    );
                }
                Ok(self.secret.issue(&claims))
            }
            outcome => outcome,
        }
    }

    /// An administrator's token that the masters list when it is first used.
    pub fn offline_administrator_token(&self) -> Token {
        self.secret.issue(&offline_administrator(&self.users, &client::whoami(), units::now()))
    }

    pub fn join_token(&self) -> Token {
        let now = units::now();
        let expires = Some(now + JOIN_LIFETIME);
        self.secret.issue(&Claims { expires, ..Claims::new(SERVER_USER, Rank::Server, now) })
    }

    /// A join token that `dfs token list` shows, if the masters are up.
    pub async fn listed_join_token(&self) -> Token {
        let token = self.join_token();
        _ = self.call(&token, &WhoAmI).await;
        token
    }

    pub fn join_command(&self, token: &Token) -> String {
        format!("{JOIN_TOKEN}={} dfs serve --masters {}", token.reveal(), comma_separated(&self.masters))
    }

    async fn call<C: Call>(&self, token: &Token, call: &C) -> Result<C::Reply> {
        let masters = Leader::new(Transport::new(token)?, self.masters.clone());
        let answer = tokio::time::timeout(MASTER_TIMEOUT, masters.call(call)).await;
        answer.unwrap_or(Err(Error::NotLeader { leader: None }))
    }
}

/// Only a master can change a user's rights, so one who has lost them gets a name that the table does not have.
fn offline_administrator(table: &UserTable, name: &str, now: Millis) -> Claims {
    let mut candidate = name.to_owned();
    for number in 1.. {
        match table.users.get(&candidate) {
            None => break,
            Some(user) if user.admin && !user.revoked => {
                let mut issued = user.issued_at(now);
                while table.is_token_revoked(&candidate, issued) {
                    issued += 1;
                }
                return Claims::new(&candidate, Rank::Admin, issued);
            }
            Some(_) => candidate = format!("{name}-recovery{number}"),
        }
    }
    Claims::new(&candidate, Rank::Admin, now)
}

#[cfg(test)]
mod tests {
    use proto::TokenId;
    use proto::admin::User;
    use proto::users::GENERATION;

    use super::*;

    #[test]
    fn a_token_made_offline_is_an_administrators_whatever_the_table_and_the_clock_say() {
        for (admin, revoked, name) in
            [(true, false, "root"), (false, false, "root-recovery1"), (true, true, "root-recovery1")]
        {
            let root = User { admin, revoked, since: GENERATION + 5000, ..User::new("root") };
            let revoked_tokens = [TokenId::of("root", root.since)].into();
            let table = UserTable { users: [("root".to_owned(), root)].into(), revoked_tokens, revision: 0 };
            let claims = table.authorize(offline_administrator(&table, "root", 10)).unwrap();
            assert_eq!((&*claims.user, claims.rank), (name, Rank::Admin));
        }
    }
}
