//! Copying to this machine's files.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use proto::namespace::{Change, Properties};
use proto::units::MIB;
use proto::{DfsPath, Result, blocking};
use tokio_util::task::TaskTracker;

use super::{Meter, Options, Step, run_all};
use crate::storage::local::{Draft, sync_all};
use crate::{LocalStorage, Storage, StoredFile};

/// Bytes up to which a file is gathered in memory and written in one go.
const SMALL_FILE: u64 = MIB;
/// Chunks of one file that are fetched at once, most often from different machines.
const CHUNKS_AT_ONCE: usize = 2;
/// How long a copy that has failed waits for its last writes. One to a pipe may never end.
const WRITE_GRACE: Duration = Duration::from_secs(10);

/// Carries out `steps`, whose sources are in `from` and whose targets are local. The copies are durable when it returns.
pub async fn download(from: Arc<dyn Storage>, steps: Vec<Step>, options: &Options) -> Result<()> {
    let (dirs, files): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.source.status.is_dir());
    // A directory whose mode is kept is its owner's alone until it is filled.
    let closed = Properties { mode: options.preserve.mode.then_some(0o700), ..Properties::default() };
    let make = |step: &Step| Change::MakeDir {
        path: step.target.clone(),
        properties: closed.clone(),
        parents: true,
    };
    LocalStorage.batch(None, dirs.iter().map(make).collect()).await?;

    let parents = files.iter().filter_map(|step| step.target.parent());
    let to_sync: BTreeSet<_> = parents.chain(dirs.iter().map(|step| step.target.clone())).collect();

    let writes = TaskTracker::new();
    let jobs = files.into_iter().map(|Step { source, target, .. }| {
        let (from, meter, properties) =
            (from.clone(), options.meter.clone(), options.preserve.properties(&source.status));
        let writes = writes.clone();
        (source.status.length, async move {
            fetch(&*from, source.into(), target, properties, &meter, &writes).await
        })
    });
    let fetched = run_all(options, jobs).await;
    // A write outlives the task that began it, and its draft goes only when it ends.
    writes.close();
    _ = tokio::time::timeout(WRITE_GRACE, writes.wait()).await;
    fetched?;

    let finish = |step: Step| Change::Set {
        path: step.target,
        properties: options.preserve.properties(&step.source.status),
    };
    LocalStorage.batch(None, dirs.into_iter().rev().map(finish).collect()).await?;
    blocking(move || sync_all(to_sync)).await
}

async fn fetch(
    from: &dyn Storage,
    file: StoredFile,
    target: DfsPath,
    properties: Properties,
    meter: &Meter,
    writes: &TaskTracker,
) -> Result<()> {
    if file.length <= SMALL_FILE {
        let pieces: Vec<_> = from.read(&file, 0..file.length).try_collect().await?;
        meter.pass(file.length as usize).await;
        return write(writes, move || {
            let draft = Draft::new(target, properties)?;
            pieces.iter().try_for_each(|piece| draft.append(piece))?;
            draft.finish()
        })
        .await;
    }

    let draft = Arc::new(Draft::new(target, properties)?);
    let in_order = file.extents.is_empty() || !draft.is_seekable();
    let whole = std::iter::once(0..file.length);
    let ranges: Vec<Range<u64>> =
        if in_order { whole.collect() } else { file.spans().map(|(span, _)| span).collect() };
    let copy = |range: Range<u64>| {
        let (mut offset, mut pieces, draft) = (range.start, from.read(&file, range), &draft);
        async move {
            while let Some(piece) = pieces.try_next().await? {
                let (draft, length) = (draft.clone(), piece.len());
                meter.pass(length).await;
                write(
                    writes,
                    move || if in_order { draft.append(&piece) } else { draft.write_at(&piece, offset) },
                )
                .await?;
                offset += length as u64;
            }
            Ok::<_, proto::Error>(())
        }
    };
    stream::iter(ranges).map(Ok).try_for_each_concurrent(CHUNKS_AT_ONCE, copy).await?;
    write(writes, move || draft.finish()).await
}

async fn write(writes: &TaskTracker, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let under_way = writes.token();
    blocking(move || {
        let _under_way = under_way;
        work()
    })
    .await
}
