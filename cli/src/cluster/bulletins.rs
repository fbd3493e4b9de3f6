//! Keeping a server up to date with who the masters are, and whose tokens they have revoked.
//!
//! It holds a call open to the leader, which answers when either changes. The last [`Bulletin`] is saved, so that
//! after a restart the server still finds a master when those in its settings are gone, and still refuses those
//! tokens while no master answers.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use proto::master::{AwaitBulletin, Bulletin, GetBulletin};
use proto::{Host, Result};

use super::node::{NodeDir, load_toml, save_toml};

const FILE: &str = "masters.toml";
/// The pause after a round in which no master has answered as the leader.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Subscriber {
    host: Host,
    dir: NodeDir,
    file: PathBuf,
    saved: Bulletin,
}

impl Subscriber {
    /// Tells `host` what was last saved in `dir`.
    pub fn new(host: Host, dir: NodeDir) -> Result<Self> {
        let file = dir.0.join(FILE);
        let saved = load_toml(&file)?.unwrap_or_default();
        host.heed(&saved);
        Ok(Self { host, dir, file, saved })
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
        let mut bulletin = masters.call(&GetBulletin).await?;
        // Through `masters`, a call that is held open would be taken for silence, and sent to the others too.
        let leader = masters.addresses().swap_remove(0);
        loop {
            self.host.heed(&bulletin);
            self.save(bulletin.clone());
            bulletin = self.host.transport.call(&leader, &AwaitBulletin { unlike: bulletin }).await?;
        }
    }

    fn save(&mut self, mut bulletin: Bulletin) {
        // `dfs up` keeps the list for its own nodes, whose ports can pass to another cluster.
        if !self.host.secret.uses_tls() {
            bulletin.masters.clear();
        }
        if bulletin != self.saved {
            match save_toml(&self.file, &bulletin) {
                Ok(()) => self.saved = bulletin,
                Err(error) => tracing::warn!(%error, "cannot save the masters' bulletin"),
            }
        }
    }
}
