//! Streams of buffers: a stored file, and the decoders that can be put over one.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes, BytesMut};
use client::{ByteStream, Storage, StoredFile};
use encoding_rs_io::DecodeReaderBytes;
use futures_util::StreamExt;
use proto::Error;
use tokio::runtime::Handle;

use crate::codec::Codec;

/// Bytes first asked for past a split's end: one checksum block, which holds a usual record.
const OVERRUN_BYTES: u64 = 64 << 10;
/// Bytes decoded at a time. They are still in the processor's cache when the mapper gets them.
const DECODE_BYTES: usize = 256 << 10;

pub(super) trait Source: Send {
    /// The next buffer, or `None` at the end.
    fn next(&mut self) -> io::Result<Option<Bytes>>;
}

impl Source for std::vec::IntoIter<Bytes> {
    fn next(&mut self) -> io::Result<Option<Bytes>> {
        Ok(Iterator::next(self))
    }
}

/// A file from some offset to its end. Past the range that is surely needed, it fetches little.
pub(super) struct Stored {
    storage: Arc<dyn Storage>,
    runtime: Handle,
    file: StoredFile,
    stream: ByteStream,
    requested_end: u64,
    overrun: u64,
    bytes_read: Arc<AtomicU64>,
}

impl Stored {
    pub fn new(
        storage: Arc<dyn Storage>,
        runtime: Handle,
        file: StoredFile,
        needed: Range<u64>,
        bytes_read: Arc<AtomicU64>,
    ) -> Self {
        let requested_end = needed.end;
        let stream = runtime.block_on(async { storage.read(&file, needed) });
        Self { storage, runtime, file, stream, requested_end, overrun: OVERRUN_BYTES, bytes_read }
    }

    async fn next_buffer(&mut self) -> proto::Result<Option<Bytes>> {
        loop {
            if let Some(buffer) = self.stream.next().await {
                return buffer.map(Some);
            }
            let start = self.requested_end;
            if start >= self.file.length {
                self.stream = futures_util::stream::empty().boxed();
                return Ok(None);
            }
            if self.known_end() == start {
                self.look_up_remaining_extents().await?;
            }
            self.requested_end = self.known_end().min(start + self.overrun);
            self.overrun *= 2;
            self.stream = self.storage.read(&self.file, start..self.requested_end);
        }
    }

    fn known_end(&self) -> u64 {
        self.file.spans().last().map_or(self.file.length, |(span, _)| span.end)
    }

    /// For a record that spans more chunks than a split carries, which takes very small chunks.
    async fn look_up_remaining_extents(&mut self) -> proto::Result<()> {
        let now = StoredFile::from(self.storage.lookup(&self.file.path, true).await?);
        let rest = now.slice(self.file.start..self.file.length);
        let same_chunks =
            rest.extents.iter().zip(&self.file.extents).all(|(a, b)| a.extent.chunk == b.extent.chunk);
        if now.id != self.file.id || now.length < self.file.length || !same_chunks {
            return Err(Error::damaged(
                &self.file.path,
                "it changed while a very long record was being read",
            ));
        }
        self.file.extents = rest.extents;
        Ok(())
    }
}

impl Source for Stored {
    fn next(&mut self) -> io::Result<Option<Bytes>> {
        // Polled on the task's thread, so a local replica's bytes arrive in this core's cache.
        let buffer = self.runtime.clone().block_on(self.next_buffer())?;
        self.bytes_read.fetch_add(buffer.as_ref().map_or(0, Bytes::len) as u64, Ordering::Relaxed);
        Ok(buffer)
    }
}

/// Undoes the compression that the file's name declares and, for text, turns UTF-16 into UTF-8.
pub(super) fn decode(mut source: Box<dyn Source>, path: &str, is_text: bool) -> io::Result<Box<dyn Source>> {
    if let Some(codec) = Codec::of_file(path) {
        source = Decoded::boxed(codec.decoder(Buffered { source, held: Bytes::new() })?);
    }
    if !is_text {
        return Ok(source);
    }
    let mut text = Buffered { held: source.next()?.unwrap_or_default(), source };
    if text.held.len() == 1 {
        text.held = [text.held, text.source.next()?.unwrap_or_default()].concat().into();
    }
    // Other text stays out of the transcoder, which would copy it.
    Ok(if is_utf16(&text.held) { Decoded::boxed(DecodeReaderBytes::new(text)) } else { Box::new(text) })
}

/// Whether a file that starts with `head` has a UTF-16 byte order mark.
pub(super) fn is_utf16(head: &[u8]) -> bool {
    head.starts_with(b"\xFF\xFE") || head.starts_with(b"\xFE\xFF")
}

/// A source with a buffer in hand, which is what decoders read from.
struct Buffered {
    source: Box<dyn Source>,
    held: Bytes,
}

impl Source for Buffered {
    fn next(&mut self) -> io::Result<Option<Bytes>> {
        if self.held.is_empty() { self.source.next() } else { Ok(Some(std::mem::take(&mut self.held))) }
    }
}

impl BufRead for Buffered {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.held.is_empty() {
            let Some(buffer) = self.source.next()? else { break };
            self.held = buffer;
        }
        Ok(&self.held)
    }

    fn consume(&mut self, count: usize) {
        self.held.advance(count);
    }
}

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

struct Decoded<R> {
    decoder: R,
    spare: BytesMut,
}

impl<R: Read + Send + 'static> Decoded<R> {
    fn boxed(decoder: R) -> Box<dyn Source> {
        Box::new(Self { decoder, spare: BytesMut::new() })
    }
}

impl<R: Read + Send> Source for Decoded<R> {
    fn next(&mut self) -> io::Result<Option<Bytes>> {
        if self.spare.is_empty() {
            self.spare.resize(DECODE_BYTES, 0);
        }
        let count = self.decoder.read(&mut self.spare)?;
        Ok((count > 0).then(|| self.spare.split_to(count).freeze()))
    }
}
