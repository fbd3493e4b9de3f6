//! Appending records to a file that many write at once.
//!
//! One chunkserver, the holder, orders the file's records. This side numbers its own, sends one batch at a time and
//! repeats it until some holder answers. The numbers are committed with the bytes, so a holder knows a repeat for
//! what it is: each record lands exactly once, whole, and after this producer's earlier ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use proto::chain::{PATIENCE as HOLDER_PATIENCE, watch};
use proto::chunk::{AppendRecords, MAX_SEGMENT, ReleaseRecords};
use proto::frame::{self, Frame, MAX_FRAME};
use proto::master::{OpenRecords, RecordHolder};
use proto::namespace::{Change, Destination, Producer};
use proto::{DfsPath, Error, PathFault, Result};

use super::retry::Retry;
use crate::{Client, Session};

/// How long a batch is repeated: enough for a holder to be replaced during an election.
const PATIENCE: Duration = Duration::from_secs(60);

/// One producer of records. Those that were not flushed are lost when it is dropped.
pub struct RecordAppender {
    client: Client,
    session: Arc<Session>,
    path: DfsPath,
    holder: RecordHolder,
    producer: Producer,
    chunk_size: u64,
    /// Records that the file holds.
    landed: u64,
    /// A batch that may have landed, and so may only be repeated as it is, with its count of records.
    sent: Option<(Bytes, u64)>,
    batch: BytesMut,
    batched: u64,
}

impl Client {
    /// Starts appending records to an existing file, alongside any number of other such writers.
    pub async fn append_records(&self, path: &DfsPath) -> Result<RecordAppender> {
        let session = self.session().await?;
        Ok(RecordAppender {
            client: self.clone(),
            path: path.clone(),
            holder: self.master().call(&OpenRecords { path: path.clone(), failed: None }).await?,
            producer: Producer { session: session.id(), stream: self.data().producers.fetch_add(1, Relaxed) },
            chunk_size: self.defaults().await?.chunk_size,
            session,
            landed: 0,
            sent: None,
            batch: BytesMut::new(),
            batched: 0,
        })
    }
}

impl RecordAppender {
    /// The longest record, in bytes: 8 MiB, or the chunk size if that is less.
    pub fn max_record(&self) -> u64 {
        MAX_SEGMENT.min(self.chunk_size)
    }

    /// Adds a record, with nothing around it: a line brings its own line end.
    pub async fn append(&mut self, record: &[u8]) -> Result<()> {
        if record.len() as u64 > self.max_record() {
            let what = format!("a record of {} bytes", record.len());
            return Err(Error::over_limit(what, format_args!("{} bytes", self.max_record())));
        }
        // A batch never spans chunks, so a large one would leave much of a chunk unused.
        if self.batch.len() + record.len() > MAX_FRAME.min(self.chunk_size as usize / 4) {
            self.flush().await?;
        }
        self.batch.extend_from_slice(record);
        self.batched += u64::from(!record.is_empty());
        Ok(())
    }

    /// Returns once every record is committed. After an error it may be called again, and doubles nothing.
    pub async fn flush(&mut self) -> Result<()> {
        loop {
            if let Some((bytes, count)) = self.sent.clone() {
                self.deliver(bytes, count).await?;
                (self.landed, self.sent) = (self.landed + count, None);
            }
            if self.batch.is_empty() {
                return Ok(());
            }
            self.sent = Some((self.batch.split().freeze(), std::mem::take(&mut self.batched)));
        }
    }

    /// Flushes, and frees the file for an ordinary append or a truncation, unless other producers are still at work.
    pub async fn finish(mut self) -> Result<()> {
        self.flush().await?;
        let RecordHolder { file, ref holder, grant } = self.holder;
        // The records are safe, and a holder that is not told lets go by itself.
        _ = self.client.transport().call(&holder.address, &ReleaseRecords { file, grant }).await;
        Ok(())
    }

    /// The holder writes as a server, and only this user may give up this user's trash.
    async fn make_room(&self, refusal: &Error) -> Result<()> {
        let change = match refusal {
            Error::OverQuota(quota) => {
                Change::MakeRoom { destination: Destination::Path(self.path.clone()), bytes: quota.needed }
            }
            // On a full cluster, even an empty allocation has the master give up the caller's trash.
            _ => {
                let replication = self.client.stat(&self.path).await?.replication;
                Change::Allocate { count: 0, replication, near: None, avoid: Vec::new() }
            }
        };
        self.client.apply(change).await
    }

    async fn deliver(&mut self, bytes: Bytes, count: u64) -> Result<()> {
        let (length, frames) = (bytes.len() as u64, Frame::split(0, [bytes]));
        let mut retry = Retry::default();
        loop {
            if self.session.has_ended() {
                return Err(Error::SessionExpired);
            }
            let RecordHolder { file, ref holder, grant } = self.holder;
            let records = self.landed..self.landed + count;
            let request = AppendRecords { file, grant, producer: self.producer, records, length };
            let transport = self.client.transport();
            let upload = transport.upload(&holder.address, &request, frame::body(frames.clone()));
            let Err(error) = watch(transport, holder, HOLDER_PATIENCE, upload).await else { return Ok(()) };
            if matches!(error, Error::OverQuota(_) | Error::ClusterFull) && retry.again(PATIENCE).await {
                self.make_room(&error).await?;
                continue;
            }
            if !(error.is_transient() || error == Error::BadGrant) || !retry.again(PATIENCE).await {
                return Err(error);
            }

            let has_answered = matches!(error, Error::Busy { .. } | Error::BadGrant);
            let failed = (!has_answered).then(|| holder.node.clone());
            match self.client.master().call(&OpenRecords { path: self.path.clone(), failed }).await {
                Ok(found) if found.file == file => self.holder = found,
                Ok(_) => return Err(PathFault::NotFound.at(&self.path)),
                Err(Error::TooFewServers { .. }) => {}
                Err(error) => return Err(error),
            }
        }
    }
}
