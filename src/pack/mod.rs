//! Packed layouts for other kernels, such as GPU shaders and oneDNN.
//!
//! A [`Layout`] packs and unpacks an [`Array`], and [`Filters`] packs every convolution of a model.
//!
//! ```
//! use nchwc_opt::pack::{Array, Layout, Precision};
//!
//! // Two pixels of five channels become two planes of four channels, the second padded with zeros.
//! let pixels = Array::new(&[1, 2, 5], &[1., 2., 3., 4., 5., 6., 7., 8., 9., 10.])?;
//! let layout: Layout = "phwc4".parse()?;
//! let packed = layout.pack(&pixels, Some("hwc"), Precision::F16)?;
//! assert_eq!(packed.shape(), [1, 2, 1, 2, 4]);
//! assert_eq!(packed.to_f32(), [1., 2., 3., 4., 6., 7., 8., 9., 5., 0., 0., 0., 10., 0., 0., 0.]);
//!
//! let unpacked = layout.unpack(&packed, &[1, 2, 5], Some("hwc"))?;
//! assert_eq!(unpacked.to_f32(), pixels.to_f32());
//! # anyhow::Ok(())
//! ```

mod array;
mod filters;
mod fit;
mod layout;
pub(crate) mod npy;
mod tag;

pub use array::{Array, Precision};
pub use filters::{Filters, Skipped};
pub use layout::Layout;
#[cfg(feature = "cli")]
pub(crate) use npy::MAGIC as NPY_MAGIC;
