//! Large buffers, kept from one task to the next because touching fresh pages costs more than filling them.

use std::any::Any;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

thread_local! {
    static SLABS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    static TABLE: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

/// Bytes that one [`prefetch`] loads.
pub(super) const CACHE_LINE: usize = 64;
/// Slabs kept for reuse: a task holds at most two at once.
const KEPT_SLABS: usize = 2;

/// A fixed run of bytes with arbitrary contents. Its pages become resident only when they are first used.
pub(crate) struct Slab(Vec<u8>);

impl Slab {
    pub fn new(len: usize) -> Slab {
        let kept = SLABS.with_borrow_mut(|kept| {
            kept.iter().position(|slab| slab.len() == len).map(|index| kept.remove(index))
        });
        Slab(kept.unwrap_or_else(|| {
            let mut bytes = vec![0; len];
            prefer_huge_pages(&mut bytes);
            bytes
        }))
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        SLABS.with_borrow_mut(|kept| {
            kept.insert(0, std::mem::take(&mut self.0));
            kept.truncate(KEPT_SLABS);
        });
    }
}

impl Deref for Slab {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Slab {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Keeps a table for the next task on this thread.
pub(super) fn keep_table<T: Any>(table: T) {
    TABLE.set(Some(Box::new(table)));
}

/// The table that the last task kept, if it is of this type.
pub(super) fn take_table<T: Any>() -> Option<T> {
    TABLE.take()?.downcast().ok().map(|table| *table)
}

/// Asks for huge pages, which spare most page faults, and most TLB misses under random access.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn prefer_huge_pages<T>(memory: &mut [T]) {
    /// Bytes in a huge page. Only whole, aligned ones can be had.
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skip = start.align_offset(HUGE_PAGE);
    let len = size_of_val(memory).saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies within `memory`, and this advice does not change its contents.
    // It is only advice, so a kernel that refuses it is no error.
    let _ = unsafe {
        rustix::mm::madvise(start.wrapping_add(skip).cast(), len, rustix::mm::Advice::LinuxHugepage)
    };
}

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer_huge_pages<T>(_memory: &mut [T]) {}

/// Starts loading `items[index]` into the cache. An index out of range is harmless.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub(super) fn prefetch<T>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(index).cast());
    }
}
