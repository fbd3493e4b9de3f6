//! The users that the cluster knows, and their tokens.
//!
//! A token is known by its user and its `issued`, which only ever rises for one user, whatever the clocks do.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use proto::admin::User;
use proto::auth::{Claims, Rank, SERVER_USER};
use proto::namespace::{Change, Properties};
use proto::units::Millis;
use proto::users::{GENERATION, TokenInfo, UserTable};
use proto::{Error, Result, TokenId};
use serde::{Deserialize, Serialize};

use super::access::{STICKY, check_principal};
use super::changes::Actor;
use super::{FileSystem, Rules};

/// Users that can be added. Every server gets the whole table at each change.
const MAX_USERS: usize = 100_000;
/// Tokens that are listed for one user. Past this an old one leaves the list until it is next used.
const MAX_TOKENS: usize = 10_000;
/// Tokens of one user that can be revoked singly. Every server holds their ids.
const MAX_REVOKED: usize = 1000;
/// Groups of one user.
const MAX_GROUPS: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Users {
    table: UserTable,
    /// By user.
    tokens: BTreeMap<String, Arc<Tokens>>,
}

/// When each expires, by its `issued`.
type Tokens = BTreeMap<u64, Option<Millis>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserChange {
    /// Issues a token, and adds its rights to those of its user, who may be new or revoked. Makes their home.
    Add(Claims),
    /// The same with no home, and for any name that a machine's account may have.
    Recover(Claims),
    /// Lists a token that the masters did not issue. If its user is new, they get its rights.
    Seen(Claims),
    Set {
        name: String,
        groups: Option<Vec<String>>,
        admin: Option<bool>,
    },
    Revoke(String),
    RevokeToken {
        user: String,
        issued: u64,
        expires: Option<Millis>,
    },
}

/// From the table of a version 2 snapshot.
impl From<BTreeMap<String, User>> for Users {
    fn from(users: BTreeMap<String, User>) -> Self {
        Self { table: UserTable { users, ..UserTable::default() }, tokens: BTreeMap::new() }
    }
}

impl Users {
    pub fn table(&self) -> &UserTable {
        &self.table
    }

    /// The tokens that `caller` may see, by user and then by age.
    pub fn tokens_for<'a>(&'a self, caller: &'a Claims) -> impl Iterator<Item = TokenInfo> + 'a {
        let visible = self.tokens.iter().filter(|(user, _)| caller.is_admin() || **user == caller.user);
        visible.flat_map(move |(user, tokens)| {
            tokens.iter().map(move |(&issued, &expires)| {
                let id = TokenId::of(user, issued);
                let revoked = self.table.revoked_tokens.contains(&id);
                TokenInfo { id, user: user.clone(), issued, expires, revoked }
            })
        })
    }

    /// Whether [`UserChange::Seen`] would tell anything new. A derived token can be seen before its longer-lived
    /// original. Those of jobs and servers are never listed.
    pub fn is_unlisted(&self, claims: &Claims) -> bool {
        if claims.job.is_some() || (claims.rank == Rank::Server && claims.expires.is_none()) {
            return false;
        }
        let listed = self.tokens.get(&claims.user).and_then(|tokens| tokens.get(&claims.issued));
        listed.is_none_or(|&expires| later(expires, claims.expires) != expires)
    }

    /// The `issued` of a user's next token: above all of their others, and in their current generation.
    pub fn next_issued(&self, name: &str, now: Millis) -> u64 {
        let by_clock = self.table.users.get(name).map_or(now, |user| user.issued_at(now));
        let newest = self.tokens.get(name).and_then(|tokens| tokens.last_key_value());
        newest.map_or(0, |(issued, _)| issued.saturating_add(1)).max(by_clock)
    }

    fn check_room_for(&self, name: &str) -> Result<()> {
        if self.table.users.len() >= MAX_USERS && !self.table.users.contains_key(name) {
            return Err(Error::over_limit("the number of users", MAX_USERS));
        }
        Ok(())
    }

    fn issue(&mut self, claims: &Claims) -> Result<()> {
        if self.next_issued(&claims.user, claims.issued) != claims.issued {
            return Err(Error::Busy { reason: format!("the tokens of {} have just changed", claims.user) });
        }
        let mut user = self.table.users.get(&claims.user).cloned().unwrap_or_else(|| User::new(&claims.user));
        user.groups = checked_groups(user.groups.iter().chain(&claims.groups))?;
        // Revoking and adding again is how 0.1.0 demoted an administrator.
        user.admin = claims.is_admin() || (user.admin && !user.revoked);
        user.revoked = false;
        self.put(user);
        self.list(&claims.user, claims.issued, claims.expires);
        Ok(())
    }

    fn see(&mut self, claims: &Claims) {
        if self.table.check_not_revoked(claims).is_err() {
            return;
        }
        if claims.rank != Rank::Server && !self.table.users.contains_key(&claims.user) {
            let (groups, admin) = (claims.groups.clone(), claims.is_admin());
            self.put(User { groups, admin, ..User::new(&claims.user) });
        }
        self.list(&claims.user, claims.issued, claims.expires);
    }

    fn set(&mut self, name: &str, groups: Option<Vec<String>>, admin: Option<bool>) -> Result<()> {
        let mut user = self.get(name)?;
        if let Some(groups) = groups {
            user.groups = checked_groups(&groups)?;
        }
        user.admin = admin.unwrap_or(user.admin);
        self.put(user);
        Ok(())
    }

    fn revoke(&mut self, name: &str, now: Millis) -> Result<()> {
        let user = self.get(name)?;
        let since = self.next_issued(name, now).saturating_add(GENERATION);
        self.put(User { revoked: true, since, ..user });
        // Join tokens are listed under the servers' name, and revoking a person of that name leaves them be.
        if name != SERVER_USER {
            for issued in self.tokens.remove(name).iter().flat_map(|tokens| tokens.keys()) {
                self.table.revoked_tokens.remove(&TokenId::of(name, *issued));
            }
            self.table.revision += 1;
        }
        Ok(())
    }

    fn revoke_token(&mut self, user: &str, issued: u64, expires: Option<Millis>) -> Result<()> {
        let listed = self.tokens.get(user).into_iter().flat_map(|tokens| tokens.keys());
        if listed.filter(|issued| self.table.is_token_revoked(user, **issued)).count() >= MAX_REVOKED {
            let what = format!("the number of revoked tokens of {user}, which revoking the user resets,");
            return Err(Error::over_limit(what, MAX_REVOKED));
        }
        self.list(user, issued, expires);
        self.table.revoked_tokens.insert(TokenId::of(user, issued));
        self.table.revision += 1;
        Ok(())
    }

    fn get(&self, name: &str) -> Result<User> {
        let unknown = || {
            let what = format!("user `{}'", name.escape_debug());
            Error::invalid(what, "there is none of that name; see `dfs admin user list`")
        };
        self.table.users.get(name).cloned().ok_or_else(unknown)
    }

    fn put(&mut self, user: User) {
        if self.table.users.get(&user.name) != Some(&user) {
            self.table.users.insert(user.name.clone(), user);
            self.table.revision += 1;
        }
    }

    fn list(&mut self, user: &str, issued: u64, expires: Option<Millis>) {
        let full = self.tokens.get(user).filter(|all| all.len() >= MAX_TOKENS && !all.contains_key(&issued));
        let oldest = full
            .and_then(|all| all.keys().copied().find(|issued| !self.table.is_token_revoked(user, *issued)));
        let tokens = Arc::make_mut(self.tokens.entry(user.to_owned()).or_default());
        if let Some(oldest) = oldest {
            tokens.remove(&oldest);
        }
        tokens.entry(issued).and_modify(|listed| *listed = later(*listed, expires)).or_insert(expires);
    }
}

impl FileSystem {
    pub fn check_not_revoked(&self, caller: &Claims) -> Result<()> {
        self.users.table.check_not_revoked(caller)
    }

    /// The users keep no undo records, so each change does all that can fail before it touches them.
    pub(super) fn change_users(&mut self, change: UserChange, now: Millis) -> Result<()> {
        match change {
            UserChange::Add(claims) => {
                self.users.check_room_for(&claims.user)?;
                self.make_home(&claims.user, now)?;
                self.users.issue(&claims)
            }
            UserChange::Recover(claims) => self.users.issue(&claims),
            UserChange::Seen(claims) => {
                self.users.see(&claims);
                Ok(())
            }
            UserChange::Set { name, groups, admin } => {
                let before = rights_of(&self.users.get(&name)?);
                self.users.set(&name, groups, admin)?;
                self.stop_appends(&before, &rights_of(&self.users.get(&name)?));
                Ok(())
            }
            UserChange::Revoke(name) => self.users.revoke(&name, now),
            UserChange::RevokeToken { user, issued, expires } => {
                self.users.revoke_token(&user, issued, expires)
            }
        }
    }

    /// Replays an entry of 0.1.0, which replaced a user's rights.
    ///
    /// This and [`revoke_user`](Self::revoke_user) leave the table's revision at 0, as it is on a master that has
    /// the same entries in its snapshot.
    pub(super) fn add_user(&mut self, mut user: User, now: Millis) -> Result<()> {
        check_user_name(&user.name)?;
        user.groups.iter().try_for_each(|name| check_principal(name))?;
        self.make_home(&user.name, now)?;
        user.since = self.users.get(&user.name).map_or(0, |known| known.since);
        self.users.table.users.insert(user.name.clone(), user);
        Ok(())
    }

    /// Replays an entry of 0.1.0, which went by the clock alone.
    pub(super) fn revoke_user(&mut self, name: &str, now: Millis) {
        if let Some(user) = self.users.table.users.get_mut(name) {
            (user.revoked, user.since) = (true, now + 1);
        }
    }

    /// Also makes a `/tmp` for everyone.
    fn make_home(&mut self, name: &str, now: Millis) -> Result<()> {
        check_user_name(name).and_then(|()| check_principal(name))?;
        let server = Claims::new(SERVER_USER, Rank::Server, now);
        let rules = Rules { chunk_size: 0, replication: 0 };
        let actor = Actor { caller: &server, session: None, umask: None, rules, now };
        let home = Properties { owner: Some(name.to_owned()), mode: Some(0o700), ..Properties::default() };
        let shared = Properties { mode: Some(STICKY | 0o777), ..Properties::default() };
        for (path, properties) in [(format!("/user/{name}"), home), ("/tmp".to_owned(), shared)] {
            self.change(&actor, &Change::MakeDir { path: path.parse()?, properties, parents: true })?;
        }
        Ok(())
    }
}

fn rights_of(user: &User) -> Claims {
    let rank = if user.admin { Rank::Admin } else { Rank::User };
    Claims { groups: user.groups.clone(), ..Claims::new(&user.name, rank, 0) }
}

fn check_user_name(name: &str) -> Result<()> {
    let plain = |c: char| c.is_alphanumeric() || "._-@".contains(c);
    if !name.chars().all(plain) || name.starts_with(['.', '-']) || name == SERVER_USER {
        let reason = format!("expected letters, digits and `._-@', and not `{SERVER_USER}'");
        return Err(Error::invalid(format!("user name `{}'", name.escape_debug()), reason));
    }
    Ok(())
}

/// Each once, in the order given.
fn checked_groups<'a>(groups: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>> {
    let mut checked = Vec::new();
    for group in groups {
        check_principal(group)?;
        if !checked.contains(group) {
            checked.push(group.clone());
        }
        if checked.len() > MAX_GROUPS {
            return Err(Error::over_limit("the number of a user's groups", MAX_GROUPS));
        }
    }
    Ok(checked)
}

/// Of two expiries, where `None` is never.
fn later(one: Option<Millis>, other: Option<Millis>) -> Option<Millis> {
    Some(one?.max(other?))
}
