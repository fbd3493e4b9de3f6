//! Reads a split as blocks of whole records.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use client::{Storage, StoredFile};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::cutter::Cutter;
use super::framing::Framing;
use super::source::{self, Source, Stored};
use super::{Block, InputFormat, Piece, Split};
use crate::codec::binary;
use crate::codec::sequence::Header;

/// Files up to this many bytes cost more in waiting than in reading, and are fetched ahead.
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// Small files in flight, and again as many fetched and waiting: at most 32 MiB in all.
const FILES_AHEAD: usize = 64;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

/// Why a split could not be read.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// The bytes could not be fetched. Another attempt may succeed.
    #[error(transparent)]
    Storage(#[from] proto::Error),
    /// The bytes are not what the file's name or the job's format promises.
    #[error("cannot read {path} from byte {offset}: {cause}")]
    Malformed {
        /// The file.
        path: String,
        /// Of the first record that was not read, after any decompression.
        offset: u64,
        /// What is wrong there.
        cause: String,
    },
}

impl InputError {
    fn new(path: &str, offset: u64, error: io::Error) -> Self {
        let malformed =
            |error: io::Error| Self::Malformed { path: path.into(), offset, cause: error.to_string() };
        error.downcast().map_or_else(malformed, Self::Storage)
    }
}

impl From<InputError> for proto::Error {
    fn from(error: InputError) -> Self {
        match error {
            InputError::Storage(error) => error,
            malformed => Self::invalid("input", malformed),
        }
    }
}

/// Reads one [`Split`]. It blocks, so use it outside the runtime's own threads.
pub struct SplitReader {
    storage: Arc<dyn Storage>,
    runtime: Handle,
    format: Arc<InputFormat>,
    pieces: std::vec::IntoIter<Piece>,
    /// The contents of the small pieces, in order.
    fetched: mpsc::Receiver<proto::Result<Vec<Bytes>>>,
    current: Option<PieceReader>,
    bytes_read: Arc<AtomicU64>,
    /// The records that may still be read, if the split has a limit.
    allowance: Option<u64>,
}

impl SplitReader {
    /// Starts fetching the split's small files at once.
    pub fn open(storage: Arc<dyn Storage>, runtime: Handle, split: Split) -> Self {
        let (sender, fetched) = mpsc::channel(FILES_AHEAD);
        let small: Vec<_> =
            split.pieces.iter().filter(|piece| is_small(piece)).map(|piece| piece.file.clone()).collect();
        if !small.is_empty() {
            runtime.spawn(fetch_ahead(storage.clone(), small, sender));
        }
        let (format, pieces) = (Arc::new(split.format), split.pieces.into_iter());
        Self {
            storage,
            runtime,
            format,
            pieces,
            fetched,
            current: None,
            bytes_read: Arc::default(),
            allowance: split.limit,
        }
    }

    /// The next records, or `None` after the last.
    pub fn next_block(&mut self) -> Result<Option<Block>, InputError> {
        match self.allowance {
            None => self.read_block(),
            Some(0) => Ok(None),
            Some(records) => {
                let block = self.read_block()?.map(|block| block.slice(0..records));
                self.allowance = Some(records - block.as_ref().map_or(0, Block::count));
                Ok(block)
            }
        }
    }

    fn read_block(&mut self) -> Result<Option<Block>, InputError> {
        loop {
            if let Some(reader) = &mut self.current {
                match reader.next_block() {
                    Ok(None) => self.current = None,
                    Ok(block) => return Ok(block),
                    Err(error) => return Err(InputError::new(&reader.path, reader.offset(), error)),
                }
            }
            let Some(piece) = self.pieces.next() else { return Ok(None) };
            let path = Arc::<str>::from(piece.path());
            let cutter = self.open_piece(&piece).map_err(|error| InputError::new(&path, 0, error))?;
            let format = self.format.clone();
            self.current = Some(PieceReader {
                path,
                format,
                header: piece.header,
                cutter,
                unread: Bytes::new(),
                started: false,
            });
        }
    }

    /// The stored bytes fetched so far, to compare with [`Split::stored_bytes`].
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    fn open_piece(&mut self, piece: &Piece) -> io::Result<Cutter> {
        let start = if piece.sequential { 0 } else { piece.window.first_needed(piece.framing(&self.format)) };
        let mut source: Box<dyn Source> = if is_small(piece) {
            let buffers =
                self.fetched.blocking_recv().ok_or_else(|| io::Error::other("the task is stopping"))??;
            self.bytes_read.fetch_add(piece.file.length, Ordering::Relaxed);
            Box::new(buffers.into_iter())
        } else {
            let (storage, runtime) = (self.storage.clone(), self.runtime.clone());
            let needed = start..piece.range().end;
            Box::new(Stored::new(storage, runtime, piece.file.clone(), needed, self.bytes_read.clone()))
        };
        if piece.sequential {
            source = source::decode(source, piece.path(), self.format.is_text())?;
        }
        Ok(Cutter::new(source, start, piece.window))
    }
}

fn is_small(piece: &Piece) -> bool {
    piece.sequential && piece.file.length <= SMALL_FILE_BYTES
}

async fn fetch_ahead(
    storage: Arc<dyn Storage>,
    files: Vec<StoredFile>,
    sender: mpsc::Sender<proto::Result<Vec<Bytes>>>,
) {
    let fetch = |file: StoredFile| storage.read(&file, 0..file.length).try_collect();
    let mut contents = stream::iter(files).map(fetch).buffered(FILES_AHEAD);
    while let Some(content) = contents.next().await {
        if sender.send(content).await.is_err() {
            break;
        }
    }
}

/// Adds what each format needs to the cutter's runs of bytes.
struct PieceReader {
    path: Arc<str>,
    format: Arc<InputFormat>,
    header: Option<Box<Header>>,
    cutter: Cutter,
    /// Bytes that the cutter has handed over and that are not in a block yet.
    unread: Bytes,
    started: bool,
}

impl PieceReader {
    fn offset(&self) -> u64 {
        self.cutter.offset() - self.unread.len() as u64
    }

    fn next_block(&mut self) -> io::Result<Option<Block>> {
        let is_first = !std::mem::replace(&mut self.started, true);
        if self.unread.is_empty() {
            let Some((offset, mut data)) =
                self.cutter.next(Framing::of(&self.format, self.header.as_deref()))?
            else {
                let is_empty_record = is_first && *self.format == InputFormat::WholeFile;
                return Ok(is_empty_record.then(|| self.block(0, 0, Bytes::new())));
            };
            if let Some(header) = &self.header {
                // Held as unread meanwhile, so that an error names the run's own offset.
                self.unread = data;
                let records = header.decode(offset, &self.unread)?;
                self.unread.clear();
                return Ok(Some(self.block(offset, offset + records.len() as u64, records.into())));
            }
            match *self.format {
                InputFormat::Binary => self.unread = data,
                InputFormat::FixedLength(length) if data.len() % length != 0 => {
                    self.unread = data;
                    return Err(io::Error::other(format!(
                        "it ends in the middle of a record of {length} bytes"
                    )));
                }
                _ => {
                    if offset == 0 && self.format.is_text() && data.starts_with(UTF8_BOM) {
                        data.advance(UTF8_BOM.len());
                    }
                    return Ok(Some(self.block(offset, self.cutter.offset(), data)));
                }
            }
        }
        let offset = self.offset();
        let records = binary::open_frame(&mut self.unread)?;
        Ok(Some(self.block(offset, offset + records.len() as u64, records)))
    }

    fn block(&self, offset: u64, end: u64, data: Bytes) -> Block {
        Block::at(self.path.clone(), self.format.clone(), offset..end, data)
    }
}
