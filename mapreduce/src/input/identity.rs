//! Names the exact bytes that a split reads, so that `--incremental` can reuse its map's output.
//!
//! A chunk's bytes never change, so chunk ids and lengths stand for them. A split also reads the
//! record that runs over its end. That record is looked at here, so that the name covers it and
//! nothing after it: appending to a file leaves the names of its earlier splits as they were.

use std::sync::Arc;

use client::Storage;
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::job::ContentHash;
use proto::units::{Millis, now};
use proto::{Error, IoContext, Result};
use tokio::runtime::Handle;

use super::cutter::{Cutter, Window};
use super::discover::hash_content;
use super::source::Stored;
use super::{InputFormat, Piece, Split};

/// Splits whose ends are looked at concurrently.
const SPLITS_AT_ONCE: usize = 32;
/// A local file written this recently could be written again without its time changing.
const SETTLING_TIME: Millis = 20;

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
        if file.extents.is_empty() && file.length > 0 && file.modified.abs_diff(now()) < SETTLING_TIME {
            return Ok(None);
        }
        let end = read_end(storage, piece, &split.format)?;
        // A mapper can see its file's name, and offsets in it.
        let place = (split.input, &split.format, split.limit, &file.path, window, sequential, end);
        hasher.update(&postcard::to_stdvec(&place).map_err(|cause| Error::invalid("split", cause))?);
        hash_content(&mut hasher, file, file.start..end);
    }
    Ok(Some(hasher.finalize().into()))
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
