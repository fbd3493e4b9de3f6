//! Times the gap that a fault leaves in a steady stream of writes.

use std::io;
use std::time::{Duration, Instant};

use client::{Client, DfsPath};

use crate::{Result, load};

/// Writes that must succeed after the fault before the cluster counts as serving again.
const WRITES_AFTER: usize = 20;

/// Creates small files one after another. A first line on stdin is answered once it is under way; a second says
/// that the fault has been caused. Returns the longest that any one create took.
#[tokio::main]
pub async fn longest_pause(directory: DfsPath) -> Result<Duration> {
    let client = Client::discover(None)?;
    load::create(&client, directory.join("first")?).await?;
    println!("writing");
    let fault = std::thread::spawn(|| io::stdin().lines().nth(1));
    let (mut longest, mut number, mut after) = (Duration::ZERO, 0, 0);
    while after < WRITES_AFTER {
        after += usize::from(fault.is_finished());
        let start = Instant::now();
        load::create(&client, directory.join(&number.to_string())?).await?;
        longest = longest.max(start.elapsed());
        number += 1;
    }
    client.close().await;
    Ok(longest)
}
