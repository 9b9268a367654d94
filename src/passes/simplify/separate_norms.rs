//! The runtime fuses an Add and a LayerNormalization of fixed sizes. In its newer releases the fused kernel takes eight
//! times as long as the two apart. It does not fuse a Sum.

use super::kept_outputs::as_sum;
use crate::ir::{NodeView, Op};
use crate::rewrite::{Context, Patch};
use crate::target::NORMALIZES_FASTER_APART;
use crate::tensor::DType;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    node.of(Op::Add).filter(|_| context.machine.runtime >= NORMALIZES_FASTER_APART && node.opset() >= 17)?;
    node.sole_reader()?.of(Op::LayerNormalization)?;
    let [_, sizes @ ..] = node.result_shape().filter(|shape| shape.len() == 3)? else { return None };
    let is_whole = |index| node.shape(index).is_some_and(|shape| shape.ends_with(sizes));
    let is_fixed = sizes.iter().all(|size| size.known().is_some());
    (is_fixed && is_whole(0) && is_whole(1) && node.dtype(0) == Some(DType::F32)).then_some(())?;
    as_sum(node)
}
