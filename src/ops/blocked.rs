//! The reorders between plain and blocked layout.

use super::permute;
use crate::ir::{Dim, NodeView, Op};

pub(super) fn reorder_shape(node: NodeView) -> Option<Vec<Dim>> {
    let input = node.shape(0).filter(|shape| shape.len() == 4)?;
    let is_last = node.flag("channels_last");
    if node.op == Op::ReorderInput {
        let mut shape = if is_last { permute(input, &[0, 3, 1, 2]) } else { input.to_vec() };
        let padded = node.model().block.map(|block| &shape[1].div_ceil(block as i64) * block as i64);
        shape[1] = padded.unwrap_or_else(|| shape[1].similar());
        return Some(shape);
    }
    let mut shape = input.to_vec();
    shape[1] = Dim::Known(node.int("channels")?);
    Some(if is_last { permute(&shape, &[0, 2, 3, 1]) } else { shape })
}
