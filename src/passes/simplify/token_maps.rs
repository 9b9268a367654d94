//! Vision transformers pass between a map `[N, C, H, W]` and its tokens `[N, H*W, C]` by a Reshape and a Transpose of
//! three axes. The other way round, the Transpose is one to or from channels last, which a reorder does for free.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops;
use crate::rewrite::{Builder, Context, Patch};

const SWAP: [usize; 3] = [0, 2, 1];
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
/// How many element-wise operators may lie between the map and its convolution.
const FARTHEST: usize = 4;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    to_map(node).or_else(|| to_tokens(node))
}

fn to_map(node: NodeView) -> Option<Patch> {
    let swap = node.of(Op::Reshape)?.private_source(0).filter(|&source| is_swap(source))?;
    let feeds_conv = node.result()?.readers().take(8).any(|reader| node.model()[reader].op == Op::Conv);
    (feeds_conv && node.result_shape()?.len() == 4).then_some(())?;
    let mut builder = Builder::at(node);
    let pixels = reshape_turned(&mut builder, swap.input(0)?, &TO_CHANNELS_LAST)?;
    let map = builder.transpose(pixels, &ops::inverse(&TO_CHANNELS_LAST));
    builder.replacing(node, map)
}

fn to_tokens(node: NodeView) -> Option<Patch> {
    let reshape = is_swap(node).then(|| node.private_source(0))??.of(Op::Reshape)?;
    // The runtime fuses a swap of the last two axes into a MatMul.
    let is_fused = node.sole_reader().is_some_and(|reader| reader.op == Op::MatMul);
    (!is_fused && reshape.rank(0)? == 4 && follows_conv(reshape, FARTHEST)).then_some(())?;
    let mut builder = Builder::at(node);
    let pixels = builder.transpose(reshape.input(0)?, &TO_CHANNELS_LAST);
    builder.move_to(reshape);
    let tokens = reshape_turned(&mut builder, pixels, &SWAP)?;
    builder.replacing(node, tokens)
}

fn is_swap(node: NodeView) -> bool {
    ops::permutation(node).is_some_and(|perm| perm == SWAP)
}

fn follows_conv(node: NodeView, steps: usize) -> bool {
    let passes = |source: NodeView| ops::is_elementwise(&source.op) || source.op == Op::BatchNormalization;
    node.source(0)
        .is_some_and(|source| source.op == Op::Conv || (steps > 0 && passes(source) && follows_conv(source, steps - 1)))
}

/// The builder's Reshape on `input`, with its target in the order `perm`. It must keep the batch and the channels.
fn reshape_turned(builder: &mut Builder, input: ValueId, perm: &[usize]) -> Option<ValueId> {
    let reshape = builder.anchor();
    let (shape, entries) = (reshape.result_shape()?, reshape.facts(1)?.contents.as_ref()?);
    // A zero stands for the input's size on its own axis, so it cannot move.
    let can_move = |entry: &Option<Dim>| entry.as_ref().is_some_and(|entry| *entry != Dim::Known(0));
    (reshape.shape(0)?.get(..2)? == shape.get(..2)? && entries.get(1..)?.iter().all(can_move)).then_some(())?;
    let target = builder.gather(reshape.input(1)?, 0, &perm.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
    let turned = builder.copy(&[input, target]);
    builder.assume_shape(turned, ops::permute(shape, perm));
    Some(turned)
}
