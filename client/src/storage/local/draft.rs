//! A local file that is being written.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use proto::namespace::Properties;
use proto::{DfsPath, Result, blocking};
use tempfile::TempPath;

use super::change::set_properties;
use super::protections::{for_another_group, inherit};
use super::{AtPath, owners, sync_all};
use crate::FileSink;
use crate::storage::DRAFT_PREFIX;

/// It has a hidden name beside its target until it is finished, and is removed if it is dropped first.
/// A target that is a link, pipe or device, such as `/dev/stdout`, is written through, never replaced.
pub struct Draft {
    target: DfsPath,
    properties: Properties,
    file: File,
    hidden: Mutex<Option<TempPath>>,
}

impl Draft {
    /// The file gets `properties` when it is finished. If they hold a mode, it is its owner's alone until then.
    /// It is no more open than the file that it replaces.
    pub fn new(target: DfsPath, mut properties: Properties) -> Result<Self> {
        let old = fs::symlink_metadata(target.as_str()).ok();
        if old.as_ref().is_some_and(|found| !found.is_file()) {
            return Ok(Self {
                file: File::create(target.as_str()).at(&target)?,
                target,
                properties,
                hidden: None.into(),
            });
        }
        let mode = if properties.mode.is_some() || old.is_some() { 0o600 } else { 0o666 };
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX).permissions(fs::Permissions::from_mode(mode));
        let (file, hidden) = builder.tempfile_in(target.join("..")?.as_str()).at(&target)?.into_parts();
        if let Some(old) = old {
            let mut inherited = inherit(&file, &target, &old)?;
            if properties.group.as_ref().is_some_and(|group| *group != owners::group_name(old.gid())) {
                inherited = for_another_group(inherited);
            }
            properties.mode = Some(properties.mode.map_or(inherited, |own| own & (inherited | 0o700)));
        }
        Ok(Self { target, properties, file, hidden: Some(hidden).into() })
    }

    pub fn is_seekable(&self) -> bool {
        self.hidden.lock().is_some()
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        (&self.file).write_all(bytes).at(&self.target)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_all_at(bytes, offset).at(&self.target)
    }

    /// Syncs the file and gives it its name. The caller syncs the directory, once for many files.
    pub fn finish(&self) -> Result<()> {
        if let Some(hidden) = &*self.hidden.lock() {
            set_properties(hidden, &self.properties).at(&self.target)?;
        }
        if self.file.metadata().at(&self.target)?.is_file() {
            self.file.sync_all().at(&self.target)?;
        }
        let Some(hidden) = self.hidden.lock().take() else { return Ok(()) };
        hidden.persist(self.target.as_str()).at(&self.target)
    }
}

/// Dropping it removes the draft at once, even while a write still holds it.
pub struct DraftSink(pub Arc<Draft>);

impl Drop for DraftSink {
    fn drop(&mut self) {
        self.0.hidden.lock().take();
    }
}

#[async_trait]
impl FileSink for DraftSink {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let draft = self.0.clone();
        blocking(move || draft.append(&bytes)).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let draft = self.0.clone();
        blocking(move || draft.finish().and_then(|()| sync_all(draft.target.parent()))).await
    }
}
