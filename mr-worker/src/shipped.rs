//! Jobs' binaries, files and archives, fetched once and cached by content.
//!
//! Each user has their own copies, so knowing a hash opens nobody else's file. Past the limit, what has
//! gone unused the longest is removed; what a running job uses always stays.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use client::{ByteStream, Client, LocalStorage, Storage, StoredFile};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use proto::chunk::Located;
use proto::job::{Archive, Blob, Content, ContentHash};
use proto::units::MIB;
use proto::{DfsPath, Error, FileId, IoContext, Result, blocking};
use tokio::io::AsyncWriteExt;
use walkdir::WalkDir;

use crate::accounts::Account;
use crate::disk;

/// Where a job's files are.
pub enum Fetcher {
    Cluster(Client),
    Local,
}

pub struct Shipped {
    limit: u64,
    /// By user, content and whether it is unpacked. A slot is locked while it is being filled.
    slots: Mutex<HashMap<(String, ContentHash, bool), Arc<Slot>>>,
}

type Slot = tokio::sync::Mutex<Option<Entry>>;

struct Entry {
    cached: Arc<Cached>,
    size: u64,
    /// Without isolation a task can write to its copy, and the next job must not see that.
    stamp: u64,
    used: Instant,
}

/// A file, or an archive's tree. Dropping it removes that.
pub struct Cached {
    pub path: PathBuf,
    is_tree: bool,
}

impl Fetcher {
    fn storage(&self) -> &dyn Storage {
        match self {
            Self::Cluster(client) => client,
            Self::Local => &LocalStorage,
        }
    }

    async fn read(&self, name: &str, content: &Content) -> Result<ByteStream> {
        let file = match (content, self) {
            (Content::Inline(bytes), _) => return Ok(stream::iter([Ok(bytes.clone())]).boxed()),
            (Content::Stored(extents), Self::Cluster(_)) => StoredFile {
                path: DfsPath::root().join(name)?,
                id: FileId(0),
                modified: 0,
                length: extents.iter().map(|extent| extent.length).sum(),
                start: 0,
                extents: extents.iter().map(|&extent| Located { extent, replicas: Vec::new() }).collect(),
            },
            (Content::Local(path), Self::Local) => {
                LocalStorage.lookup(&path.to_string_lossy().parse()?, true).await?.into()
            }
            _ => {
                return Err(Error::invalid(
                    format!("shipped file {name}"),
                    "it is not in this job's storage",
                ));
            }
        };
        Ok(self.storage().read(&file, 0..file.length))
    }
}

impl Shipped {
    pub fn new(limit: u64) -> Self {
        Self { limit, slots: Mutex::default() }
    }

    /// `name` is only for messages.
    pub async fn get(
        &self,
        account: &Account,
        fetcher: &Fetcher,
        name: &str,
        blob: &Blob,
        archive: Option<Archive>,
    ) -> Result<Arc<Cached>> {
        let slot =
            self.slots.lock().entry((account.tag.clone(), blob.hash, archive.is_some())).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(entry) = &mut *slot {
            let cached = entry.cached.clone();
            if entry.stamp == blocking(move || stamp(&cached.path)).await {
                entry.used = Instant::now();
                return Ok(entry.cached.clone());
            }
        }

        let file = Cached::new(account, false);
        self.download(fetcher.read(name, &blob.content).await?, name, blob.hash, &file.path).await?;
        let (account, name, limit) = (account.clone(), name.to_owned(), self.limit);
        let entry = blocking(move || {
            let cached = match archive {
                Some(format) => unpack(&file.path, format, Cached::new(&account, true), &name, limit)?,
                None => file,
            };
            share(&cached.path).context(cached.path.display())?;
            let (size, stamp) = (disk::tree_size(&cached.path), stamp(&cached.path));
            Ok::<_, Error>(Entry { cached: Arc::new(cached), size, stamp, used: Instant::now() })
        });
        Ok(slot.insert(entry.await?).cached.clone())
    }

    async fn download(&self, mut bytes: ByteStream, name: &str, hash: ContentHash, to: &Path) -> Result<()> {
        let mut file = tokio::fs::File::create(to).await.context(to.display())?;
        let mut hasher = blake3::Hasher::new();
        while let Some(piece) = bytes.try_next().await? {
            if hasher.update(&piece).count() > self.limit {
                return Err(too_large(name, self.limit));
            }
            file.write_all(&piece).await.context(to.display())?;
        }
        file.flush().await.context(to.display())?;
        // Closed here and now, since a file that is open for writing cannot be run.
        drop(file.into_std().await);
        if hasher.finalize() != hash {
            return Err(Error::invalid(
                format!("shipped file {name}"),
                "it changed while the job was submitted",
            ));
        }
        Ok(())
    }

    /// Brings the cache within its limit. Blocks while it removes files.
    pub fn trim(&self) {
        let mut slots = self.slots.lock();
        let (mut total, mut unused) = (0, Vec::new());
        slots.retain(|key, slot| {
            let Ok(entry) = slot.try_lock() else { return true };
            let wanted = Arc::strong_count(slot) > 1;
            let Some(entry) = &*entry else { return wanted };
            total += entry.size;
            if !wanted && Arc::strong_count(&entry.cached) == 1 {
                unused.push((entry.used, entry.size, key.clone()));
            }
            true
        });
        unused.sort();
        let mut evicted = Vec::new();
        for (_, size, key) in unused {
            if total > self.limit {
                total -= size;
                evicted.push(slots.remove(&key));
            }
        }
        drop(slots);
    }
}

impl Cached {
    fn new(account: &Account, is_tree: bool) -> Self {
        Self { path: account.dir.join(format!("shipped.{:016x}", fastrand::u64(..))), is_tree }
    }

    /// A file gets a hard link, so that a script finds the modules shipped with it beside itself.
    pub fn link_as(&self, name: &Path) -> io::Result<()> {
        if self.is_tree {
            std::os::unix::fs::symlink(&self.path, name)
        } else {
            fs::hard_link(&self.path, name)
        }
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        disk::remove(&self.path);
    }
}

/// Changes when anything at or below `root` is written, added or removed.
fn stamp(root: &Path) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let stamps = disk::tree(root).map(|file| hasher.hash_one((file.ino(), file.len(), file.modified().ok())));
    stamps.fold(0, u64::wrapping_add)
}

fn too_large(name: &str, limit: u64) -> Error {
    Error::over_limit(format!("shipped file {name}"), format!("{} MiB (a worker's file cache)", limit / MIB))
}

fn unpack(archive: &Path, format: Archive, tree: Cached, name: &str, limit: u64) -> Result<Cached> {
    let file = BufReader::new(File::open(archive).context(archive.display())?);
    fs::create_dir(&tree.path).context(tree.path.display())?;
    match crate::unpack::unpack(file, format, &tree.path, limit) {
        Ok(()) => Ok(tree),
        Err(error) => Err(match error.kind() {
            io::ErrorKind::FileTooLarge => too_large(name, limit),
            io::ErrorKind::StorageFull => Error::io(tree.path.display(), error),
            _ => Error::invalid(format!("archive {name}"), error),
        }),
    }
}

/// Lets the user's tasks read and run all of it, whatever modes it came with, as Hadoop does.
fn share(root: &Path) -> io::Result<()> {
    for entry in WalkDir::new(root) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            disk::set_mode(entry.path(), if entry.file_type().is_dir() { 0o755 } else { 0o555 })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn blob(bytes: &[u8]) -> Blob {
        Blob { hash: blake3::hash(bytes).into(), content: Content::Inline(bytes.to_vec().into()) }
    }

    fn account(dir: &Path) -> Account {
        Account { uid: None, tag: "ann".into(), dir: dir.to_owned() }
    }

    #[tokio::test]
    async fn the_cache_keeps_what_is_in_use_and_the_most_recent() {
        let dir = tempfile::tempdir().unwrap();
        let (shipped, account) = (&Shipped::new(MIB * 5 / 2), &account(dir.path()));
        let get = |byte| async move {
            shipped.get(account, &Fetcher::Local, "f", &blob(&vec![byte; MIB as usize]), None).await.unwrap()
        };
        let in_use = get(0).await;
        let (older, newer) = (get(1).await.path.clone(), get(2).await.path.clone());
        assert_eq!(get(1).await.path, older, "the second use fetches nothing");
        // Some file systems count a file's blocks only once it is written back.
        for slot in shipped.slots.lock().values() {
            slot.try_lock().unwrap().as_mut().unwrap().size = MIB;
        }
        shipped.trim();
        assert_eq!([&in_use.path, &older, &newer].map(|path| path.exists()), [true, true, false]);
    }

    #[tokio::test]
    async fn what_is_not_as_claimed_is_refused_and_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let (shipped, account) = (&Shipped::new(1000), &account(dir.path()));
        let refusal = |blob: Blob, archive| async move {
            shipped.get(account, &Fetcher::Local, "f", &blob, archive).await.err().unwrap().to_string()
        };
        assert!(refusal(Blob { hash: [0; 32], ..blob(b"x") }, None).await.contains("changed"));
        assert!(refusal(blob(&[0; 1001]), None).await.contains("file cache"));
        for format in [Archive::Zip, Archive::Tar, Archive::TarGz] {
            assert!(refusal(blob(b"not an archive"), Some(format)).await.contains("invalid archive f"));
        }
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    fn archives_of(name: &str, contents: &[u8]) -> [(Archive, Vec<u8>); 3] {
        let mut tar = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o600);
        tar.append_data(&mut header, name, contents).unwrap();
        let tar = tar.into_inner().unwrap();
        let mut gzipped = Vec::new();
        flate2::read::GzEncoder::new(&tar[..], Default::default()).read_to_end(&mut gzipped).unwrap();
        let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default();
        zip.start_file(name, options.compression_method(zip::CompressionMethod::Deflated)).unwrap();
        io::Write::write_all(&mut zip, contents).unwrap();
        [(Archive::Tar, tar), (Archive::TarGz, gzipped), (Archive::Zip, zip.finish().unwrap().into_inner())]
    }

    #[tokio::test]
    async fn archives_are_unpacked_and_again_once_a_task_has_removed_a_file() {
        let dir = tempfile::tempdir().unwrap();
        let (shipped, account) = (Shipped::new(MIB), account(dir.path()));
        for (format, bytes) in archives_of("lib/words", b"fig") {
            let blob = blob(&bytes);
            let get =
                async || shipped.get(&account, &Fetcher::Local, "f", &blob, Some(format)).await.unwrap();
            for _ in 0..2 {
                let words = get().await.path.join("lib/words");
                assert_eq!(fs::read(&words).unwrap(), b"fig", "{format:?}");
                assert_eq!(words.metadata().unwrap().mode() & 0o777, 0o555);
                assert!(words.starts_with(&get().await.path), "an untouched tree is used again");
                fs::remove_file(words).unwrap();
            }
        }
    }
}
