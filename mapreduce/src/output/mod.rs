//! Writes a task's records into a part file.

mod sink;

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use proto::job::{Settings, keys};
use proto::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::sink::{Captured, Sink, create};
use crate::codec::{Codec, Encoder, binary, sequence, stock_class};
use crate::input::Lines;

/// Bytes of text handed to the sink at a time.
const TEXT_BATCH: usize = 1 << 20;
/// Bytes of records in a binary frame, the unit by which such a file is split.
const FRAME_BYTES: usize = 64 << 10;
/// Room past a full batch for the record that fills it, so that the buffer need not grow.
const SLACK: usize = 4 << 10;

/// How records become bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutputFormat {
    /// A line for each record.
    Text {
        /// Goes between the key and the value.
        separator: Vec<u8>,
    },
    /// Any keys and values, exactly, for [`crate::input::InputFormat::Binary`] to read.
    Binary,
    /// A Hadoop SequenceFile whose keys and values are `Text`.
    SequenceFile,
}

impl OutputFormat {
    fn is_text(&self) -> bool {
        matches!(self, Self::Text { .. })
    }
}

impl Default for OutputFormat {
    fn default() -> Self {
        Self::Text { separator: b"\t".into() }
    }
}

/// The form of a job's part files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputOptions {
    /// Tab-separated text by default.
    pub format: OutputFormat,
    /// None by default.
    pub codec: Option<Codec>,
}

impl OutputOptions {
    /// The setting that names the format, by one of Quern's names or as a Hadoop class.
    pub const FORMAT_KEY: &str = "mapreduce.job.outputformat.class";

    /// The options that a job's `-D` settings ask for.
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let name = settings.get(Self::FORMAT_KEY).unwrap_or("text");
        let format = match stock_class(name) {
            "text" | "TextOutputFormat" => {
                let separator = settings.get("mapreduce.output.textoutputformat.separator");
                // Hadoop drops an empty setting on its way to the tasks.
                let separator = separator.filter(|text| !text.is_empty()).unwrap_or("\t");
                OutputFormat::Text { separator: separator.into() }
            }
            "binary" => OutputFormat::Binary,
            "sequence-file" | "SequenceFileOutputFormat" => OutputFormat::SequenceFile,
            _ => {
                return Err(Error::invalid(
                    format!("output format {name}"),
                    "Quern writes text, binary and sequence-file",
                ));
            }
        };
        let compress = settings.flag("mapreduce.output.fileoutputformat.compress")?.unwrap_or(false);
        let codec = settings.get("mapreduce.output.fileoutputformat.compress.codec").unwrap_or("deflate");
        Ok(Self { format, codec: compress.then(|| Codec::named(codec)).transpose()? })
    }

    /// These options, unless the job is a sample: that is for people to read, so it is plain text.
    pub(crate) fn or_text_for_sample(self, settings: &Settings) -> Self {
        if settings.get(keys::SAMPLE).is_none() {
            return self;
        }
        Self { format: Some(self.format).filter(OutputFormat::is_text).unwrap_or_default(), codec: None }
    }

    /// What follows `part-00000` in a file's name.
    pub fn extension(&self) -> &'static str {
        self.file_codec().map_or("", Codec::extension)
    }

    /// A SequenceFile compresses its blocks, and is not itself compressed.
    fn file_codec(&self) -> Option<Codec> {
        self.codec.filter(|_| self.format != OutputFormat::SequenceFile)
    }
}

/// Writes records to one file. Dropped without [`Self::finish`], it leaves no file.
pub struct RecordWriter {
    format: OutputFormat,
    batch: Vec<u8>,
    batch_size: usize,
    /// Batches that the sink may still hold, oldest first. Filling one again spares touching fresh memory.
    lent: VecDeque<Bytes>,
    encoder: Option<Encoder<Vec<u8>>>,
    sequence: sequence::Writer,
    sink: Box<dyn Sink>,
    records: u64,
    bytes: u64,
    waited: Duration,
}

impl RecordWriter {
    /// A writer into any sink. [`create`] makes one into a file.
    pub fn new(sink: Box<dyn Sink>, options: &OutputOptions) -> io::Result<Self> {
        Ok(Self {
            format: options.format.clone(),
            batch: Vec::new(),
            batch_size: if options.format.is_text() { TEXT_BATCH - SLACK } else { FRAME_BYTES },
            lent: VecDeque::new(),
            sequence: sequence::Writer::new(options.codec),
            encoder: options.file_codec().map(|codec| Encoder::new(codec, Vec::new())).transpose()?,
            sink,
            records: 0,
            bytes: 0,
            waited: Duration::ZERO,
        })
    }

    /// A writer into memory, and the handle that gives its bytes once it is finished.
    pub fn in_memory(options: &OutputOptions) -> io::Result<(Self, Captured)> {
        let captured = Captured::default();
        Ok((Self::new(Box::new(captured.clone()), options)?, captured))
    }

    /// Writes a key and a value.
    #[inline]
    pub fn write(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        match &self.format {
            OutputFormat::Text { separator } => {
                self.batch.extend_from_slice(key);
                match separator[..] {
                    [byte] => self.batch.push(byte),
                    _ => self.batch.extend_from_slice(separator),
                }
                self.batch.extend_from_slice(value);
                self.batch.push(b'\n');
            }
            _ => binary::push_record(&mut self.batch, key, value),
        }
        self.wrote(1)
    }

    /// Writes a key that has no value, and so in text no separator.
    #[inline]
    pub fn write_line(&mut self, line: &[u8]) -> io::Result<()> {
        if !self.format.is_text() {
            return self.write(line, &[]);
        }
        self.batch.extend_from_slice(line);
        self.batch.push(b'\n');
        self.wrote(1)
    }

    /// Writes many lines, each of which ends with LF.
    pub fn write_text(&mut self, text: &[u8]) -> io::Result<()> {
        if !self.format.is_text() {
            return Lines::new(text).try_for_each(|line| self.write(line, &[]));
        }
        self.batch.extend_from_slice(text);
        self.wrote(bytecount::count(text, b'\n') as u64)
    }

    /// The records written so far.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The time spent so far in compressing and storing them.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// Makes the file durable, and returns its length.
    pub fn finish(mut self) -> io::Result<u64> {
        self.flush(0)?;
        if let Some(encoder) = self.encoder.take() {
            self.store(encoder.finish()?)?;
        }
        self.sink.finish()?;
        Ok(self.bytes)
    }

    #[inline]
    fn wrote(&mut self, records: u64) -> io::Result<()> {
        self.records += records;
        if self.batch.len() >= self.batch_size { self.flush(self.batch_size + SLACK) } else { Ok(()) }
    }

    #[cold]
    fn flush(&mut self, next_capacity: usize) -> io::Result<()> {
        let started = Instant::now();
        let mut next = self.lent.pop_front_if(|lent| lent.is_unique()).map(Vec::from).unwrap_or_default();
        next.clear();
        next.reserve_exact(next_capacity);
        let mut batch = std::mem::replace(&mut self.batch, next);
        match self.format {
            OutputFormat::Binary if !batch.is_empty() => batch = binary::seal_frame(batch),
            OutputFormat::SequenceFile => batch = self.sequence.encode(&batch)?,
            _ => {}
        }
        if let Some(encoder) = &mut self.encoder {
            batch = std::mem::take(encoder.compress(&batch)?);
        }
        self.store(batch)?;
        self.waited += started.elapsed();
        Ok(())
    }

    fn store(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.bytes += bytes.len() as u64;
        if bytes.is_empty() {
            return Ok(());
        }
        let bytes = Bytes::from(bytes);
        self.lent.push_back(bytes.clone());
        self.sink.write(bytes)
    }
}
