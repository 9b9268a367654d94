//! The runtime's Softmax swaps its axis with the last, and then works row by row. That is slow for short rows, and for
//! a swap past another axis.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops::{self, Conv, Reduce};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::DType;

/// Rows longer than this are fast as they are.
const LONGEST_ROW: i64 = 32;
/// With fewer elements after the axis, the steps' own overhead wins.
const SHORTEST_RUN: i64 = 256;

/// On smaller tensors two Reshapes cost more than they save.
const SMALLEST: f64 = 512.0;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    spelled_out(context, node).or_else(|| beside_one_axis(context, node))
}

/// With the later axes viewed as one, the swap has a vector kernel.
fn beside_one_axis(context: &Context, node: NodeView) -> Option<Patch> {
    let (axis, shape) = (ops::softmax_axis(node)?, node.shape(0)?);
    let (leading, later) = shape.split_at(axis + 1);
    let pays = node.facts(0)?.guessed_len() >= SMALLEST
        && context.machine.transposes_quickly(Dim::product(&shape[axis..]).guess());
    let is_fixed = later.iter().all(|size| size.size().is_some_and(|size| size > 0));
    (later.len() > 1 && is_fixed && (pays || !context.options.cost_model)).then_some(())?;
    let mut builder = Builder::at(node);
    let flat = builder.reshape(node.input(0)?, &[leading, &[Dim::product(later)]].concat(), &[])?;
    let shares = builder.copy_with(&[flat], node.attributes_with("axis", axis))[0];
    let result = builder.reshape(shares, shape, &[])?;
    builder.replacing(node, result)
}

/// As `exp(x - max) / sum`, every step runs along the long axes after a short one.
fn spelled_out(context: &Context, node: NodeView) -> Option<Patch> {
    let axis = ops::softmax_axis(node.of(Op::Softmax)?).filter(|_| node.dtype(0) == Some(DType::F32))?;
    let is_slow = |shape: &[Dim], axis: usize| {
        let is_long =
            Dim::product(&shape[axis + 1..]).guess() >= if context.options.cost_model { SHORTEST_RUN } else { 2 };
        is_long && shape[axis].known().is_some_and(|len| (1..=LONGEST_ROW).contains(&len))
    };
    // A Transpose can wait until afterwards, if it brings the axis to the end or from where a MatMul could sum it.
    let transposed = node.private_source(0).and_then(|source| Some((source, ops::permutation(source)?)));
    let (input, axis, perm) =
        match transposed.filter(|(source, perm)| source.shape(0).is_some_and(|shape| is_slow(shape, perm[axis]))) {
            Some((source, perm)) if !is_slow(node.shape(0)?, axis) || perm[axis] + 2 == perm.len() => {
                (source.input(0)?, perm[axis], perm)
            }
            _ => (node.input(0).filter(|_| node.shape(0).is_some_and(|shape| is_slow(shape, axis)))?, axis, Vec::new()),
        };
    node.value(0).filter(|input| input.is_finite())?;

    let mut builder = Builder::at(node);
    let along = Reduce { axes: vec![axis], keeps_dims: true };
    let largest = builder.reduce(Op::ReduceMax, input, &along);
    let shifted = builder.op(Op::Sub, &[input, largest]);
    let powers = builder.op(Op::Exp, &[shifted]);
    builder.assume_range(powers, node.result()?.facts.range);
    if let Some((reader, result)) = expectation(&mut builder, node, powers, axis, &perm) {
        return builder.replacing(reader, result);
    }
    let total = builder.reduce(Op::ReduceSum, powers, &along);
    let shares = builder.op(Op::Div, &[powers, total]);
    builder.assume_range(shares, node.result()?.facts.range);
    let result = builder.transpose(shares, &perm);
    builder.replacing(node, result)
}

/// Where a Conv only weighs the shares into one value, as in YOLO's box head, this gives that Conv and its result. Both
/// sums are MatMuls of the `powers`, and the Div has one element for each row.
fn expectation<'m>(
    builder: &mut Builder,
    softmax: NodeView<'m>,
    powers: ValueId,
    axis: usize,
    perm: &[usize],
) -> Option<(NodeView<'m>, ValueId)> {
    let reader = softmax.sole_reader().filter(|&reader| reader.op == Op::Conv && !is_quantized(reader))?;
    let (conv, weight, bias) = Conv::with_constants(reader)?;
    let is_weighted_sum =
        conv.outputs == 1 && conv.window.is_point() && bias == [0.0] && ops::softmax_axis(softmax)? == 1;
    // In release 1.29 and earlier, MatMul cannot broadcast to an empty batch.
    let shape = builder.shape(powers)?;
    let is_batched =
        axis + 2 == shape.len() && shape[..axis].iter().all(|size| size.size().is_some_and(|size| size > 0));
    (is_weighted_sum && is_batched).then_some(())?;
    let weights = builder.constant("weight", weight.reshaped(vec![1, conv.inputs]));
    let ones = builder.floats("ones", vec![1, conv.inputs], vec![1.0; conv.inputs]);
    let sums = [weights, ones].map(|row| builder.op(Op::MatMul, &[row, powers]));
    let mean = builder.op(Op::Div, &sums);
    builder.assume_range(mean, reader.result()?.facts.range);
    Some((reader, builder.transpose(mean, perm)))
}
