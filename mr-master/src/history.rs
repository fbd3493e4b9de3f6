//! Ended jobs, in sled.
//!
//! Nothing here has to survive. Each job's report is also in the DFS, and is read back from there when a
//! master takes over. The attempts and the profile are only here.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use proto::job::{AttemptReport, JobId, JobProfile, JobReport};
use proto::units::MIB;
use proto::{Error, IoContext, Result, rpc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version is in the name, so that a release with another layout starts afresh.
const DIRECTORY: &str = "history-v1";
const CACHE_BYTES: u64 = 4 * MIB;
/// Bytes in each segment of sled's log. Its write buffers are this large too.
const SEGMENT_BYTES: usize = 128 << 10;

/// The first byte of a key.
const SUMMARY: u8 = b's';
const DETAIL: u8 = b'd';
const REQUEST: u8 = b'r';

#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// The submission's, so that a late repeat of it starts nothing.
    pub request: u128,
    pub report: JobReport,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Detail {
    pub profile: JobProfile,
    pub attempts: Vec<AttemptReport>,
}

#[derive(Clone)]
pub struct History {
    table: Table,
    /// Jobs to remember. Their keeper removes the oldest.
    pub limit: usize,
}

#[derive(Clone)]
enum Table {
    Sled(sled::Db),
    /// For `--local`, which should not wait for a database to open.
    Memory(Arc<Mutex<BTreeMap<Vec<u8>, Vec<u8>>>>),
}

impl History {
    pub fn open(dir: &Path, limit: usize) -> Result<Self> {
        let path = dir.join(DIRECTORY);
        let config = sled::Config::new().path(&path).cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES);
        let config = config.flush_every_ms(None);
        let db = config.open().or_else(|error| {
            tracing::warn!(%error, "the job history is unreadable, and will be rebuilt");
            std::fs::remove_dir_all(&path)?;
            config.open()
        });
        Ok(Self { table: Table::Sled(db.context(path.display())?), limit })
    }

    pub fn in_memory() -> Self {
        Self { table: Table::Memory(Arc::default()), limit: usize::MAX }
    }

    pub fn insert(&self, summary: &Summary, detail: Option<&Detail>) {
        let id = summary.report.id;
        self.put(&key(DETAIL, id), detail.map(rpc::encode));
        self.put(&request_key(summary.request), Some(rpc::encode(&id)));
        self.put(&key(SUMMARY, id), Some(rpc::encode(summary)));
    }

    pub fn remove(&self, id: JobId) {
        if let Some(summary) = self.get::<Summary>(&key(SUMMARY, id)) {
            self.put(&request_key(summary.request), None);
        }
        self.put(&key(DETAIL, id), None);
        self.put(&key(SUMMARY, id), None);
    }

    /// Writes out in the background what has been inserted.
    pub fn flush(&self) {
        if let Table::Sled(db) = self.table.clone() {
            tokio::task::spawn_blocking(move || logged(db.flush()));
        }
    }

    pub fn report(&self, id: JobId) -> Result<JobReport> {
        self.get(&key(SUMMARY, id)).map(|summary: Summary| summary.report).ok_or(Error::NoSuchJob(id))
    }

    /// `None` if the job ended under another master.
    pub fn detail(&self, id: JobId) -> Option<Detail> {
        self.get(&key(DETAIL, id))
    }

    pub fn submitted_as(&self, request: u128) -> Option<JobId> {
        self.get(&request_key(request))
    }

    /// Every job here, for a new master to compare with the DFS.
    pub fn ids(&self) -> Vec<JobId> {
        let Table::Sled(db) = &self.table else { return Vec::new() };
        let keys = db.scan_prefix([SUMMARY]).keys().map_while(logged);
        keys.filter_map(|key| rpc::decode(&key[1..]).ok()).collect()
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Option<T> {
        match &self.table {
            Table::Sled(db) => rpc::decode(&logged(db.get(key))??).ok(),
            Table::Memory(map) => rpc::decode(map.lock().get(key)?).ok(),
        }
    }

    fn put(&self, key: &[u8], value: Option<Vec<u8>>) {
        match (&self.table, value) {
            (Table::Sled(db), Some(value)) => drop(logged(db.insert(key, value))),
            (Table::Sled(db), None) => drop(logged(db.remove(key))),
            (Table::Memory(map), Some(value)) => drop(map.lock().insert(key.to_vec(), value)),
            (Table::Memory(map), None) => drop(map.lock().remove(key)),
        }
    }
}

fn key(kind: u8, id: JobId) -> Vec<u8> {
    rpc::encode(&(kind, id))
}

fn request_key(request: u128) -> Vec<u8> {
    rpc::encode(&(REQUEST, request))
}

/// A failing history must not fail a job.
fn logged<T>(result: sled::Result<T>) -> Option<T> {
    result.inspect_err(|error| tracing::error!(%error, "the job history has failed")).ok()
}
