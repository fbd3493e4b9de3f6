//! Serving map output to reduces. [`proto::worker`] describes the exchange.
//!
//! Bytes go from the page cache into one buffer and from there to the socket. Small segments share a
//! buffer, so a reduce that pulls thousands of them costs few writes. A reduce on this worker is told only
//! where its bytes are, and reads the file itself.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::stream;
use proto::auth::Claims;
use proto::frame::MAX_FRAME;
use proto::job::{AttemptId, ContentHash};
use proto::rpc::Body;
use proto::task::{Digest, Segment};
use proto::worker::{FetchSegments, POLL_WAIT, SegmentHeader};
use proto::{Buffer, Error, Result, blocking};
use tokio::sync::watch;

use crate::accounts::Account;
use crate::worker::Worker;

/// Bytes handed to the socket at a time: few thread hops, and still within a core's cache.
const PIECE: usize = MAX_FRAME / 2;

/// A finished map's file, and where each partition lies in it.
pub struct MapOutput {
    pub path: PathBuf,
    pub owner: Account,
    pub cache_key: Option<ContentHash>,
    attempt: AttemptId,
    segments: Vec<Segment>,
    digest: Digest,
    listed: AtomicBool,
}

/// A job's winning outputs on this worker. One that has been dropped keeps its place, so cursors hold.
#[derive(Default)]
pub struct Served(watch::Sender<Vec<Weak<MapOutput>>>);

impl MapOutput {
    pub fn new(
        attempt: AttemptId,
        path: PathBuf,
        owner: Account,
        segments: Vec<Segment>,
        digest: Digest,
        cache_key: Option<ContentHash>,
    ) -> Self {
        Self { path, owner, cache_key, attempt, segments, digest, listed: AtomicBool::new(false) }
    }

    /// The file, positioned at `segment`, if it still holds all of it.
    fn open(&self, segment: Segment) -> Option<File> {
        let mut file = self.owner.open(&self.path).ok()?;
        let whole = file.metadata().ok()?.len() >= segment.offset.checked_add(segment.length)?;
        (whole && file.seek(SeekFrom::Start(segment.offset)).is_ok()).then_some(file)
    }
}

impl Served {
    pub fn add(&self, output: &Arc<MapOutput>) {
        if !output.listed.swap(true, Relaxed) {
            self.0.send_modify(|list| list.push(Arc::downgrade(output)));
        }
    }

    /// The outputs from `cursor` on, each with the cursor after it. Waits until there is one.
    async fn after(&self, cursor: u32) -> VecDeque<(u32, Weak<MapOutput>)> {
        let mut list = self.0.subscribe();
        let rest = |list: &[Weak<MapOutput>]| -> VecDeque<_> {
            let numbered = (1..).zip(list).skip(cursor as usize);
            numbered
                .filter(|(_, output)| output.strong_count() > 0)
                .map(|(next, output)| (next, output.clone()))
                .collect()
        };
        loop {
            let found = rest(&list.borrow_and_update());
            if !found.is_empty() || list.changed().await.is_err() {
                return found;
            }
        }
    }
}

pub async fn fetch(worker: Arc<Worker>, caller: Claims, request: FetchSegments) -> Result<Body> {
    let FetchSegments { job, source, partition, cursor, in_place } = request;
    if caller.job != Some(job.to_string()) {
        return Err(caller.forbid(format_args!("read the map output of {job}")));
    }
    let job = worker.job(job).filter(|_| source == worker.info.incarnation);
    let job = job.ok_or_else(|| Error::invalid("fetch", "this worker holds none of that map output"))?;
    if partition >= job.context.code.reduces {
        return Err(Error::invalid("fetch", format!("the job has no partition {partition}")));
    }

    let waiting = tokio::time::timeout(POLL_WAIT, job.ended.run_until_cancelled(job.served.after(cursor)));
    let pending = waiting.await.ok().flatten().unwrap_or_default();
    let reply = Reply { pending, partition: partition as usize, in_place, current: None };
    Ok(Body::from_stream(stream::unfold(reply, |mut reply| async move {
        if reply.is_complete() {
            return None;
        }
        Some(blocking(move || (Ok::<_, Infallible>(reply.next_piece()), reply)).await)
    })))
}

/// What is left to send in answer to one fetch.
struct Reply {
    pending: VecDeque<(u32, Weak<MapOutput>)>,
    partition: usize,
    in_place: bool,
    /// The file of a segment whose header has gone, and the bytes still owed of it.
    current: Option<(File, u64)>,
}

impl Reply {
    fn is_complete(&self) -> bool {
        self.current.is_none() && self.pending.is_empty()
    }

    fn next_piece(&mut self) -> Bytes {
        let (mut piece, mut filled) = (Buffer::take(), 0);
        while filled < PIECE && !self.is_complete() {
            filled += match self.current.take() {
                Some((file, owed)) => self.continue_segment(file, owed, &mut piece[filled..PIECE]),
                // A buffer is larger than a piece, so a header always fits.
                None => self.begin_segment(&mut piece[filled..]),
            };
        }
        piece.freeze(filled)
    }

    /// Returns how much of `room` it has filled, as does [`Reply::continue_segment`].
    fn begin_segment(&mut self, room: &mut [u8]) -> usize {
        let Some((next_cursor, output)) = self.pending.pop_front() else { return 0 };
        let Some(output) = output.upgrade() else { return 0 };
        let segment = output.segments[self.partition];
        let mut header = SegmentHeader {
            next_cursor,
            map: output.attempt.task.index,
            attempt: output.attempt.number,
            checksum: segment.checksum,
            length: segment.length,
            digest: output.digest,
        };
        if !self.in_place && segment.length > 0 {
            self.current = output.open(segment).map(|file| (file, segment.length));
            if self.current.is_none() {
                header.length = SegmentHeader::UNREADABLE;
            }
        }
        let mut bytes = header.encode().to_vec();
        if self.in_place {
            bytes.extend(segment.offset.to_le_bytes());
        }
        room[..bytes.len()].copy_from_slice(&bytes);
        bytes.len()
    }

    fn continue_segment(&mut self, mut file: File, owed: u64, room: &mut [u8]) -> usize {
        let wanted = owed.min(room.len() as u64);
        let room = &mut room[..wanted as usize];
        if let Err(error) = file.read_exact(room) {
            tracing::warn!(%error, "cannot read a map's output");
            // Zeros stand in for what could not be read: they fail the checksum, and the map runs again.
            room.fill(0);
        }
        self.current = (owed > wanted).then_some((file, owed - wanted));
        room.len()
    }
}

#[cfg(test)]
mod tests {
    use proto::job::{JobId, TaskId};

    use super::*;

    #[tokio::test]
    async fn a_fetch_gets_its_partition_of_each_output_that_is_still_held() {
        let dir = tempfile::tempdir().unwrap();
        let bytes: Vec<u8> = (0..3 * PIECE).map(|n| (n % 251) as u8).collect();
        let output = |map: u32, length: usize| {
            let path = dir.path().join(map.to_string());
            std::fs::write(&path, &bytes).unwrap();
            let attempt =
                AttemptId { job: JobId { seconds: 1, serial: 1 }, task: TaskId::map(map), number: 0 };
            let segments =
                vec![Segment::default(), Segment { offset: 7, length: length as u64, checksum: 0 }];
            let owner = Account { uid: None, tag: String::new(), dir: PathBuf::new() };
            Arc::new(MapOutput::new(attempt, path, owner, segments, Digest(0), None))
        };
        let mut outputs: Vec<_> = (0..)
            .zip([5, 2 * PIECE + 1, 9, 0, 4 * PIECE, 3])
            .map(|(map, length)| output(map, length))
            .collect();
        let served = Served::default();
        outputs.iter().chain(&outputs).for_each(|output| served.add(output));
        outputs.remove(2);

        let mut reply =
            Reply { pending: served.after(1).await, partition: 1, in_place: false, current: None };
        let stream: Vec<u8> =
            std::iter::from_fn(|| (!reply.is_complete()).then(|| reply.next_piece())).flatten().collect();
        let (mut rest, mut seen) = (&stream[..], Vec::new());
        while let Some((header, body)) = rest.split_first_chunk() {
            let header = SegmentHeader::decode(header);
            let length = if header.length == SegmentHeader::UNREADABLE { 0 } else { header.length as usize };
            assert!(body[..length] == bytes[7..7 + length]);
            seen.push((header.map, header.next_cursor, header.length));
            rest = &body[length..];
        }
        assert_eq!(
            seen,
            [(1, 2, 2 * PIECE as u64 + 1), (3, 4, 0), (4, 5, SegmentHeader::UNREADABLE), (5, 6, 3)]
        );
    }
}
