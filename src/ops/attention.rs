//! Attention.

use crate::ir::{Dim, NodeView};
use crate::tensor::DType;

const MASK: usize = 3;

/// Of its first output.
pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let ((_, leading), value) = (node.shape(0)?.split_last()?, node.shape(2)?.last()?);
    // With three axes, the last holds all heads.
    let last = match leading.len() {
        2 => (value * node.int("q_num_heads")?)
            .div_exact(&Dim::Known(node.int("kv_num_heads").filter(|&heads| heads > 0)?))?,
        _ => value.clone(),
    };
    Some([leading, &[last]].concat())
}

/// Whether every query sees some key. The softmax of one that sees none may be NaN.
pub(super) fn hides_no_row(node: NodeView) -> bool {
    let is_open =
        node.dtype(MASK) != Some(DType::BOOL) || node.constant(MASK).is_some_and(|mask| !mask.bytes().contains(&0));
    let has_window =
        ["left_window_size", "right_window_size"].iter().any(|name| node.int(name).is_some_and(|size| size >= 0));
    is_open && !has_window && node.inputs.len() <= MASK + 1
}
