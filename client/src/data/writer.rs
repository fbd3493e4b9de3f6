//! Writing a new file's bytes, or appending to a file under its lease.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use proto::chunk::Written;
use proto::frame::MAX_FRAME;
use proto::namespace::{Change, Content, Destination, Existing, FileRef, Outcome, Properties};
use proto::{Buffer, DfsPath, Error, Result};
use tokio::io::AsyncWrite;

use super::pipeline::Pipeline;
use crate::Client;

/// Bytes below which a piece is copied to join others, rather than sent as it is.
const WORTH_SHARING: usize = 32 << 10;

/// Writes bytes in order, holding about 32 MiB at most. It outlives the failure of any one replica.
///
/// A writer that is dropped frees its chunks or its lease, and of an append leaves
/// some first part that includes all that was flushed. After an error, every call fails with that error.
pub struct FileWriter {
    client: Client,
    destination: Destination,
    replication: Option<u8>,
    state: State,
    /// Pieces that the pipeline has not yet seen, and then the buffer that is being filled.
    pending: Vec<Bytes>,
    filling: Option<(Buffer, usize)>,
    length: u64,
    handed_over: u64,
    flushed: u64,
}

enum State {
    Unused,
    Idle(Box<Pipeline>),
    Busy(BoxFuture<'static, Result<Box<Pipeline>>>),
    Failed(Error),
}

impl Client {
    /// A writer of bytes that belong to no file yet. End with [`FileWriter::publish`]; or, to publish many files in
    /// one batch, with [`FileWriter::finish`] and a `Change::Create` in this client's session.
    ///
    /// Until they are published, the bytes count against the quota of the caller's home.
    pub fn writer(&self, replication: Option<u8>) -> FileWriter {
        FileWriter::new(self.clone(), Destination::Unknown, replication, State::Unused)
    }

    /// As [`Client::writer`], for a file that is to be published at `path`. Its bytes count against the quotas there.
    pub fn writer_for(&self, path: &DfsPath, replication: Option<u8>) -> FileWriter {
        FileWriter::new(self.clone(), Destination::Path(path.clone()), replication, State::Unused)
    }

    /// Takes the lease on a file, to add to its end. Readers see what has been flushed.
    pub async fn append(&self, path: &DfsPath) -> Result<FileWriter> {
        let destination = Destination::Path(path.clone());
        let mut pipeline = Box::new(Pipeline::new(self.clone(), destination.clone(), None).await?);
        let changes = vec![
            Change::Acquire { file: FileRef::Path(path.clone()), steal: false },
            Change::MakeRoom { destination: destination.clone(), bytes: 0 },
        ];
        let outcomes = <[Outcome; 2]>::try_from(pipeline.session().batch(None, changes).await?);
        let Ok([Outcome::Leased(lease), Outcome::Room { limited }]) = outcomes else {
            return Err(Error::LeaseLost);
        };
        pipeline.hold(*lease, limited);
        Ok(FileWriter::new(self.clone(), destination, None, State::Idle(pipeline)))
    }
}

impl FileWriter {
    fn new(client: Client, destination: Destination, replication: Option<u8>, state: State) -> Self {
        Self {
            client,
            destination,
            replication,
            state,
            pending: Vec::new(),
            filling: None,
            length: 0,
            handed_over: 0,
            flushed: 0,
        }
    }

    /// The bytes that this writer has been given.
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Writes without copying, unless `bytes` is short.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        if bytes.len() < WORTH_SHARING && self.length > self.handed_over {
            return self.write_slice(&bytes).await;
        }
        self.close_buffer();
        self.length += bytes.len() as u64;
        self.pending.push(bytes);
        poll_fn(|context| self.poll_send(context, false)).await
    }

    pub async fn write_slice(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.copy(bytes)..];
            poll_fn(|context| self.poll_send(context, false)).await?;
        }
        Ok(())
    }

    /// Returns once all that was written is synced on its replicas and, for an append, committed.
    pub async fn flush(&mut self) -> Result<()> {
        poll_fn(|context| self.poll_send(context, true)).await
    }

    /// Flushes, and returns the chunks to publish. An append gives its lease back, and has none.
    pub async fn finish(mut self) -> Result<Vec<Written>> {
        self.flush().await?;
        match self.state {
            State::Idle(pipeline) => pipeline.finish().await,
            _ => Ok(Vec::new()),
        }
    }

    /// Finishes a new file and makes it appear at `path`, which must be free. Missing directories are made.
    pub async fn publish(self, path: DfsPath) -> Result<()> {
        let (client, properties) =
            (self.client.clone(), Properties { replication: self.replication, ..Properties::default() });
        let content = self.finish().await?.into_iter().map(Content::Written).collect();
        client
            .apply(Change::Create { path, content, properties, existing: Existing::Refuse, parents: true })
            .await
    }

    /// Copies as much as the buffer has room for.
    fn copy(&mut self, bytes: &[u8]) -> usize {
        let (buffer, filled) = self.filling.get_or_insert_with(|| (Buffer::take(), 0));
        let taken = bytes.len().min(buffer.len() - *filled);
        buffer[*filled..][..taken].copy_from_slice(&bytes[..taken]);
        *filled += taken;
        self.length += taken as u64;
        if *filled == buffer.len() {
            self.close_buffer();
        }
        taken
    }

    fn close_buffer(&mut self) {
        self.pending.extend(self.filling.take().map(|(buffer, filled)| buffer.freeze(filled)));
    }

    /// Hands bytes to the pipeline once there are enough, and is ready when it has room for more.
    fn poll_send(&mut self, context: &mut Context<'_>, flush: bool) -> Poll<Result<()>> {
        loop {
            if let State::Busy(work) = &mut self.state {
                self.state = ready!(work.poll_unpin(context)).map_or_else(State::Failed, State::Idle);
            }
            if let State::Failed(error) = &self.state {
                return Poll::Ready(Err(error.clone()));
            }
            let is_due = if flush {
                self.flushed < self.length
            } else {
                self.length - self.handed_over >= MAX_FRAME as u64
            };
            if !is_due {
                return Poll::Ready(Ok(()));
            }
            self.close_buffer();
            self.handed_over = self.length;
            self.flushed = if flush { self.length } else { self.flushed };
            let (client, destination) = (self.client.clone(), self.destination.clone());
            let (replication, parts) = (self.replication, mem::take(&mut self.pending));
            let state = mem::replace(&mut self.state, State::Unused);
            self.state = State::Busy(Box::pin(async move {
                let mut pipeline = match state {
                    State::Idle(pipeline) => pipeline,
                    _ => Box::new(Pipeline::new(client, destination, replication).await?),
                };
                pipeline.send(parts, flush).await.map(|()| pipeline)
            }));
        }
    }
}

/// Shutting down only flushes: the writer must still be published or finished.
impl AsyncWrite for FileWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context, false))?;
        Poll::Ready(Ok(self.copy(bytes)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(context, true).map_err(Into::into)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
