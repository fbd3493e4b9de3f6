//! Large buffers that are used again, since touching fresh memory costs more than filling it.

use std::mem;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::frame::MAX_FRAME;

/// Spare buffers that a process keeps: what one writer at full speed goes through.
const MAX_SPARE: usize = 32;
/// Bytes up to which the allocator serves as well as the pool, and a whole buffer would be wasted.
const SMALL: usize = MAX_FRAME / 4;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Bytes to be overwritten. Until they are, they hold whatever their last user left.
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// A buffer of [`MAX_FRAME`] bytes.
    pub fn take() -> Self {
        let spare = SPARE.lock().pop();
        Self(spare.unwrap_or_else(|| vec![0; MAX_FRAME]))
    }

    /// A buffer of `length` bytes or more.
    pub fn at_least(length: usize) -> Self {
        if (SMALL + 1..=MAX_FRAME).contains(&length) { Self::take() } else { Self(vec![0; length]) }
    }

    /// The first `length` bytes. The buffer is used again once they are dropped.
    pub fn freeze(self, length: usize) -> Bytes {
        if length <= SMALL && self.len() == MAX_FRAME {
            return Bytes::copy_from_slice(&self[..length]);
        }
        Bytes::from_owner(self).slice(..length)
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
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
