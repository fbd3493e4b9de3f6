//! Taking writes: segments, which are forwarded as they arrive, and small chunks, which share syncs.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::BodyDataStream;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use proto::auth::Claims;
use proto::chain::{self, PATIENCE};
use proto::chunk::{MAX_CHUNK, MAX_SEGMENT, MAX_SMALL_CHUNKS, SMALL_CHUNK, WriteChunk, WriteSmall};
use proto::frame::{Decoder, Frame, cut_short};
use proto::rpc::Body;
use proto::{Error, Result};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;

use crate::node::Node;
use crate::store::SmallChunk;

/// Pieces of a few hundred KiB by which the next server may lag behind this one.
const FORWARD_LAG: usize = 4;
/// Requests for small chunks under one sync, and as many again that wait for the next.
const GROUP: usize = 64;

/// The frames of a request's body.
pub struct Upload {
    pieces: BodyDataStream,
    decoder: Decoder,
    forward: Option<mpsc::Sender<Bytes>>,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { pieces: body.into_data_stream(), decoder: Decoder::default(), forward: None }
    }

    async fn piece(&mut self) -> Result<Option<Bytes>> {
        let piece = timeout(PATIENCE, self.pieces.next()).await.map_err(|_| cut_short())?;
        piece.transpose().map_err(|_| cut_short())
    }

    /// The next frame, which must be of 1 to `limit` bytes.
    pub async fn frame(&mut self, offset: u64, limit: u64) -> Result<Frame> {
        loop {
            match self.decoder.pop(offset)? {
                Some(frame) if (1..=limit).contains(&frame.len()) => return Ok(frame),
                Some(_) => return Err(Error::invalid("frame", format_args!("expected 1 to {limit} bytes"))),
                None => {}
            }
            let piece = self.piece().await?.ok_or_else(cut_short)?;
            if let Some(forward) = &self.forward {
                // If the next server has failed, the request to it says why.
                drop(forward.send(piece.clone()).await);
            }
            self.decoder.push(piece);
        }
    }

    /// Reads to the end of the body. A sender that is cut off would see a broken connection and not our answer.
    pub async fn finish(&mut self) {
        self.forward = None;
        let mut left = 2 * MAX_SEGMENT;
        while left > 0
            && let Ok(Some(piece)) = self.piece().await
        {
            left = left.saturating_sub(piece.len() as u64);
        }
    }
}

pub async fn segment(node: Arc<Node>, claims: Claims, request: WriteChunk, body: Body) -> Result<()> {
    let mut upload = Upload::new(body);
    let outcome = store_and_forward(&node, &claims, &request, &mut upload).await;
    upload.finish().await;
    outcome
}

async fn store_and_forward(
    node: &Arc<Node>,
    claims: &Claims,
    request: &WriteChunk,
    upload: &mut Upload,
) -> Result<()> {
    let WriteChunk { permit, range, forward } = request;
    node.check(&permit.grant, permit.scope())?;
    if range.is_empty() || range.end - range.start > MAX_SEGMENT || range.end > MAX_CHUNK {
        return Err(Error::invalid(
            "segment",
            format_args!("expected 1 to {MAX_SEGMENT} bytes within a chunk"),
        ));
    }
    let _place = node.begin_write()?;
    if forward.is_empty() {
        return store(node, request, upload).await;
    }

    // The writer names the chain, so what goes down it is the writer's own token and never this server's.
    let transport = node.host.transport.with_token(&node.host.secret.issue(claims))?;
    let (sender, mut pieces) = mpsc::channel(FORWARD_LAG);
    upload.forward = Some(sender);
    let body =
        Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok::<_, Infallible>));
    let rest_of_chain = chain::write(&transport, forward, *permit, range.clone(), body);
    tokio::try_join!(store(node, request, upload), rest_of_chain).map(drop)
}

async fn store(node: &Arc<Node>, request: &WriteChunk, upload: &mut Upload) -> Result<()> {
    let (permit, start, end) = (request.permit, request.range.start, request.range.end);
    if permit.committed > 0 {
        node.store.require(permit.chunk, permit.committed)?;
    }
    let mut append = node.on_disk(move |store| store.append(permit.chunk, permit.version, start)).await?;
    while append.end() < end {
        let frame = upload.frame(append.end(), end - append.end()).await?;
        append = node.on_disk(move |_| append.write(&frame).map(|()| append)).await?;
    }
    upload.finish().await;

    loop {
        let committed = node.segment_committed.notified();
        if append.is_due() {
            break;
        }
        timeout(PATIENCE, committed).await.map_err(|_| Error::NoReplica(permit.chunk))?;
    }
    node.on_disk(move |store| store.commit(&append)).await?;
    node.segment_committed.notify_waiters();
    node.traffic.written.inc_by(end - start);
    Ok(())
}

pub struct SmallWrite {
    chunks: Vec<SmallChunk>,
    reply: oneshot::Sender<Vec<Result<()>>>,
}

type SmallQueue = Arc<Mutex<mpsc::Receiver<SmallWrite>>>;

pub fn small_queue() -> (mpsc::Sender<SmallWrite>, SmallQueue) {
    let (sender, queue) = mpsc::channel(GROUP);
    (sender, Arc::new(Mutex::new(queue)))
}

pub async fn small(node: Arc<Node>, _: Claims, request: WriteSmall, body: Body) -> Result<Vec<Result<()>>> {
    let mut upload = Upload::new(body);
    let received: Result<_> =
        async { Ok((node.begin_write()?, receive_small(&node, request, &mut upload).await?)) }.await;
    upload.finish().await;
    let (_place, chunks) = received?;

    let stopping = || Error::Busy { reason: "the chunkserver is stopping".to_owned() };
    let (reply, outcomes) = oneshot::channel();
    node.small_writes.send(SmallWrite { chunks, reply }).await.map_err(|_| stopping())?;
    outcomes.await.map_err(|_| stopping())
}

async fn receive_small(
    node: &Node,
    WriteSmall(permits): WriteSmall,
    upload: &mut Upload,
) -> Result<Vec<SmallChunk>> {
    if permits.len() > MAX_SMALL_CHUNKS {
        return Err(Error::over_limit("the count of small chunks in one request", MAX_SMALL_CHUNKS));
    }
    let (mut chunks, mut room) = (Vec::new(), MAX_SEGMENT);
    for permit in permits {
        node.check(&permit.grant, permit.scope())?;
        let frame = upload.frame(0, SMALL_CHUNK.min(room)).await?;
        room -= frame.len();
        chunks.push(SmallChunk { chunk: permit.chunk, version: permit.version, frame });
    }
    node.traffic.written.inc_by(MAX_SEGMENT - room);
    Ok(chunks)
}

/// Group commit: whatever arrives during one sync shares the next. One of these runs for each disk.
pub async fn commit_small(node: Arc<Node>, queue: SmallQueue) {
    loop {
        let mut group = Vec::new();
        if queue.lock().await.recv_many(&mut group, GROUP).await == 0 {
            return;
        }
        let commit = node.on_disk(move |store| {
            let (mut chunks, mut replies) = (Vec::new(), Vec::new());
            for write in group {
                replies.push((write.reply, write.chunks.len()));
                chunks.extend(write.chunks);
            }
            let mut outcomes = store.write_small(&chunks).into_iter();
            replies
                .into_iter()
                .for_each(|(reply, count)| drop(reply.send(outcomes.by_ref().take(count).collect())));
        });
        commit.await;
    }
}
