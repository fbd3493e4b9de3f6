//! Damage to a server's files.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    FlipBit,
    ZeroPage,
    Truncate,
    Delete,
}

impl Damage {
    pub const ALL: [Self; 4] = [Self::FlipBit, Self::ZeroPage, Self::Truncate, Self::Delete];

    /// Strikes in place, at a fraction `place` of the way through the file, not counting the zeros at its end.
    pub fn inflict(self, file: &Path, place: f64) {
        let bytes = fs::read(file).unwrap();
        let at = (bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) as f64 * place) as usize;
        let (opened, page) = (fs::File::options().write(true).open(file).unwrap(), at / PAGE * PAGE);
        match self {
            Self::FlipBit => opened.write_all_at(&[bytes[at] ^ (1 << (at % 8))], at as u64),
            Self::ZeroPage => opened.write_all_at(&vec![0; PAGE.min(bytes.len() - page)], page as u64),
            Self::Truncate => opened.set_len(at as u64),
            Self::Delete => fs::remove_file(file),
        }
        .unwrap();
    }
}

/// The segments of a master's log, oldest first.
pub fn log_segments(master: &Path) -> Vec<PathBuf> {
    let files = master.join("wal").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "wal")).collect();
    segments.sort();
    segments
}

/// Replaces `to` with a copy of the directory `from`.
pub fn copy_dir(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}
