//! A master's id, vote and log on disk. Opening them gives all that was acknowledged, or [`Error::Damaged`].
//!
//! | Module | Job |
//! |---|---|
//! | `disk`, `frame` | File operations, and checksums |
//! | `wal` | The write-ahead log |
//! | `records` | Raft's entries and vote in that log |
//! | `member` | The id |
//! | `origin` | Whether the files are a copy |
//! | `migration`, `journal` | The log of release 0.1.0 |

mod disk;
mod frame;
mod journal;
mod member;
mod migration;
pub mod origin;
mod records;
#[cfg(test)]
mod tests;
mod wal;

use std::path::Path;
use std::sync::Arc;

use proto::{Error, Result};

pub use self::disk::{DRAFT_PREFIX, Disk, DiskFile, RealDisk, missing, remove_if_present};
pub use self::member::MEMBER_FILE;
use self::member::Stored;
use self::migration::OLD_LOG_DIR;
pub use self::records::{Reader, Record, Writer};
use self::wal::{Files, Wal};
use super::snapshot::SNAPSHOT_FILE;
use super::{Entry, LogId, MemberId, SnapshotMeta};

const WAL_DIR: &str = "wal";
/// Room for thousands of small changes, and few enough zeros to write in a few milliseconds.
const SEGMENT_BYTES: usize = 1 << 20;

/// Opens the store in `dir`, making or migrating it if need be. `snapshot` describes the one beside it.
pub fn open(dir: &Path, snapshot: Option<&SnapshotMeta>) -> Result<(MemberId, Writer)> {
    let opened = open_on(Arc::new(RealDisk), dir, SEGMENT_BYTES, snapshot)?;
    migration::retire_old_log(dir)?;
    Ok(opened)
}

fn open_on(
    disk: Arc<dyn Disk>,
    dir: &Path,
    segment_bytes: usize,
    snapshot: Option<&SnapshotMeta>,
) -> Result<(MemberId, Writer)> {
    let files = |id| Files { disk: disk.clone(), dir: dir.join(WAL_DIR), id, segment_bytes };
    let is_new = snapshot.is_none()
        && !disk.list(dir)?.iter().any(|name| name == MEMBER_FILE || name == OLD_LOG_DIR)
        && !disk.list(&dir.join(WAL_DIR))?.iter().any(|name| wal::segment_number(name).is_some());
    if is_new {
        let id = fastrand::u64(..);
        Wal::create(&files(id))?;
        member::write(&*disk, dir, id)?;
    }
    let stored = member::read(&*disk, dir)?;
    let (id, writer) = match stored {
        Stored::Current(id) => (id, Writer::open(files(id))?),
        Stored::Version1(id) => (id, migration::migrate(dir, files(id), snapshot)?),
    };
    check_against_snapshot(dir, writer.reader(), snapshot)?;
    if let Stored::Version1(_) = stored {
        member::write(&*disk, dir, id)?;
        tracing::info!("migrated the log of release 0.1.0");
    }
    // If the last process was killed, the `member` file's name may be only in the page cache.
    disk.sync_dir(dir)?;
    Ok((id, writer))
}

/// Checks that the open store in `dir` would open again, with all that it holds.
pub fn verify(dir: &Path, log: &Reader) -> Result<()> {
    match member::read(&*log.files.disk, dir)? {
        Stored::Current(id) if id == log.files.id => log.verify(),
        _ => Err(Error::damaged(dir.join(MEMBER_FILE).display(), "it is not the one that this master wrote")),
    }
}

/// Writes every file of the store again. `kept` must be all the entries after `purged`.
pub fn rewrite(dir: &Path, mut writer: Writer, purged: LogId, kept: Vec<Entry>) -> Result<()> {
    writer.rewrite(purged, kept)?;
    let files = &writer.reader().files;
    member::write(&*files.disk, dir, files.id)
}

/// A master votes before it has a snapshot, and has a snapshot before it has entries or purges any.
fn check_against_snapshot(dir: &Path, log: &Reader, snapshot: Option<&SnapshotMeta>) -> Result<()> {
    let path = dir.join(SNAPSHOT_FILE);
    match snapshot {
        None if log.last().is_some() => Err(missing(&path)),
        Some(_) if log.vote().is_none() => Err(Error::damaged(dir.display(), "its log is empty")),
        Some(meta) if meta.last_log_id < log.purged() => {
            Err(Error::damaged(path.display(), "it is an older one than the log continues from"))
        }
        _ => Ok(()),
    }
}

fn without_trailing_zeros(mut bytes: &[u8]) -> &[u8] {
    // Megabytes of zeros go much faster by the page.
    while let Some(rest) = bytes.strip_suffix(&[0; 4096]) {
        bytes = rest;
    }
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}
