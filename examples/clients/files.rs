//! Writes a file, appends to it, and reads it back in order, by seeking and by position.
//!
//! With a cluster up: `cargo run -p examples --example files /squares`

use std::io::SeekFrom;

use client::{Client, DfsPath};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader};

/// Bytes in each line, so that a line can be found by its number.
const LINE: usize = 12;

fn line(number: u64) -> String {
    format!("{:>1$}\n", number * number, LINE - 1)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path: DfsPath = std::env::args().nth(1).ok_or("usage: files PATH")?.parse()?;
    let client = Client::discover(None)?;

    // A new file appears whole, when it is published.
    let mut writer = client.writer(None);
    for number in 0..100_000 {
        writer.write_all(line(number).as_bytes()).await?;
    }
    writer.publish(path.clone()).await?;

    // An append holds the file's lease until it is finished.
    let mut appender = client.append(&path).await?;
    appender.write_all(line(100_000).as_bytes()).await?;
    appender.finish().await?;

    let mut reader = client.open(&path).await?;
    let (mut lines, mut count) = (BufReader::new(reader.clone()).lines(), 0);
    while lines.next_line().await?.is_some() {
        count += 1;
    }
    println!("{count} squares");

    let mut last = String::new();
    reader.seek(SeekFrom::End(-(LINE as i64))).await?;
    reader.read_to_string(&mut last).await?;
    println!("the last is {}", last.trim());

    let mut found = [0; LINE];
    reader.read_at(12 * LINE as u64, &mut found).await?;
    println!("that of 12 is {}", str::from_utf8(&found)?.trim());

    client.close().await;
    Ok(())
}
