//! Watching a long copy.

use std::time::Duration;

use client::transfer::Meter;
use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Between two drawings of the bar. A copy that is over sooner shows none.
const REDRAW: Duration = Duration::from_millis(200);

/// Runs `work` under a bar of the bytes that pass `meter`, if the standard error is a terminal.
pub async fn with_bar<T>(meter: &Meter, total: Option<u64>, work: impl Future<Output = T>) -> T {
    let (bar, layout) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}"),
    };
    if bar.is_hidden() {
        return work.await;
    }
    let bar = bar.with_style(ProgressStyle::with_template(layout).expect("both layouts are valid"));
    tokio::pin!(work);
    loop {
        match tokio::time::timeout(REDRAW, &mut work).await {
            Ok(outcome) => {
                bar.finish_and_clear();
                return outcome;
            }
            Err(_) => bar.set_position(meter.bytes()),
        }
    }
}

/// Prints what the client library has to say about files that a copy leaves out or behind, and about its waits.
pub fn show_warnings() {
    let copies = Targets::new().with_targets(
        ["client::storage", "client::transfer", "client::webhdfs"].map(|part| (part, Level::WARN)),
    );
    let lines =
        tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(copies).init();
}
