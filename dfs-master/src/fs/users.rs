//! The users that the cluster knows.

use std::collections::BTreeMap;
use std::ops::Deref;

use proto::admin::User;
use proto::auth::{Claims, Rank, SERVER_USER, TokenFault};
use proto::namespace::{Change, Properties};
use proto::units::Millis;
use proto::{Error, Result};
use serde::{Deserialize, Serialize};

use super::access::{STICKY, check_principal};
use super::changes::Actor;
use super::{FileSystem, Rules};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Users(BTreeMap<String, User>);

/// From the table of a version 2 snapshot.
impl From<BTreeMap<String, User>> for Users {
    fn from(users: BTreeMap<String, User>) -> Self {
        Self(users)
    }
}

impl Deref for Users {
    type Target = BTreeMap<String, User>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FileSystem {
    pub fn check_not_revoked(&self, caller: &Claims) -> Result<()> {
        match self.users.get(&caller.user) {
            Some(user) if user.revoked || caller.issued < user.since => {
                Err(Error::BadToken(TokenFault::Revoked))
            }
            _ => Ok(()),
        }
    }

    /// Also makes the user's home, and a `/tmp` for everyone.
    pub(super) fn add_user(&mut self, mut user: User, now: Millis) -> Result<()> {
        let plain = |c: char| c.is_alphanumeric() || "._-@".contains(c);
        if !user.name.chars().all(plain) || user.name.starts_with(['.', '-']) || user.name == SERVER_USER {
            let reason = format!("expected letters, digits and `._-@', and not `{SERVER_USER}'");
            return Err(Error::invalid(format!("user name `{}'", user.name.escape_debug()), reason));
        }
        user.groups.iter().chain([&user.name]).try_for_each(|name| check_principal(name))?;

        let server = Claims::new(SERVER_USER, Rank::Server, now);
        let rules = Rules { chunk_size: 0, replication: 0 };
        let actor = Actor { caller: &server, session: None, umask: None, rules, now };
        let home = Properties { owner: Some(user.name.clone()), mode: Some(0o700), ..Properties::default() };
        let shared = Properties { mode: Some(STICKY | 0o777), ..Properties::default() };
        for (path, properties) in [(format!("/user/{}", user.name), home), ("/tmp".to_owned(), shared)] {
            self.change(&actor, &Change::MakeDir { path: path.parse()?, properties, parents: true })?;
        }
        user.since = self.users.get(&user.name).map_or(0, |known| known.since);
        self.users.0.insert(user.name.clone(), user);
        Ok(())
    }

    pub(super) fn revoke_user(&mut self, name: &str, now: Millis) {
        if let Some(user) = self.users.0.get_mut(name) {
            (user.revoked, user.since) = (true, now + 1);
        }
    }
}
