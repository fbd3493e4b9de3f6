//! Reading a file from its list of extents. The path is never looked up again, so later changes to it do not show.

use std::collections::VecDeque;
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use proto::chunk::{Located, SMALL_CHUNK};
use proto::frame::MAX_FRAME;
use proto::{DfsPath, Result};
use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};

use super::extent::ExtentReader;
use super::local::LocalFile;
use crate::Client;

/// Local replicas that one reader keeps open, for reads that jump about.
const MAX_OPEN: usize = 32;
/// Short reads after which more are expected, so that local replicas are worth opening.
const HABIT: u32 = 8;

/// A file's bytes as they were when it was opened, checked against their sums.
///
/// Positioned reads may run at once. Each clone has its own position for [`AsyncRead`] and [`AsyncSeek`].
pub struct FileReader {
    file: Arc<File>,
    position: u64,
    /// What is being read from `position` on. The lock is never contended: it only makes the reader `Sync`.
    ahead: Mutex<Option<(Bytes, BoxStream<'static, Result<Bytes>>)>>,
}

struct File {
    client: Client,
    /// Where each extent ends.
    ends: Vec<u64>,
    /// Kept up to date as readers renew grants and locations.
    extents: Mutex<Vec<Located>>,
    open: Mutex<VecDeque<(usize, Arc<LocalFile>)>>,
    reads: AtomicU32,
}

/// Reads one range from start to end. Dropping it abandons the rest.
pub struct RangeReader {
    file: Arc<File>,
    /// What no extent's reader has been asked for yet.
    rest: Range<u64>,
    current: Option<(usize, ExtentReader)>,
    ready: VecDeque<Bytes>,
}

impl Client {
    pub async fn open(&self, path: &DfsPath) -> Result<FileReader> {
        Ok(self.reader(self.entry(path).await?.extents))
    }

    /// A reader of these extents, one after another. Their grants may have expired and their replicas be unknown.
    pub fn reader(&self, extents: Vec<Located>) -> FileReader {
        let mut end = 0;
        let ends = extents.iter().map(|located| {
            end += located.extent.length;
            end
        });
        let (ends, open, reads) = (ends.collect(), Mutex::default(), AtomicU32::default());
        let file = Arc::new(File { client: self.clone(), ends, extents: Mutex::new(extents), open, reads });
        FileReader { file, position: 0, ahead: Mutex::default() }
    }
}

impl File {
    /// Starts on the extent in which `range` begins, and takes that much off `range`.
    fn begin(&self, range: &mut Range<u64>) -> (usize, ExtentReader) {
        let index = self.ends.partition_point(|end| *end <= range.start);
        let located = self.extents.lock()[index].clone();
        let (start, end) = (self.ends[index] - located.extent.length, self.ends[index].min(range.end));
        let within = range.start - start..end - start;
        let is_worth_opening = end - range.start > SMALL_CHUNK || self.reads.fetch_add(1, Relaxed) >= HABIT;
        range.start = end;

        let mut reader = ExtentReader::new(self.client.clone(), located, within, is_worth_opening);
        if let Some((_, file)) = self.open.lock().iter().find(|(open, _)| *open == index) {
            reader.resume(file.clone());
        }
        (index, reader)
    }

    /// Keeps what a reader has learned for the next one.
    fn remember(&self, index: usize, reader: &ExtentReader) {
        self.extents.lock()[index].clone_from(reader.located());
        let mut open = self.open.lock();
        open.retain(|(open, _)| *open != index);
        if let Some(file) = reader.local_file() {
            open.push_front((index, file.clone()));
            open.truncate(MAX_OPEN);
        }
    }
}

impl FileReader {
    pub fn len(&self) -> u64 {
        self.file.ends.last().copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads as much of `range` as lies within the file.
    pub fn range(&self, range: Range<u64>) -> RangeReader {
        let rest = range.start..range.end.min(self.len());
        RangeReader { file: self.file.clone(), rest, current: None, ready: VecDeque::new() }
    }

    /// Fills `buffer`, unless the file ends first. Returns the bytes read.
    pub async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut range = self.range(offset..offset.saturating_add(buffer.len() as u64));
        let mut filled = 0;
        while let read @ 1.. = range.read(&mut buffer[filled..]).await? {
            filled += read;
        }
        Ok(filled)
    }

    /// As much of `range` as lies within the file, in one piece.
    pub async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; range.end.min(self.len()).saturating_sub(range.start) as usize];
        self.read_at(range.start, &mut bytes).await.map(|_| bytes.into())
    }
}

impl Clone for FileReader {
    fn clone(&self) -> Self {
        Self { file: self.file.clone(), position: self.position, ahead: Mutex::default() }
    }
}

impl RangeReader {
    /// The next piece, of up to 1 MiB, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.fetch(MAX_FRAME).await?;
        Ok(self.ready.pop_front())
    }

    /// Fills the start of `buffer` and says how much; zero at the end. A local replica is read straight into it.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.ready.is_empty()
            && let Some(read) = self.unfinished_extent().and_then(|extent| extent.read_into(buffer))
        {
            return Ok(read);
        }
        self.fetch(buffer.len()).await?;
        let Some(piece) = self.ready.front_mut() else { return Ok(0) };
        let read = piece.len().min(buffer.len());
        piece.copy_to_slice(&mut buffer[..read]);
        self.ready.pop_front_if(|piece| piece.is_empty());
        Ok(read)
    }

    pub fn into_stream(self) -> BoxStream<'static, Result<Bytes>> {
        stream::try_unfold(self, |mut range| async { Ok(range.next().await?.map(|piece| (piece, range))) })
            .boxed()
    }

    async fn fetch(&mut self, wanted: usize) -> Result<()> {
        // A local read never waits, and must not keep the thread from other tasks for ever.
        tokio::task::coop::consume_budget().await;
        if self.ready.is_empty()
            && let Some(extent) = self.unfinished_extent()
        {
            self.ready = Box::pin(extent.next(wanted)).await?.into();
        }
        Ok(())
    }

    fn unfinished_extent(&mut self) -> Option<&mut ExtentReader> {
        if let Some((index, done)) = self.current.take_if(|(_, extent)| extent.is_done()) {
            self.file.remember(index, &done);
        }
        if self.current.is_none() && !self.rest.is_empty() {
            self.current = Some(self.file.begin(&mut self.rest));
        }
        self.current.as_mut().map(|(_, extent)| extent)
    }
}

impl Drop for RangeReader {
    fn drop(&mut self) {
        if let Some((index, extent)) = &self.current {
            self.file.remember(*index, extent);
        }
    }
}

impl AsyncRead for FileReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let reader = self.get_mut();
        let open = reader.ahead.get_mut().take();
        let open =
            open.unwrap_or_else(|| (Bytes::new(), reader.range(reader.position..u64::MAX).into_stream()));
        let ahead = reader.ahead.get_mut();
        let (piece, rest) = ahead.insert(open);
        if piece.is_empty() {
            match ready!(rest.try_poll_next_unpin(context)) {
                Some(Ok(next)) => *piece = next,
                // A stream is spent after an error, and must not pass for the end of the file next time.
                ended => {
                    *ahead = None;
                    return Poll::Ready(ended.transpose().map(drop).map_err(Into::into));
                }
            }
        }
        let read = piece.len().min(buffer.remaining());
        buffer.put_slice(&piece.split_to(read));
        reader.position += read as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for FileReader {
    fn start_seek(self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
        let reader = self.get_mut();
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => reader.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => reader.position.checked_add_signed(offset),
        };
        let position =
            position.ok_or_else(|| proto::Error::invalid("seek", "it is to before the start of the file"))?;
        let ahead = reader.ahead.get_mut();
        match (position.checked_sub(reader.position), &mut *ahead) {
            (Some(skipped), Some((piece, _))) if skipped <= piece.len() as u64 => {
                piece.advance(skipped as usize)
            }
            _ => *ahead = None,
        }
        reader.position = position;
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
