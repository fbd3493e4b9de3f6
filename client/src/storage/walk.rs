//! Listing a tree one directory at a time, so that one which cannot be read does not hide the others.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use proto::namespace::Entry;
use proto::{DfsPath, Error, PathFault, Result};

/// Directories listed at once.
const LISTINGS: usize = 16;

/// Entries, with an error in the place of each that could not be had.
pub type Found = Vec<Result<Entry>>;

/// Whether other paths may still succeed after `error`.
pub fn concerns_one_path(error: &Error) -> bool {
    matches!(error, Error::Path { .. } | Error::Damaged { .. } | Error::Refused { .. })
}

/// All of `entries`, unless one fails in a way that would fail the rest.
pub async fn gather(entries: impl Stream<Item = Result<Entry>>) -> Result<Found> {
    let kept = entries.map(|entry| match entry {
        Err(error) if !concerns_one_path(&error) => Err(error),
        entry => Ok(entry),
    });
    kept.try_collect().await
}

/// All that is below `top`, depth first, and then the errors.
pub async fn tree<'a>(
    top: DfsPath,
    children: impl Fn(DfsPath) -> BoxFuture<'a, Result<Found>> + Sync,
) -> Result<Found> {
    let (mut entries, mut errors, mut level) = (Vec::new(), Vec::new(), children(top).await?);
    while !level.is_empty() {
        let mut listings = Vec::new();
        for found in std::mem::take(&mut level) {
            match found {
                Ok(dir) if dir.status.is_dir() => listings.push(dir),
                Ok(file) => entries.push(file),
                Err(error) => errors.push(error),
            }
        }
        let list = |dir: Entry| children(dir.path.clone()).map(|listed| (dir, listed)).boxed();
        let mut listings = stream::iter(listings).map(list).buffer_unordered(LISTINGS).boxed();
        while let Some((dir, listed)) = listings.next().await {
            match listed {
                // It has become a file, which lists as itself.
                Ok(found) if found.iter().flatten().any(|entry| entry.path == dir.path) => {
                    errors.push(PathFault::NotDirectory.at(dir.path));
                }
                Ok(found) => {
                    level.extend(found);
                    entries.push(dir);
                }
                Err(error) if error.is_not_found() => errors.push(error),
                Err(error) if concerns_one_path(&error) => {
                    errors.push(error);
                    entries.push(dir);
                }
                Err(error) => return Err(error),
            }
        }
    }
    entries.sort_unstable_by(|a, b| a.path.names().cmp(b.path.names()));
    Ok(entries.into_iter().map(Ok).chain(errors.into_iter().map(Err)).collect())
}
