//! Reading files: `cat`, `head`, `tail`, `getmerge` and `checksum`.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use client::checksum::{self, DEFAULT_BLOCK};
use client::transfer::unless_interrupted;
use client::{ByteStream, Listing, LocalStorage, Storage};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use proto::units::KIB;
use proto::{IoContext, PathFault, Result};

use super::args::Args;
use super::shell::{Done, Item, Shell};
use crate::interrupts::interruption;
use crate::output::{STDOUT, note};

/// Bytes that `head` and `tail` show.
const GLIMPSE: u64 = KIB;
/// Milliseconds between two looks by `tail -f`.
const FOLLOW_INTERVAL: u64 = 200;
/// Bytes up to which a file is fetched before its turn, and how many such files are.
const SMALL_FILE: u64 = 256 * KIB;
const FILES_AHEAD: usize = 64;

/// Each item with its bytes, in order. Small files are fetched ahead, so that many cost few round trips.
pub fn contents(items: &[Item]) -> impl Stream<Item = (&Item, ByteStream)> + Unpin {
    let opened = stream::iter(items).map(|item| async move {
        let bytes = match item.file() {
            Ok(file) => item.origin.storage().read_all(file),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        let ahead = item.status().length <= SMALL_FILE && !item.origin.is_local();
        (item, if ahead { stream::iter(bytes.collect::<Vec<_>>().await).boxed() } else { bytes })
    });
    opened.buffered(FILES_AHEAD)
}

async fn print(shell: &Shell<'_>, mut bytes: ByteStream) -> Result<()> {
    while let Some(piece) = bytes.try_next().await? {
        shell.write(&piece)?;
    }
    Ok(())
}

async fn print_range(shell: &Shell<'_>, item: &Item, range: Range<u64>) -> Result<()> {
    print(shell, item.origin.storage().read(&item.file()?, range)).await
}

pub async fn cat(shell: &Shell<'_>, args: &Args) -> Done {
    let items = shell.expand(&args.operands, true).await?;
    let mut contents = contents(&items);
    while let Some((item, bytes)) = contents.next().await {
        shell.check(&item.origin, print(shell, bytes).await)?;
    }
    Ok(())
}

pub async fn head(shell: &Shell<'_>, args: &Args) -> Done {
    let items = shell.expand(&args.operands, true).await?;
    Ok(shell.each(&items, async |item| print_range(shell, item, 0..GLIMPSE).await).await?)
}

pub async fn tail(shell: &Shell<'_>, args: &Args) -> Done {
    let interval = Duration::from_millis(args.number("-s")?.unwrap_or(FOLLOW_INTERVAL));
    let show = async |item: &Item| {
        let length = item.status().length;
        print_range(shell, item, length.saturating_sub(GLIMPSE)..length).await?;
        if args.has("-f") { follow(shell, item.clone(), interval).await } else { Ok(()) }
    };
    Ok(shell.each(&shell.expand(&args.operands, true).await?, show).await?)
}

async fn follow(shell: &Shell<'_>, mut item: Item, interval: Duration) -> Result<()> {
    let storage = item.origin.storage();
    loop {
        shell.flush()?;
        tokio::time::sleep(interval).await;
        if reader_has_left() {
            return Err(rustix::io::Errno::PIPE).context(STDOUT);
        }
        let (id, mut shown) = (item.status().id, item.status().length);
        let now = storage.lookup(item.path(), false).await?.status;
        if (now.id, now.length) == (id, shown) {
            continue;
        }
        item.entry = storage.lookup(item.path(), true).await?;
        if item.status().id != id || item.status().length < shown {
            note!("tail: `{item}' was replaced or truncated; following it from its start");
            shown = 0;
        }
        print_range(shell, &item, shown..item.status().length).await?;
    }
}

/// Whether the standard output is a pipe whose other end is closed, as after `| grep -m 1`.
fn reader_has_left() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::ERR)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

pub async fn getmerge(shell: &Shell<'_>, args: &Args) -> Done {
    let (sources, target) = args.sources_and_target();
    let path = LocalStorage.resolve(target).await?;
    if LocalStorage.find(&path, false).await?.is_some_and(|entry| entry.status.is_dir()) {
        return Err(PathFault::IsDirectory.at(target).into());
    }
    let mut files = Vec::new();
    for source in sources {
        let matches = shell.matches(source, true).await?;
        if matches.is_empty() {
            return Err(PathFault::NotFound.at(source).into());
        }
        for item in matches {
            match item.status().is_dir() {
                true => {
                    files.extend(item.list(Listing::CHILDREN.with_extents()).try_collect::<Vec<_>>().await?)
                }
                false => files.push(item),
            }
        }
    }
    files.retain(|item| {
        !item.status().is_dir() && (item.status().length > 0 || !args.has("-skip-empty-file"))
    });

    let merge = async {
        let (mut merged, mut contents) = (LocalStorage.create(&path, None).await?, contents(&files));
        while let Some((_, mut bytes)) = contents.next().await {
            while let Some(piece) = bytes.try_next().await? {
                merged.write(piece).await?;
            }
            if args.has("-nl") {
                merged.write(Bytes::from_static(b"\n")).await?;
            }
        }
        merged.finish().await
    };
    Ok(unless_interrupted(&interruption()?, merge).await?)
}

pub async fn checksum(shell: &Shell<'_>, args: &Args) -> Done {
    let block_size = shell.block_size()?.unwrap_or(DEFAULT_BLOCK);
    let suffix = if args.has("-v") { format!("\tBlockSize={block_size}") } else { String::new() };
    let items = shell.expand(&args.operands, true).await?;
    let mut contents = contents(&items);
    while let Some((item, bytes)) = contents.next().await {
        if let Some(sum) = shell.check(&item.origin, checksum::of(bytes, block_size).await)? {
            shell.line(format_args!("{item}\t{}\t{}{suffix}", sum.algorithm(), sum.to_hex()))?;
        }
    }
    Ok(())
}
