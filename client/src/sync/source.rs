//! Listing a sync's source. What cannot be listed is named, and the rest is copied.

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use proto::namespace::Entry;
use proto::{DfsPath, Error, Result};

use super::End;
use crate::storage::walk::{self, Found};
use crate::{Client, Listing, Storage};

/// Files looked up at once.
const LOOKUPS: usize = 64;

/// `top` and all below it, depth first, and why anything is left out.
pub async fn tree(end: &End, top: Entry) -> Result<(Vec<Entry>, Vec<Error>)> {
    let listing = || end.storage().list(&top.path, Listing::TREE.with_extents());
    let found = match end {
        _ if !top.status.is_dir() => Vec::new(),
        End::Local => listing().collect().await,
        End::WebHdfs(_) => walk::gather(listing()).await?,
        // The master lists a tree far faster, but refuses all of it for one entry.
        End::Cluster(client) => match listing().map_ok(Ok).try_collect().await {
            Err(error) if walk::concerns_one_path(&error) => {
                walk::tree(top.path.clone(), |dir| children(client, dir).boxed()).await?
            }
            listed => listed?,
        },
    };
    let (mut entries, mut failures) = (vec![top], Vec::new());
    for found in found {
        match found {
            Ok(entry) => entries.push(entry),
            Err(error) => failures.push(error),
        }
    }
    Ok((entries, failures))
}

async fn children(client: &Client, dir: DfsPath) -> Result<Found> {
    let listed: Vec<Entry> = client.list(&dir, Listing::CHILDREN).try_collect().await?;
    let lookups = stream::iter(listed).map(|entry| async move { client.lookup(&entry.path, true).await });
    walk::gather(lookups.buffered(LOOKUPS)).await
}
