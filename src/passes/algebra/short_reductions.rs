//! The runtime reduces an axis that is not the last one float at a time. Over a short axis, an element-wise operator
//! on its slices is several times as fast.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops::{Reduce, Slice};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// With more slices, copying them costs what is saved.
const LONGEST_AXIS: usize = 8;
/// With fewer elements after the axis, the slices' own overhead wins.
const SHORTEST_RUN: i64 = 2048;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let op = match node.op {
        Op::ReduceSum => Op::Sum,
        Op::ReduceMax if node.value(0)?.is_finite() => Op::Max,
        _ => return None,
    };
    let (reduce, shape) = (Reduce::parse(node).filter(|_| node.dtype(0) == Some(DType::F32))?, node.shape(0)?);
    let [axis] = reduce.axes[..] else { return None };
    let len = shape[axis].size().filter(|len| (2..=LONGEST_AXIS).contains(len))? as i64;
    (Dim::product(&shape[axis + 1..]).guess() >= if context.options.cost_model { SHORTEST_RUN } else { 256 })
        .then_some(())?;

    let (mut builder, input) = (Builder::at(node), node.input(0)?);
    let slices: Vec<ValueId> =
        (0..len).map(|at| builder.slice(input, &[Slice::new(axis, at, at + 1)])).collect::<Option<_>>()?;
    let reduced = builder.op(op, &slices);
    builder.assume_range(reduced, node.result()?.facts.range);
    let result = if reduce.keeps_dims { reduced } else { builder.squeeze(reduced, &[axis]) };
    builder.replacing(node, result)
}
