//! The one encoding of everything stored beside chunk bytes: a CRC-32, a length, and a postcard message.
//!
//! Files of records only grow, so a torn write spoils only the last, and reading stops there.

use proto::rpc;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let message = rpc::encode(message);
    let summed = [&(message.len() as u32).to_le_bytes()[..], &message].concat();
    [&crc32fast::hash(&summed).to_le_bytes()[..], &summed].concat()
}

/// Takes a record off the front of `bytes`, if a whole and sound one is there.
pub fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let (sum, rest) = bytes.split_first_chunk()?;
    let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    let (summed, rest) = rest.split_at_checked(size_of::<u32>() + length)?;
    if crc32fast::hash(summed) != u32::from_le_bytes(*sum) {
        return None;
    }
    let message = rpc::decode(&summed[size_of::<u32>()..]).ok()?;
    *bytes = rest;
    Some(message)
}
