//! Changing local files so that a power cut leaves the old state or the new, never a mix.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::{IoContext, Result};

/// Replaces or creates `path`, readable by its owner alone.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    replace_with(path, |file| file.write_all(contents).context(path.display()))
}

/// As [`replace`], for contents that `fill` writes. If it fails, nothing changes.
pub fn replace_with<T>(path: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut draft = NamedTempFile::new_in(parent(path)).context(path.display())?;
    let filled = fill(draft.as_file_mut())?;
    draft.as_file().sync_all().context(path.display())?;
    draft.persist(path).context(path.display())?;
    sync_dir(parent(path))?;
    Ok(filled)
}

/// Creates `dir` and its missing parents, open to their owner alone.
pub fn create_dir(dir: &Path) -> Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    create_dir(parent(dir))?;
    // `recursive` forgives another process that makes it first.
    DirBuilder::new().recursive(true).mode(0o700).create(dir).context(dir.display())?;
    sync_dir(parent(dir))
}

/// Makes the names in `dir` durable.
pub fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).context(dir.display())
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
