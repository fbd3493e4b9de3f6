//! Bytes under a checksum.
//!
//! A frame is the payload's length, the payload's CRC-32, a CRC-32 of those two and a salt, and the payload. The
//! salt says where the frame belongs. So a frame that was written to the wrong place fails its check, and so do
//! a user's bytes that look like one.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Bytes before the payload.
pub const HEAD: usize = 12;

pub type Salt = [u64; 3];

pub fn seal(salt: Salt, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).expect("payloads are bounded far below 4 GiB");
    let mut frame = Vec::with_capacity(HEAD + payload.len());
    frame.extend(length.to_le_bytes());
    frame.extend(crc32fast::hash(payload).to_le_bytes());
    frame.extend(head_sum(salt, &frame));
    frame.extend(payload);
    frame
}

/// The length of the whole frame that `bytes` start with, if its head is sound.
pub fn length(salt: Salt, bytes: &[u8]) -> Option<usize> {
    let (fields, sum) = bytes.get(..HEAD)?.split_at(8);
    let length = u32::from_le_bytes(*fields.first_chunk()?) as usize;
    // No payload is empty, so zeros never pass.
    (length > 0 && sum == head_sum(salt, fields)).then_some(HEAD + length)
}

/// The payload of the frame that `bytes` start with, if it is whole and sound.
pub fn payload(salt: Salt, bytes: &[u8]) -> Option<&[u8]> {
    let payload = bytes.get(HEAD..length(salt, bytes)?)?;
    (bytes[4..8] == crc32fast::hash(payload).to_le_bytes()).then_some(payload)
}

pub fn encode(salt: Salt, value: &impl Serialize) -> Vec<u8> {
    seal(salt, &proto::rpc::encode(value))
}

pub fn decode<T: DeserializeOwned>(salt: Salt, bytes: &[u8]) -> Option<T> {
    proto::rpc::decode(payload(salt, bytes)?).ok()
}

fn head_sum(salt: Salt, fields: &[u8]) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(salt.map(u64::to_le_bytes).as_flattened());
    sum.update(fields);
    sum.finalize().to_le_bytes()
}
