//! Large weights are almost always finite. So they pass for that, and are checked when a core has time to spare.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use rayon::prelude::*;

use super::{DType, SMALL, Tensor, interval};

/// The bytes of one step, which takes a few microseconds.
const STEP: usize = 64 << 10;

impl Tensor {
    /// Whether this is a large tensor, which now passes for finite and needs a [`FiniteCheck`].
    pub fn presume_finite(&self) -> bool {
        let is_large = self.dtype.is_float() && self.len() > SMALL;
        self.data.is_presumed_finite.store(is_large, Relaxed);
        is_large
    }

    pub fn stop_presuming(&self) {
        self.data.is_presumed_finite.store(false, Relaxed);
    }
}

/// Looks for NaN and infinity, in steps that any thread may take.
#[derive(Default)]
pub struct FiniteCheck {
    pieces: Vec<(DType, Bytes)>,
    next: AtomicUsize,
    has_failed: AtomicBool,
}

impl FiniteCheck {
    pub fn new(tensors: Vec<Tensor>) -> Self {
        let pieces = tensors.into_iter().flat_map(|tensor| {
            let bytes = tensor.bytes();
            (0..bytes.len()).step_by(STEP).map(move |at| (tensor.dtype, bytes.slice(at..bytes.len().min(at + STEP))))
        });
        Self { pieces: pieces.collect(), ..Self::default() }
    }

    /// `None` if no step is left.
    pub fn step(&self) -> Option<()> {
        let (dtype, bytes) = self.pieces.get(self.next.fetch_add(1, Relaxed))?;
        self.has_failed.fetch_or(!interval::all_finite(*dtype, bytes), Relaxed);
        Some(())
    }

    /// Takes the remaining steps on all cores. No other thread may still be taking one.
    pub fn passes(&self) -> bool {
        (self.next.load(Relaxed)..self.pieces.len()).into_par_iter().for_each(|_| _ = self.step());
        !self.has_failed.load(Relaxed)
    }
}
