//! Serving reads over the network. What is in memory is read on the spot, and the rest on a thread that may wait.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use proto::auth::Claims;
use proto::chunk::{Extent, MAX_SEGMENT, MAX_SMALL_CHUNKS, ReadChunk, ReadSmall, SMALL_CHUNK};
use proto::frame::{self, Frame};
use proto::rpc::Body;
use proto::{ChunkId, Error, Result};

use crate::node::Node;
use crate::store::Wait;

pub async fn range(node: Arc<Node>, _: Claims, ReadChunk { extent, range }: ReadChunk) -> Result<Body> {
    admit(&node, &extent)?;
    if range.is_empty() || range.end > extent.length {
        return Err(Error::invalid(
            format_args!("range {range:?}"),
            "it is empty or reaches past the extent",
        ));
    }
    // Read before the reply begins, while an error can still be told.
    let first = first_frame(&node, extent.chunk, range.clone()).await?;
    let rest = first.sums().end()..range.end;
    if rest.is_empty() {
        return Ok(frame::body(vec![first]));
    }
    let later = stream::try_unfold((node, rest), move |(node, rest)| async move {
        if rest.is_empty() {
            return Ok(None);
        }
        let frame = first_frame(&node, extent.chunk, rest.clone()).await?;
        let rest = frame.sums().end()..rest.end;
        Ok::<_, Error>(Some((frame, (node, rest))))
    });
    let frames = stream::iter([Ok(first)]).chain(later);
    Ok(Body::from_stream(
        frames.map_ok(|frame| stream::iter(frame.encode().map(Ok::<_, Error>))).try_flatten(),
    ))
}

pub async fn small(node: Arc<Node>, _: Claims, ReadSmall(extents): ReadSmall) -> Result<Body> {
    let is_small = |extent: &Extent| (1..=SMALL_CHUNK).contains(&extent.length);
    if extents.len() > MAX_SMALL_CHUNKS
        || !extents.iter().all(is_small)
        || extents.iter().map(|extent| extent.length).sum::<u64>() > MAX_SEGMENT
    {
        let limit =
            format!("{MAX_SMALL_CHUNKS} chunks of {SMALL_CHUNK} bytes, and {MAX_SEGMENT} bytes in all");
        return Err(Error::over_limit("a read of small chunks", limit));
    }
    let mut frames = Vec::new();
    for extent in extents {
        let read = async {
            admit(&node, &extent)?;
            first_frame(&node, extent.chunk, 0..extent.length).await
        };
        frames.push(read.await.unwrap_or_default());
    }
    Ok(frame::body(frames))
}

/// A replica that is shorter than the extent is stale, and serves no part of it.
pub fn admit(node: &Node, extent: &Extent) -> Result<()> {
    node.check(&extent.grant, extent.scope())?;
    node.store.require(extent.chunk, extent.length)
}

async fn first_frame(node: &Arc<Node>, chunk: ChunkId, range: Range<u64>) -> Result<Frame> {
    let mut frame = node.store.read_frame(chunk, &range, Wait::Forbidden)?;
    if frame.is_none() {
        frame = node.on_disk(move |store| store.read_frame(chunk, &range, Wait::Allowed)).await?;
    }
    let frame = frame.ok_or(Error::NoReplica(chunk))?;
    node.traffic.sent.inc_by(frame.len());
    Ok(frame)
}
