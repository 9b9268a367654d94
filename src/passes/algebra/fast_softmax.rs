//! The runtime's Softmax transposes its axis to the end and then works row by row, which is slow for short rows.
//! Spelled out as `exp(x - max) / sum`, every step runs along the long axes after it.

use crate::ir::{Dim, NodeView, Op};
use crate::ops::{self, Reduce};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// Rows longer than this are fast as they are.
const LONGEST_ROW: i64 = 32;
/// With fewer elements after the axis, the steps' own overhead wins.
const SHORTEST_RUN: i64 = 256;
const SHORTEST_RUN_IF_SWAPPED: i64 = 32;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let axis = ops::softmax_axis(node.of(Op::Softmax)?).filter(|_| node.dtype(0) == Some(DType::F32))?;
    let is_slow = |shape: &[Dim], axis: usize| {
        let run = Dim::product(&shape[axis + 1..]).guess();
        let is_long = run >= if context.options.cost_model { SHORTEST_RUN } else { 2 };
        // A swap with the last axis that passes another moves one float at a time.
        let swaps_slowly = axis + 2 < shape.len() && run >= SHORTEST_RUN_IF_SWAPPED;
        shape[axis].known().is_some_and(|len| len > 0 && (swaps_slowly || (is_long && len <= LONGEST_ROW)))
    };
    // A Transpose that only brings the axis to the end can wait until afterwards.
    let transposed = node.private_source(0).and_then(|source| Some((source, ops::permutation(source)?)));
    let (input, axis, perm) =
        match transposed.filter(|(source, perm)| source.shape(0).is_some_and(|shape| is_slow(shape, perm[axis]))) {
            Some((source, perm)) if !is_slow(node.shape(0)?, axis) => (source.input(0)?, perm[axis], perm),
            _ => (node.input(0).filter(|_| node.shape(0).is_some_and(|shape| is_slow(shape, axis)))?, axis, Vec::new()),
        };
    node.value(0).filter(|input| input.is_finite())?;

    let mut builder = Builder::at(node);
    let along = Reduce { axes: vec![axis], keeps_dims: true };
    let largest = builder.reduce(Op::ReduceMax, input, &along);
    let shifted = builder.op(Op::Sub, &[input, largest]);
    let powers = builder.op(Op::Exp, &[shifted]);
    builder.assume_range(powers, node.result()?.facts.range);
    let total = builder.reduce(Op::ReduceSum, powers, &along);
    let shares = builder.op(Op::Div, &[powers, total]);
    builder.assume_range(shares, node.result()?.facts.range);
    let result = builder.transpose(shares, &perm);
    builder.replacing(node, result)
}
