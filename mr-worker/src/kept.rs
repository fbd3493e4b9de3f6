//! Maps' results, kept for `--incremental` under their splits' cache keys.
//!
//! It is only ever a cache. Nothing is synced, every failure is a miss, and damage is caught by checksums:
//! a reduce's for map output, and ours for a map-only job's files. Each user has their own entries and
//! their own limit, past which the least recently used go.
//!
//! An entry is a directory, `USER/KEY`, that holds a [`Record`] and the files `0`, `1`…

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use client::{Storage, StoredFile};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use proto::job::{AttemptId, ContentHash};
use proto::task::{Digest, Segment, Success, TaskStats};
use proto::units::MIB;
use proto::worker::Event;
use proto::{DfsPath, Error, IoContext, Result, rpc};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::accounts::Account;
use crate::disk;
use crate::job::{Job, Site};
use crate::shipped::Fetcher;
use crate::worker::Worker;

/// Carries the format's version. An entry without it is a miss.
const RECORD: &str = "record.v1";

pub struct Kept {
    root: PathBuf,
    limit: u64,
    /// By user.
    entries: Mutex<HashMap<String, HashMap<ContentHash, Entry>>>,
}

struct Entry {
    size: u64,
    used: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Record {
    /// The map's index then, which is part of its files' names.
    index: u32,
    success: Success,
    segments: Vec<Segment>,
    /// Of each of [`Success::files`].
    hashes: Vec<ContentHash>,
}

impl Kept {
    pub fn open(root: PathBuf, limit: u64) -> Self {
        let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
        let mut entries = HashMap::<_, HashMap<_, _>>::new();
        for user in list(&root) {
            let known = entries.entry(user.file_name().to_string_lossy().into_owned()).or_default();
            for entry in list(&user.path()) {
                let used = entry.metadata().and_then(|dir| dir.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
                match blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()) {
                    Ok(key) => {
                        _ = known.insert(key.into(), Entry { size: disk::tree_size(&entry.path()), used })
                    }
                    Err(_unfinished) => disk::remove(&entry.path()),
                }
            }
        }
        Self { root, limit, entries: Mutex::new(entries) }
    }

    pub fn keys(&self) -> Vec<ContentHash> {
        self.entries.lock().values().flat_map(|entries| entries.keys().copied()).collect()
    }

    pub fn discard(&self, owner: &Account, key: ContentHash) {
        self.entries.lock().entry(owner.tag.clone()).or_default().remove(&key);
        disk::remove(&self.dir(owner, key));
    }

    fn dir(&self, owner: &Account, key: ContentHash) -> PathBuf {
        self.root.join(&owner.tag).join(blake3::Hash::from(key).to_string())
    }

    /// Marks an entry as used, if there is one.
    fn touch(&self, owner: &Account, key: ContentHash) -> Option<()> {
        let now = SystemTime::now();
        self.entries.lock().get_mut(&owner.tag)?.get_mut(&key)?.used = now;
        File::open(self.dir(owner, key)).and_then(|dir| dir.set_modified(now)).ok()
    }

    fn draft(&self, owner: &Account) -> io::Result<tempfile::TempDir> {
        let dir = self.root.join(&owner.tag);
        fs::create_dir_all(&dir)?;
        disk::set_mode(&dir, 0o700)?;
        tempfile::tempdir_in(dir)
    }

    /// Makes `draft` the entry for `key`. Returns the keys that had to go.
    fn admit(&self, owner: &Account, key: ContentHash, draft: &Path) -> io::Result<Vec<ContentHash>> {
        self.discard(owner, key);
        let size = disk::tree_size(draft);
        if size > self.limit {
            return Ok(vec![key]);
        }
        fs::rename(draft, self.dir(owner, key))?;
        let mut evicted = Vec::new();
        {
            let mut entries = self.entries.lock();
            let entries = entries.entry(owner.tag.clone()).or_default();
            entries.insert(key, Entry { size, used: SystemTime::now() });
            let mut total: u64 = entries.values().map(|entry| entry.size).sum();
            while total > self.limit
                && let Some((&oldest, entry)) = entries.iter().min_by_key(|(_, entry)| entry.used)
            {
                total -= entry.size;
                entries.remove(&oldest);
                evicted.push(oldest);
            }
        }
        evicted.iter().for_each(|&key| disk::remove(&self.dir(owner, key)));
        Ok(evicted)
    }
}

/// What one attempt makes, or need not make.
pub struct Product<'a> {
    pub worker: &'a Arc<Worker>,
    pub job: &'a Job,
    pub site: &'a Site,
    pub attempt: AttemptId,
    pub key: ContentHash,
}

impl Product<'_> {
    /// Puts an earlier result where the attempt would have written it.
    pub async fn restore(&self) -> Option<(Success, Vec<Segment>)> {
        let (kept, owner) = (&self.worker.kept, &self.site.account);
        kept.touch(owner, self.key)?;
        let restored = self.with_files(async |files| self.try_restore(files.storage()).await).await;
        let failed = |error: &Error| {
            tracing::info!(attempt = %self.attempt, %error, "cannot reuse a map's result");
            kept.discard(owner, self.key);
            disk::remove(&self.site.map_output(self.attempt));
        };
        restored.inspect_err(failed).ok()
    }

    pub async fn keep(&self, success: &Success, segments: &[Segment]) {
        let keeping = self.with_files(async |files| self.try_keep(files.storage(), success, segments).await);
        let gone = keeping.await.unwrap_or_else(|error| {
            tracing::info!(attempt = %self.attempt, %error, "cannot keep a map's result");
            vec![self.key]
        });
        if !gone.is_empty() {
            self.worker.ledger.announce(Event::Evicted(gone));
        }
    }

    async fn with_files<T>(&self, work: impl AsyncFnOnce(&Fetcher) -> Result<T>) -> Result<T> {
        let files = self.job.fetcher(self.worker)?;
        let result = work(&files).await;
        if let Fetcher::Cluster(client) = files {
            tokio::spawn(async move { client.close().await });
        }
        result
    }

    fn staged(&self, n: usize) -> Result<DfsPath> {
        self.job.context.staged_path(self.attempt, n).parse()
    }

    async fn try_restore(&self, storage: &dyn Storage) -> Result<(Success, Vec<Segment>)> {
        let dir = self.worker.kept.dir(&self.site.account, self.key);
        let Record { index: old_index, mut success, segments, hashes } = read_record(&dir.join(RECORD))?;
        let index = self.attempt.task.index;
        if segments.len() != self.job.context.code.reduces as usize {
            return Err(Error::damaged(dir.display(), "it has another number of partitions"));
        }
        if !segments.is_empty() {
            let (from, to) = (dir.join(MAP_OUTPUT), self.site.map_output(self.attempt));
            let owner = self.site.account.clone();
            disk::blocking(move || duplicate(&owner, &from, &to)).await.context(dir.display())?;
            success.digest = Digest::of_map(index, &segments);
        }
        for (n, (name, hash)) in success.files.iter_mut().zip(hashes).enumerate() {
            self.upload(storage, &dir.join(n.to_string()), hash, &self.staged(n)?).await?;
            *name = renumber(name, old_index, index);
        }
        let TaskStats { input_records, input_bytes, output_records, output_bytes, .. } = success.stats;
        success.stats =
            TaskStats { input_records, input_bytes, output_records, output_bytes, ..TaskStats::default() };
        Ok((Success { reused: true, ..success }, segments))
    }

    async fn upload(
        &self,
        storage: &dyn Storage,
        from: &Path,
        hash: ContentHash,
        to: &DfsPath,
    ) -> Result<()> {
        let mut file = File::open(from).context(from.display())?;
        let mut sink = storage.create(to, self.site.policy.replication).await?;
        let mut hasher = blake3::Hasher::new();
        loop {
            let mut piece = Vec::new();
            (&mut file).take(MIB).read_to_end(&mut piece).context(from.display())?;
            if piece.is_empty() {
                break;
            }
            hasher.update(&piece);
            sink.write(Bytes::from(piece)).await?;
        }
        if hasher.finalize() != hash {
            return Err(Error::damaged(from.display(), "its hash has changed"));
        }
        sink.finish().await
    }

    async fn try_keep(
        &self,
        storage: &dyn Storage,
        success: &Success,
        segments: &[Segment],
    ) -> Result<Vec<ContentHash>> {
        let (worker, owner, key) = (self.worker.clone(), self.site.account.clone(), self.key);
        let draft = worker.kept.draft(&owner).context(worker.kept.root.display())?;
        let mut hashes = Vec::new();
        let mut room = worker.kept.limit;
        for n in 0..success.files.len() {
            let file = StoredFile::from(storage.lookup(&self.staged(n)?, true).await?);
            room = room
                .checked_sub(file.length)
                .ok_or_else(|| Error::over_limit("the result", "incremental_limit"))?;
            hashes.push(download(storage, &file, &draft.path().join(n.to_string())).await?);
        }
        let record = Record {
            index: self.attempt.task.index,
            success: success.clone(),
            segments: segments.to_vec(),
            hashes,
        };
        let map_output = self.site.map_output(self.attempt);
        let admitting = disk::blocking(move || {
            if !record.segments.is_empty() {
                duplicate(&owner, &map_output, &draft.path().join(MAP_OUTPUT))?;
            }
            let bytes = rpc::encode(&record);
            fs::write(draft.path().join(RECORD), [blake3::hash(&bytes).as_bytes(), &bytes[..]].concat())?;
            worker.kept.admit(&owner, key, draft.path())
        });
        admitting.await.context(self.worker.kept.root.display())
    }
}

/// The file of an entry that holds output for the shuffle.
const MAP_OUTPUT: &str = "shuffle";

fn read_record(path: &Path) -> Result<Record> {
    match fs::read(path).context(path.display())?.split_first_chunk::<32>() {
        Some((hash, bytes)) if blake3::hash(bytes) == *hash => rpc::decode(bytes),
        _ => Err(Error::damaged(path.display(), "its hash has changed")),
    }
}

async fn download(storage: &dyn Storage, from: &StoredFile, to: &Path) -> Result<ContentHash> {
    let mut file = tokio::fs::File::create(to).await.context(to.display())?;
    let (mut pieces, mut hasher) = (storage.read(from, 0..from.length), blake3::Hasher::new());
    while let Some(piece) = pieces.try_next().await? {
        hasher.update(&piece);
        file.write_all(&piece).await.context(to.display())?;
    }
    file.flush().await.context(to.display())?;
    Ok(hasher.finalize().into())
}

/// Gives a task's file a second name. Only `--local` keeps its results on another file system.
fn duplicate(owner: &Account, from: &Path, to: &Path) -> io::Result<()> {
    let mut source = owner.open(from)?;
    match fs::hard_link(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            io::copy(&mut source, &mut File::create_new(to)?).map(drop)
        }
        linked => linked,
    }
}

/// An output file's name, for a map that has another index in this run.
fn renumber(name: &str, old: u32, new: u32) -> String {
    match name.rsplit_once(&format!("{old:05}")) {
        Some((before, after)) => format!("{before}{new:05}{after}"),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_loses_only_their_own_least_recently_used_results() {
        let dir = tempfile::tempdir().unwrap();
        let account = |tag: &str| Account { uid: None, tag: tag.into(), dir: PathBuf::new() };
        let (ann, bob) = (account("ann"), account("bob"));
        let kept = Kept::open(dir.path().to_owned(), 5 * MIB / 2);
        let admit = |owner, key| {
            let draft = kept.draft(owner).unwrap();
            let mut noise = vec![0; MIB as usize];
            fastrand::fill(&mut noise);
            fs::write(draft.path().join("0"), noise).unwrap();
            kept.admit(owner, [key; 32], draft.path()).unwrap()
        };
        assert!([admit(&bob, 9), admit(&ann, 1), admit(&ann, 2)].iter().all(Vec::is_empty));
        assert!(kept.touch(&ann, [9; 32]).is_none());
        kept.touch(&ann, [1; 32]).unwrap();
        assert_eq!(admit(&ann, 3), [[2; 32]]);

        let mut after_restart = Kept::open(dir.path().to_owned(), MIB).keys();
        after_restart.sort();
        assert_eq!(after_restart, [[1; 32], [3; 32], [9; 32]]);
    }

    #[test]
    fn a_reused_file_takes_the_new_index() {
        assert_eq!(renumber("day00003/part-00003.gz", 3, 12), "day00003/part-00012.gz");
    }
}
