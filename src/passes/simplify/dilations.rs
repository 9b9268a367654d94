//! TensorFlow spells a dilated convolution as a plain one over the phases of its input, which it moves to the batch
//! with SpaceToDepth and back with DepthToSpace, on tensors whose batch and channels are swapped.

use crate::ir::{NodeView, Op};
use crate::ops::{self, BlockMove, Conv, Extent};
use crate::rewrite::{Builder, Context, Patch};

const SWAP: [usize; 4] = [1, 0, 2, 3];

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let back = BlockMove::parse(node.of(Op::DepthToSpace)?)?;
    let conv_node = behind_swap(node)?.of(Op::Conv)?;
    let to_batch = behind_swap(conv_node)?.of(Op::SpaceToDepth)?;
    BlockMove::parse(to_batch).filter(|forth| forth.size == back.size && forth.phases_inner == back.phases_inner)?;
    let mut conv = Conv::parse(conv_node).filter(|conv| conv.window.is_explicit() && !conv.window.is_strided())?;
    for extent in &mut conv.window.extents {
        let Extent { dilation, before, after, .. } = *extent;
        *extent =
            Extent { dilation: dilation * back.size, before: before * back.size, after: after * back.size, ..*extent };
    }
    let mut builder = Builder::at(conv_node);
    conv.input = builder.transpose(to_batch.input(0)?, &SWAP);
    let dilated = builder.conv(&conv);
    let swapped = builder.transpose(dilated, &SWAP);
    builder.replacing(node, swapped)
}

fn behind_swap(node: NodeView) -> Option<NodeView> {
    node.private_source(0)
        .filter(|&source| ops::permutation(source).is_some_and(|perm| perm == SWAP))?
        .private_source(0)
}
