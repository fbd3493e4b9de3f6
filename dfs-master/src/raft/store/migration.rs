//! Carries the log of release 0.1.0, a fjall database, over into the write-ahead log.
//!
//! fjall changes a database as it opens it, so it is given a copy. The original is only read, and it stays the
//! master's log until the new `member` file is written. A migration that is interrupted starts again.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions};
use openraft::EntryPayload;
use proto::{Error, IoContext, Result, durable, rpc};
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::disk::{Disk, RealDisk, missing};
use super::journal::Journals;
use super::member::MEMBER_FILE;
use super::records::{Reader, Record, Writer};
use super::wal::{Files, Wal};
use crate::raft::{Entry, LogId, SnapshotMeta, Vote};

pub const OLD_LOG_DIR: &str = "log";
/// Where the old log is left once it has been migrated.
const RETIRED_DIR: &str = "log-0.1.0";
const COPY_DIR: &str = "log-copy";
/// Entries are keyed by their index in 8 bytes, which sorts them before these.
const VOTE_KEY: &[u8] = b"\xffvote";
const PURGED_KEY: &[u8] = b"\xffpurged";
const END_OF_ENTRIES: &[u8] = b"\xff";
/// Bytes of entries that are in memory at a time.
const STEP: usize = 4 << 20;

struct OldLog<'a> {
    /// Of the original, for errors.
    path: &'a Path,
    rows: Keyspace,
    _database: Database,
}

/// Makes the write-ahead log in `files` from the old log in `dir`, and reads it back to compare them.
pub fn migrate(dir: &Path, files: Files, snapshot: Option<&SnapshotMeta>) -> Result<Writer> {
    let (original, copy) = (dir.join(OLD_LOG_DIR), dir.join(COPY_DIR));
    remove_tree(&copy)?;
    let migrated = OldLog::open(&original, &copy).and_then(|old| {
        Wal::create(&files)?;
        let is_named = old.write_to(&mut Writer::open(files.clone())?, files.id)?;
        // The old `member` file has no checksum, but a member's id is in the group's own records too.
        if !is_named && snapshot.is_some_and(|meta| meta.last_membership.get_node(&files.id).is_none()) {
            return Err(Error::damaged(dir.join(MEMBER_FILE).display(), "the group has no member of its id"));
        }
        let writer = Writer::open(files)?;
        old.compare(writer.reader())?;
        Ok(writer)
    });
    remove_tree(&copy)?;
    migrated
}

/// Renames the old log, if it is still there, so that nothing takes it for the master's log.
pub fn retire_old_log(dir: &Path) -> Result<()> {
    let old = dir.join(OLD_LOG_DIR);
    if old.exists() {
        remove_tree(&dir.join(RETIRED_DIR))?;
        fs::rename(&old, dir.join(RETIRED_DIR)).context(old.display())?;
        durable::sync_dir(dir)?;
    }
    Ok(())
}

impl<'a> OldLog<'a> {
    fn open(path: &'a Path, copy: &Path) -> Result<Self> {
        durable::create_dir(copy)?;
        let journals = copy_journals(path, copy)?;
        copy_tables(path, copy)?;
        let builder = Database::builder(copy).worker_threads(1).journal_compression(CompressionType::None);
        let database = builder.open().map_err(|error| explain(path, error))?;
        let rows = database.keyspace("log", KeyspaceCreateOptions::default);
        let old = Self { path, rows: rows.map_err(|error| explain(path, error))?, _database: database };
        for (key, hash) in journals.latest {
            if old.get(&key)?.map(|value| xxh3_64(&value)) != hash {
                return Err(old.damaged("its tables disagree with its journal"));
            }
        }
        Ok(old)
    }

    fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        Error::damaged(self.path.display(), reason)
    }

    fn get(&self, key: &[u8]) -> Result<Option<fjall::Slice>> {
        self.rows.get(key).map_err(|error| explain(self.path, error))
    }

    fn decode<T: DeserializeOwned>(&self, value: &[u8]) -> Result<T> {
        rpc::decode(value).map_err(|error| self.damaged(error))
    }

    fn vote_and_purged(&self) -> Result<(Option<Vote>, Option<LogId>)> {
        let vote = self.get(VOTE_KEY)?.map(|value| self.decode(&value)).transpose()?;
        Ok((vote, self.get(PURGED_KEY)?.map(|value| self.decode(&value)).transpose()?))
    }

    /// The encoded entries from `first` on.
    fn entries(&self, first: u64) -> impl Iterator<Item = Result<fjall::Slice>> {
        let rows = self.rows.range(first.to_be_bytes().to_vec()..END_OF_ENTRIES.to_vec());
        rows.map(|row| row.value().map_err(|error| explain(self.path, error)))
    }

    /// Says whether any entry names `id` as a member.
    fn write_to(&self, writer: &mut Writer, id: u64) -> Result<bool> {
        let (vote, purged) = self.vote_and_purged()?;
        let mut records: Vec<_> =
            vote.map(Record::Vote).into_iter().chain(purged.map(Record::Purge)).collect();
        let (first, mut bytes, mut is_named) = (first_after(purged), 0, false);
        for (index, row) in (first..).zip(self.entries(first)) {
            let row = row?;
            let entry: Entry = self.decode(&row)?;
            if entry.log_id.index != index {
                return Err(self.damaged(format_args!("entry {index} is missing")));
            }
            if let EntryPayload::Membership(members) = &entry.payload {
                is_named |= members.get_node(&id).is_some();
            }
            records.push(Record::Entry(entry));
            bytes += row.len();
            if bytes >= STEP {
                writer.commit(&std::mem::take(&mut records))?;
                bytes = 0;
            }
        }
        writer.commit(&records)?;
        Ok(is_named)
    }

    fn compare(&self, new: &Reader) -> Result<()> {
        let (vote, purged) = self.vote_and_purged()?;
        let mut next = first_after(purged);
        let (mut rows, mut same) = (self.entries(next), (vote, purged) == (new.vote(), new.purged()));
        loop {
            let entries = new.entries(next..u64::MAX, STEP)?;
            let Some(last) = entries.last() else { break };
            next = last.log_id.index + 1;
            for entry in &entries {
                same &= rows.next().transpose()?.is_some_and(|row| *row == rpc::encode(entry));
            }
        }
        if same && rows.next().is_none() {
            return Ok(());
        }
        Err(Error::io(self.path.display(), io::Error::other("its migrated copy reads back differently")))
    }
}

fn first_after(purged: Option<LogId>) -> u64 {
    purged.map_or(0, |purged| purged.index + 1)
}

fn journal_number(name: &str) -> Option<u64> {
    name.strip_suffix(".jnl")?.parse().ok()
}

/// Checks the journals, and copies their sound batches.
fn copy_journals(from: &Path, to: &Path) -> Result<Journals> {
    let numbers: Vec<_> = RealDisk.list(from)?.iter().filter_map(|name| journal_number(name)).collect();
    let (Some(&first), Some(&last)) = (numbers.iter().min(), numbers.iter().max()) else {
        return Err(Error::damaged(from.display(), "its journal is missing"));
    };
    let mut journals = Journals::default();
    for number in first..=last {
        let name = format!("{number}.jnl");
        let path = from.join(&name);
        if !numbers.contains(&number) {
            return Err(missing(&path));
        }
        let damaged_at = |offset| {
            Error::damaged(path.display(), format_args!("the batch at byte {offset} fails its check"))
        };
        let journal = fs::read(&path).context(path.display())?;
        let checked = journals.check(&journal).map_err(damaged_at)?;
        if checked.torn && number < last {
            return Err(damaged_at(checked.length));
        }
        if checked.torn {
            tracing::warn!(file = %path.display(), offset = checked.length, "leaving out a torn write");
        }
        fs::write(to.join(&name), &journal[..checked.length]).context(to.display())?;
    }
    Ok(journals)
}

/// Copies everything but the journals.
fn copy_tables(from: &Path, to: &Path) -> Result<()> {
    for name in RealDisk.list(from)?.iter().filter(|name| journal_number(name).is_none()) {
        let (from, to) = (from.join(name), to.join(name));
        if from.is_dir() {
            fs::create_dir(&to).context(to.display())?;
            copy_tables(&from, &to)?;
        } else {
            fs::copy(&from, &to).context(from.display())?;
        }
    }
    Ok(())
}

fn remove_tree(dir: &Path) -> Result<()> {
    if dir.exists() { fs::remove_dir_all(dir).context(dir.display()) } else { Ok(()) }
}

/// A failure of the system, such as a full disk, is not damage. A missing or unparsable file is.
fn explain(path: &Path, error: fjall::Error) -> Error {
    let of_system = |error: &io::Error| {
        error.raw_os_error().is_some()
            && !matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::AlreadyExists | ErrorKind::InvalidInput
            )
    };
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) if of_system(&error) => {
            Error::io(path.display(), error)
        }
        error => Error::damaged(path.display(), error),
    }
}
