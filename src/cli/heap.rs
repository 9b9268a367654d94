//! The binary's allocator. A run is so short that first touching memory costs more than managing it, and in a virtual
//! machine one huge page may cost milliseconds. So blocks of all sizes are packed into the same few huge pages, where
//! other allocators give each size, or each thread, pages of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

/// Blocks are multiples of this, and aligned to it.
const GRAIN: usize = 16;
/// Larger blocks come from the system, and go back to it. The others are kept, for their own class.
const LARGEST: usize = 4 << 20;
const CLASSES: usize = class(LARGEST).0 + 1;
/// A thread takes this much at a time for its small blocks.
const RUN: usize = 16 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// All threads together take this much at a time from the system.
const REGION: usize = 8 * HUGE_PAGE;

thread_local! {
    /// For each class, the block that this thread freed last. A free block starts with a pointer to the one before it.
    static FREE: [Cell<*mut u8>; CLASSES] = const { [const { Cell::new(null_mut()) }; CLASSES] };
    static OWN: Cell<Untouched> = const { Cell::new(Untouched::NONE) };
}

/// Size classes over memory that is handed out in order.
pub struct Heap;

// SAFETY: a pooled block is either untouched, and so handed out once, or on the list of one thread, which alone reads
// its first word. Its class follows from its layout, which callers give back unchanged.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !is_pooled(layout) {
            return from_system(layout, System::alloc);
        }
        let (class, size) = class(layout.size());
        FREE.with(|free| match free[class].get() {
            block if block.is_null() => untouched(size),
            block => free[class].replace(unsafe { block.cast::<*mut u8>().read() }),
        })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !is_pooled(layout) {
            return from_system(layout, System::alloc_zeroed);
        }
        let block = unsafe { self.alloc(layout) };
        if !block.is_null() {
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_pooled(layout) {
            return unsafe { System.dealloc(block, layout) };
        }
        FREE.with(|free| unsafe { block.cast::<*mut u8>().write(free[class(layout.size()).0].replace(block)) });
    }
}

fn is_pooled(layout: Layout) -> bool {
    layout.size() <= LARGEST && layout.align() <= GRAIN
}

/// The class of a block that holds `size` bytes, and that block's size. There are four classes to each doubling.
const fn class(size: usize) -> (usize, usize) {
    let last = (size - 1) / GRAIN;
    let shift = (last | 4).ilog2() as usize - 2;
    (4 * shift + (last >> shift), (((last >> shift) + 1) << shift) * GRAIN)
}

/// Memory that has not been handed out yet.
#[derive(Clone, Copy)]
struct Untouched {
    start: *mut u8,
    len: usize,
}

impl Untouched {
    const NONE: Self = Self { start: null_mut(), len: 0 };

    /// `size` bytes, and the rest. If too few are left they are given up, for `more` from `source`, which may fail.
    fn split(self, size: usize, more: usize, source: impl FnOnce() -> *mut u8) -> (*mut u8, Self) {
        let Self { start, len } = if self.len < size { Self { start: source(), len: more } } else { self };
        (start, if start.is_null() { self } else { Self { start: start.wrapping_add(size), len: len - size } })
    }
}

#[inline(never)]
fn untouched(size: usize) -> *mut u8 {
    if size > RUN / 8 {
        return from_region(size);
    }
    let (block, rest) = OWN.get().split(size, RUN, || from_region(RUN));
    OWN.set(rest);
    block
}

fn from_region(size: usize) -> *mut u8 {
    // A Mutex may allocate.
    static IS_LOCKED: AtomicBool = AtomicBool::new(false);
    static mut SHARED: Untouched = Untouched::NONE;
    let region =
        || Layout::from_size_align(REGION, HUGE_PAGE).map_or(null_mut(), |all| from_system(all, System::alloc));
    while IS_LOCKED.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
    let block;
    // SAFETY: the lock is held.
    unsafe { (block, SHARED) = SHARED.split(size, REGION, region) };
    IS_LOCKED.store(false, Ordering::Release);
    block
}

fn from_system(layout: Layout, allocate: unsafe fn(&System, Layout) -> *mut u8) -> *mut u8 {
    // SAFETY: no layout here is empty.
    let block = unsafe { allocate(&System, layout) };
    #[cfg(target_os = "linux")]
    if !block.is_null() {
        let before = block.addr().wrapping_neg() % HUGE_PAGE;
        if let pages @ 1.. = layout.size().saturating_sub(before) / HUGE_PAGE {
            // SAFETY: the advice changes no contents, and failure is harmless.
            unsafe { libc::madvise(block.wrapping_add(before).cast(), pages * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
    }
    block
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn each_class_has_one_size_which_wastes_little() {
        let mut sizes = [0; CLASSES];
        for wanted in 1..=LARGEST {
            let (class, size) = class(wanted);
            assert!(size.is_multiple_of(GRAIN) && (wanted..wanted + GRAIN.max(wanted / 4 + 1)).contains(&size));
            assert!([0, size].contains(&std::mem::replace(&mut sizes[class], size)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Each case reuses what other threads have freed in the cases before.
        #[test]
        fn blocks_are_aligned_zeroed_and_apart(wishes in prop::collection::vec((1..10_000_000_usize, 0..22, 0..8), 1..120)) {
            let allocate = |(index, &(size, smaller, align)): (usize, &(usize, i32, i32))| {
                let layout = Layout::from_size_align((size >> smaller).max(1), 1 << align).unwrap();
                let block = unsafe { std::slice::from_raw_parts_mut(Heap.alloc_zeroed(layout), layout.size()) };
                assert!(block.as_ptr().addr().is_multiple_of(layout.align()) && *block == vec![0; block.len()]);
                block.fill(index as u8 + 1);
                (block, layout)
            };
            let blocks: Vec<_> = wishes.par_iter().enumerate().map(allocate).collect();
            blocks.into_par_iter().enumerate().rev().for_each(|(index, (block, layout))| {
                assert!(*block == vec![index as u8 + 1; layout.size()]);
                unsafe { Heap.dealloc(block.as_mut_ptr(), layout) };
            });
        }
    }
}
