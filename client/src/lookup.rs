//! Looking paths up. Lookups that a client makes at the same time share requests to the master.
//!
//! Each travels in a request that leaves after it was asked for, so it is as current as one of its own.

use proto::master::{MAX_LOOKUPS, Open, Stat};
use proto::namespace::{Entry, Status};
use proto::rpc::Leader;
use proto::{DfsPath, Result};

use crate::lanes::Errand;

pub struct StatOf(pub DfsPath);

pub struct EntryOf(pub DfsPath);

impl Errand for StatOf {
    type Route = Leader;
    type Reply = Status;

    const MOST: usize = MAX_LOOKUPS;
    const SHARES_FAILURE: bool = false;

    async fn send(master: &Leader, lookups: Vec<Self>) -> Result<Vec<Result<Status>>> {
        master.call(&Stat(lookups.into_iter().map(|lookup| lookup.0).collect())).await
    }
}

impl Errand for EntryOf {
    type Route = Leader;
    type Reply = Entry;

    const MOST: usize = MAX_LOOKUPS;
    const SHARES_FAILURE: bool = false;

    async fn send(master: &Leader, lookups: Vec<Self>) -> Result<Vec<Result<Entry>>> {
        let mut entries = Vec::new();
        while entries.len() < lookups.len() {
            let unanswered = lookups[entries.len()..].iter().map(|lookup| lookup.0.clone());
            entries.extend(master.call(&Open(unanswered.collect())).await?);
        }
        Ok(entries)
    }
}
