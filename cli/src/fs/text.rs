//! `text`: files as their records, whatever they are stored as.

use std::io::{BufRead, Read};

use futures_util::StreamExt;
use mapreduce::codec::Codec;
use mapreduce::input::{self, Input, InputFormat, PlanOptions, SplitReader};
use proto::{Error, IoContext, Result};
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::args::Args;
use super::read::contents;
use super::shell::{Done, Item, Shell};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const SEQUENCE_FILE_MAGIC: &[u8] = b"SEQ\x06";
const AVRO_MAGIC: &[u8] = b"Obj\x01";
/// Decoded bytes in one write: a pipe's capacity.
const BUFFER: usize = 64 << 10;

pub async fn text(shell: &Shell<'_>, args: &Args) -> Done {
    let items = shell.expand(&args.operands, true).await?;
    let mut contents = contents(&items);
    while let Some((item, bytes)) = contents.next().await {
        let stored = SyncIoBridge::new(StreamReader::new(bytes));
        shell.check(&item.origin, tokio::task::block_in_place(|| print(shell, item, stored)))?;
    }
    Ok(())
}

fn print(shell: &Shell<'_>, item: &Item, mut stored: impl BufRead + Send) -> Result<()> {
    input::refuse_unreadable(&item.file()?)?;
    let name = format!("`{item}'");
    let codec = match stored.fill_buf().context(&name)? {
        start if start.starts_with(SEQUENCE_FILE_MAGIC) => return print_sequence_file(shell, item),
        start if start.starts_with(AVRO_MAGIC) => {
            return Err(Error::invalid(format!("text in {name}"), "it is Avro"));
        }
        start if start.starts_with(GZIP_MAGIC) => Some(Codec::Gzip),
        _ => Codec::of_file(item.path().name()),
    };
    let mut text = match codec {
        Some(codec) => codec.decoder(stored).context(&name)?,
        None => Box::new(stored),
    };
    let mut buffer = vec![0; BUFFER];
    loop {
        match text.read(&mut buffer).context(&name)? {
            0 => return Ok(()),
            length => shell.write(&buffer[..length])?,
        }
    }
}

fn print_sequence_file(shell: &Shell<'_>, item: &Item) -> Result<()> {
    let (runtime, storage, mut scratch) = (Handle::current(), item.origin.storage(), Vec::new());
    let inputs = [Input {
        paths: vec![item.path().to_string()],
        format: InputFormat::SequenceFile { hex_bytes: true },
    }];
    let in_one_split =
        PlanOptions { split_size: Some(item.status().length), slots: 1, ..PlanOptions::default() };
    for split in runtime.block_on(input::plan(storage.clone(), &inputs, &in_one_split))?.splits {
        let mut reader = SplitReader::open(storage.clone(), runtime.clone(), split);
        while let Some(block) = reader.next_block()? {
            shell.write(block.text(&mut scratch))?;
        }
    }
    Ok(())
}
