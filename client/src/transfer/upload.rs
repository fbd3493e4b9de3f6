//! Copying into the cluster and within it.

use std::sync::Arc;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use proto::chunk::{SMALL_CHUNK, Written};
use proto::master::MAX_CHANGES;
use proto::namespace::{Change, Content, Destination, Existing, Properties};
use proto::{DfsPath, Result};

use super::{Options, Step, run_all, unless_interrupted};
use crate::storage::draft_name;
use crate::{ByteStream, Client, Storage};

/// Carries out `steps`, whose sources are in `from`. Missing parents are made.
///
/// Nothing appears until all the data is durable. Then it appears at once, unless over [`MAX_CHANGES`] names
/// go into directories that exist already: those appear in groups.
pub async fn upload(
    from: Arc<dyn Storage>,
    client: &Client,
    steps: Vec<Step>,
    options: &Options,
) -> Result<()> {
    make_room(client, &steps, options).await?;
    let stored = Arc::new(Mutex::new(Vec::new()));
    let jobs = steps.iter().filter(|step| !step.source.status.is_dir()).map(|step| {
        let (bytes, client, options, stored) =
            (from.read_all(step.source.clone().into()), client.clone(), options.clone(), stored.clone());
        let target = step.target.clone();
        (step.source.status.length, async move {
            let written = store(&client, bytes, &target, &options).await?;
            stored.lock().extend(written.iter().map(|written| written.chunk));
            Ok(written.into_iter().map(Content::Written).collect())
        })
    });
    let outcome = async { publish(client, &steps, run_all(options, jobs).await?, options).await }.await;
    if outcome.is_err() {
        client.abandon(std::mem::take(&mut stored.lock()));
    }
    outcome
}

/// Writes `bytes` as the file `path`, which appears once it is whole.
pub async fn upload_stream(
    bytes: ByteStream,
    client: &Client,
    path: DfsPath,
    existing: Existing,
    options: &Options,
) -> Result<()> {
    let written = unless_interrupted(&options.cancel, store(client, bytes, &path, options)).await?;
    let content = written.into_iter().map(Content::Written).collect();
    let properties = Properties { replication: options.replication, ..Properties::default() };
    client.apply(Change::Create { path, content, properties, existing, parents: true }).await
}

/// As [`upload`] from the cluster itself. The copies share their sources' chunks, so no data moves.
pub async fn copy_within(client: &Client, steps: Vec<Step>, options: &Options) -> Result<()> {
    let files = steps.iter().filter(|step| !step.source.status.is_dir());
    let shared =
        |step: &Step| step.source.extents.iter().map(|located| Content::Shared(located.extent)).collect();
    publish(client, &steps, files.map(shared).collect(), options).await
}

/// Has a copy that cannot fit in its quota refused before any of it is sent.
async fn make_room(client: &Client, steps: &[Step], options: &Options) -> Result<()> {
    let bytes: u64 = steps.iter().map(|step| step.source.status.length).sum();
    // Sending so little costs no more than asking would.
    let Some(first) = steps.first().filter(|_| bytes > SMALL_CHUNK) else { return Ok(()) };
    let holds_all = |top: &DfsPath| steps.iter().all(|step| step.target.below(top).is_some());
    let top = std::iter::successors(Some(first.target.clone()), DfsPath::parent).find(holds_all);
    let destination = Destination::Path(top.unwrap_or_else(DfsPath::root));
    // Opening the session brings the defaults with it.
    client.session().await?;
    let replication = options.replication.unwrap_or(client.defaults().await?.replication);
    client.apply(Change::MakeRoom { destination, bytes: bytes.saturating_mul(replication.into()) }).await
}

async fn store(
    client: &Client,
    mut bytes: ByteStream,
    path: &DfsPath,
    options: &Options,
) -> Result<Vec<Written>> {
    let mut writer = client.writer_for(path, options.replication);
    while let Some(piece) = bytes.try_next().await? {
        options.meter.pass(piece.len()).await;
        writer.write(piece).await?;
    }
    writer.finish().await
}

/// `contents` has one item for each file among `steps`.
async fn publish(
    client: &Client,
    steps: &[Step],
    contents: Vec<Vec<Content>>,
    options: &Options,
) -> Result<()> {
    let Some(top) = steps.first() else { return Ok(()) };
    let is_new_tree = !top.exists && steps.iter().all(|step| step.target.below(&top.target).is_some());
    // Each step takes two changes at most.
    if 2 * steps.len() <= MAX_CHANGES || !is_new_tree {
        return apply_all(client, changes(steps, contents, options, |target| Ok(target.clone()))?).await;
    }

    // Too many names for one batch: build the tree under a name that jobs skip, and rename it.
    let staging = top.target.join("..")?.join(&draft_name())?;
    let staged = |target: &DfsPath| staging.join(target.below(&top.target).unwrap_or_default());
    let mut changes = changes(steps, contents, options, staged)?;
    changes.insert(0, Change::MakeScratchDir { path: staging.clone() });
    changes.push(Change::Rename {
        from: staging.clone(),
        to: top.target.clone(),
        existing: Existing::Refuse,
    });
    let published = apply_all(client, changes).await;
    if published.is_err() && client.remove_all(&staging).await.is_err() {
        tracing::warn!("`{staging}' could not be removed");
    }
    published
}

fn changes(
    steps: &[Step],
    contents: Vec<Vec<Content>>,
    options: &Options,
    place: impl Fn(&DfsPath) -> Result<DfsPath>,
) -> Result<Vec<Change>> {
    let (mut changes, mut finishing) = (Vec::with_capacity(steps.len()), Vec::new());
    let mut contents = contents.into_iter();
    for Step { source, target, exists } in steps {
        let (path, properties) = (place(target)?, options.preserve.properties(&source.status));
        if source.status.is_dir() {
            changes.push(Change::MakeDir {
                path: path.clone(),
                properties: Properties::default(),
                parents: true,
            });
            // Set last and deepest first: filling a directory moves its time, and its mode may forbid it.
            finishing
                .extend((properties != Properties::default()).then_some(Change::Set { path, properties }));
        } else {
            let content = contents.next().expect("there is content for each file");
            let properties = Properties { replication: options.replication, ..properties };
            let existing = if *exists { Existing::Replace } else { Existing::Refuse };
            changes.push(Change::Create { path, content, properties, existing, parents: true });
        }
    }
    changes.extend(finishing.into_iter().rev());
    Ok(changes)
}

async fn apply_all(client: &Client, changes: Vec<Change>) -> Result<()> {
    let mut changes = changes.into_iter();
    while changes.len() > 0 {
        client.batch(None, changes.by_ref().take(MAX_CHANGES).collect()).await?;
    }
    Ok(())
}
