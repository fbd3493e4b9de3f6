//! A client for each token in use, so that a caller's requests share one session with the master.

use std::collections::HashMap;
use std::time::Instant;

use client::Client;
use futures_util::future::join_all;
use parking_lot::Mutex;
use proto::auth::Token;
use proto::{Host, Result};

/// Tokens remembered. Past this, the one unused for longest is forgotten, which costs it a new session.
const MAX_CALLERS: usize = 4096;

pub(crate) struct Callers {
    host: Host,
    own: Client,
    by_token: Mutex<HashMap<String, (Client, Instant)>>,
}

impl Callers {
    pub fn new(host: Host, own: Client) -> Self {
        Self { host, own, by_token: Mutex::default() }
    }

    /// A client with exactly the rights of `token`, if it is still good.
    pub fn client(&self, token: &str) -> Result<Client> {
        self.host.authenticate(token)?;
        let mut known = self.by_token.lock();
        if let Some((client, used)) = known.get_mut(token) {
            *used = Instant::now();
            return Ok(client.clone());
        }
        if known.len() >= MAX_CALLERS
            && let Some(stalest) =
                known.iter().min_by_key(|(_, (_, used))| *used).map(|(token, _)| token.clone())
        {
            known.remove(&stalest);
        }
        let client = self.own.with_token(&Token::new(token))?;
        known.insert(token.to_owned(), (client.clone(), Instant::now()));
        Ok(client)
    }

    /// Ends every session, so that the next gateway need not wait for their leases to expire.
    pub async fn close(&self) {
        let known = std::mem::take(&mut *self.by_token.lock());
        join_all(known.values().map(|(client, _)| client.close())).await;
    }
}
