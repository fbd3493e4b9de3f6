//! HDFS's file checksum, so that a file here can be compared with one there.
//!
//! It is an MD5 over each block's MD5 of the CRC32C of every 512 bytes. It depends on the block size, so it
//! is computed from the bytes, for a stated block size, whatever chunks the file is stored in.

use futures_util::TryStreamExt;
use md5::{Digest, Md5};
use proto::Result;
use proto::units::MIB;

use crate::ByteStream;

/// HDFS's default block size, in bytes.
pub const DEFAULT_BLOCK: u64 = 128 * MIB;
/// Bytes under one CRC.
const UNIT: usize = 512;
/// HDFS digests its whole buffer of block digests, which starts at this many bytes and doubles.
const FIRST_BUFFER: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileChecksum {
    bytes_per_crc: u32,
    /// Zero for a file of one block.
    crcs_per_block: u64,
    digest: [u8; 16],
}

struct Summer {
    crcs_per_block: u64,
    /// The CRC and length of the unit so far.
    unit: (u32, usize),
    /// The digest and number of the block's CRCs so far.
    block: (Md5, u64),
    digests: Vec<u8>,
}

/// The checksum that HDFS would give `bytes`, stored in blocks of `block_size`.
pub async fn of(mut bytes: ByteStream, block_size: u64) -> Result<FileChecksum> {
    let crcs_per_block = block_size / UNIT as u64;
    let mut summer = Summer { crcs_per_block, unit: (0, 0), block: (Md5::new(), 0), digests: Vec::new() };
    while let Some(piece) = bytes.try_next().await? {
        summer.update(&piece);
    }
    Ok(summer.finish())
}

impl FileChecksum {
    pub fn algorithm(&self) -> String {
        let crc = if self.bytes_per_crc == 0 { "CRC32" } else { "CRC32C" };
        format!("MD5-of-{}MD5-of-{}{crc}", self.crcs_per_block, self.bytes_per_crc)
    }

    /// The 28 bytes that Hadoop shows.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.bytes_per_crc.to_be_bytes()[..], &self.crcs_per_block.to_be_bytes(), &self.digest].concat()
    }

    /// Reads what WebHDFS sends, which is padded with zeros.
    pub fn from_hex(hex: &str) -> Option<Self> {
        Some(Self {
            bytes_per_crc: u32::from_str_radix(hex.get(..8)?, 16).ok()?,
            crcs_per_block: u64::from_str_radix(hex.get(8..24)?, 16).ok()?,
            digest: u128::from_str_radix(hex.get(24..56)?, 16).ok()?.to_be_bytes(),
        })
    }

    /// A block size at which the same bytes give this checksum.
    pub fn block_size(&self) -> u64 {
        if self.crcs_per_block == 0 { u64::MAX } else { self.crcs_per_block.saturating_mul(UNIT as u64) }
    }

    pub fn to_hex(&self) -> String {
        self.to_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Summer {
    fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (crc, filled) = self.unit;
            let (head, rest) = bytes.split_at(bytes.len().min(UNIT - filled));
            (self.unit, bytes) = ((crc32c::crc32c_append(crc, head), filled + head.len()), rest);
            if self.unit.1 == UNIT {
                self.end_unit();
            }
        }
    }

    fn end_unit(&mut self) {
        self.block.0.update(std::mem::take(&mut self.unit).0.to_be_bytes());
        self.block.1 += 1;
        if self.block.1 == self.crcs_per_block {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        self.digests.extend(std::mem::take(&mut self.block).0.finalize());
    }

    fn finish(mut self) -> FileChecksum {
        if self.unit.1 > 0 {
            self.end_unit();
        }
        if self.block.1 > 0 {
            self.end_block();
        }
        let blocks = self.digests.len() / Md5::output_size();
        self.digests.resize(self.digests.len().next_power_of_two().max(FIRST_BUFFER), 0);
        FileChecksum {
            bytes_per_crc: if blocks == 0 { 0 } else { UNIT as u32 },
            crcs_per_block: if blocks > 1 { self.crcs_per_block } else { 0 },
            digest: Md5::digest(&self.digests).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::{StreamExt, stream};

    use super::*;

    async fn sum(bytes: &[u8], piece: usize, block_size: u64) -> FileChecksum {
        let pieces: Vec<_> = bytes.chunks(piece).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        of(stream::iter(pieces).boxed(), block_size).await.unwrap()
    }

    #[tokio::test]
    async fn an_empty_file_has_the_sum_that_hdfs_gives() {
        let empty = sum(b"", 1, DEFAULT_BLOCK).await;
        assert_eq!(empty.algorithm(), "MD5-of-0MD5-of-0CRC32");
        assert_eq!(empty.to_hex(), format!("{}70bc8f4b72a86921468bf8e8441dce51", "0".repeat(24)));
    }

    #[tokio::test]
    async fn the_sum_depends_on_blocks_and_not_on_how_bytes_arrive() {
        let bytes: Vec<u8> = (0..5000_u32).map(|n| (n % 251) as u8).collect();
        let whole = sum(&bytes, 5000, 1024).await;
        assert_eq!(whole.algorithm(), "MD5-of-2MD5-of-512CRC32C");
        assert_eq!(sum(&bytes, 7, 1024).await, whole);
        assert_ne!(sum(&bytes, 5000, 2048).await.digest, whole.digest);
    }
}
