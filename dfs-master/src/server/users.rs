//! The calls about users and tokens.

use proto::admin::User;
use proto::auth::{Claims, Rank, Token};
use proto::rpc::Routes;
use proto::units::{self, Millis};
use proto::users::{
    AddUser, Identity, ListTokens, ListUsers, RecoverAdmin, RevokeToken, RevokeUser, SetUser, TokenInfo,
    WhoAmI, time_of,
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
            let shown = |user: &User| User { since: time_of(user.since), ..user.clone() };
            master
                .read(&caller, |core, _| Ok(core.fs.users.table().users.values().map(shown).collect()))
                .await
        })
        .call(|master: Master, caller, ListTokens { user }| async move {
            let is_wanted = |token: &TokenInfo| user.as_ref().is_none_or(|user| token.user == *user);
            master
                .read(&caller, |core, _| Ok(core.fs.users.tokens_for(&caller).filter(is_wanted).collect()))
                .await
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
    let (user, issued, expires) = match which {
        RevokeToken::Listed(id) => {
            let find = |core: &Core, _| Ok(core.fs.users.tokens_for(&caller).find(|token| token.id == id));
            let unknown =
                || Error::invalid(format!("token {id}"), "`dfs token list` shows none with that id");
            let token = master.read(&caller, find).await?.ok_or_else(unknown)?;
            (token.user, token.issued, token.expires)
        }
        RevokeToken::Given(token) => {
            let foreign = |_| Error::invalid("token to revoke", "it is not one of this cluster's");
            // At time zero nothing has expired. An expired token is worth revoking, as its jobs may still run.
            let claims = master.host.secret.verify(token.reveal(), 0).map_err(foreign)?;
            (claims.user, claims.issued, claims.expires)
        }
    };
    if !caller.is_admin() && user != caller.user {
        return Err(caller.forbid("revoke another user's token"));
    }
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
