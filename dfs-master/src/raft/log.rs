//! The Raft log and vote, as openraft sees them.
//!
//! One thread writes. It takes all that has queued up and makes it durable with one `fdatasync`, so changes
//! that arrive together share a sync. Recent entries stay in memory, so nothing waits for that thread to read
//! them. After a failed write it stops for good, and so does the master: a failed sync is never retried.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use proto::Result;
use tokio::sync::oneshot;

use super::store::{self, Record};
use super::{Entry, Failure, LogId, Types, Vote};

/// Bytes of synced entries kept in memory for followers that lag a little.
const RECENT_BYTES: usize = 2 << 20;
/// Bytes of entries in one message to a follower, unless a single entry is larger.
const MESSAGE_BYTES: usize = 2 << 20;
/// How long after a write the log's checkpoint is synced. Under load, that adds one sync to thousands.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Log {
    stored: store::Reader,
    recent: Arc<Mutex<Recent>>,
    queue: mpsc::Sender<Message>,
    failure: Failure,
    /// Damage to entries that this master has no need to read. A snapshot can take their place.
    pub unreadable: Failure,
}

/// The end of the log, with no gaps. It includes all that is not yet written.
#[derive(Default)]
struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
}

enum Message {
    Write(Vec<Record>, Done),
    Close(oneshot::Sender<store::Writer>),
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

struct WriterThread {
    writer: store::Writer,
    recent: Arc<Mutex<Recent>>,
    failure: Failure,
}

pub fn size_of_entry(entry: &Entry) -> usize {
    size_of::<Entry>() + if let EntryPayload::Normal(command) = &entry.payload { command.0.len() } else { 0 }
}

impl Log {
    pub fn start(writer: store::Writer, failure: Failure) -> io::Result<Self> {
        let (queue, messages) = mpsc::channel();
        let (recent, unreadable) = Default::default();
        let log = Self { stored: writer.reader().clone(), recent, queue, failure, unreadable };
        let thread = WriterThread { writer, recent: log.recent.clone(), failure: log.failure.clone() };
        std::thread::Builder::new().name("raft-log".to_owned()).spawn(move || thread.run(&messages))?;
        Ok(log)
    }

    /// What is durable.
    pub fn stored(&self) -> &store::Reader {
        &self.stored
    }

    /// Stops the thread, and returns its writer unless a write has failed.
    pub async fn close(&self) -> Option<store::Writer> {
        let (closing, closed) = oneshot::channel();
        // If the thread has stopped already, the message is dropped here.
        let _ = self.queue.send(Message::Close(closing));
        closed.await.ok()
    }

    /// The queue needs no bound of its own: it holds only entries whose senders are still waiting.
    fn send(&self, records: Vec<Record>, done: Done) -> io::Result<()> {
        self.queue.send(Message::Write(records, done)).map_err(|_| io::Error::other("the log is closed"))
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let (done, written) = oneshot::channel();
        self.send(vec![record], Box::new(|result| drop(done.send(result))))?;
        written.await.map_err(io::Error::other)?
    }

    /// The entries from `from` up to `to`, or until they pass `budget` bytes.
    pub fn entries(&self, from: u64, to: u64, budget: usize) -> Result<Vec<Entry>> {
        let (boundary, newer) = {
            let recent = self.recent.lock();
            let boundary = recent.entries.front().map_or(u64::MAX, |entry| entry.log_id.index);
            let place = |index: u64| (index.saturating_sub(boundary) as usize).min(recent.entries.len());
            (boundary, recent.entries.range(place(from)..place(to.max(from))).cloned().collect::<Vec<_>>())
        };
        let mut entries = Vec::new();
        if from < to.min(boundary) {
            entries = self.stored.entries(from..to.min(boundary), budget)?;
        }
        // A read that has used up its budget stops short of the recent entries.
        if entries.last().is_none_or(|last| last.log_id.index + 1 == boundary) {
            entries.extend(newer);
        }
        let mut bytes = 0;
        let within_budget = |entry: &Entry| {
            let has_room = bytes < budget;
            bytes += size_of_entry(entry);
            has_room
        };
        Ok(entries.into_iter().take_while(within_budget).collect())
    }
}

impl Recent {
    fn drop_front_while(&mut self, condition: impl Fn(&Entry, usize) -> bool) {
        while let Some(entry) = self.entries.pop_front_if(|entry| condition(entry, self.bytes)) {
            self.bytes -= size_of_entry(&entry);
        }
    }
}

impl WriterThread {
    fn run(mut self, messages: &mpsc::Receiver<Message>) {
        let mut checkpoint_due: Option<Instant> = None;
        loop {
            let wait =
                checkpoint_due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            let first = match messages.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let (mut records, mut waiting, mut closing) = (Vec::new(), Vec::new(), None);
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Write(more, done) => {
                        records.extend(more);
                        waiting.push(done);
                    }
                    Message::Close(closed) => closing = Some(closed),
                }
            }
            let mut result = self.commit(&records);
            for done in waiting {
                done(result.clone().map_err(io::Error::from));
            }
            let due = *checkpoint_due.get_or_insert_with(|| Instant::now() + CHECKPOINT_DELAY);
            if result.is_ok() && (Instant::now() >= due || closing.is_some()) {
                result = self.failure.note(self.writer.sync_checkpoint());
                checkpoint_due = None;
            }
            if result.is_err() {
                return;
            }
            if let Some(closed) = closing {
                let _ = closed.send(self.writer);
                return;
            }
        }
    }

    fn commit(&mut self, records: &[Record]) -> Result<()> {
        self.failure.note(self.writer.commit(records))?;
        let last = self.writer.reader().last().map(|last| last.index);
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
            Bound::Unbounded => u64::MAX,
        };
        Ok(self.failure.note(self.entries(from, to, usize::MAX))?)
    }

    async fn limited_get_log_entries(&mut self, from: u64, to: u64) -> io::Result<Vec<Entry>> {
        match self.entries(from, to, MESSAGE_BYTES) {
            // An error would stop Raft before it has taken a snapshot. Given no entries, it asks again.
            Err(damage) if super::is_damage(&damage) => {
                self.unreadable.set(damage);
                Ok(Vec::new())
            }
            entries => Ok(self.failure.note(entries)?),
        }
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.stored.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let newest = self.recent.lock().entries.back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: self.stored.purged(), last_log_id: newest.or(self.stored.last()) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Record::Vote(*vote)).await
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
        let records = entries.into_iter().map(Record::Entry).collect();
        self.send(records, Box::new(|result| callback.io_completed(result)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.write(Record::Truncate(from)).await?;
        let mut recent = self.recent.lock();
        while let Some(entry) = recent.entries.pop_back_if(|entry| entry.log_id.index >= from) {
            recent.bytes -= size_of_entry(&entry);
        }
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.write(Record::Purge(through)).await?;
        self.recent.lock().drop_front_while(|entry, _| entry.log_id.index <= through.index);
        Ok(())
    }
}
