//! What operators mean: typed views of their attributes, and their rules for shapes, ranges and evaluation.
//!
//! A view's `parse` applies defaults and opset differences, and gives `None` for a node that is malformed or whose
//! parameters are not constant. Such a node passes through, with outputs of unknown shape.

mod activation;
mod affine;
mod attention;
mod axes;
mod blocked;
mod contents;
mod conv;
mod einsum;
mod elementwise;
mod evaluate;
mod guesses;
mod infer;
mod matmul;
mod movement;
mod norm;
mod pool;
mod range;
mod recurrent;
mod reduce;
mod reshape;
mod resize;
mod window;

pub use activation::Activation;
pub use affine::Affine;
pub use axes::{axis, inverse, is_identity, permute};
pub use conv::{Conv, follows_conv};
pub use elementwise::{broadcast, is_elementwise, is_unary, operand_count};
pub use evaluate::evaluate;
pub use infer::{infer, infer_model, learn, merge, refresh};
pub use matmul::Gemm;
pub use movement::{BlockMove, Pad, Slice, concat_axis, gather_axis, permutation, split};
pub use norm::Norm;
pub use pool::{Pool, misjudged_pool};
pub use reduce::{Reduce, softmax_axis};
pub use reshape::{is_reshape, shape_axes, squeezed_axes};
pub use resize::{Bilinear, Resize};
pub use window::{Extent, MOST_MIXED_TAPS, Padding, Window};

/// Wider maps are left alone, as many rewrites make a table with an entry for every channel.
pub const MOST_CHANNELS: usize = 1 << 16;

/// The operator sets whose meaning this module knows.
pub const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;
