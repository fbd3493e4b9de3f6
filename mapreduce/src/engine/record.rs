//! One record as it lies in memory and in runs: the key's and the value's lengths as LEB128, then both.

/// The most bytes that the two lengths take.
pub(super) const MAX_HEADER: usize = 20;

/// Where a record's parts lie in its buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub key: usize,
    pub value: usize,
    pub end: usize,
}

impl Span {
    /// Parses the record that starts at `at`. The buffer was written by this process or has passed its
    /// checksum, so a malformed record is a bug, and panics.
    #[inline(always)]
    pub fn at(bytes: &[u8], mut at: usize) -> Span {
        let (key_len, value_len) = match bytes[at..] {
            [key_len, value_len, ..] if key_len | value_len < 0x80 => {
                at += 2;
                (key_len.into(), value_len.into())
            }
            _ => (read_length(bytes, &mut at), read_length(bytes, &mut at)),
        };
        Span { key: at, value: at + key_len, end: at + key_len + value_len }
    }

    #[inline(always)]
    pub fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.key..self.value]
    }

    #[inline(always)]
    pub fn value(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.value..self.end]
    }
}

/// An upper bound on the bytes that [`write`] needs.
#[inline(always)]
pub(super) fn max_size(key: &[u8], value: &[u8]) -> usize {
    MAX_HEADER + key.len() + value.len()
}

/// Writes a record at `at`, and returns where it ends.
#[inline(always)]
pub(super) fn write(bytes: &mut [u8], mut at: usize, key: &[u8], value: &[u8]) -> usize {
    write_length(bytes, &mut at, key.len());
    write_length(bytes, &mut at, value.len());
    bytes[at..at + key.len()].copy_from_slice(key);
    at += key.len();
    match value {
        [] => {}
        [byte] => bytes[at] = *byte,
        _ => bytes[at..at + value.len()].copy_from_slice(value),
    }
    at + value.len()
}

#[inline(always)]
fn write_length(bytes: &mut [u8], at: &mut usize, mut length: usize) {
    while length >= 0x80 {
        bytes[*at] = length as u8 | 0x80;
        *at += 1;
        length >>= 7;
    }
    bytes[*at] = length as u8;
    *at += 1;
}

#[inline(always)]
fn read_length(bytes: &[u8], at: &mut usize) -> usize {
    let (mut length, mut shift) = (0, 0);
    loop {
        let byte = bytes[*at];
        *at += 1;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return length;
        }
        shift += 7;
    }
}
