//! Maps' output, kept for `--incremental` under their splits' cache keys.
//!
//! It is only ever a cache. Nothing is synced, every failure is a miss, and a reduce's checksums catch
//! damage. Each user has their own entries and their own limit, past which the least recently used go.
//! A map-only job's output is in the DFS, and mr-master keeps that.
//!
//! An entry is a directory, `USER/KEY`, with a second name for the map's file and a record of its result.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use proto::job::ContentHash;
use proto::rpc;
use proto::task::{Digest, Segment, Success, TaskStats};

use crate::accounts::Account;
use crate::disk;

/// A hash, then the result and its segments. The name carries the format's version.
const RECORD: &str = "record.v1";
const OUTPUT: &str = "output";

pub struct Kept {
    root: PathBuf,
    limit: u64,
    /// Uses are timed from here, so that a step of the wall clock does not reorder them.
    opened: (SystemTime, Instant),
    /// By user.
    entries: Mutex<HashMap<String, HashMap<ContentHash, Entry>>>,
}

struct Entry {
    size: u64,
    used: SystemTime,
}

impl Kept {
    pub fn open(root: PathBuf, limit: u64) -> Self {
        let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
        let opened = (SystemTime::now(), Instant::now());
        let mut entries = HashMap::<_, HashMap<_, _>>::new();
        for user in list(&root) {
            let known = entries.entry(user.file_name().to_string_lossy().into_owned()).or_default();
            for entry in list(&user.path()) {
                let used = entry
                    .metadata()
                    .and_then(|dir| dir.modified())
                    .unwrap_or(SystemTime::UNIX_EPOCH)
                    .min(opened.0);
                match blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()) {
                    Ok(key) => {
                        _ = known.insert(key.into(), Entry { size: disk::tree_size(&entry.path()), used })
                    }
                    Err(_unfinished) => disk::remove(&entry.path()),
                }
            }
        }
        Self { root, limit, opened, entries: Mutex::new(entries) }
    }

    pub fn keys(&self) -> Vec<ContentHash> {
        self.entries.lock().values().flat_map(|entries| entries.keys().copied()).collect()
    }

    /// Puts an earlier output at `to`, as that of the map with this `index`.
    pub fn restore(
        &self,
        owner: &Account,
        key: ContentHash,
        index: u32,
        to: &Path,
    ) -> Option<(Success, Vec<Segment>)> {
        self.touch(owner, key)?;
        let dir = self.dir(owner, key);
        let record =
            read_record(&dir.join(RECORD)).filter(|_| duplicate(owner, &dir.join(OUTPUT), to).is_ok());
        let Some((success, segments)) = record else {
            self.discard(owner, key);
            return None;
        };
        let TaskStats { input_records, input_bytes, output_records, output_bytes, .. } = success.stats;
        let stats =
            TaskStats { input_records, input_bytes, output_records, output_bytes, ..TaskStats::default() };
        Some((Success { digest: Digest::of_map(index, &segments), stats, reused: true, ..success }, segments))
    }

    /// Returns the keys that are not held afterwards: those that had to go, or `key` itself.
    pub fn keep(
        &self,
        owner: &Account,
        key: ContentHash,
        result: &(Success, Vec<Segment>),
        output: &Path,
    ) -> Vec<ContentHash> {
        // Files that the map wrote straight to the job's output would be missing from a later job's.
        if !result.0.files.is_empty() {
            return vec![key];
        }
        let kept = self.draft(owner).and_then(|draft| {
            duplicate(owner, output, &draft.path().join(OUTPUT))?;
            let record = rpc::encode(result);
            fs::write(draft.path().join(RECORD), [blake3::hash(&record).as_bytes(), &record[..]].concat())?;
            self.admit(owner, key, draft.path())
        });
        kept.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot keep a map's output for later jobs");
            vec![key]
        })
    }

    pub fn discard(&self, owner: &Account, key: ContentHash) {
        self.entries.lock().entry(owner.tag.clone()).or_default().remove(&key);
        disk::remove(&self.dir(owner, key));
    }

    fn dir(&self, owner: &Account, key: ContentHash) -> PathBuf {
        self.root.join(&owner.tag).join(blake3::Hash::from(key).to_string())
    }

    fn now(&self) -> SystemTime {
        self.opened.0 + self.opened.1.elapsed()
    }

    /// Marks an entry as used, if there is one.
    fn touch(&self, owner: &Account, key: ContentHash) -> Option<()> {
        self.entries.lock().get_mut(&owner.tag)?.get_mut(&key)?.used = self.now();
        File::open(self.dir(owner, key)).and_then(|dir| dir.set_modified(SystemTime::now())).ok()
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
            entries.insert(key, Entry { size, used: self.now() });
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

fn read_record(path: &Path) -> Option<(Success, Vec<Segment>)> {
    let bytes = fs::read(path).ok()?;
    let (_, record) =
        bytes.split_first_chunk::<32>().filter(|(hash, record)| blake3::hash(record) == **hash)?;
    rpc::decode(record).ok()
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

#[cfg(test)]
mod tests {
    use proto::units::MIB;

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
}
