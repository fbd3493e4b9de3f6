//! Keys as strings of integers, so that most comparisons are one instruction.
//!
//! A symbol holds seven bytes of a key, padded with zeros, above one byte that says how many were real, or
//! that the key goes on. Comparing two keys symbol by symbol gives their byte order.

/// Bytes of key in one symbol.
pub(super) const WIDTH: usize = 7;
/// The low byte of a symbol that is not its key's last: one bit, above every length.
const GOES_ON: u64 = WIDTH as u64 + 1;

/// The first symbol of `bytes[start..end]`. Reading past `end`, where `bytes` allows it, avoids a branch
/// on the key's length.
#[inline(always)]
pub(super) fn symbol(bytes: &[u8], start: usize, end: usize) -> u64 {
    let word = match bytes[start..].first_chunk() {
        Some(word) => u64::from_be_bytes(*word),
        None => padded(&bytes[start..]),
    };
    let len = end - start;
    (word & !(u64::MAX >> (8 * len.min(WIDTH)))) | (len as u64).min(GOES_ON)
}

#[cold]
fn padded(tail: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..tail.len()].copy_from_slice(tail);
    u64::from_be_bytes(word)
}

/// Whether more of the key follows `symbol`.
#[inline(always)]
pub(super) fn goes_on(symbol: u64) -> bool {
    symbol & GOES_ON != 0
}

/// How many leading bytes `a` and `b` share.
#[inline]
pub(super) fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut shared = 0;
    for (x, y) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let difference = u64::from_le_bytes(*x) ^ u64::from_le_bytes(*y);
        if difference != 0 {
            return shared + difference.trailing_zeros() as usize / 8;
        }
        shared += 8;
    }
    shared + a[shared..].iter().zip(&b[shared..]).take_while(|(x, y)| x == y).count()
}
