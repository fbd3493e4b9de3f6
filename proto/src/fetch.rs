//! Reading chunk bytes from one chunkserver over the network.

use std::ops::Range;

use crate::chunk::{Extent, ReadChunk, ReadSmall};
use crate::frame::{Decoder, Frame, cut_short};
use crate::rpc::{Download, Incoming, Transport};
use crate::{Address, Error, Result};

/// A range of an extent that is on its way. Dropping it abandons the rest.
pub struct Fetch {
    frames: Frames,
    rest: Range<u64>,
}

impl Fetch {
    pub async fn open(
        transport: &Transport,
        from: &Address,
        extent: Extent,
        range: Range<u64>,
    ) -> Result<Box<Self>> {
        let frames = Frames::open(transport, from, &ReadChunk { extent, range: range.clone() }).await?;
        Ok(Box::new(Self { frames, rest: range }))
    }

    /// The next frame, and this fetch again unless that was the last.
    pub async fn next(mut self: Box<Self>) -> Result<(Frame, Option<Box<Self>>)> {
        let frame = self.frames.next(self.rest.start).await?;
        self.rest.start += frame.len();
        if frame.is_empty() || self.rest.start > self.rest.end {
            return Err(cut_short());
        }
        if self.rest.is_empty() {
            self.frames.finish().await;
            return Ok((frame, None));
        }
        Ok((frame, Some(self)))
    }
}

/// Reads small extents whole, in one request.
pub async fn small(
    transport: &Transport,
    from: &Address,
    extents: Vec<Extent>,
) -> Result<Vec<Result<Frame>>> {
    let request = ReadSmall(extents);
    let mut frames = Frames::open(transport, from, &request).await?;
    let mut answers = Vec::new();
    for extent in request.0 {
        let frame = frames.next(0).await?;
        answers.push(if frame.len() == extent.length {
            Ok(frame)
        } else {
            Err(Error::NoReplica(extent.chunk))
        });
    }
    frames.finish().await;
    Ok(answers)
}

struct Frames {
    incoming: Incoming,
    decoder: Decoder,
}

impl Frames {
    async fn open(transport: &Transport, from: &Address, request: &impl Download) -> Result<Self> {
        Ok(Self { incoming: transport.download(from, request).await?, decoder: Decoder::default() })
    }

    /// The next frame, which is for `offset` and must be there.
    async fn next(&mut self, offset: u64) -> Result<Frame> {
        loop {
            if let Some(frame) = self.decoder.pop(offset)? {
                return Ok(frame);
            }
            self.decoder.push(self.incoming.next().await?.ok_or_else(cut_short)?);
        }
    }

    /// Reads the end of the stream, which frees its connection for another request.
    async fn finish(mut self) {
        drop(self.incoming.next().await);
    }
}
