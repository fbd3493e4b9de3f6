//! The input formats, and the settings that choose one.

use proto::job::Settings;
use proto::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::codec::stock_class;

/// How a file's bytes become records.
///
/// Whatever the format, a compressed file is first decompressed (see [`crate::codec::Codec`]).
/// The text formats drop a byte order mark, and read UTF-16 that has one as UTF-8.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputFormat {
    /// Each line is a value. Lines end at LF, CRLF or CR, or with the file.
    #[default]
    Lines,
    /// Each run of bytes that ends at this delimiter, or with the file, is a value.
    Delimited(Vec<u8>),
    /// Each line is a key and a value. A line without the separator is all key.
    KeyValueLines {
        /// The key ends at the first of these.
        separator: u8,
    },
    /// Like [`Self::Lines`], with this many lines for each map task.
    NLines(u64),
    /// Each run of this many bytes is a value.
    FixedLength(usize),
    /// Each file is one record: its path is the key, and its contents the value.
    WholeFile,
    /// Keys and values as [`crate::output::OutputFormat::Binary`] wrote them.
    Binary,
    /// A Hadoop SequenceFile of the standard classes, with each key and value as its text.
    SequenceFile {
        /// Whether a `BytesWritable` reads as `61 62`, and not as `ab`.
        hex_bytes: bool,
    },
}

impl InputFormat {
    /// The setting that names the format, by one of Quern's names or as a Hadoop class.
    pub const KEY: &str = "mapreduce.job.inputformat.class";

    /// The format that a job's `-D` settings ask for.
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        let name = settings.get(Self::KEY).unwrap_or("lines");
        Ok(match stock_class(name) {
            "lines" | "TextInputFormat" | "CombineTextInputFormat" => {
                let delimiter = settings.get("textinputformat.record.delimiter");
                delimiter.map_or(Self::Lines, |delimiter| Self::Delimited(delimiter.into()))
            }
            "key-value" | "KeyValueTextInputFormat" => {
                let separator = settings.get("mapreduce.input.keyvaluelinerecordreader.key.value.separator");
                Self::KeyValueLines {
                    separator: separator.and_then(|text| text.bytes().next()).unwrap_or(b'\t'),
                }
            }
            "n-lines" | "NLineInputFormat" => {
                Self::NLines(settings.parse("mapreduce.input.lineinputformat.linespermap")?.unwrap_or(1))
            }
            "fixed-length" | "FixedLengthInputFormat" => {
                let key = "fixedlengthinputformat.record.length";
                let unset =
                    || Error::invalid(format!("input format {name}"), format!("it needs -D {key}=BYTES"));
                Self::FixedLength(settings.parse(key)?.ok_or_else(unset)?)
            }
            "whole-file" => Self::WholeFile,
            "binary" => Self::Binary,
            "sequence-file" | "SequenceFileInputFormat" => Self::SequenceFile { hex_bytes: false },
            "SequenceFileAsTextInputFormat" => Self::SequenceFile { hex_bytes: true },
            _ => {
                let known = "Quern reads lines, key-value, n-lines, fixed-length, whole-file, binary and sequence-file";
                return Err(Error::invalid(format!("input format {name}"), known));
            }
        })
    }

    /// Whether records have keys.
    pub fn has_keys(&self) -> bool {
        matches!(
            self,
            Self::KeyValueLines { .. } | Self::WholeFile | Self::Binary | Self::SequenceFile { .. }
        )
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::Lines | Self::Delimited(_) | Self::KeyValueLines { .. } | Self::NLines(_))
    }

    /// Why the format cannot be read, if its parameter is out of range.
    pub(super) fn fault(&self) -> Option<&'static str> {
        match self {
            Self::Delimited(delimiter) if delimiter.is_empty() => Some("the record delimiter is empty"),
            Self::NLines(0) => Some("the number of lines for each map must be at least 1"),
            Self::FixedLength(0) => Some("the record length must be at least 1"),
            _ => None,
        }
    }
}
