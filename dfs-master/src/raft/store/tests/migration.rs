use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fjall::{CompressionType, Database, KeyspaceCreateOptions, PersistMode};
use proto::{Error, Result, rpc};
use tempfile::TempDir;

use super::simulated::SimulatedDisk;
use super::{ME, Model, Record, entry, history, open, snapshot};
use crate::raft::store::journal::Journals;
use crate::raft::store::{self, without_trailing_zeros};

/// A directory as release 0.1.0 leaves it. The first `in_tables` commits have been flushed from the journal.
fn old_directory(history: &[Vec<Record>], in_tables: usize) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("member"), format!("{ME}\n")).unwrap();
    let builder = Database::builder(dir.path().join("log")).journal_compression(CompressionType::None);
    let database = builder.worker_threads(1).open().unwrap();
    let rows = database.keyspace("log", KeyspaceCreateOptions::default).unwrap();
    for (count, commit) in (1..).zip(history) {
        for record in commit {
            let mut batch = database.batch().durability(Some(PersistMode::Buffer));
            match record {
                Record::Entry(entry) => {
                    batch.insert(&rows, entry.log_id.index.to_be_bytes(), rpc::encode(entry))
                }
                Record::Vote(vote) => batch.insert(&rows, *b"\xffvote", rpc::encode(vote)),
                Record::Purge(through) => batch.insert(&rows, *b"\xffpurged", rpc::encode(through)),
                Record::Truncate(from) => {
                    for row in rows.range(from.to_be_bytes()..(u64::MAX >> 8).to_be_bytes()) {
                        batch.remove(&rows, row.key().unwrap());
                    }
                }
            }
            batch.commit().unwrap();
        }
        if count == in_tables {
            rows.rotate_memtable_and_wait().unwrap();
        }
    }
    drop((rows, database));
    // Most of the 64 MiB of zeros would only slow the tests.
    let journal = fs::read(journal(&dir)).unwrap();
    fs::write(self::journal(&dir), &journal[..without_trailing_zeros(&journal).len() + 1000]).unwrap();
    dir
}

fn journal(dir: &TempDir) -> PathBuf {
    dir.path().join("log/0.jnl")
}

fn files_below(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

/// The old log is read from the real disk. All that the migration writes goes to the simulated one.
fn disk_for(dir: &TempDir) -> SimulatedDisk {
    SimulatedDisk::holding(&files_below(&dir.path().join("member")))
}

fn migrated(dir: &TempDir) -> Result<Model> {
    Model::read(open(&disk_for(dir), dir, true)?.1.reader())
}

#[test]
fn a_migration_keeps_every_entry_and_the_old_log_and_happens_once() {
    let history = history(5, 40);
    let dir = old_directory(&history, 20);
    let old = files_below(&dir.path().join("log"));
    for _ in 0..2 {
        let (id, writer) = store::open(dir.path(), Some(&snapshot())).unwrap();
        assert_eq!((id, Model::read(writer.reader()).unwrap()), (ME, Model::after(history.iter().flatten())));
    }
    assert!(files_below(&dir.path().join("log-0.1.0")).values().eq(old.values()));
    assert!(!dir.path().join("log").exists() && !dir.path().join("log-copy").exists());
}

#[test]
fn a_power_cut_at_any_step_of_a_migration_loses_nothing() {
    let (history, random) = (history(6, 12), &mut fastrand::Rng::with_seed(6));
    let dir = old_directory(&history, 0);
    let (old, expected) = (files_below(dir.path()), Model::after(history.iter().flatten()));
    for step in 0.. {
        let disk = disk_for(&dir);
        disk.fail_after(Some(step));
        let finished = open(&disk, &dir, true).is_ok();
        for _ in 0..2 {
            let (id, writer) = open(&disk.after_power_cut(random), &dir, true).unwrap();
            assert!(id == ME && Model::read(writer.reader()).unwrap() == expected, "step {step}");
        }
        if finished {
            assert!(step > 10 && files_below(dir.path()) == old);
            break;
        }
    }
}

#[test]
fn a_flipped_bit_in_an_old_journal_is_never_taken_for_a_tear() {
    let dir = old_directory(&history(7, 6), 0);
    let mut journal = fs::read(journal(&dir)).unwrap();
    let length = without_trailing_zeros(&journal).len();
    for (at, bit) in (0..length).flat_map(|at| [(at, 1), (at, 0x80)]) {
        journal[at] ^= bit;
        // What passes is a sequence number that is still in order.
        let checked = Journals::default().check(&journal);
        assert!(checked.is_err() || checked.is_ok_and(|checked| checked.length == length), "byte {at}");
        journal[at] ^= bit;
    }
}

#[test]
fn an_old_journal_whose_last_batch_is_torn_opens_without_it() {
    let mut history = history(8, 6);
    let acknowledged = Model::after(history.iter().flatten());
    history.push(vec![entry(9, acknowledged.entries.keys().last().unwrap() + 1, 14_000)]);
    let dir = old_directory(&history, 0);
    let whole = fs::read(journal(&dir)).unwrap();
    let end = without_trailing_zeros(&whole).len();
    let page = (end - 9000) / 4096 * 4096;
    for lost in [page..page + 4096, page..end, end - 2..end] {
        let mut torn = whole.clone();
        torn[lost].fill(0);
        fs::write(journal(&dir), torn).unwrap();
        assert_eq!(migrated(&dir).unwrap(), acknowledged);
    }
}

#[test]
fn damage_to_any_old_file_is_refused_or_harmless_and_nothing_is_cut() {
    let history = history(9, 12);
    let (dir, expected) = (old_directory(&history, 6), Model::after(history.iter().flatten()));
    for (path, contents) in files_below(dir.path()) {
        let length = without_trailing_zeros(&contents).len();
        let flipped = (0..length).step_by(length / 5 + 1).map(|at| {
            let mut flipped = contents.clone();
            flipped[at] ^= 1;
            Some(flipped)
        });
        // An old `member` file is only read through the simulated disk, which needs one to copy.
        let removed = (!path.ends_with("member")).then_some(None);
        for damaged in flipped.chain(removed) {
            damaged.map_or_else(|| fs::remove_file(&path), |damaged| fs::write(&path, damaged)).unwrap();
            let before = files_below(dir.path());
            match migrated(&dir) {
                Ok(found) => assert!(found == expected, "{path:?}"),
                Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{path:?}: {error}"),
            }
            assert!(files_below(dir.path()) == before, "{path:?}");
        }
        fs::write(&path, contents).unwrap();
    }
}
