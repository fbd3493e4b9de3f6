//! Keeping a server up to date with who the masters are, and with their table of users.
//!
//! It holds a call open to the leader, which answers when either changes. The last [`Bulletin`] is saved, so that
//! after a restart the server still finds a master when those in its settings are gone, and still knows its users
//! while no master answers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use proto::admin::User;
use proto::master::{AwaitBulletin, Bulletin};
use proto::units::Millis;
use proto::users::UserTable;
use proto::{Address, Host, Result};
use serde::Deserialize;

use super::node::{NodeDir, load_toml, save_toml};

const FILE: &str = "masters.toml";
/// The pause after a round in which no master has answered as the leader. A new leader allows for a few of these.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Subscriber {
    id: u64,
    host: Host,
    dir: NodeDir,
    saved: Bulletin,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    masters: Vec<Address>,
    users: UserTable,
    /// What 0.1.0 saved in place of the table: by user, the time before which tokens are refused.
    revoked: BTreeMap<String, Millis>,
}

/// The bulletin that was last saved in `dir`.
pub fn load(dir: &NodeDir) -> Result<Bulletin> {
    let Saved { masters, mut users, revoked } = load_toml(&dir.0.join(FILE))?.unwrap_or_default();
    for (name, since) in revoked {
        users.users.insert(name.clone(), User { since, ..User::new(&name) });
    }
    Ok(Bulletin { masters, users })
}

impl Subscriber {
    /// Tells `host` what was last saved in `dir`.
    pub fn new(host: Host, dir: NodeDir) -> Result<Self> {
        let saved = load(&dir)?;
        host.heed(&saved);
        Ok(Self { id: fastrand::u64(..), host, dir, saved })
    }

    pub async fn run(mut self) {
        loop {
            let Err(error) = self.follow_leader().await;
            tracing::debug!(%error, "no bulletins for now");
            // The settings may by now name masters that we were never told of.
            let named = self.dir.settings().ok().and_then(|settings| settings.masters);
            self.host.masters.learn(named.unwrap_or_default());
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn follow_leader(&mut self) -> Result<Infallible> {
        let masters = self.host.master().with_patience(Duration::ZERO);
        let mut call = AwaitBulletin { subscriber: self.id, revision: None, masters: Vec::new() };
        let mut news = masters.call(&call).await?;
        // Through `masters`, a call that is held open would be taken for silence, and sent to the others too.
        let leader = masters.addresses().swap_remove(0);
        loop {
            if let Some(bulletin) = news {
                self.host.heed(&bulletin);
                call.revision = Some(bulletin.users.revision);
                call.masters.clone_from(&bulletin.masters);
                self.save(bulletin).await;
            }
            news = self.host.transport.call(&leader, &call).await?;
        }
    }

    async fn save(&mut self, mut bulletin: Bulletin) {
        // `dfs up` keeps the list for its own nodes, whose ports can pass to another cluster.
        if !self.host.secret.uses_tls() {
            bulletin.masters.clear();
        }
        if bulletin != self.saved {
            let file = self.dir.0.join(FILE);
            match proto::blocking(move || save_toml(&file, &bulletin).map(|()| bulletin)).await {
                Ok(bulletin) => self.saved = bulletin,
                Err(error) => tracing::warn!(%error, "cannot save the masters' bulletin"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proto::auth::{Claims, Rank};

    use super::*;

    #[test]
    fn revocations_that_the_first_release_saved_still_hold() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), "masters = [\"m1:7400\"]\n\n[revoked]\nann = 50\n").unwrap();
        let Bulletin { masters, users } = load(&NodeDir(dir.path().to_owned())).unwrap();
        let is_good = |issued| users.authorize(Claims::new("ann", Rank::User, issued)).is_ok();
        assert_eq!((masters.len(), is_good(49), is_good(50)), (1, false, true));
    }
}
