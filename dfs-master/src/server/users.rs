//! The calls about users and tokens.

use proto::auth::{Claims, Rank, Token};
use proto::rpc::Routes;
use proto::units::{self, Millis};
use proto::users::{
    AddUser, Identity, ListTokens, ListUsers, RecoverAdmin, RevokeToken, RevokeUser, SetUser, WhoAmI,
};
use proto::{Error, Result};

use super::Master;
use crate::Core;
use crate::fs::{Command, UserChange};

pub fn routes(routes: Routes<Master>) -> Routes<Master> {
    routes
        .call(revoke_token)
        .call(|master: Master, caller: Claims, WhoAmI| async move {
            let cluster = master.read(&caller, |core, _| Ok(core.fs.history.cluster())).await?;
            Ok(Identity { claims: caller, cluster })
        })
        .call(|master: Master, caller, ListUsers| async move {
            master.read(&caller, |core, _| Ok(core.fs.users.table().users.values().cloned().collect())).await
        })
        .call(|master: Master, caller, ListTokens| async move {
            master.read(&caller, |core, _| Ok(core.fs.users.tokens_for(&caller).collect())).await
        })
        .call(|master: Master, caller, user: AddUser| async move {
            master.issue(&caller, user, UserChange::Add).await
        })
        .call(|master: Master, caller, RecoverAdmin(name)| async move {
            let user = AddUser { name, groups: Vec::new(), admin: true, lifetime: None };
            master.issue(&caller, user, UserChange::Recover).await
        })
        .call(|master: Master, caller, SetUser { name, groups, admin }| async move {
            master.change_users(&caller, UserChange::Set { name, groups, admin }).await
        })
        .call(|master: Master, caller, RevokeUser(name)| async move {
            master.change_users(&caller, UserChange::Revoke(name)).await
        })
}

async fn revoke_token(master: Master, caller: Claims, which: RevokeToken) -> Result<()> {
    let claims = match which {
        RevokeToken::Listed(id) => {
            let find = |core: &Core, _| Ok(core.fs.users.tokens_for(&caller).find(|token| token.id == id));
            let unknown =
                || Error::invalid(format!("token {id}"), "`dfs token list` shows none with that id");
            let token = master.read(&caller, find).await?.ok_or_else(unknown)?;
            Claims { user: token.user, issued: token.issued, expires: token.expires, ..caller.clone() }
        }
        // As of time zero, since a job can outlast the token that submitted it.
        RevokeToken::Given(token) => (master.host.secret.verify(token.reveal(), 0))
            .map_err(|_| Error::invalid("token to revoke", "it is not one of this cluster's"))?,
    };
    if !caller.is_admin() && claims.user != caller.user {
        return Err(caller.forbid("revoke another user's token"));
    }
    let Claims { user, issued, expires, .. } = claims;
    master.change_users(&caller, UserChange::RevokeToken { user, issued, expires }).await
}

impl Master {
    async fn issue(&self, caller: &Claims, user: AddUser, change: fn(Claims) -> UserChange) -> Result<Token> {
        let AddUser { name, groups, admin, lifetime } = user;
        let next = |core: &Core, _| {
            let (users, now) = (&core.fs.users, units::now());
            let rank = if admin { Rank::Admin } else { Rank::User };
            let expires = lifetime.map(|lifetime| now.saturating_add(lifetime.as_millis() as Millis));
            let claims =
                Claims { groups, expires, ..Claims::new(&name, rank, users.next_issued(&name, now)) };
            Ok((claims, users.table().users.contains_key(&name), users.table().revision))
        };
        let (claims, is_known, revision) = self.read(caller, next).await?;
        self.decree(caller, Command::Users(change(claims.clone()))).await?;
        // A new user's token carries the right rights, so it need not wait for the table to arrive.
        if is_known && self.shared.core.read().fs.users.table().revision != revision {
            self.publish_users().await;
        }
        Ok(self.host.secret.issue(&claims))
    }

    async fn change_users(&self, caller: &Claims, change: UserChange) -> Result<()> {
        self.note_token(caller).await;
        self.decree(caller, Command::Users(change)).await?;
        self.publish_users().await;
        Ok(())
    }

    /// Lists a token that was made without the masters, or by an earlier release, when it is first used.
    pub(super) async fn note_token(&self, caller: &Claims) {
        let is_new = {
            let core = self.shared.core.read();
            core.leading_term().is_some() && core.fs.users.is_unlisted(caller)
        };
        if is_new {
            // The token's next request tries again.
            _ = self.group.propose(Command::Users(UserChange::Seen(caller.clone()))).await;
        }
    }
}
