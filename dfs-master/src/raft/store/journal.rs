//! Checks a journal of fjall 3, in which release 0.1.0 kept its log.
//!
//! fjall takes whatever it cannot parse for a torn write, and cuts the journal there. So we parse it first.
//!
//! A batch is a start (tag, count of items, sequence number), the items, and an end (tag, XXH3 of the items,
//! trailer). Each was synced before the next was written, into a file of zeros or at the end of one.

use std::collections::BTreeMap;

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_64;

use super::without_trailing_zeros;

const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;
const TRAILER: &[u8] = b"FJL\x03";
/// The least that a disk writes or loses.
const SECTOR: usize = 512;

/// What the journals say last of each key: the hash of its value, or that it was removed.
#[derive(Default)]
pub struct Journals {
    pub latest: BTreeMap<Vec<u8>, Option<u64>>,
    sequence: Option<u64>,
}

pub struct Checked {
    /// Bytes of sound batches.
    pub length: usize,
    /// Part of one more batch follows them.
    pub torn: bool,
}

struct Batch<'a> {
    sequence: u64,
    /// Keys, with no value for one that is removed.
    items: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

#[derive(PartialEq)]
enum Unparsed {
    CutShort,
    Wrong,
}

impl From<bytes::TryGetError> for Unparsed {
    fn from(_: bytes::TryGetError) -> Self {
        Self::CutShort
    }
}

impl Journals {
    /// Reads the next journal. The error is the offset of a damaged batch.
    pub fn check(&mut self, journal: &[u8]) -> Result<Checked, usize> {
        let journal = without_trailing_zeros(journal);
        let mut length = 0;
        while length < journal.len() {
            let mut rest = &journal[length..];
            let batch = match parse(&mut rest) {
                Ok(batch) => batch,
                Err(cause) if is_torn(journal, length, &cause) => return Ok(Checked { length, torn: true }),
                Err(_) => return Err(length),
            };
            // No checksum covers the sequence number.
            if self.sequence.replace(batch.sequence) >= Some(batch.sequence) {
                return Err(length);
            }
            self.latest.extend(batch.items.iter().map(|(key, value)| (key.to_vec(), value.map(xxh3_64))));
            length = journal.len() - rest.len();
        }
        Ok(Checked { length, torn: false })
    }
}

/// Whether the bytes from `start` on are what an interrupted write leaves: one batch, with a part missing.
fn is_torn(journal: &[u8], start: usize, cause: &Unparsed) -> bool {
    let tail = &journal[start..];
    let has_end_inside = tail[..tail.len() - 1].windows(TRAILER.len()).any(|bytes| bytes == TRAILER);
    let has_later_batch = (1..tail.len()).any(|skip| parse(&mut &tail[skip..]).is_ok());
    let (first, others) = tail.split_at(tail.len().min(SECTOR - start % SECTOR));
    let mut sectors = std::iter::once(first).chain(others.chunks(SECTOR));
    let lacks_sector = sectors.any(|sector| without_trailing_zeros(sector).is_empty());
    let lacks_end = *cause == Unparsed::CutShort && !tail.ends_with(TRAILER);
    !has_end_inside && !has_later_batch && (lacks_sector || lacks_end)
}

fn parse<'a>(bytes: &mut &'a [u8]) -> Result<Batch<'a>, Unparsed> {
    require(bytes.try_get_u8()? == START)?;
    let (count, sequence) = (bytes.try_get_u32_le()?, bytes.try_get_u64_le()?);
    let (body, mut items) = (*bytes, Vec::new());
    for _ in 0..count {
        require(bytes.try_get_u8()? == ITEM)?;
        let is_removal = bytes.try_get_u8()? != 0;
        let (_compression, _keyspace) = (bytes.try_get_u8()?, bytes.try_get_u64_le()?);
        let (key_length, value_length) = (bytes.try_get_u16_le()?, bytes.try_get_u32_le()?);
        // The journal was not compressed, so a value's stored length is its length.
        require(bytes.try_get_u32_le()? == value_length)?;
        let (key, value) = (take(bytes, key_length.into())?, take(bytes, value_length as usize)?);
        items.push((key, (!is_removal).then_some(value)));
    }
    let body = &body[..body.len() - bytes.len()];
    require(bytes.try_get_u8()? == END)?;
    require(bytes.try_get_u64_le()? == xxh3_64(body))?;
    require(take(bytes, TRAILER.len())? == TRAILER)?;
    Ok(Batch { sequence, items })
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Unparsed> {
    bytes.split_off(..length).ok_or(Unparsed::CutShort)
}

fn require(condition: bool) -> Result<(), Unparsed> {
    if condition { Ok(()) } else { Err(Unparsed::Wrong) }
}
