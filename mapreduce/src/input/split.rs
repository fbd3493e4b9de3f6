//! The input of one map task.

use std::ops::Range;

use client::StoredFile;
use proto::job::ContentHash;
use proto::{Error, Result};
use serde::{Deserialize, Serialize};

use super::cutter::Window;
use super::framing::Framing;
use super::{InputFormat, MAX_RECORD_BYTES};
use crate::codec::sequence::Header;

/// The most extents that a piece carries past its end, for the record that runs over. With the
/// usual chunk size, fewer than this cover the longest record.
const EXTENTS_AHEAD: usize = 16;

/// Part of one file, or several small files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    /// Which of the job's [`Input`](super::Input)s the files belong to.
    pub input: usize,
    /// How they divide into records.
    pub format: InputFormat,
    /// In reading order.
    pub pieces: Vec<Piece>,
    /// Only this many of their records are read, for `--sample`.
    pub(super) limit: Option<u64>,
    #[serde(skip)]
    pub(super) cache_key: Option<ContentHash>,
}

/// The records of one file that belong to a split.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Piece {
    pub(super) file: StoredFile,
    pub(super) window: Window,
    /// Whether the file is read from its start, to find out how it is encoded. The window then
    /// counts decoded bytes.
    pub(super) sequential: bool,
    /// Only of a SequenceFile.
    pub(super) header: Option<Box<Header>>,
}

impl Split {
    pub(super) fn new(input: usize, format: &InputFormat, pieces: Vec<Piece>) -> Self {
        Self { input, format: format.clone(), pieces, limit: None, cache_key: None }
    }

    /// The stored bytes that the task reads, not counting a record that runs over the end.
    pub fn stored_bytes(&self) -> u64 {
        self.pieces.iter().map(Piece::stored_bytes).sum()
    }

    /// The split as the scheduler sees it.
    pub fn encode(&self) -> Result<proto::job::Split> {
        let chunks = self.pieces.iter().flat_map(|piece| {
            let range = piece.range();
            piece.file.spans().filter_map(move |(span, located)| {
                let shared = span.end.min(range.end).saturating_sub(span.start.max(range.start));
                (shared > 0).then_some((located.extent.chunk, shared))
            })
        });
        Ok(proto::job::Split {
            payload: postcard::to_stdvec(self).map_err(|cause| Error::invalid("split", cause))?.into(),
            label: self.label(),
            bytes: self.stored_bytes(),
            chunks: chunks.collect(),
            cache_key: self.cache_key,
        })
    }

    /// Reads the payload that [`Self::encode`] made.
    pub fn decode(payload: &[u8]) -> Result<Self> {
        postcard::from_bytes(payload).map_err(|cause| Error::damaged("the task's split", cause))
    }

    fn label(&self) -> String {
        match &self.pieces[..] {
            [piece] => format!("{}:{}+{}", piece.path(), piece.range().start, piece.stored_bytes()),
            [first, .., last] => {
                format!("{} files from {} to {}", self.pieces.len(), first.path(), last.path())
            }
            [] => String::new(),
        }
    }
}

impl Piece {
    pub(super) fn whole(file: StoredFile) -> Self {
        Self { file, window: Window::ALL, sequential: true, header: None }
    }

    /// Windows on this file, which must hold its records with no compression or transcoding.
    pub(super) fn parts(&self, windows: Vec<Window>, format: &InputFormat) -> Vec<Self> {
        let file = &self.file;
        let starts: Vec<u64> = file.spans().map(|(span, _)| span.start).collect();
        let starting_before = |offset: u64| starts.partition_point(|&start| start < offset);
        let part = |window: Window| {
            let end = window.through.unwrap_or(file.length);
            let first = starting_before(window.first_needed(self.framing(format)) + 1).saturating_sub(1);
            let own = starting_before(end);
            let last = starting_before(end + MAX_RECORD_BYTES as u64 + 1).min(own + EXTENTS_AHEAD);
            let mut extents = file.extents[first..last].to_vec();
            // Nearly every record ends within the next extent. The reader can locate the others.
            extents.iter_mut().skip(own + 1 - first).for_each(|located| located.replicas = Vec::new());
            let start = starts.get(first).copied().unwrap_or(0);
            Self {
                file: StoredFile { path: file.path.clone(), start, extents, ..*file },
                window,
                sequential: false,
                header: self.header.clone(),
            }
        };
        windows.into_iter().map(part).collect()
    }

    pub(super) fn framing<'a>(&'a self, format: &'a InputFormat) -> Framing<'a> {
        Framing::of(format, self.header.as_deref())
    }

    /// The file's absolute path.
    pub fn path(&self) -> &str {
        self.file.path.as_str()
    }

    /// The stored bytes that the piece covers.
    pub fn range(&self) -> Range<u64> {
        if self.sequential {
            return 0..self.file.length;
        }
        self.window.after.unwrap_or(0)..self.window.through.unwrap_or(self.file.length)
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        let range = self.range();
        range.end - range.start
    }
}
