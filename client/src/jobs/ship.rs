//! Getting a job's binary and files to where workers can fetch them.
//!
//! A small file travels inside the job. A larger one is stored under a hidden name, which is removed again
//! as soon as mr-master has pinned its chunks, or else when the session ends.

use std::io;
use std::path::Path;

use bytes::Bytes;
use futures_util::TryStreamExt;
use proto::job::{Archive, Blob, Content, ContentHash, Program, ShippedFile};
use proto::units::KIB;
use proto::{DfsPath, Error, IoContext, PathFault, Result};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::{Attachment, Executable, Job, Origin};
use crate::{Client, FileSink, LocalStorage, Storage, StoredFile};

/// Bytes of files that one job carries in itself: room for its scripts, and light enough to send everywhere.
const INLINE_LIMIT: u64 = 256 * KIB;

pub struct Shipment {
    /// `None` under `--local`, where files stay in place.
    cluster: Option<Client>,
    inline_room: u64,
    uploaded: Vec<DfsPath>,
}

impl Shipment {
    pub fn new(cluster: Option<&Client>) -> Self {
        Self { cluster: cluster.cloned(), inline_room: INLINE_LIMIT, uploaded: Vec::new() }
    }

    pub async fn pack(&mut self, job: &Job) -> Result<(Program, Vec<ShippedFile>)> {
        let program = match &job.program {
            Executable::Builtin(name) => Program::Builtin(name.clone()),
            Executable::Binary(path) => {
                Program::Binary { name: job.program.name(), blob: self.local_file(path).await? }
            }
        };
        let mut files = Vec::new();
        for Attachment { link, archive, source } in &job.files {
            let (blob, archive) = match source {
                Origin::Local(path) if path.is_dir() => (self.local_tree(path).await?, Some(Archive::Tar)),
                Origin::Local(path) => (self.local_file(path).await?, *archive),
                Origin::Stored(path) => (self.stored_file(path).await?, *archive),
            };
            files.push(ShippedFile { link: link.clone(), archive, blob });
        }
        Ok((program, files))
    }

    pub async fn discard(self) {
        let Some(client) = self.cluster else { return };
        for path in self.uploaded {
            if let Err(error) = client.remove_all(&path).await {
                tracing::warn!(%path, %error, "cannot remove an uploaded file");
            }
        }
    }

    async fn local_file(&mut self, path: &Path) -> Result<Blob> {
        let real = path.canonicalize().context(path.display())?;
        let text = real.to_str().ok_or_else(|| Error::invalid(path.display(), "its path is not UTF-8"))?;
        let file = open(&LocalStorage, text).await?;
        if file.length <= self.inline_room {
            self.inline_room -= file.length;
            return inline(path);
        }
        let Some(client) = &self.cluster else {
            return Ok(Blob { hash: hash(&LocalStorage, &file, None).await?, content: Content::Local(real) });
        };
        let dir = client.home()?.join(&format!(".shipping-{:016x}", fastrand::u64(..)))?;
        let target = dir.join("file")?;
        client.make_private_scratch_dir(&dir).await?;
        self.uploaded.push(dir);
        let hash = hash(&LocalStorage, &file, Some(client.create(&target, None).await?)).await?;
        Ok(Blob { hash, content: stored(&client.entry(&target).await?.into()) })
    }

    async fn local_tree(&mut self, root: &Path) -> Result<Blob> {
        let tree = root.to_owned();
        let archiving = tokio::task::spawn_blocking(move || archive(&tree));
        let archive = archiving.await.context(root.display())?.context(root.display())?;
        // The archive is gone by the time a local worker would look for it.
        if self.cluster.is_none() { inline(archive.path()) } else { self.local_file(archive.path()).await }
    }

    async fn stored_file(&mut self, path: &str) -> Result<Blob> {
        let Some(client) = &self.cluster else {
            return self.local_file(Path::new(LocalStorage.resolve(path).await?.as_str())).await;
        };
        let file = open(client, path).await?;
        Ok(Blob { hash: hash(client, &file, None).await?, content: stored(&file) })
    }
}

/// Stands for all of a job's code, in the keys under which workers keep its maps' output.
pub fn fingerprint(user: &str, program: &Program, files: &[ShippedFile]) -> ContentHash {
    let binary = match program {
        Program::Builtin(_) => None,
        Program::Binary { blob, .. } => Some(blob.hash),
    };
    let files: Vec<_> = files.iter().map(|file| (&file.link, file.archive, file.blob.hash)).collect();
    blake3::hash(&proto::rpc::encode(&(env!("CARGO_PKG_VERSION"), user, program.name(), binary, files)))
        .into()
}

async fn open(storage: &dyn Storage, path: &str) -> Result<StoredFile> {
    let entry = storage.lookup(&storage.resolve(path).await?, true).await?;
    if entry.status.is_dir() { Err(PathFault::IsDirectory.at(path)) } else { Ok(entry.into()) }
}

fn inline(path: &Path) -> Result<Blob> {
    let bytes = Bytes::from(std::fs::read(path).context(path.display())?);
    Ok(Blob { hash: blake3::hash(&bytes).into(), content: Content::Inline(bytes) })
}

fn stored(file: &StoredFile) -> Content {
    Content::Stored(file.extents.iter().map(|located| located.extent).collect())
}

/// Reads the file once, and writes it to `copy` on the way.
async fn hash(
    storage: &dyn Storage,
    file: &StoredFile,
    mut copy: Option<Box<dyn FileSink>>,
) -> Result<ContentHash> {
    let (mut pieces, mut hasher) = (storage.read(file, 0..file.length), blake3::Hasher::new());
    while let Some(piece) = pieces.try_next().await? {
        hasher.update(&piece);
        if let Some(copy) = &mut copy {
            copy.write(piece).await?;
        }
    }
    if let Some(copy) = copy {
        copy.finish().await?;
    }
    Ok(hasher.finalize().into())
}

/// The same contents give the same bytes, so that workers find an unchanged tree in their caches.
fn archive(root: &Path) -> io::Result<NamedTempFile> {
    let mut archive = tar::Builder::new(NamedTempFile::new()?);
    archive.mode(tar::HeaderMode::Deterministic);
    for entry in WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name() {
        let path = entry?.into_path();
        archive.append_path_with_name(&path, path.strip_prefix(root).map_err(io::Error::other)?)?;
    }
    archive.into_inner()
}
