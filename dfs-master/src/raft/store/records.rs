//! The Raft log and vote, as records in the write-ahead log.
//!
//! Nothing is changed in place: a truncation or a purge is one more record. An index in memory, rebuilt at each
//! start, says which entries count and which batch holds each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use proto::{Result, rpc};
use serde::{Deserialize, Serialize};

use super::wal::{Files, Position, Wal};
use crate::raft::{Entry, LogId, Vote};

/// Bytes at which a batch is cut, since reading one entry back reads its whole batch.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Entry(Entry),
    Vote(Vote),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to and including this one.
    Purge(LogId),
}

#[derive(Default)]
struct Index {
    vote: Option<(Vote, Position)>,
    purged: Option<(LogId, Position)>,
    entries: BTreeMap<u64, (LogId, Position)>,
    last_batch: Option<Position>,
}

/// Sees what is durable.
#[derive(Clone)]
pub struct Reader {
    pub(super) files: Files,
    index: Arc<RwLock<Index>>,
    /// Held to remove segments, or to keep them from being removed.
    removal: Arc<Mutex<()>>,
}

pub struct Writer {
    wal: Wal,
    reader: Reader,
}

impl Index {
    fn apply(&mut self, record: &Record, at: Position) {
        self.last_batch = Some(at);
        match record {
            Record::Entry(entry) => {
                self.entries.insert(entry.log_id.index, (entry.log_id, at));
            }
            Record::Vote(vote) => self.vote = Some((*vote, at)),
            Record::Truncate(from) => drop(self.entries.split_off(from)),
            Record::Purge(through) => {
                self.entries = self.entries.split_off(&(through.index + 1));
                self.purged = Some((*through, at));
            }
        }
    }

    /// The first batch that holds anything which still counts.
    fn oldest_needed(&self) -> Option<Position> {
        let first_entry = self.entries.values().map(|(_, at)| *at).min();
        [self.vote.map(|(_, at)| at), self.purged.map(|(_, at)| at), first_entry].into_iter().flatten().min()
    }
}

fn decode(files: &Files, at: Position, mut batch: &[u8]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    while !batch.is_empty() {
        let (record, rest) = postcard::take_from_bytes(batch).map_err(|_| files.damaged_at(at))?;
        records.push(record);
        batch = rest;
    }
    Ok(records)
}

impl Writer {
    pub fn open(files: Files) -> Result<Self> {
        let mut index = Index::default();
        let wal = Wal::open(files.clone(), |at, batch| {
            for record in decode(&files, at, batch)? {
                index.apply(&record, at);
            }
            Ok(())
        })?;
        Ok(Self {
            wal,
            reader: Reader { files, index: Arc::new(RwLock::new(index)), removal: Arc::default() },
        })
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Makes the records durable, in order. A power cut keeps some prefix of them.
    pub fn commit(&mut self, records: &[Record]) -> Result<()> {
        self.append(records)?;
        if records.iter().any(|record| matches!(record, Record::Purge(_))) {
            // Writes must not wait for a scrub. The next purge removes these segments too.
            if let Some(_removing) = self.reader.removal.clone().try_lock() {
                self.remove_old_segments()?;
            }
        }
        Ok(())
    }

    fn remove_old_segments(&mut self) -> Result<()> {
        // An old vote would keep its segment, and all later ones, from being removed.
        self.append(self.reader.vote().map(Record::Vote).as_slice())?;
        let oldest = self.reader.index.read().oldest_needed();
        self.wal.remove_before(oldest.unwrap_or_default())
    }

    fn append(&mut self, mut records: &[Record]) -> Result<()> {
        while !records.is_empty() {
            let (mut batch, mut count) = (Vec::new(), 0);
            while count < records.len() && batch.len() < BATCH_BYTES {
                batch.extend(rpc::encode(&records[count]));
                count += 1;
            }
            let at = self.wal.append(&batch)?;
            let (written, rest) = records.split_at(count);
            let mut index = self.reader.index.write();
            for record in written {
                index.apply(record, at);
            }
            records = rest;
        }
        Ok(())
    }

    /// Replaces all the log's files with new ones. `kept` must be all the entries after `purged`.
    pub fn rewrite(&mut self, purged: LogId, kept: Vec<Entry>) -> Result<()> {
        let removal = self.reader.removal.clone();
        let _removing = removal.lock();
        let records: Vec<_> = kept.into_iter().map(Record::Entry).chain([Record::Purge(purged)]).collect();
        self.wal.switch_to_new_files()?;
        self.append(&records)?;
        self.remove_old_segments()
    }

    pub fn sync_checkpoint(&mut self) -> Result<()> {
        self.wal.sync_checkpoint()
    }
}

impl Reader {
    pub fn vote(&self) -> Option<Vote> {
        self.index.read().vote.map(|(vote, _)| vote)
    }

    pub fn purged(&self) -> Option<LogId> {
        self.index.read().purged.map(|(purged, _)| purged)
    }

    /// The id of the last entry, even if it has been purged.
    pub fn last(&self) -> Option<LogId> {
        let index = self.index.read();
        index.entries.values().next_back().or(index.purged.as_ref()).map(|(id, _)| *id)
    }

    /// Reads the whole log back from the disk, and checks it. Writes go on meanwhile.
    pub fn verify(&self) -> Result<()> {
        let _no_removal = self.removal.lock();
        let last_batch = self.index.read().last_batch;
        self.files.verify(last_batch)
    }

    /// The entries in `range`, or those of as many batches as it takes to pass `budget` bytes.
    pub fn entries(&self, range: Range<u64>, budget: usize) -> Result<Vec<Entry>> {
        // Held throughout, so that no segment is removed under us.
        let index = self.index.read();
        let (mut entries, mut bytes, mut unread) = (Vec::new(), 0, BTreeMap::new());
        let mut current = None;
        for (number, (_, at)) in index.entries.range(range) {
            if current != Some(at) {
                if bytes >= budget {
                    break;
                }
                let batch = self.files.read(*at)?;
                bytes += batch.len();
                current = Some(at);
                unread.clear();
                for record in decode(&self.files, *at, &batch)? {
                    if let Record::Entry(entry) = record {
                        unread.insert(entry.log_id.index, entry);
                    }
                }
            }
            entries.push(unread.remove(number).ok_or_else(|| self.files.damaged_at(*at))?);
        }
        Ok(entries)
    }
}
