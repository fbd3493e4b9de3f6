//! Splitting text into words, 64 bytes at a time.

/// Bytes examined at once: one for each bit of a mask.
const STRIDE: usize = 64;

/// The runs of bytes between ASCII white space: space, tab, LF, vertical tab, form feed and CR.
///
/// It has no branch for each byte, and is fastest on a whole [block](crate::Context::next_block).
///
/// ```
/// let words: Vec<_> = mapreduce::words(b" fig\tpear\n").collect();
/// assert_eq!(words, [&b"fig"[..], b"pear"]);
/// ```
#[inline]
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    Words { text, scanned: 0, edges: 0, in_word: 0 }
}

struct Words<'a> {
    text: &'a [u8],
    /// Where the next stride starts.
    scanned: usize,
    /// The places in the last stride, not yet passed, at which a word starts or ends.
    edges: u64,
    /// One if the last stride ended within a word.
    in_word: u64,
}

impl Words<'_> {
    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            let rest = self.text.get(self.scanned..)?;
            let letters = rest.first_chunk().map_or_else(|| last_letters(rest), letters);
            self.edges = letters ^ (letters << 1 | self.in_word);
            self.in_word = letters >> (STRIDE - 1);
            self.scanned += STRIDE;
        }
        let edge = self.scanned - STRIDE + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.text.get(self.next_edge()?..self.next_edge()?)
    }
}

/// A bit for each byte that is not white space. The compiler turns the first loop into vector instructions.
#[inline(never)]
fn letters(bytes: &[u8; STRIDE]) -> u64 {
    /// Multiplying by this gathers the low bits of eight bytes in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; STRIDE];
    for (flag, &byte) in flags.iter_mut().zip(bytes) {
        *flag = u8::from((byte != b' ') & (byte.wrapping_sub(b'\t') > b'\r' - b'\t'));
    }
    let eights = flags.as_chunks().0.iter().rev();
    eights.fold(0, |mask, eight| mask << 8 | u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56)
}

#[cold]
fn last_letters(tail: &[u8]) -> u64 {
    let mut padded = [b' '; STRIDE];
    padded[..tail.len()].copy_from_slice(tail);
    letters(&padded)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn words_are_what_splitting_gives(
            text in prop::collection::vec(prop::sample::select(&b"aaaaab\0\x08\x0E\xA0 \t\n\x0B\x0C\r"[..]), 0..200)
        ) {
            let split = text.split(|byte| b" \t\n\x0B\x0C\r".contains(byte)).filter(|word| !word.is_empty());
            prop_assert!(super::words(&text).eq(split));
        }
    }
}
