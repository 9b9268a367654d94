//! Buffers that each thread reuses. Fresh memory costs a page fault for every page.

use std::cell::RefCell;

/// The bytes in a cache line.
pub const LINE: usize = 64;
/// Enough for most pieces, so that a buffer is seldom outgrown.
pub const MOST_PIECES: usize = 160 << 10;
/// Larger buffers are given back to the system.
const LARGEST_KEPT: usize = 8 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `len` bytes of unspecified content, aligned to a cache line.
pub fn with<T>(len: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    if buffer.len() < len + LINE {
        buffer = vec![0; (len + LINE).max(MOST_PIECES)];
    }
    let start = buffer.as_ptr().addr().wrapping_neg() % LINE;
    let result = work(&mut buffer[start..][..len]);
    if len <= LARGEST_KEPT {
        SPARE.with_borrow_mut(|spare| spare.push(buffer));
    }
    result
}
