//! Buffers that each thread reuses. Fresh memory costs a page fault for every page.

use std::cell::RefCell;

/// Larger buffers are given back to the system.
const LARGEST_KEPT: usize = 8 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `len` bytes of unspecified content, aligned for every element type.
pub fn with<T>(len: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut words = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    words.resize(words.len().max(len.div_ceil(8)), 0);
    let result = work(&mut bytemuck::cast_slice_mut(&mut words)[..len]);
    if len <= LARGEST_KEPT {
        SPARE.with_borrow_mut(|spare| spare.push(words));
    }
    result
}
