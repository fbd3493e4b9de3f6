//! The Raft log and vote, in fjall.
//!
//! One thread writes. It takes all that has queued up and makes it durable with one `fdatasync`, so changes
//! that arrive together share a sync. Recent entries stay in memory, so nothing waits for that thread to read
//! them. After a failed write it stops for good, and so does the master: a failed sync is never retried.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};

use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use proto::rpc::{decode, encode};
use proto::units::MIB;
use tokio::sync::oneshot;

use super::{Entry, LogId, Types, Vote};

/// Entries are keyed by their index in 8 bytes, which sorts them before these.
const VOTE: &[u8] = b"\xffvote";
const PURGED: &[u8] = b"\xffpurged";
const LAST_INDEX: u64 = u64::MAX >> 8;
/// Bytes of synced entries kept in memory for followers that lag a little.
const RECENT_BYTES: usize = 2 << 20;
/// Bytes of entries in one message to a follower, unless a single entry is larger.
const MESSAGE_BYTES: usize = 2 << 20;
/// Purged entries removed along with each write, so that a purge holds up none for long.
const PURGE_STEP: u64 = 256;

#[derive(Clone)]
pub struct Log {
    stored: Keyspace,
    recent: Arc<Mutex<Recent>>,
    writer: mpsc::Sender<(Write, Done)>,
}

#[derive(Default)]
struct Recent {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// The end of the log, with no gaps. It includes all that is not yet written.
    entries: VecDeque<Entry>,
    bytes: usize,
}

enum Write {
    Append(Vec<Entry>),
    Vote(Vote),
    TruncateFrom(u64),
    Purge(LogId),
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

struct Writer {
    database: Database,
    stored: Keyspace,
    recent: Arc<Mutex<Recent>>,
    /// Purged entries that are still on disk.
    to_remove: std::ops::Range<u64>,
}

pub fn size_of_entry(entry: &Entry) -> usize {
    size_of::<Entry>() + if let EntryPayload::Normal(command) = &entry.payload { command.0.len() } else { 0 }
}

fn read(stored: &Keyspace, from: u64, to: u64) -> impl DoubleEndedIterator<Item = io::Result<Entry>> {
    let rows = stored.range(from.to_be_bytes()..to.max(from).to_be_bytes());
    rows.map(|row| Ok(decode(&row.value().map_err(io::Error::other)?)?))
}

impl Log {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let database = Database::builder(dir).cache_size(MIB).worker_threads(1).max_journaling_size(64 * MIB);
        // Opening would compress the whole journal again, to check its sums.
        let database =
            database.journal_compression(CompressionType::None).open().map_err(io::Error::other)?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(8 * MIB);
        let stored = database.keyspace("log", options).map_err(io::Error::other)?;
        let get = |key| stored.get(key).map_err(io::Error::other);
        let vote = get(VOTE)?.map(|value| decode(&value)).transpose()?;
        let purged: Option<LogId> = get(PURGED)?.map(|value| decode(&value)).transpose()?;
        let kept = purged.map_or(0, |purged| purged.index + 1);
        let first = read(&stored, 0, kept).next().transpose()?.map_or(kept, |entry| entry.log_id.index);

        let recent = Arc::new(Mutex::new(Recent { vote, purged, ..Recent::default() }));
        let (writer, queue) = mpsc::channel();
        let thread =
            Writer { database, stored: stored.clone(), recent: recent.clone(), to_remove: first..kept };
        std::thread::Builder::new().name("raft-log".to_owned()).spawn(move || thread.run(&queue))?;
        Ok(Self { stored, recent, writer })
    }

    /// The queue needs no bound of its own: it holds only entries whose senders are still waiting.
    fn send(&self, write: Write, done: Done) -> io::Result<()> {
        self.writer.send((write, done)).map_err(|_| io::Error::other("an earlier write to the log failed"))
    }

    async fn write(&self, write: Write) -> io::Result<()> {
        let (done, written) = oneshot::channel();
        self.send(write, Box::new(|result| drop(done.send(result))))?;
        written.await.map_err(io::Error::other)?
    }

    /// The entries from `from` up to `to`, or until they pass `budget` bytes.
    fn entries(&self, from: u64, to: u64, budget: usize) -> io::Result<Vec<Entry>> {
        let (from, boundary, newer) = {
            let recent = self.recent.lock();
            let from = from.max(recent.purged.map_or(0, |purged| purged.index + 1));
            let boundary = recent.entries.front().map_or(LAST_INDEX, |entry| entry.log_id.index);
            let place = |index: u64| (index.saturating_sub(boundary) as usize).min(recent.entries.len());
            (
                from,
                boundary,
                recent.entries.range(place(from)..place(to.max(from))).cloned().collect::<Vec<_>>(),
            )
        };
        let older = (from < boundary).then(|| read(&self.stored, from, to.min(boundary)));
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in older.into_iter().flatten().chain(newer.into_iter().map(Ok)) {
            entries.push(entry?);
            bytes += entries.last().map_or(0, size_of_entry);
            if bytes >= budget {
                break;
            }
        }
        Ok(entries)
    }
}

impl Recent {
    fn drop_front_while(&mut self, condition: impl Fn(&Entry, usize) -> bool) {
        while let Some(entry) = self.entries.pop_front_if(|entry| condition(entry, self.bytes)) {
            self.bytes -= size_of_entry(&entry);
        }
    }
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<(Write, Done)>) {
        while let Ok(first) = queue.recv() {
            let (writes, waiting): (Vec<_>, Vec<_>) = std::iter::once(first).chain(queue.try_iter()).unzip();
            let result = self.commit(writes);
            for done in waiting {
                done(result.as_ref().map(drop).map_err(|error| io::Error::other(error.to_string())));
            }
            if result.is_err() {
                return;
            }
        }
    }

    fn commit(&mut self, writes: Vec<Write>) -> fjall::Result<()> {
        let new_batch = || self.database.batch().durability(Some(PersistMode::SyncData));
        let (mut batch, mut last) = (new_batch(), None);
        for write in writes {
            match write {
                Write::Append(entries) => {
                    for entry in entries {
                        last = Some(entry.log_id.index);
                        batch.insert(&self.stored, entry.log_id.index.to_be_bytes(), encode(&entry));
                    }
                }
                Write::Vote(vote) => batch.insert(&self.stored, VOTE, encode(&vote)),
                Write::TruncateFrom(index) => {
                    // What is queued before it has to be there to be found.
                    std::mem::replace(&mut batch, new_batch()).commit()?;
                    for row in self.stored.range(index.to_be_bytes()..LAST_INDEX.to_be_bytes()) {
                        batch.remove(&self.stored, row.key()?);
                    }
                }
                Write::Purge(through) => {
                    batch.insert(&self.stored, PURGED, encode(&through));
                    std::mem::replace(&mut batch, new_batch()).commit()?;
                    self.to_remove.end = through.index + 1;
                }
            }
        }
        for index in self.to_remove.by_ref().take(PURGE_STEP as usize + batch.len()) {
            batch.remove(&self.stored, index.to_be_bytes());
        }
        batch.commit()?;
        let written = |entry: &Entry| Some(entry.log_id.index) <= last;
        self.recent.lock().drop_front_while(|entry, bytes| bytes > RECENT_BYTES && written(entry));
        Ok(())
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let from = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let to = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => LAST_INDEX,
        };
        self.entries(from, to.min(LAST_INDEX), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, from: u64, to: u64) -> io::Result<Vec<Entry>> {
        self.entries(from, to, MESSAGE_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.recent.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, newest) = {
            let recent = self.recent.lock();
            (recent.purged, recent.entries.back().map(|entry| entry.log_id))
        };
        let kept = purged.map_or(0, |purged| purged.index + 1);
        let stored = read(&self.stored, kept, LAST_INDEX).next_back().transpose()?.map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: purged, last_log_id: newest.or(stored).or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Write::Vote(*vote)).await?;
        self.recent.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        {
            let mut recent = self.recent.lock();
            recent.bytes += entries.iter().map(size_of_entry).sum::<usize>();
            recent.entries.extend(entries.iter().cloned());
        }
        self.send(Write::Append(entries), Box::new(|result| callback.io_completed(result)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.write(Write::TruncateFrom(from)).await?;
        let mut recent = self.recent.lock();
        while let Some(entry) = recent.entries.pop_back_if(|entry| entry.log_id.index >= from) {
            recent.bytes -= size_of_entry(&entry);
        }
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        {
            let mut recent = self.recent.lock();
            recent.purged = Some(through);
            recent.drop_front_while(|entry, _| entry.log_id.index <= through.index);
        }
        self.write(Write::Purge(through)).await
    }
}
