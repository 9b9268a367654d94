//! A MatMul over the channels of a channels-last map is a pointwise convolution. Where its result goes back to channels
//! first, as in ConvNeXt, it becomes one: that takes in the bias and the residual, and waits less for its weights.

use crate::ir::{NodeView, Op};
use crate::ops;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// How many operators may lie between the MatMul and the Transpose after it.
const FARTHEST: usize = 32;

const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let [depth, columns] = weight_dims(node)?;
    let fills_blocks = context.machine.block.is_some_and(|block| depth % block == 0 && columns % block == 0);
    (fills_blocks
        && node.result()?.is_finite()
        && ops::follows_conv(node, &node.shape(0)?[1..3])
        && leads_to_channels_first(node, FARTHEST))
    .then_some(())?;
    let mut builder = Builder::at(node);
    let input = builder.transpose(node.input(0)?, &TO_CHANNELS_FIRST);
    let weight = builder.constant("weight", node.constant(1)?.transposed(&[1, 0]).reshaped(vec![columns, depth, 1, 1]));
    let conv = builder.node(Op::Conv, &[Some(input), Some(weight)], Vec::new(), 1, true)[0];
    let result = builder.transpose(conv, &ops::inverse(&TO_CHANNELS_FIRST));
    builder.replacing(node, result)
}

/// The size of the constant matrix by which `node` multiplies each pixel of a map.
fn weight_dims(node: NodeView) -> Option<[usize; 2]> {
    let weight = node.of(Op::MatMul)?.constant(1).filter(|weight| weight.dtype() == DType::F32 && weight.len() > 0)?;
    let dims: [usize; 2] = weight.dims().try_into().ok()?;
    matches!(node.shape(0)?, [_, _, _, depth] if depth.size() == Some(dims[0])).then_some(dims)
}

fn leads_to_channels_first(node: NodeView, steps: usize) -> bool {
    let reader =
        node.result().and_then(|result| result.readers().take(4).last()).map(|reader| node.model().view(reader));
    reader.is_some_and(|reader| match ops::permutation(reader) {
        Some(perm) => perm == TO_CHANNELS_FIRST,
        None => {
            (ops::is_elementwise(&reader.op) || weight_dims(reader).is_some())
                && steps > 0
                && leads_to_channels_first(reader, steps - 1)
        }
    })
}
