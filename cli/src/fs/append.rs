//! `append`: adding bytes as a file's one writer, or lines as one of many.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use client::transfer::unless_interrupted;
use client::{ByteStream, Client};
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::{DfsPath, Result};
use tokio::time::{Instant, timeout_at};

use super::args::Args;
use super::copy::local_sources;
use super::shell::{Done, Shell};
use crate::interrupts::interruption;

/// How long bytes from a slow pipe may wait before they are made durable and visible.
const COMMIT_AFTER: Duration = Duration::from_millis(200);

pub async fn append(shell: &Shell<'_>, args: &Args) -> Done {
    let (operands, destination) = args.sources_and_target();
    let (origin, path) = shell.place(destination).await?;
    let client = origin.client()?;
    let mut sources = Vec::new();
    for operand in operands {
        if operand == "-" {
            sources.push(client::read_stdin());
        } else {
            for item in local_sources(shell, std::slice::from_ref(operand)).await? {
                sources.extend(
                    shell.check(&item.origin, item.file())?.map(|file| item.origin.storage().read_all(file)),
                );
            }
        }
    }
    if shell.has_failed() {
        return Ok(());
    }
    let replication = shell.replication()?;
    let work = async {
        client.create_if_missing(&path, replication).await?;
        match args.has("--records") {
            true => append_lines(client, &path, sources).await,
            false => append_bytes(client, &path, stream::iter(sources).flatten().boxed()).await,
        }
    };
    let appended = unless_interrupted(&interruption()?, work).await;
    Ok(shell.check(&origin, appended).map(drop)?)
}

/// What a source that may be slow gives next.
enum Arrival {
    Piece(Bytes),
    /// What came before has waited long enough.
    CommitDue,
}

fn arrivals(bytes: ByteStream) -> impl stream::Stream<Item = Result<Arrival>> + Unpin {
    Box::pin(stream::unfold((bytes, None), |(mut bytes, due): (ByteStream, Option<Instant>)| async move {
        let next = match due {
            Some(due) => timeout_at(due, bytes.next()).await,
            None => Ok(bytes.next().await),
        };
        Some(match next {
            Ok(piece) => (piece?.map(Arrival::Piece), (bytes, due.or(Some(Instant::now() + COMMIT_AFTER)))),
            Err(_) => (Ok(Arrival::CommitDue), (bytes, None)),
        })
    }))
}

async fn append_bytes(client: &Client, path: &DfsPath, bytes: ByteStream) -> Result<()> {
    let (mut writer, mut arrivals) = (client.append(path).await?, arrivals(bytes));
    while let Some(arrival) = arrivals.try_next().await? {
        match arrival {
            Arrival::Piece(piece) => writer.write(piece).await?,
            Arrival::CommitDue => writer.flush().await?,
        }
    }
    writer.finish().await.map(drop)
}

/// Each line is a record. A last line with no newline gets one, or the next writer's would join it.
async fn append_lines(client: &Client, path: &DfsPath, sources: Vec<ByteStream>) -> Result<()> {
    let mut records = client.append_records(path).await?;
    let longest = records.max_record() as usize;
    for source in sources {
        let (mut arrivals, mut line) = (arrivals(source), BytesMut::new());
        while let Some(arrival) = arrivals.try_next().await? {
            let Arrival::Piece(piece) = arrival else {
                records.flush().await?;
                continue;
            };
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                // A line that is over the limit is refused by `append`, before it can fill the memory.
                if part.ends_with(b"\n") || line.len() > longest {
                    records.append(&line).await?;
                    line.clear();
                }
            }
        }
        if !line.is_empty() {
            line.extend_from_slice(b"\n");
            records.append(&line).await?;
        }
    }
    records.finish().await
}
