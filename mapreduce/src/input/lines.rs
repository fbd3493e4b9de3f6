//! Splits text into lines.
//!
//! Lines are short, so a search that starts afresh for each spends most of its time starting.
//! This one marks the line ends of 64 bytes at a time in a word, and then walks its bits.

const STRIDE: usize = u64::BITS as usize;

/// The lines of a text, without their ends. Lines end at LF, CRLF or CR, or with the text.
pub(crate) struct Lines<'a> {
    text: &'a [u8],
    /// Where the next line starts.
    start: usize,
    /// Bit `i` is set if `text[base + i]` is a CR or LF that has not been passed.
    marks: u64,
    base: usize,
}

impl<'a> Lines<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, start: 0, marks: marks_of(text), base: 0 }
    }

    /// The text from the next line on.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.start..]
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.marks == 0 {
            self.base += STRIDE;
            let Some(unseen) = self.text.get(self.base..) else {
                let last = self.rest();
                self.start = self.text.len();
                return (!last.is_empty()).then_some(last);
            };
            self.marks = marks_of(unseen);
        }
        let end = self.base + self.marks.trailing_zeros() as usize;
        let line = &self.text[self.start..end];
        self.marks &= self.marks - 1;
        self.start = end + 1;
        if self.text[end] == b'\r' && self.text.get(self.start) == Some(&b'\n') {
            self.start += 1;
            self.base = self.start;
            self.marks = marks_of(self.rest());
        }
        Some(line)
    }
}

/// Marks the CRs and LFs among the first [`STRIDE`] bytes.
#[inline]
fn marks_of(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(stride) => marks_of_stride(stride),
        None => {
            let mut padded = [0; STRIDE];
            padded[..text.len()].copy_from_slice(text);
            marks_of_stride(&padded)
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
#[allow(unsafe_code)]
fn marks_of_stride(stride: &[u8; STRIDE]) -> u64 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };

    let mut marks = 0;
    for (index, lane) in stride.as_chunks::<16>().0.iter().enumerate() {
        // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads exactly `lane`.
        let bits = unsafe {
            let bytes = _mm_loadu_si128(lane.as_ptr().cast());
            let line_feeds = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\n' as i8));
            _mm_movemask_epi8(_mm_or_si128(line_feeds, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\r' as i8))))
        };
        marks |= (bits as u64) << (16 * index);
    }
    marks
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn marks_of_stride(stride: &[u8; STRIDE]) -> u64 {
    let flags = stride.map(|byte| u8::from(byte == b'\n' || byte == b'\r'));
    // The product gathers the lowest bit of each of eight bytes into the top byte.
    let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |marks, flags| marks << 8 | gather(flags))
}
