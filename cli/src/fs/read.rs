//! Reading files: `cat`, `head`, `tail`, `getmerge` and `checksum`.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use client::checksum::{self, DEFAULT_BLOCK};
use client::transfer::unless_interrupted;
use client::{ByteStream, Listing, LocalStorage, Storage};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use proto::units::KIB;
use proto::{PathFault, Result};

use super::args::Args;
use super::follow::follow;
use super::shell::{Done, Item, Shell, Stop};
use crate::interrupts::interruption;

/// Bytes that `head` and `tail` show.
const GLIMPSE: u64 = KIB;
/// Milliseconds between two looks by `tail -f`.
const FOLLOW_INTERVAL: u64 = 200;
/// Bytes up to which a file is fetched before its turn, and how many such files are.
const SMALL_FILE: u64 = 256 * KIB;
const FILES_AHEAD: usize = 64;
/// What else decides a checksum on HDFS, with the defaults that `checksum` follows.
const CHECKSUM_SETTINGS: [(&str, &str); 3] = [
    ("dfs.checksum.combine.mode", "MD5MD5CRC"),
    ("dfs.checksum.type", "CRC32C"),
    ("dfs.bytes-per-checksum", "512"),
];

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

pub async fn print_range(shell: &Shell<'_>, item: &Item, range: Range<u64>) -> Result<()> {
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
        if args.has("-f") { follow(shell, item, interval).await } else { Ok(()) }
    };
    Ok(shell.each(&shell.expand(&args.operands, true).await?, show).await?)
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
    for (name, supported) in CHECKSUM_SETTINGS {
        if shell.setting(name).is_some_and(|value| !value.trim().eq_ignore_ascii_case(supported)) {
            return Err(Stop::Usage(format!("{name} can only be {supported}")));
        }
    }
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
