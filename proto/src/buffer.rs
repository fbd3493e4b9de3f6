//! Large buffers that are used again, since touching fresh memory costs more than filling it.

use std::mem;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::frame::MAX_FRAME;

/// Spare buffers that a process keeps: what one writer at full speed goes through.
const MAX_SPARE: usize = 32;
/// Bytes up to which the allocator serves as well as the pool, and a whole buffer would be wasted.
const SMALL: usize = MAX_FRAME / 8;
/// A buffer starts at a multiple of this many bytes. The allocator starts large blocks 16 bytes into a
/// page, and AMD processors copy a file's pages to such a place five times more slowly.
const ALIGNMENT: usize = 64;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Bytes to be overwritten. Until they are, they hold whatever their last user left.
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// A buffer of [`MAX_FRAME`] bytes.
    pub fn take() -> Self {
        let spare = SPARE.lock().pop();
        spare.map_or_else(|| Self::fresh(MAX_FRAME), Self)
    }

    /// A buffer of `length` bytes or more.
    pub fn at_least(length: usize) -> Self {
        if (SMALL + 1..=MAX_FRAME).contains(&length) { Self::take() } else { Self::fresh(length) }
    }

    /// The first `length` bytes. The buffer is used again once they are dropped.
    pub fn freeze(self, length: usize) -> Bytes {
        if length <= SMALL && self.len() > 2 * length {
            return Bytes::copy_from_slice(&self[..length]);
        }
        Bytes::from_owner(self).slice(..length)
    }

    fn fresh(length: usize) -> Self {
        Self(vec![0; length + ALIGNMENT])
    }

    fn aligned(&self) -> std::ops::Range<usize> {
        let start = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        start..start + self.0.len() - ALIGNMENT
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len() == MAX_FRAME {
            let mut spare = SPARE.lock();
            if spare.len() < MAX_SPARE {
                spare.push(mem::take(&mut self.0));
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.aligned()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        let aligned = self.aligned();
        &mut self.0[aligned]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_aligned_and_keeps_what_it_was_given() {
        for length in [0, 1, 4096, SMALL, SMALL + 1, MAX_FRAME, MAX_FRAME + 1] {
            let mut buffer = Buffer::at_least(length);
            assert_eq!(buffer.as_ptr().addr() % ALIGNMENT, 0);
            buffer[..length].fill(7);
            assert_eq!(buffer.freeze(length), vec![7; length]);
        }
    }
}
