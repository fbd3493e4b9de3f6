//! Names the exact bytes that a split reads, so that `--incremental` can reuse its map's output.
//!
//! A chunk's bytes never change, so chunk ids and lengths stand for them. A split also reads the
//! record that runs over its end. That record is looked at here, so that the name covers it and
//! nothing after it: appending to a file leaves the names of its earlier splits as they were.
//!
//! A local file is known by its change time, which every write moves and no program can set back.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use client::Storage;
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::job::ContentHash;
use proto::{Error, IoContext, Result};
use tokio::runtime::Handle;

use super::cutter::{Cutter, Window};
use super::discover::hash_content;
use super::source::Stored;
use super::{InputFormat, Piece, Split};

/// Splits whose ends are looked at concurrently.
const SPLITS_AT_ONCE: usize = 32;
/// How long two changes to a file can share a timestamp: twice the slowest tick of the kernel's clock.
const FINE_TICK: Duration = Duration::from_millis(20);
/// The same where a file system keeps only whole seconds, or as FAT does, every second one.
const COARSE_TICK: Duration = Duration::from_secs(2).saturating_add(FINE_TICK);

pub(super) async fn assign_cache_keys(
    storage: &Arc<dyn Storage>,
    splits: Vec<Split>,
    salt: ContentHash,
) -> Result<Vec<Split>> {
    let assign = |mut split: Split| {
        let storage = storage.clone();
        async move {
            let work = move || {
                split.cache_key = cache_key(&storage, &split, salt)?;
                Ok(split)
            };
            tokio::task::spawn_blocking(work).await.context("naming the input")?
        }
    };
    stream::iter(splits).map(assign).buffered(SPLITS_AT_ONCE).try_collect().await
}

fn cache_key(storage: &Arc<dyn Storage>, split: &Split, salt: ContentHash) -> Result<Option<ContentHash>> {
    let mut hasher = blake3::Hasher::new_keyed(&salt);
    for piece @ Piece { file, window, sequential, .. } in &split.pieces {
        if file.extents.is_empty() && file.length > 0 {
            let local = std::fs::metadata(piece.path()).context(piece.path())?;
            let changed = Duration::new(local.ctime().max(0) as u64, local.ctime_nsec() as u32);
            if !has_settled(changed, SystemTime::now()) {
                return Ok(None);
            }
            hasher.update(&local.dev().to_le_bytes()).update(&changed.as_nanos().to_le_bytes());
        }
        let end = read_end(storage, piece, &split.format)?;
        // A mapper can see its file's name, and offsets in it.
        let place = (split.input, &split.format, split.limit, &file.path, window, sequential, end);
        hasher.update(&postcard::to_stdvec(&place).map_err(|cause| Error::invalid("split", cause))?);
        hash_content(&mut hasher, file, file.start..end);
    }
    Ok(Some(hasher.finalize().into()))
}

/// Whether any further change to a file must give it a later time than `changed`, which counts from 1970.
fn has_settled(changed: Duration, now: SystemTime) -> bool {
    let tick = if changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
    UNIX_EPOCH + changed + tick <= now
}

/// The offset past the last byte that decides the piece's records.
fn read_end(storage: &Arc<dyn Storage>, piece: &Piece, format: &InputFormat) -> Result<u64> {
    let Some(through) = piece.window.through.filter(|_| !piece.sequential) else {
        return Ok(piece.file.length);
    };
    let framing = piece.framing(format);
    let start = through - framing.lookbehind(through);
    let source =
        Stored::new(storage.clone(), Handle::current(), piece.file.clone(), start..start, Arc::default());
    let mut cutter = Cutter::new(Box::new(source), start, Window::ALL);
    cutter.skip_to_record_after(framing, through).context(piece.path())?;
    // One byte more tells a CR from a CRLF.
    Ok(piece.file.length.min(cutter.offset() + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_time_is_trusted_once_its_tick_has_passed() {
        let now = UNIX_EPOCH + Duration::from_millis(10_500);
        for (changed, trusted) in
            [(10_470, true), (10_490, false), (11_470, false), (9000, false), (8000, true)]
        {
            assert_eq!(has_settled(Duration::from_millis(changed), now), trusted, "{changed}");
        }
    }
}
