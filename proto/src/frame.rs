//! Chunk bytes with their checksums, as they travel.
//!
//! A chunk is summed in blocks that start at multiples of [`BLOCK`]. The writer computes the sums once. Replicas
//! check and store those very sums, joining the ones for parts of a block, and readers check them again.
//!
//! On the wire a frame is its length, one CRC-32 for each block that it touches, and its bytes; the numbers are
//! little-endian `u32`. Both ends know its offset from the request.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::iter;
use std::ops::Range;

use bytes::{Buf, Bytes};
use crc32fast::Hasher;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::rpc::Body;
use crate::{Error, Result};

/// Bytes under one checksum: the least that a read fetches from disk.
pub const BLOCK: u64 = 64 << 10;
/// Bytes in one frame: large enough to spread the cost of a system call, small enough to stay in cache.
pub const MAX_FRAME: usize = 1 << 20;

/// The checksums of a range of a chunk. The first and the last may cover only part of their block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sums {
    range: Range<u64>,
    values: Vec<u32>,
}

impl Sums {
    pub fn empty(offset: u64) -> Self {
        Self { range: offset..offset, values: Vec::new() }
    }

    /// Sums `parts`, which follow one another from `offset`.
    pub fn of(offset: u64, parts: &[impl AsRef<[u8]>]) -> Self {
        let mut sums = Self::empty(offset);
        for mut rest in parts.iter().map(AsRef::as_ref) {
            while !rest.is_empty() {
                let room = BLOCK - sums.range.end % BLOCK;
                let (piece, later) = rest.split_at(rest.len().min(room as usize));
                let mut hasher = Hasher::new_with_initial(sums.take_unfinished().unwrap_or(0));
                hasher.update(piece);
                sums.values.push(hasher.finalize());
                sums.range.end += piece.len() as u64;
                rest = later;
            }
        }
        sums
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    pub fn end(&self) -> u64 {
        self.range.end
    }

    /// Adds the sums of the bytes that come next, without needing those bytes.
    pub fn extend(&mut self, next: &Self) {
        assert_eq!(self.range.end, next.range.start, "sums are joined in order");
        let Some((&first, others)) = next.values.split_first() else { return };
        let first_length = (BLOCK - next.range.start % BLOCK).min(next.range.end - next.range.start);
        let mut joined = Hasher::new_with_initial(self.take_unfinished().unwrap_or(0));
        joined.combine(&Hasher::new_with_initial_len(first, first_length));
        self.values.push(joined.finalize());
        self.values.extend(others);
        self.range.end = next.range.end;
    }

    fn take_unfinished(&mut self) -> Option<u32> {
        if self.range.end.is_multiple_of(BLOCK) { None } else { self.values.pop() }
    }

    /// The whole blocks to fetch for the start of `wanted`, at most `limit` bytes of them.
    /// These sums must start at zero, and `limit` must be a block or more.
    pub fn blocks_for(&self, wanted: &Range<u64>, limit: usize) -> Range<u64> {
        let start = wanted.start / BLOCK * BLOCK;
        let end = wanted.end.next_multiple_of(BLOCK).min(start + limit as u64 / BLOCK * BLOCK);
        start..end.min(self.range.end)
    }

    /// Checks bytes that were fetched as [`Sums::blocks_for`] said, and returns their sums.
    pub fn check(&self, offset: u64, blocks: &[u8]) -> Result<Self> {
        let found = Self::of(offset, &[blocks]);
        let stored = self.values.get((offset / BLOCK) as usize..).unwrap_or_default();
        if stored.starts_with(&found.values) { Ok(found) } else { Err(mismatch(&found.range)) }
    }
}

fn mismatch(range: &Range<u64>) -> Error {
    Error::damaged("a chunk", format_args!("bytes {range:?} do not match their checksums"))
}

fn blocks_touched(range: &Range<u64>) -> usize {
    if range.is_empty() { 0 } else { (range.end.div_ceil(BLOCK) - range.start / BLOCK) as usize }
}

/// At most [`MAX_FRAME`] bytes that are known to match their sums, in the pieces that they arrived in.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    sums: Sums,
    parts: Vec<Bytes>,
}

impl Frame {
    pub fn new(offset: u64, parts: Vec<Bytes>) -> Self {
        let frame = Self { sums: Sums::of(offset, &parts), parts };
        assert!(frame.len() <= MAX_FRAME as u64, "a frame is within its limit");
        frame
    }

    /// As many frames as `parts` need.
    pub fn split(mut offset: u64, parts: impl IntoIterator<Item = Bytes>) -> Vec<Self> {
        let mut queue = Queue::default();
        parts.into_iter().for_each(|part| queue.push(part));
        let mut frames = Vec::new();
        while queue.length > 0 {
            let frame = Self::new(offset, queue.take(queue.length.min(MAX_FRAME)));
            offset = frame.sums.end();
            frames.push(frame);
        }
        frames
    }

    /// Checks `blocks`, read from `offset`, against a chunk's `stored` sums, and keeps what is `wanted`.
    pub fn cut(stored: &Sums, offset: u64, blocks: Bytes, wanted: &Range<u64>) -> Result<Self> {
        let end = offset + blocks.len() as u64;
        if wanted.start == offset && wanted.end >= end {
            return Ok(Self { sums: stored.check(offset, &blocks)?, parts: vec![blocks] });
        }
        // Summed before the check, so that the bytes are never without a sum that vouches for them.
        let kept = blocks.slice((wanted.start - offset) as usize..(wanted.end.min(end) - offset) as usize);
        let frame = Self::new(wanted.start, vec![kept]);
        stored.check(offset, &blocks).map(|_| frame)
    }

    /// Adds the frame that comes next.
    pub fn extend(&mut self, next: Self) {
        self.sums.extend(&next.sums);
        self.parts.extend(next.parts);
        assert!(self.len() <= MAX_FRAME as u64, "a frame is within its limit");
    }

    pub fn sums(&self) -> &Sums {
        &self.sums
    }

    pub fn len(&self) -> u64 {
        self.sums.range.end - self.sums.range.start
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn parts(&self) -> &[Bytes] {
        &self.parts
    }

    pub fn into_parts(self) -> Vec<Bytes> {
        self.parts
    }

    /// The frame as it is sent.
    pub fn encode(self) -> impl Iterator<Item = Bytes> {
        let numbers = iter::once(self.len() as u32).chain(self.sums.values);
        iter::once(numbers.flat_map(u32::to_le_bytes).collect()).chain(self.parts)
    }
}

/// Frames as the body of a request or reply.
pub fn body(frames: Vec<Frame>) -> Body {
    /// Bytes up to which one copy costs less than sending many pieces.
    const WORTH_COPYING: u64 = 64 << 10;

    let length: u64 = frames.iter().map(Frame::len).sum();
    let pieces = frames.into_iter().flat_map(Frame::encode);
    if length <= WORTH_COPYING {
        return pieces.collect::<Vec<_>>().concat().into();
    }
    Body::from_stream(stream::iter(pieces).map(Ok::<_, Infallible>))
}

/// Turns a stream's pieces back into checked frames, without copying them.
#[derive(Default)]
pub struct Decoder {
    queue: Queue,
    /// The length of the frame that is arriving, once it is known.
    expected: Option<usize>,
}

impl Decoder {
    pub fn push(&mut self, piece: Bytes) {
        self.queue.push(piece);
    }

    /// The next frame, which is for `offset`, if all of it has arrived.
    pub fn pop(&mut self, offset: u64) -> Result<Option<Frame>> {
        if self.expected.is_none() && self.queue.length >= size_of::<u32>() {
            self.expected = Some(self.queue.take_number() as usize);
        }
        let Some(length) = self.expected else { return Ok(None) };
        if length > MAX_FRAME {
            return Err(Error::over_limit(format_args!("a frame of {length} bytes"), MAX_FRAME));
        }
        let range = offset..offset + length as u64;
        let blocks = blocks_touched(&range);
        if self.queue.length < blocks * size_of::<u32>() + length {
            return Ok(None);
        }
        self.expected = None;
        let sent: Vec<u32> = (0..blocks).map(|_| self.queue.take_number()).collect();
        let frame = Frame::new(offset, self.queue.take(length));
        if frame.sums.values == sent { Ok(Some(frame)) } else { Err(mismatch(&range)) }
    }
}

pub fn cut_short() -> Error {
    Error::invalid("stream of chunk bytes", "it ended early")
}

/// Bytes that wait in the pieces they came in.
#[derive(Default)]
pub struct Queue {
    pieces: VecDeque<Bytes>,
    length: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn push(&mut self, piece: Bytes) {
        self.length += piece.len();
        self.pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
    }

    /// The first `length` bytes, which must be there.
    pub fn take(&mut self, mut length: usize) -> Vec<Bytes> {
        self.length -= length;
        let mut taken = Vec::new();
        while length > 0 {
            let front = &mut self.pieces[0];
            let part = front.split_to(length.min(front.len()));
            self.pieces.pop_front_if(|front| front.is_empty());
            length -= part.len();
            taken.push(part);
        }
        taken
    }

    fn take_number(&mut self) -> u32 {
        self.take(size_of::<u32>()).concat().as_slice().get_u32_le()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    fn noise(length: usize) -> Bytes {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
        bytes.into()
    }

    fn wire(frame: Frame) -> Vec<u8> {
        frame.encode().collect::<Vec<_>>().concat()
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn fuzz_frames(sent in fuzz::bytes(vec![wire(Frame::new(7, vec![noise(20)]))]), step in 1..40_usize) {
            let mut decoder = Decoder::default();
            for piece in sent.chunks(step) {
                decoder.push(Bytes::copy_from_slice(piece));
            }
            if let Ok(Some(frame)) = decoder.pop(7) {
                prop_assert!(frame.is_empty() || frame.parts().concat() == noise(20));
            }
        }

        #[test]
        fn joined_sums_equal_the_sums_of_the_whole(length in 0..200_000_usize, a: usize, b: usize) {
            let bytes = noise(length);
            let mut cuts = [0, a % (length + 1), (b % 4 * BLOCK as usize).min(length), length];
            cuts.sort_unstable();
            let mut joined = Sums::empty(0);
            for pair in cuts.windows(2) {
                joined.extend(&Sums::of(pair[0] as u64, &[&bytes[pair[0]..pair[1]]]));
            }
            prop_assert_eq!(joined.values, bytes.chunks(BLOCK as usize).map(crc32fast::hash).collect::<Vec<_>>());
        }

        #[test]
        fn a_frame_survives_any_division(offset in 0..3 * BLOCK, length in 0..150_000_usize, step in 1..90_000_usize) {
            let bytes = noise(length);
            let mut decoder = Decoder::default();
            for piece in wire(Frame::new(offset, vec![bytes.clone()])).chunks(step) {
                prop_assert!(decoder.pop(offset).unwrap().is_none());
                decoder.push(Bytes::copy_from_slice(piece));
            }
            prop_assert_eq!(decoder.pop(offset).unwrap().unwrap().parts().concat(), bytes);
        }

        #[test]
        fn a_flipped_bit_never_yields_a_frame(length in 1..150_000_usize, place: usize, bit in 0..8_u8) {
            let mut sent = wire(Frame::new(7, vec![noise(length)]));
            let place = place % sent.len();
            sent[place] ^= 1_u8 << bit;
            let mut decoder = Decoder::default();
            decoder.push(sent.into());
            prop_assert!(!matches!(decoder.pop(7), Ok(Some(frame)) if !frame.is_empty()));
        }
    }
}
