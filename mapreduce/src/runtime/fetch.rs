//! The reduce's side of the shuffle: pulling one run from every map, while maps are still finishing.
//!
//! Every worker with map output is followed by cursor, all at once. A run goes into memory while there is
//! room, and after that into a scratch file as it is. A large run on the reduce's own worker is not copied
//! at all. Nothing is merged until all have arrived, so the order of arrival cannot show in the output.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use proto::auth::TokenFault;
use proto::job::{AttemptId, TaskId};
use proto::rpc::{Incoming, Transport};
use proto::task::{Digest, FromTask, ToTask, map_output_name};
use proto::worker::{FetchFailure, FetchSegments, POLL_WAIT, SegmentHeader, Source, SourceChange};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, watch};

use super::parent::{Parent, Sender};
use super::task::Task;
use crate::Result;
use crate::engine::run::{Place, Run};

/// The part of a reduce's progress that is the shuffle.
pub(super) const SHUFFLE_SHARE: f32 = 1.0 / 3.0;
/// Replies read at once. The others wait in their sockets, and not in this process's memory.
const MAX_READING: usize = 64;
/// A source that sends nothing for this long in mid-reply has stalled.
const STALL_LIMIT: Duration = Duration::from_secs(POLL_WAIT.as_secs() + 3);
/// Between tries of a source that has failed, and between signs of life while waiting.
const PAUSE: Duration = Duration::from_millis(500);
/// A run on this worker of up to this many bytes is copied all the same, which keeps the merge's fan-in low.
const SMALL_RUN: u64 = 256 << 10;

/// One run from each map.
#[derive(Default)]
pub(super) struct Fetched {
    /// By map: the attempt that made the run, and where it is now.
    held: Vec<Option<(u32, Held)>>,
    count: usize,
    pub bytes: u64,
    pub digest: Digest,
}

enum Held {
    Memory(Range<usize>),
    Scratch(Arc<File>, Range<u64>),
    InPlace(PathBuf, Range<u64>),
}

impl Fetched {
    pub fn runs<'a>(&self, memory: &'a [u8]) -> Vec<Run<'a>> {
        let place = |held: &Held| match held {
            Held::Memory(range) => Place::Memory(&memory[range.clone()]),
            Held::Scratch(file, range) => Place::File(file.clone(), range.clone()),
            Held::InPlace(path, range) => Place::Path(path.clone(), range.clone()),
        };
        self.held
            .iter()
            .flatten()
            .zip(0..)
            .map(|((_, held), map)| Run { place: place(held), map: Some(map) })
            .collect()
    }

    pub fn attempt_of(&self, map: u32) -> u32 {
        self.held[map as usize].as_ref().map_or(0, |(attempt, _)| *attempt)
    }

    fn is_complete(&self) -> bool {
        self.count == self.held.len()
    }

    fn lacks(&self, map: u32) -> bool {
        matches!(self.held.get(map as usize), Some(None))
    }
}

pub(super) async fn fetch_all(
    task: &Task,
    parent: &mut Parent,
    transport: &Transport,
    memory: &mut [u8],
) -> Result<Fetched> {
    // Each worker takes a connection, and there may be more than the usual limit allows.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let fetched = Fetched { held: (0..task.context().maps).map(|_| None).collect(), ..Fetched::default() };
    let store = RefCell::new(Store { task, fetched, memory, memory_used: 0, scratch: None, scratch_used: 0 });
    let (reading, (damaged, first_round)) = (Semaphore::new(MAX_READING), Default::default());
    let shuffle = Shuffle { task, transport, parent: parent.sender(), store, reading, damaged, first_round };
    let mut ticks = tokio::time::interval(PAUSE);
    let mut followers = FuturesUnordered::new();
    let mut sources: HashMap<u64, AbortHandle> = HashMap::new();
    while !shuffle.store.borrow().fetched.is_complete() {
        tokio::select! {
            Some(ended) = followers.next() => if let Ok(Err(error)) = ended { return Err(Box::new(error)) },
            message = parent.receive() => {
                let Some(ToTask::Sources(changes)) = message else {
                    return Err("the worker left in the middle of the shuffle".into());
                };
                for change in changes {
                    match change {
                        SourceChange::Added(source) => {
                            sources.entry(source.id).or_insert_with(|| {
                                let (follower, handle) = abortable(shuffle.follow(source));
                                followers.push(follower);
                                handle
                            });
                        }
                        SourceChange::Removed(id) => sources.remove(&id).iter().for_each(AbortHandle::abort),
                    }
                }
            }
            _ = ticks.tick() => {
                // Waiting for maps is no fault of this task's.
                task.progress();
                shuffle.report_damage()?;
            }
        }
    }
    drop(followers);
    Ok(shuffle.store.into_inner().fetched)
}

struct Shuffle<'a> {
    task: &'a Task,
    transport: &'a Transport,
    parent: Sender,
    store: RefCell<Store<'a>>,
    reading: Semaphore,
    /// Attempts whose output could not be read.
    damaged: RefCell<Vec<AttemptId>>,
    /// Has a receiver for each source whose first reply has not ended.
    first_round: watch::Sender<()>,
}

/// Why a request ended early.
enum Fault {
    Source,
    Here(io::Error),
}

impl From<proto::Error> for Fault {
    fn from(error: proto::Error) -> Fault {
        match error {
            // Every source would say the same, and the next attempt gets a fresh token.
            proto::Error::BadToken(TokenFault::Expired) => Fault::Here(io::Error::other(error)),
            _ => Fault::Source,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        Fault::Here(error)
    }
}

impl Shuffle<'_> {
    /// Reads down one worker's list until the shuffle is complete.
    async fn follow(&self, source: Source) -> io::Result<()> {
        let AttemptId { job, task, .. } = self.task.attempt();
        let in_place = source.id == self.task.space().source;
        let mut request =
            FetchSegments { job, source: source.id, partition: task.index, cursor: 0, in_place };
        let mut is_first = Some(self.first_round.subscribe());
        while !self.store.borrow().fetched.is_complete() {
            match self.read_reply(&source, &mut request).await {
                Ok(()) => {}
                Err(Fault::Here(error)) => return Err(error),
                Err(Fault::Source) => {
                    self.parent
                        .send(&FromTask::FetchFailed(FetchFailure::Unreachable { source: source.id }))?;
                    tokio::time::sleep(PAUSE).await;
                }
            }
            // Once the maps have ended, first replies bring everything. A second request would have to be
            // abandoned, and with it a connection that the next reduce can use.
            if is_first.take().is_some() {
                let _or_some_source_is_slow = tokio::time::timeout(PAUSE, self.first_round.closed()).await;
            }
        }
        Ok(())
    }

    /// Repeated until the maps have run again, since a report can be lost with a master.
    fn report_damage(&self) -> io::Result<()> {
        let mut damaged = self.damaged.borrow_mut();
        damaged.retain(|map| self.store.borrow().fetched.lacks(map.task.index));
        damaged
            .iter()
            .try_for_each(|&map| self.parent.send(&FromTask::FetchFailed(FetchFailure::Damaged { map })))
    }

    async fn read_reply(&self, source: &Source, request: &mut FetchSegments) -> Result<(), Fault> {
        let mut reply =
            Reply { incoming: self.transport.download(&source.address, request).await?, rest: Bytes::new() };
        while reply.has_more().await? {
            let _permit = self.reading.acquire().await;
            let header = SegmentHeader::decode(&reply.array().await?);
            let held = match header.length {
                SegmentHeader::UNREADABLE => None,
                _ if request.in_place => {
                    self.take_in_place(&header, u64::from_le_bytes(reply.array().await?))?
                }
                _ => self.receive(&header, &mut reply).await?,
            };
            request.cursor = header.next_cursor;
            let mut store = self.store.borrow_mut();
            match held {
                _ if !store.fetched.lacks(header.map) => {}
                Some(held) => store.keep(&header, held),
                None => {
                    let map =
                        AttemptId { task: TaskId::map(header.map), number: header.attempt, job: request.job };
                    self.damaged.borrow_mut().push(map);
                }
            }
        }
        Ok(())
    }

    /// Takes a run off `reply`, and stores it unless its map's is already here.
    async fn receive(&self, header: &SegmentHeader, reply: &mut Reply) -> Result<Option<Held>, Fault> {
        let is_wanted = self.store.borrow().fetched.lacks(header.map);
        let held = is_wanted.then(|| self.store.borrow_mut().reserve(header.length)).transpose()?;
        let mut received = 0;
        while received < header.length {
            let piece = reply.piece(header.length - received).await?;
            match &held {
                Some(Held::Memory(range)) => {
                    let start = range.start + received as usize;
                    self.store.borrow_mut().memory[start..][..piece.len()].copy_from_slice(&piece);
                }
                Some(Held::Scratch(file, range)) => file.write_all_at(&piece, range.start + received)?,
                _ => {}
            }
            received += piece.len() as u64;
            self.task.progress();
        }
        Ok(held)
    }

    /// `None` if the run cannot be read.
    fn take_in_place(&self, header: &SegmentHeader, offset: u64) -> io::Result<Option<Held>> {
        let path = self.task.space().map_output.with_file_name(map_output_name(header.map, header.attempt));
        let Ok(file) = File::open(&path) else { return Ok(None) };
        let mut store = self.store.borrow_mut();
        let Some(range) = (header.length <= SMALL_RUN).then(|| store.reserve_memory(header.length)).flatten()
        else {
            let is_whole = file.metadata()?.len() >= offset + header.length;
            return Ok(is_whole.then_some(Held::InPlace(path, offset..offset + header.length)));
        };
        Ok(file.read_exact_at(&mut store.memory[range.clone()], offset).ok().map(|()| Held::Memory(range)))
    }
}

/// Where fetched runs are put.
struct Store<'a> {
    task: &'a Task,
    fetched: Fetched,
    memory: &'a mut [u8],
    memory_used: usize,
    scratch: Option<Arc<File>>,
    scratch_used: u64,
}

impl Store<'_> {
    fn reserve_memory(&mut self, length: u64) -> Option<Range<usize>> {
        let end =
            self.memory_used.checked_add(length.try_into().ok()?).filter(|end| *end <= self.memory.len())?;
        Some(std::mem::replace(&mut self.memory_used, end)..end)
    }

    fn reserve(&mut self, length: u64) -> io::Result<Held> {
        if let Some(range) = self.reserve_memory(length) {
            return Ok(Held::Memory(range));
        }
        let file = match &self.scratch {
            Some(file) => file,
            None => self.scratch.insert(Arc::new(self.task.scratch_file()?)),
        };
        let mut stats = self.task.stats();
        stats.spills = 1;
        stats.spilled_bytes += length;
        self.scratch_used += length;
        Ok(Held::Scratch(file.clone(), self.scratch_used - length..self.scratch_used))
    }

    fn keep(&mut self, header: &SegmentHeader, held: Held) {
        let fetched = &mut self.fetched;
        fetched.held[header.map as usize] = Some((header.attempt, held));
        fetched.count += 1;
        fetched.bytes += header.length;
        fetched.digest += header.digest;
        self.task.update(|progress| {
            progress.fraction = SHUFFLE_SHARE * fetched.count as f32 / fetched.held.len() as f32;
            progress.input_bytes = fetched.bytes;
        });
    }
}

/// The body of one reply.
struct Reply {
    incoming: Incoming,
    rest: Bytes,
}

impl Reply {
    async fn has_more(&mut self) -> Result<bool, Fault> {
        while self.rest.is_empty() {
            match tokio::time::timeout(STALL_LIMIT, self.incoming.next())
                .await
                .map_err(|_| Fault::Source)??
            {
                Some(piece) => self.rest = piece,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// From one byte to `limit`.
    async fn piece(&mut self, limit: u64) -> Result<Bytes, Fault> {
        if !self.has_more().await? {
            return Err(Fault::Source);
        }
        Ok(self.rest.split_to(limit.min(self.rest.len() as u64) as usize))
    }

    async fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (mut array, mut filled) = ([0; N], 0);
        while filled < N {
            let piece = self.piece((N - filled) as u64).await?;
            array[filled..][..piece.len()].copy_from_slice(&piece);
            filled += piece.len();
        }
        Ok(array)
    }
}
