//! Which cluster a command is for.

use std::sync::OnceLock;

use client::{Client, Profile};
use proto::Result;

use crate::hadoop::umask;

/// Connects on first use, so that a command that needs no cluster does not look for one.
pub struct Cluster {
    /// The value of `--cluster`.
    addresses: Option<String>,
    umask: OnceLock<u16>,
    client: OnceLock<Client>,
}

impl Cluster {
    pub fn new(addresses: Option<String>) -> Self {
        Self { addresses, umask: OnceLock::new(), client: OnceLock::new() }
    }

    /// Has new files, on the cluster and local, take the umask that `explicit` spells or else the site's.
    /// Call it before [`client`](Self::client).
    pub fn honour_umask(&self, explicit: Option<&str>) -> Result<()> {
        if let Some(found) = umask::find(explicit)? {
            umask::apply_locally(*self.umask.get_or_init(|| found));
        }
        Ok(())
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let mut client = Client::discover(self.addresses.as_deref())?;
        if let Some(&umask) = self.umask.get() {
            client = client.with_umask(umask);
        }
        Ok(self.client.get_or_init(|| client).clone())
    }

    /// Ends the session, if there is one, so that its leases are free for the next command.
    pub async fn close(&self) {
        if let Some(client) = self.client.get() {
            client.close().await;
            // The command's own work is done, and the next command can try this again.
            _ = remember_masters(client);
        }
    }
}

/// Adds masters that have joined since the login to the saved profile, so that it outlasts the first ones.
fn remember_masters(client: &Client) -> Result<()> {
    let (home, masters) = (client::home_dir()?, client.master().addresses());
    match Profile::load(&home)? {
        Some(saved)
            if saved.token == *client.transport().token()
                && masters.len() > saved.masters.len()
                && saved.masters.iter().all(|known| masters.contains(known)) =>
        {
            Profile { masters, ..saved }.save(&home)
        }
        _ => Ok(()),
    }
}
