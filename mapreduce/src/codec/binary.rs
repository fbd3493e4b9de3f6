//! The binary record format, which carries any keys and values from one job to the next.
//!
//! ```text
//! file   = frame*
//! frame  = escape(record* crc32) TAG VERSION
//! record = varint(key length) varint(value length) key value
//! ```
//!
//! Escaping puts a zero byte after each `TAG` in the data, so `TAG VERSION` occurs only at the
//! end of a frame. A file can therefore be split at any byte, like text at its line ends, and
//! files can be joined end to end.

use std::io;

use bytes::{Buf, Bytes};
use memchr::memmem;

/// Seven bytes that data rarely holds, then the format's version. The first byte does not
/// recur, so two occurrences never overlap.
pub const FRAME_END: &[u8] = b"\xF5Quern\xB1\x01";
const TAG: &[u8] = FRAME_END.split_at(FRAME_END.len() - 1).0;

#[inline]
pub fn push_record(records: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    for mut length in [key.len(), value.len()] {
        while length >= 0x80 {
            records.push(length as u8 | 0x80);
            length >>= 7;
        }
        records.push(length as u8);
    }
    records.extend_from_slice(key);
    records.extend_from_slice(value);
}

/// Takes the first key and value off `records`.
#[inline]
pub fn pop_record<'a>(records: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let ([key_length, value_length], rest) = postcard::take_from_bytes::<[usize; 2]>(records).ok()?;
    let (key, rest) = rest.split_at_checked(key_length)?;
    let (value, rest) = rest.split_at_checked(value_length)?;
    *records = rest;
    Some((key, value))
}

/// Makes one frame of `records`.
pub fn seal_frame(mut records: Vec<u8>) -> Vec<u8> {
    records.extend(crc32fast::hash(&records).to_le_bytes());
    let mut frame = Vec::with_capacity(records.len() + FRAME_END.len());
    let mut copied = 0;
    for tag in memmem::find_iter(&records, TAG) {
        frame.extend_from_slice(&records[copied..tag + TAG.len()]);
        frame.push(0);
        copied = tag + TAG.len();
    }
    frame.extend_from_slice(&records[copied..]);
    frame.extend_from_slice(FRAME_END);
    frame
}

/// Takes the first frame off `frames`, checks it, and returns its records.
pub fn open_frame(frames: &mut Bytes) -> io::Result<Bytes> {
    let invalid =
        || io::Error::new(io::ErrorKind::InvalidData, "it is damaged, or not in the binary record format");
    let end = memmem::find(frames, FRAME_END).ok_or_else(invalid)?;
    let body = unescape(frames.slice(..end)).ok_or_else(invalid)?;
    let (records, sum) = body.split_last_chunk().ok_or_else(invalid)?;
    if crc32fast::hash(records).to_le_bytes() != *sum {
        return Err(invalid());
    }
    frames.advance(end + FRAME_END.len());
    Ok(body.slice_ref(records))
}

fn unescape(escaped: Bytes) -> Option<Bytes> {
    let mut plain = Vec::new();
    let mut copied = 0;
    for tag in memmem::find_iter(&escaped, TAG) {
        plain.extend_from_slice(escaped.get(copied..tag + TAG.len())?);
        copied = tag + TAG.len() + 1;
    }
    if copied == 0 {
        return Some(escaped);
    }
    plain.extend_from_slice(escaped.get(copied..)?);
    Some(plain.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    fn record(key: &[u8], value: &[u8]) -> Vec<u8> {
        let mut records = Vec::new();
        push_record(&mut records, key, value);
        records
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_binary_records(key in fuzz::bytes(vec![FRAME_END.repeat(2)]), value in fuzz::bytes(vec![TAG.into()])) {
            let records = record(&key, &value);
            let mut frames = Bytes::from(seal_frame(records.clone()));
            prop_assert_eq!(&open_frame(&mut frames).unwrap(), &records);
            prop_assert!(frames.is_empty());
            prop_assert_eq!(pop_record(&mut &records[..]), Some((&key[..], &value[..])));
            _ = pop_record(&mut &key[..]);
        }

        #[test]
        fn fuzz_binary_frames(frame in fuzz::bytes(vec![seal_frame(record(b"key", FRAME_END))])) {
            if let Ok(records) = open_frame(&mut frame.into()) {
                prop_assert!(records.is_empty() || records == record(b"key", FRAME_END));
            }
        }
    }
}
