//! The tensors that callers hand in and get back.

use anyhow::{Result, ensure};

use crate::tensor::{Blocking, DType, Tensor};

/// The element type of packed data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Precision {
    /// Float32
    #[default]
    F32,
    /// Float16, rounded to nearest even
    F16,
}

impl Precision {
    pub(super) fn convert(self, tensor: Tensor) -> Tensor {
        match (tensor.dtype(), self) {
            (DType::F32, Self::F16) => tensor.narrowed(),
            (DType::F16, Self::F32) => tensor.widened(),
            _ => tensor,
        }
    }
}

/// A float32 or float16 tensor with at least one element. Clones share the data.
///
/// The result of packing or unpacking is computed when it is read or saved, in parallel.
#[derive(Clone, Debug)]
pub struct Array {
    /// It has the array's shape, whichever order its elements are in.
    pub(super) stored: Tensor,
    pub(super) is_column_major: bool,
}

impl Array {
    /// Copies `values`, which are in row-major order.
    pub fn new(shape: &[usize], values: &[f32]) -> Result<Self> {
        let (needed, given) = (element_count(shape)?, values.len());
        ensure!(needed == given, "the shape {shape:?} has {needed} elements, but there are {given} values");
        Ok(Self::of(Tensor::from_f32(shape.to_vec(), values)))
    }

    pub(super) fn of(stored: Tensor) -> Self {
        Self { stored, is_column_major: false }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.stored.dims()
    }

    /// The type of the elements.
    pub fn precision(&self) -> Precision {
        if self.stored.dtype() == DType::F16 { Precision::F16 } else { Precision::F32 }
    }

    /// The elements in row-major order, as float32.
    pub fn to_f32(&self) -> Vec<f32> {
        let bytes = Precision::F32.convert(self.row_major()).bytes();
        bytes.as_chunks().0.iter().map(|&item| f32::from_le_bytes(item)).collect()
    }

    /// The elements in row-major order, little-endian at the array's precision, as a kernel's buffer holds them.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.row_major().bytes().into()
    }

    /// Where each index along each axis leads in `stored`.
    pub(super) fn offsets(&self) -> Vec<Vec<isize>> {
        let mut storage = Blocking::row_major(self.shape().len());
        if self.is_column_major {
            storage.order.reverse();
        }
        storage.offsets(self.shape())
    }

    pub(super) fn row_major(&self) -> Tensor {
        if self.is_column_major { self.stored.moved(self.offsets()) } else { self.stored.clone() }
    }
}

/// The elements in `shape`, which must be at least one, and few enough to be padded without overflow.
pub(super) fn element_count(shape: &[usize]) -> Result<usize> {
    let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    ensure!(count > 0, "the shape {shape:?} has no elements");
    ensure!((count as u64) < 1 << 40, "the shape {shape:?} is too large");
    Ok(count)
}
