//! Users and their tokens.
//!
//! A token says who its holder is. What they may do comes from the [`UserTable`], which the dfs-masters keep
//! and send to every other server. A change to it is answered only once those servers have it.
//!
//! Revoking a user starts a new generation of their tokens. A token's `issued` is its generation times [`GENERATION`]
//! plus its time of issue, so one comparison refuses every earlier token, whatever the clock that dated it said.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::admin::User;
use crate::auth::{Claims, Rank, Token, TokenFault};
use crate::units::Millis;
use crate::{ClusterId, Error, Result, TokenId, call};

/// More milliseconds than any clock shows: the year 2527.
pub const GENERATION: u64 = 1 << 44;

/// The time in a token's `issued` or a user's `since`.
pub fn time_of(issued: u64) -> Millis {
    issued % GENERATION
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserTable {
    /// Counts the changes.
    pub revision: u64,
    pub users: BTreeMap<String, User>,
    pub revoked_tokens: BTreeSet<TokenId>,
}

impl UserTable {
    /// `claims` with the rights that their user has now, unless they are revoked.
    ///
    /// A token that was made from the cluster's keys can name a user who is not here yet. It keeps its own rights.
    pub fn authorize(&self, mut claims: Claims) -> Result<Claims> {
        self.check_not_revoked(&claims)?;
        if let Some(user) = self.user_of(&claims) {
            claims.rank = user.rank();
            claims.groups.clone_from(&user.groups);
        }
        Ok(claims)
    }

    pub fn check_not_revoked(&self, claims: &Claims) -> Result<()> {
        let with_user = self.user_of(claims).is_some_and(|user| user.revoked || claims.issued < user.since);
        if with_user || self.is_token_revoked(&claims.user, claims.issued) {
            return Err(Error::BadToken(TokenFault::Revoked));
        }
        Ok(())
    }

    /// Whether this one token was revoked, as opposed to its user.
    pub fn is_token_revoked(&self, user: &str, issued: u64) -> bool {
        // Every request asks, and an id costs a hash.
        !self.revoked_tokens.is_empty() && self.revoked_tokens.contains(&TokenId::of(user, issued))
    }

    /// Servers are not users, even if a person shares their name.
    fn user_of(&self, claims: &Claims) -> Option<&User> {
        self.users.get(&claims.user).filter(|_| claims.rank != Rank::Server)
    }
}

impl User {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), groups: Vec::new(), admin: false, since: 0, revoked: false }
    }

    /// The `issued` of a token that is made at `now`, in this user's current generation.
    pub fn issued_at(&self, now: Millis) -> u64 {
        (self.since - time_of(self.since) + time_of(now)).max(self.since)
    }

    pub fn rank(&self) -> Rank {
        if self.admin { Rank::Admin } else { Rank::User }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WhoAmI;
call!(WhoAmI => Identity, "/users/whoami", User);

#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    /// The caller's, with the rights that they have now.
    pub claims: Claims,
    pub cluster: ClusterId,
}

/// Adds a user, with a home directory, and issues a token. One who exists keeps their rights, and gains these.
/// One who was revoked is an administrator again only if `admin` is set.
#[derive(Debug, Serialize, Deserialize)]
pub struct AddUser {
    pub name: String,
    pub groups: Vec<String>,
    pub admin: bool,
    pub lifetime: Option<Duration>,
}
call!(AddUser => Token, "/admin/add-user", Admin);

/// Makes a user an administrator, even one who was revoked, and issues a token. It takes the cluster's keys.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecoverAdmin(pub String);
call!(RecoverAdmin => Token, "/admin/recover", Server);

/// Changes what is `Some`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetUser {
    pub name: String,
    pub groups: Option<Vec<String>>,
    pub admin: Option<bool>,
}
call!(SetUser => (), "/admin/set-user", Admin);

/// Refuses every token that the user holds, those of their running jobs included.
#[derive(Debug, Serialize, Deserialize)]
pub struct RevokeUser(pub String);
call!(RevokeUser => (), "/admin/revoke-user", Admin);

#[derive(Debug, Serialize, Deserialize)]
pub struct ListUsers;
call!(ListUsers => Vec<User>, "/admin/users", Admin);

/// The caller's tokens, or everyone's for an administrator.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListTokens {
    /// Only this user's.
    pub user: Option<String>,
}
call!(ListTokens => Vec<TokenInfo>, "/users/tokens", User);

/// A token that the masters have issued or seen. Nobody can sign in with this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenInfo {
    pub id: TokenId,
    pub user: String,
    /// As in [`Claims::issued`].
    pub issued: u64,
    pub expires: Option<Millis>,
    pub revoked: bool,
}

/// Refuses one token and all that were derived from it. It must be the caller's, unless they are an administrator.
#[derive(Debug, Serialize, Deserialize)]
pub enum RevokeToken {
    Listed(TokenId),
    /// The token itself, which the masters need never have seen.
    Given(Token),
}
call!(RevokeToken => (), "/users/revoke-token", User);
