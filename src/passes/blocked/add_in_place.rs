//! The runtime's Add works on narrow vectors and writes a third tensor. A depthwise convolution with weights of one
//! adds into its Sum in place, on whole blocks, and applies a Relu at no cost.

use crate::ir::{NodeView, Op};
use crate::ops::{Activation, Conv, Extent, MOST_CHANNELS};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// Below this many floats, or pixels in a row, the convolution's own overhead wins.
const SMALLEST: f64 = 16_384.0;
const SHORTEST_ROW: i64 = 14;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let node = node.of(Op::Add).filter(|_| node.shape(0) == node.shape(1) && node.dtype(0) == Some(DType::F32))?;
    (!is_in_gelu(node)).then_some(())?;
    let mut builder = Builder::at(node);
    let (input, sum) = node.either_order(|kept, overwritten| {
        node.private_source(overwritten).and(node.input(kept).zip(node.input(overwritten)))
    })?;
    let (_, channels, _, width) = builder.blocked_shape(input)?;
    let pays = node.facts(0)?.guessed_len() >= SMALLEST && width.guess() >= SHORTEST_ROW || !context.options.cost_model;
    // Every lane gets the same weight, so the layout does not matter. But a plain region has fusions of its own.
    let is_blocked = (0..2).any(|index| follows_blocked(node.source(index), 4));
    (pays && is_blocked && (1..=MOST_CHANNELS).contains(&channels) && channels.is_multiple_of(builder.block()))
        .then_some(())?;
    let relu = node.sole_reader().and_then(|reader| reader.of(Op::Relu));
    let ones = builder.stencil(input, [Extent::POINT; 2], &[1.0])?;
    let result = builder.conv(&Conv { sum: Some(sum), activation: relu.map(|_| Activation::Relu), ..ones });
    builder.replacing(relu.unwrap_or(node), result)
}

/// The runtime fuses the Gelu that has `Tanh(k * (x + ..))`, if it finds the Add there.
fn is_in_gelu(add: NodeView) -> bool {
    add.sole_reader().and_then(|scale| scale.of(Op::Mul)?.sole_reader()?.of(Op::Tanh)).is_some()
}

fn follows_blocked(node: Option<NodeView>, steps: usize) -> bool {
    node.is_some_and(|node| {
        node.op.is_blocked()
            || (steps > 0 && node.op != Op::ReorderOutput && follows_blocked(node.source(0), steps - 1))
    })
}
