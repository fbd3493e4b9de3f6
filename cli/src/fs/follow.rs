//! `tail -f`: following a name, across the rotation of a log.

use std::io;
use std::time::Duration;

use client::{Listing, Storage, if_present};
use futures_util::{StreamExt, future};
use proto::namespace::Entry;
use proto::{IoContext, Result};

use super::read::print_range;
use super::shell::{Item, Shell};
use crate::output::{STDOUT, note};

/// Prints what is added to `item`. A file that is renamed within its directory is followed until another takes its name.
pub async fn follow(shell: &Shell<'_>, item: &Item, interval: Duration) -> Result<()> {
    let storage = item.origin.storage();
    // The file as far as it has been shown, under its latest name.
    let mut shown = Some(item.entry.clone());
    loop {
        shell.flush()?;
        tokio::time::sleep(interval).await;
        if reader_has_left() {
            return Err(rustix::io::Errno::PIPE).context(STDOUT);
        }
        // The name is looked at first, so that the old file is read to its end after the new one has appeared.
        let named = storage.find(item.path(), false).await?;
        if let Some(old) = shown.take() {
            let is_as_shown =
                |now: &Entry| (now.status.id, now.status.length) == (old.status.id, old.status.length);
            shown = match named.as_ref().is_some_and(is_as_shown) {
                true => Some(old),
                false => catch_up(shell, item, &old).await?,
            };
        }
        if let Some(mut new) =
            named.filter(|new| shown.as_ref().is_none_or(|old| old.status.id != new.status.id))
        {
            note!("tail: `{item}' was replaced; following the new file from its start");
            new.status.length = 0;
            shown = catch_up(shell, item, &new).await?;
        }
    }
}

/// Prints what has been added to a file since it was as `shown`, and returns it as it is now.
async fn catch_up(shell: &Shell<'_>, item: &Item, shown: &Entry) -> Result<Option<Entry>> {
    let Some(entry) = find_again(&*item.origin.storage(), shown).await? else {
        note!("tail: `{item}' has left its directory; anything added to it since the last look is not shown");
        return Ok(None);
    };
    let (mut start, end) = (shown.status.length, entry.status.length);
    if end < start {
        note!("tail: `{item}' was truncated; following it from its start");
        start = 0;
    }
    let now = Item { origin: item.origin.clone(), entry };
    print_range(shell, &now, start..end).await?;
    Ok(Some(now.entry))
}

/// The same file, under its old name or another in the same directory.
async fn find_again(storage: &dyn Storage, old: &Entry) -> Result<Option<Entry>> {
    let is_same = |entry: &Entry| entry.status.id == old.status.id;
    if let Some(entry) = storage.find(&old.path, true).await?.filter(is_same) {
        return Ok(Some(entry));
    }
    let siblings = storage.list(&old.path.join("..")?, Listing::CHILDREN);
    let found = siblings.filter(|entry| future::ready(entry.as_ref().map_or(true, is_same))).next().await;
    match if_present(found.transpose())?.flatten() {
        Some(renamed) => Ok(storage.find(&renamed.path, true).await?.filter(is_same)),
        None => Ok(None),
    }
}

/// Whether the standard output is a pipe whose other end is closed, as after `| grep -m 1`.
fn reader_has_left() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::ERR)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
