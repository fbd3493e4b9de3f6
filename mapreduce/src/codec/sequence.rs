//! Hadoop's SequenceFile, version 6, with keys and values turned to and from text.
//!
//! ```text
//! file   = header (sync | record)*          or, compressed by block:  header (sync block)*
//! record = i32(total length) i32(key length) key value
//! block  = vint(records) packed(key lengths) packed(keys) packed(value lengths) packed(values)
//! sync   = i32(-1) marker
//! ```
//!
//! The 16-byte marker is the file's own and is in its header, so a file splits at each sync.

use std::io::{self, Read, Write};

use super::{Codec, Encoder, binary, stock_class};

const MAGIC: &[u8] = b"SEQ\x06";
const SYNC_ESCAPE: [u8; 4] = (-1_i32).to_be_bytes();
const MARKER_BYTES: usize = 16;
/// Bytes that one block may unpack to. Hadoop's hold about a megabyte; this bounds a task's memory.
const MAX_UNPACKED: usize = 256 << 20;
const TEXT_CLASS: &str = "org.apache.hadoop.io.Text";

/// What a file's header says.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Header {
    key: Writable,
    value: Writable,
    codec: Option<Codec>,
    by_block: bool,
    sync: Vec<u8>,
    length: u64,
}

impl Header {
    /// Reads the header at the start of `head`.
    pub fn parse(head: &[u8], hex_bytes: bool) -> io::Result<Self> {
        let mut rest =
            head.strip_prefix(MAGIC).ok_or_else(|| io::Error::other("it is not a SequenceFile"))?;
        let mut class = || Writable::named(&string(&mut rest)?, hex_bytes);
        let (key, value) = (class()?, class()?);
        let [compressed, by_block] = array(&mut rest)?.map(|flag| flag != 0);
        let codec = if compressed { Some(Codec::named(&string(&mut rest)?)?) } else { None };
        for _ in 0..i32::from_be_bytes(array(&mut rest)?) {
            let _metadata = (string(&mut rest)?, string(&mut rest)?);
        }
        let sync = [&SYNC_ESCAPE, take(&mut rest, MARKER_BYTES)?].concat();
        Ok(Self { key, value, codec, by_block, sync, length: (head.len() - rest.len()) as u64 })
    }

    /// The bytes that divide the file.
    pub fn sync(&self) -> &[u8] {
        &self.sync
    }

    /// Turns the bytes from `offset`, which is 0 or just past a sync, into binary records of text.
    pub fn decode(&self, offset: u64, mut run: &[u8]) -> io::Result<Vec<u8>> {
        if offset == 0 {
            take(&mut run, self.length as usize)?;
        }
        let (mut records, mut key_text, mut value_text) = (Vec::new(), Vec::new(), Vec::new());
        let mut push = |key: &[u8], value: &[u8]| {
            self.key.show(key, &mut key_text)?;
            self.value.show(value, &mut value_text)?;
            binary::push_record(&mut records, &key_text, &value_text);
            io::Result::Ok(())
        };
        while !run.is_empty() {
            if let Some(rest) = run.strip_prefix(&self.sync[..]) {
                run = rest;
            } else if self.by_block {
                let count = vint(&mut run)?;
                let mut column = || self.unpack(sized(&mut run)?);
                let columns = [column()?, column()?, column()?, column()?];
                let [mut key_lengths, mut keys, mut value_lengths, mut values] =
                    columns.each_ref().map(|c| &c[..]);
                for _ in 0..count {
                    let key = take(&mut keys, vint(&mut key_lengths)? as usize)?;
                    push(key, take(&mut values, vint(&mut value_lengths)? as usize)?)?;
                }
            } else {
                let [total, key_length] = [array(&mut run)?, array(&mut run)?].map(u32::from_be_bytes);
                let mut value = take(&mut run, total as usize)?;
                let key = take(&mut value, key_length as usize)?;
                if self.codec.is_some() { push(key, &self.unpack(value)?)? } else { push(key, value)? }
            }
        }
        Ok(records)
    }

    fn unpack(&self, packed: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = Vec::new();
        let decoder = self.codec.ok_or_else(damaged)?.decoder(packed)?;
        if decoder.take(MAX_UNPACKED as u64).read_to_end(&mut plain)? == MAX_UNPACKED {
            return Err(io::Error::other(format!("a block unpacks to over {} MiB", MAX_UNPACKED >> 20)));
        }
        Ok(plain)
    }
}

/// The classes of keys and values that can be shown without their Java code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
enum Writable {
    Text,
    Bytes,
    HexBytes,
    Null,
    Boolean,
    Int,
    Long,
    VarInt,
    Float,
    Double,
}

impl Writable {
    fn named(class: &str, hex_bytes: bool) -> io::Result<Self> {
        Ok(match stock_class(class) {
            "Text" => Self::Text,
            "BytesWritable" if hex_bytes => Self::HexBytes,
            "BytesWritable" => Self::Bytes,
            "NullWritable" => Self::Null,
            "BooleanWritable" => Self::Boolean,
            "IntWritable" => Self::Int,
            "LongWritable" => Self::Long,
            "VIntWritable" | "VLongWritable" => Self::VarInt,
            "FloatWritable" => Self::Float,
            "DoubleWritable" => Self::Double,
            _ => {
                return Err(io::Error::other(format!(
                    "it holds the Java class {class}, which Quern cannot read"
                )));
            }
        })
    }

    /// Sets `text` to what a Streaming script reads for these serialized bytes.
    fn show(self, mut bytes: &[u8], text: &mut Vec<u8>) -> io::Result<()> {
        let bytes = &mut bytes;
        text.clear();
        match self {
            Self::Text => text.write_all(sized(bytes)?),
            Self::Bytes => text.write_all(bytes.get(4..).ok_or_else(damaged)?),
            Self::HexBytes => bytes.iter().skip(4).try_for_each(|byte| {
                let gap = if text.is_empty() { "" } else { " " };
                write!(text, "{gap}{byte:02x}")
            }),
            Self::Null => text.write_all(b"(null)"),
            Self::Boolean => write!(text, "{}", array(bytes)? != [0]),
            Self::Int => write!(text, "{}", i32::from_be_bytes(array(bytes)?)),
            Self::Long => write!(text, "{}", i64::from_be_bytes(array(bytes)?)),
            Self::VarInt => write!(text, "{}", vint(bytes)?),
            Self::Float => text.write_all(super::java_decimal(f32::from_be_bytes(array(bytes)?)).as_bytes()),
            Self::Double => text.write_all(super::java_decimal(f64::from_be_bytes(array(bytes)?)).as_bytes()),
        }
    }
}

/// Writes a file of `Text` keys and values, compressed by block if at all.
pub(crate) struct Writer {
    codec: Option<Codec>,
    marker: Option<[u8; MARKER_BYTES]>,
}

impl Writer {
    pub fn new(codec: Option<Codec>) -> Self {
        Self { codec, marker: None }
    }

    /// The file's next bytes, which hold these binary records.
    pub fn encode(&mut self, mut records: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let marker = match self.marker {
            Some(marker) => marker,
            None => *self.marker.insert(self.start_file(records, &mut out)),
        };
        if records.is_empty() {
            return Ok(out);
        }
        out.extend(SYNC_ESCAPE.iter().chain(&marker));
        let (mut count, mut columns) = (0, [const { Vec::new() }; 4]);
        let [key_lengths, keys, value_lengths, values] = &mut columns;
        while let Some((key, value)) = binary::pop_record(&mut records) {
            let (key_length, value_length) = (push_sized(keys, key), push_sized(values, value));
            if self.codec.is_some() {
                push_vint(key_lengths, key_length);
                push_vint(value_lengths, value_length);
                count += 1;
            } else {
                out.extend(
                    [key_length + value_length, key_length].map(|n| (n as u32).to_be_bytes()).as_flattened(),
                );
                out.append(keys);
                out.append(values);
            }
        }
        if let Some(codec) = self.codec {
            push_vint(&mut out, count);
            for column in &columns {
                let mut encoder = Encoder::new(codec, Vec::new())?;
                encoder.compress(column)?;
                push_sized(&mut out, &encoder.finish()?);
            }
        }
        Ok(out)
    }

    /// Hadoop draws the marker at random. A hash of the first records keeps the output repeatable.
    fn start_file(&self, records: &[u8], out: &mut Vec<u8>) -> [u8; MARKER_BYTES] {
        let mut marker = [0; MARKER_BYTES];
        blake3::Hasher::new().update(records).finalize_xof().fill(&mut marker);
        out.extend(MAGIC);
        push_sized(out, TEXT_CLASS.as_bytes());
        push_sized(out, TEXT_CLASS.as_bytes());
        out.extend([u8::from(self.codec.is_some()); 2]);
        if let Some(codec) = self.codec {
            push_sized(out, format!("org.apache.hadoop.io.compress.{}", codec.hadoop_class()).as_bytes());
        }
        let metadata_entries = 0_u32;
        out.extend(metadata_entries.to_be_bytes().iter().chain(&marker));
        marker
    }
}

fn damaged() -> io::Error {
    io::Error::other("the SequenceFile is damaged or cut short")
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> io::Result<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(damaged)
}

fn array<const N: usize>(bytes: &mut &[u8]) -> io::Result<[u8; N]> {
    take(bytes, N)?.try_into().map_err(|_| damaged())
}

/// Hadoop's variable-length integer: one byte from -112 up, or else a byte that gives the sign
/// and the count of big-endian bytes that follow.
fn vint(bytes: &mut &[u8]) -> io::Result<i64> {
    let first = i64::from(i8::from_be_bytes(array(bytes)?));
    let (count, flip) = match first {
        -112.. => return Ok(first),
        -120.. => (-112 - first, 0),
        _ => (-120 - first, -1),
    };
    Ok(take(bytes, count as usize)?.iter().fold(0, |number, &byte| number << 8 | i64::from(byte)) ^ flip)
}

fn push_vint(out: &mut Vec<u8>, number: usize) {
    if number <= i8::MAX as usize {
        return out.push(number as u8);
    }
    let bytes = number.to_be_bytes();
    let significant = &bytes[number.leading_zeros() as usize / 8..];
    out.push((-112 - significant.len() as i8) as u8);
    out.extend(significant);
}

fn sized<'a>(bytes: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let length = vint(bytes)?;
    take(bytes, length as usize)
}

fn string(bytes: &mut &[u8]) -> io::Result<String> {
    Ok(String::from_utf8_lossy(sized(bytes)?).into())
}

/// Returns how many bytes it added.
fn push_sized(out: &mut Vec<u8>, bytes: &[u8]) -> usize {
    let start = out.len();
    push_vint(out, bytes.len());
    out.extend_from_slice(bytes);
    out.len() - start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    fn file(codec: Option<Codec>, value: &[u8]) -> Vec<u8> {
        let mut records = Vec::new();
        binary::push_record(&mut records, b"key", value);
        Writer::new(codec).encode(&records).unwrap()
    }

    fn read(file: &[u8]) -> io::Result<Vec<u8>> {
        Header::parse(file, false)?.decode(0, file)
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_sequence_files(file in fuzz::bytes([None, Some(Codec::Gzip)].map(|codec| file(codec, b"value")).into())) {
            if let Ok(records) = read(&file) {
                let mut rest = &records[..];
                while binary::pop_record(&mut rest).is_some() {}
                prop_assert!(rest.is_empty());
            }
        }

        #[test]
        fn fuzz_writables(value in fuzz::bytes(vec![vec![0x87; 9], vec![0x7F; 200]])) {
            use Writable::*;
            for class in [Text, Bytes, HexBytes, Null, Boolean, Int, Long, VarInt, Float, Double] {
                _ = class.show(&value, &mut Vec::new());
            }
            let records = read(&file(None, &value)).unwrap();
            prop_assert_eq!(binary::pop_record(&mut &records[..]), Some((&b"key"[..], &value[..])));
        }
    }
}
