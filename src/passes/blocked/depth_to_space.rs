//! The runtime's DepthToSpace moves one float at a time. Two Transposes that each move a single axis have vector
//! kernels, and are three times as fast together.

use crate::ir::{Dim, NodeView, Op};
use crate::ops::BlockMove;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// On smaller tensors the extra nodes cost more than they save.
const SMALLEST: f64 = 16_384.0;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let BlockMove { size, phases_inner } = BlockMove::parse(node.of(Op::DepthToSpace)?)?;
    let (input, result) = (node.input(0)?, node.result_shape()?);
    let is_large = node.facts(0)?.guessed_len() >= SMALLEST || !context.options.cost_model;
    let ([batch, _, height, width], channels) = (node.shape(0)?, result[1].size()?) else { return None };
    (is_large && channels > 0 && node.dtype(0) == Some(DType::F32)).then_some(())?;
    let (outer, inner) = if phases_inner { (channels, 1) } else { (1, channels) };
    let (size, rows) = (Dim::from(size), height * inner as i64);

    let mut builder = Builder::at(node);
    let split = [batch.clone(), outer.into(), size.clone(), size.clone(), rows.clone(), width.clone()];
    let split = builder.reshape(input, &split, &[])?;
    let columns = builder.transpose(split, &[0, 1, 2, 4, 5, 3]);
    // Without a view between them, the runtime would merge the two into one slow Transpose.
    let wide = [batch.clone(), outer.into(), size, rows, result[3].clone()];
    let wide = builder.reshape(columns, &wide, &[input])?;
    let rows = builder.transpose(wide, &[0, 1, 3, 2, 4]);
    let moved = builder.reshape(rows, result, &[input])?;
    builder.replacing(node, moved)
}
