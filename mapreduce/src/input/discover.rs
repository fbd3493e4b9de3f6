//! Finds the files that a job's paths and globs name.

use client::{Listing, Storage, StoredFile};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use proto::job::InputStamp;
use proto::namespace::Entry;
use proto::{Error, PathFault, Result};

/// Directories that are listed at once, when a glob matches many.
const LISTINGS_AT_ONCE: usize = 16;

/// Compression formats that Hadoop reads and Quern does not. As text they would be garbage.
const UNREADABLE_EXTENSIONS: [&str; 3] = [".snappy", ".lz4", ".lzo"];

/// The files that `pattern` names, in path order. Names that start with `_` or `.` are left out
/// of directories and globs, and are read when they are named outright.
pub(super) async fn files(storage: &dyn Storage, pattern: &str) -> Result<Vec<StoredFile>> {
    let mut found = storage.expand(pattern, true).await?;
    if !found.literal {
        let last_name = pattern.rsplit('/').next();
        found.entries.retain(|entry| !is_hidden(entry.path.name()) || last_name == Some(entry.path.name()));
    }
    if found.entries.is_empty() {
        let no_match = Error::NoMatch { pattern: pattern.into() };
        return Err(if found.literal { PathFault::NotFound.at(pattern) } else { no_match });
    }
    let trees = stream::iter(found.entries).map(|entry| files_under(storage, entry));
    trees.buffered(LISTINGS_AT_ONCE).try_concat().await
}

async fn files_under(storage: &dyn Storage, top: Entry) -> Result<Vec<StoredFile>> {
    if !top.status.is_dir() {
        return Ok(vec![top.into()]);
    }
    let is_input = |entry: &Entry| {
        !entry.status.is_dir() && !entry.path.below(&top.path).unwrap_or_default().split('/').any(is_hidden)
    };
    let entries = storage.list(&top.path, Listing::TREE.with_extents());
    entries.try_filter(|entry| future::ready(is_input(entry))).map_ok(StoredFile::from).try_collect().await
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// Fails if the file's name declares a compression that Quern does not have.
pub fn refuse_unreadable(file: &StoredFile) -> Result<()> {
    let extension = file.path.name().rfind('.').map_or("", |dot| &file.path.name()[dot..]);
    if UNREADABLE_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension)) {
        let reason = format!("Quern does not read {extension} files; recompress it with gzip, zstd or bzip2");
        return Err(Error::invalid(format!("input {}", file.path), reason));
    }
    Ok(())
}

/// What a job would read from `pattern` now. An output's provenance holds the same from the time
/// its job ran, so the two tell whether the input has changed.
pub async fn stamp(storage: &dyn Storage, pattern: &str) -> Result<InputStamp> {
    Ok(stamp_of(pattern, &files(storage, pattern).await?))
}

pub(super) fn stamp_of(pattern: &str, files: &[StoredFile]) -> InputStamp {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        hasher.update(file.path.as_str().as_bytes()).update(&[0]).update(&file.length.to_le_bytes());
        hash_content(&mut hasher, file, 0..file.length);
    }
    InputStamp {
        pattern: pattern.into(),
        files: files.len() as u64,
        bytes: files.iter().map(|file| file.length).sum(),
        fingerprint: hasher.finalize().into(),
    }
}

/// Adds what identifies the bytes of `range`: the chunks that hold them, which never change, or
/// else a local file's inode, time and length. A cache key needs more: see [`super::identity`].
pub(super) fn hash_content(hasher: &mut blake3::Hasher, file: &StoredFile, range: std::ops::Range<u64>) {
    let mut add = |numbers: [u64; 3]| _ = hasher.update(numbers.map(u64::to_le_bytes).as_flattened());
    if file.extents.is_empty() && file.length > 0 {
        add([file.id.0, file.modified, file.length]);
    }
    for (span, located) in file.spans().filter(|(span, _)| span.start < range.end && range.start < span.end) {
        add([located.extent.chunk.0, span.start, span.end.min(range.end)]);
    }
}
