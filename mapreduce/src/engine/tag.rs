//! Keys as the [fold](super::fold) table holds them: whole if they are short, and else by hash and place.

use std::hint::select_unpredictable;

use super::partition::folded_product;

/// A key in 16 bytes. The top byte is the length of a short key plus one, [`Tag::LONG`], or zero for no key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tag(pub u64, pub u64);

impl Tag {
    pub const MAX_SHORT: usize = 15;
    const LONG: u64 = 0xFF << 56;

    /// Packs a short key from four overlapping words, with no branch on its length.
    #[inline(always)]
    pub fn short(key: &[u8]) -> Tag {
        let len = key.len();
        if len == 0 {
            return Tag(0, 1 << 56);
        }
        let words: &[u8] = select_unpredictable(len >= 4, key, &[0; 4]);
        let last = words.len() - 4;
        let word =
            |at: usize| words[at..].first_chunk().map_or(0, |word| u64::from(u32::from_le_bytes(*word)));
        let tiny = u64::from(key[0]) | u64::from(key[len / 2]) << 8 | u64::from(key[len - 1]) << 16;
        let first = select_unpredictable(len >= 4, word(0), tiny);
        Tag(
            first | word(last.min(4)) << 32,
            word(last.min(8)) | word(last) >> 8 << 32 | (len as u64 + 1) << 56,
        )
    }

    pub fn unpack_short(self, key: &mut [u8; 16]) -> &[u8] {
        let len = (self.1 >> 56) as usize - 1;
        let (low, high) = (self.0.to_le_bytes(), self.1.to_le_bytes());
        if let Some(last) = len.checked_sub(4) {
            key[..4].copy_from_slice(&low[..4]);
            key[last.min(4)..][..4].copy_from_slice(&low[4..]);
            key[last.min(8)..][..4].copy_from_slice(&high[..4]);
            key[last + 1..][..3].copy_from_slice(&high[4..7]);
        } else if len > 0 {
            (key[0], key[len / 2], key[len - 1]) = (low[0], low[1], low[2]);
        }
        &key[..len]
    }

    /// Appends a long key to `arena`, after its length.
    pub fn long(hash: u64, key: &[u8], arena: &mut Vec<u8>) -> Tag {
        let tag = Tag(hash, Tag::LONG | arena.len() as u64);
        arena.extend_from_slice(&key.len().to_ne_bytes());
        arena.extend_from_slice(key);
        tag
    }

    #[inline(always)]
    pub fn is_long(self) -> bool {
        self.1 >= Tag::LONG
    }

    /// Where a long key is in its arena, and zero for any other.
    #[inline(always)]
    pub fn arena_offset(self) -> usize {
        self.1.saturating_sub(Tag::LONG) as usize
    }

    #[inline]
    pub fn long_key(self, arena: &[u8]) -> &[u8] {
        let stored = arena[self.arena_offset()..].split_first_chunk();
        stored.map_or(&[], |(len, rest)| &rest[..usize::from_ne_bytes(*len)])
    }

    #[inline(always)]
    pub fn hash(self, seed: Tag) -> usize {
        let high = select_unpredictable(self.is_long(), 0, self.1);
        folded_product(folded_product(self.0 ^ seed.0, high ^ seed.1), seed.0 | 1) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_keys_of_every_length_come_back_from_their_tags() {
        let bytes: Vec<u8> = (1..=15).map(|byte| byte * 17).collect();
        for len in 0..=Tag::MAX_SHORT {
            let tag = Tag::short(&bytes[..len]);
            assert!(tag != Tag::default() && !tag.is_long());
            assert_eq!(tag.unpack_short(&mut [0; 16]), &bytes[..len]);
        }
    }
}
