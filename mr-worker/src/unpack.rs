//! Unpacking a shipped archive.
//!
//! A link in an archive may lead anywhere, as a virtualenv's `bin/python` does, since a task follows it with its
//! own rights. The worker, which may be root, never writes through a link that leaves the archive's directory.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, ErrorKind, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use proto::job::Archive;
use zip::ZipArchive;
use zip::read::{ExtractOptions, SymlinkExtractAction};

/// Linux's `PATH_MAX`, in bytes.
const MAX_LINK_TARGET: u64 = 4096;

/// Fails with [`ErrorKind::FileTooLarge`] if the archive holds more than `limit` bytes.
pub fn unpack(archive: impl BufRead + Seek, format: Archive, tree: &Path, limit: u64) -> io::Result<()> {
    match format {
        Archive::Tar => untar(archive, tree, limit),
        Archive::TarGz => untar(flate2::bufread::MultiGzDecoder::new(archive), tree, limit),
        Archive::Zip => unzip(ZipArchive::new(archive)?, tree, limit),
    }
}

/// The library checks that each entry lands inside `tree`.
fn untar(archive: impl Read, tree: &Path, limit: u64) -> io::Result<()> {
    let mut bounded = archive.take(limit);
    let unpacked = tar::Archive::new(&mut bounded).unpack(tree);
    if bounded.limit() == 0 { Err(ErrorKind::FileTooLarge.into()) } else { unpacked }
}

/// Links are made last, so that no file is written through one.
fn unzip(mut archive: ZipArchive<impl Read + Seek>, tree: &Path, limit: u64) -> io::Result<()> {
    let (mut size, mut links) = (0_u64, Vec::new());
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        size = size.saturating_add(entry.size());
        links.extend(entry.is_symlink().then_some(index));
    }
    if size > limit {
        return Err(ErrorKind::FileTooLarge.into());
    }
    archive.extract_with_options(
        tree,
        ExtractOptions::default().symlink_action(SymlinkExtractAction::NoExtract),
    )?;
    for index in links {
        let mut entry = archive.by_index(index)?;
        let mut target = Vec::new();
        entry.by_ref().take(MAX_LINK_TARGET).read_to_end(&mut target)?;
        let name = Path::new(OsStr::from_bytes(entry.name_raw()));
        make_link(tree, name, OsStr::from_bytes(&target))
            .map_err(|cause| io::Error::new(cause.kind(), format!("link {}: {cause}", name.display())))?;
    }
    Ok(())
}

fn make_link(tree: &Path, name: &Path, target: &OsStr) -> io::Result<()> {
    let mut path = tree.to_owned();
    for component in name.components().filter(|component| *component != Component::CurDir) {
        if path.is_symlink() || !matches!(component, Component::Normal(_)) {
            return Err(io::Error::other("it could land outside the archive's directory"));
        }
        fs::create_dir_all(&path)?;
        path.push(component);
    }
    std::os::unix::fs::symlink(target, path)
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use super::*;

    /// Each entry is a name, with a link's target or `None` for a file.
    fn archives(entries: &[(&str, Option<&str>)]) -> [(Archive, Vec<u8>); 2] {
        let (mut zip, mut tar) =
            (zip::ZipWriter::new(Cursor::new(Vec::new())), tar::Builder::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default();
        for &(name, target) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o755);
            header.set_size(u64::from(target.is_none()));
            if let Some(target) = target {
                zip.add_symlink(name, target, options).unwrap();
                header.set_entry_type(tar::EntryType::Symlink);
                tar.append_link(&mut header, name, target).unwrap();
            } else {
                zip.start_file(name, options).unwrap();
                zip.write_all(b"x").unwrap();
                tar.append_data(&mut header, name, &b"x"[..]).unwrap();
            }
        }
        [(Archive::Zip, zip.finish().unwrap().into_inner()), (Archive::Tar, tar.into_inner().unwrap())]
    }

    #[test]
    fn links_are_kept_wherever_they_lead() {
        let entries =
            [("bin/sh", Some("/bin/sh")), ("lib64", Some("lib")), ("up", Some("../..")), ("lib/a", None)];
        for (format, bytes) in archives(&entries) {
            let tree = tempfile::tempdir().unwrap();
            unpack(Cursor::new(bytes), format, tree.path(), u64::MAX).unwrap();
            assert_eq!(fs::read_link(tree.path().join("bin/sh")).unwrap(), Path::new("/bin/sh"));
            assert_eq!(fs::read_link(tree.path().join("up")).unwrap(), Path::new("../.."));
            assert_eq!(fs::read(tree.path().join("lib64/a")).unwrap(), b"x");
        }
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        let outside = tempfile::tempdir().unwrap();
        let link = ("out", outside.path().to_str());
        for below in
            [("out/file", None), ("out/dir/file", None), ("out/link", Some("a")), ("out/dir/link", Some("a"))]
        {
            for (format, bytes) in archives(&[link, below]) {
                let tree = tempfile::tempdir().unwrap();
                let error = unpack(Cursor::new(bytes), format, tree.path(), u64::MAX).unwrap_err();
                assert!(error.to_string().contains("out"), "{error}");
                assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0, "{format:?} {below:?}");
            }
        }
    }
}
