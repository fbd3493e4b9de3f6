//! Record append: this server as the holder, which puts many writers' records into one file.
//!
//! The holder takes the file's lease, writes whatever batches have arrived as one segment, and commits the new length
//! together with each producer's count of records. A lease comes with those counts, so any later holder drops a
//! repeated batch before writing it. A batch is never split, so no record spans chunks and nothing is padded.
//!
//! The holder recovers from nothing. On any failure it gives up the lease, and the producers send again.

mod group;
mod tenure;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proto::auth::{Claims, Scope};
use proto::chunk::{AppendRecords, MAX_SEGMENT, ReleaseRecords};
use proto::rpc::Body;
use proto::{Error, FileId, NodeName, Result, chain};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use self::group::Batch;
use self::tenure::Tenure;
use crate::node::Node;
use crate::write::Upload;

/// Batches that may wait for one file. Each producer has one at most.
const MAX_WAITING: usize = 1024;
/// Quiet after which the lease is given back, so that the file can be appended to in the ordinary way.
const IDLE: Duration = Duration::from_secs(1);

/// The queue of each file that this server holds.
#[derive(Default)]
pub struct Holders(Mutex<HashMap<FileId, mpsc::Sender<Request>>>);

enum Request {
    Append(Batch),
    /// Answered, by being dropped, once the lease has been given back.
    Release(oneshot::Sender<()>),
}

pub async fn append(node: Arc<Node>, _: Claims, request: AppendRecords, body: Body) -> Result<()> {
    let mut upload = Upload::new(body);
    let outcome = receive_and_queue(&node, request, &mut upload).await;
    upload.finish().await;
    outcome
}

async fn receive_and_queue(node: &Arc<Node>, request: AppendRecords, upload: &mut Upload) -> Result<()> {
    let AppendRecords { file, grant, producer, records, length } = request;
    node.check(&grant, Scope::AppendRecords { file })?;
    if records.is_empty() || !(1..=MAX_SEGMENT).contains(&length) {
        return Err(Error::invalid("batch of records", format_args!("expected 1 to {MAX_SEGMENT} bytes")));
    }
    let _place = node.begin_write()?;
    let (mut parts, mut received) = (Vec::new(), 0);
    while received < length {
        let frame = upload.frame(received, length - received).await?;
        received += frame.len();
        parts.extend(frame.into_parts());
    }

    let (reply, outcome) = oneshot::channel();
    enqueue(node, file, Batch { producer, records, parts, length, reply })?;
    outcome.await.map_err(|_| busy("the chunkserver is stopping"))?
}

pub async fn release(
    node: Arc<Node>,
    _: Claims,
    ReleaseRecords { file, grant }: ReleaseRecords,
) -> Result<()> {
    node.check(&grant, Scope::AppendRecords { file })?;
    let (reply, released) = oneshot::channel();
    if let Some(queue) = node.holders.0.lock().get(&file) {
        // A full queue means other producers, for whom the lease is kept.
        _ = queue.try_send(Request::Release(reply));
    } else {
        return Ok(());
    }
    _ = released.await;
    Ok(())
}

fn enqueue(node: &Arc<Node>, file: FileId, batch: Batch) -> Result<()> {
    let mut holders = node.holders.0.lock();
    let queue = holders.entry(file).or_insert_with(|| {
        let (queue, batches) = mpsc::channel(MAX_WAITING);
        tokio::spawn(hold(node.clone(), file, batches));
        queue
    });
    queue
        .try_send(Request::Append(batch))
        .map_err(|_| busy(format_args!("{MAX_WAITING} writers are waiting for this file")))
}

async fn hold(node: Arc<Node>, file: FileId, mut batches: mpsc::Receiver<Request>) {
    let (mut tenure, mut avoid) = (None, Vec::new());
    loop {
        let mut arrived = Vec::new();
        if timeout(IDLE, batches.recv_many(&mut arrived, MAX_WAITING)).await.is_ok() {
            let (mut waiting, mut releases) = (VecDeque::new(), Vec::new());
            for request in arrived {
                match request {
                    Request::Append(batch) => waiting.push_back(batch),
                    Request::Release(reply) => releases.push(reply),
                }
            }
            if !waiting.is_empty() {
                match append_all(&node, file, tenure.take(), &avoid, &mut waiting).await {
                    Ok(kept) => (tenure, avoid) = (Some(kept), Vec::new()),
                    Err(error) => {
                        let error = explain(error, &mut avoid);
                        waiting.into_iter().for_each(|batch| batch.answer(Err(error.clone())));
                    }
                }
            }
            if let Some(tenure) = tenure.take_if(|_| !releases.is_empty()) {
                tenure.release().await;
            }
            continue;
        }
        if let Some(tenure) = tenure.take() {
            tenure.release().await;
        }
        // Batches are queued under this lock, so none can slip in behind us.
        let mut holders = node.holders.0.lock();
        if batches.is_empty() {
            holders.remove(&file);
            return;
        }
    }
}

async fn append_all(
    node: &Arc<Node>,
    file: FileId,
    tenure: Option<Tenure>,
    avoid: &[NodeName],
    waiting: &mut VecDeque<Batch>,
) -> Result<Tenure> {
    let mut tenure = match tenure {
        Some(tenure) if !waiting.iter().any(|batch| tenure.is_behind(batch)) => tenure,
        _ => Tenure::begin(node, file).await?,
    };
    while !waiting.is_empty() {
        tenure.append(waiting, avoid).await?;
    }
    Ok(tenure)
}

/// Tells producers to send again, unless that cannot help. A replica that failed is left out of the next chain.
fn explain(error: Error, avoid: &mut Vec<NodeName>) -> Error {
    match &error {
        Error::Replica { .. } => avoid.extend(chain::culprit(&error).cloned()),
        Error::TooFewServers { .. } => avoid.clear(),
        Error::LeaseLost | Error::SessionExpired | Error::ChunkSealed(_) => {}
        other if other.is_transient() => {}
        _ => return error,
    }
    busy(error)
}

fn busy(reason: impl ToString) -> Error {
    Error::Busy { reason: reason.to_string() }
}
