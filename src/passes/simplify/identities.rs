//! A node that gives back its input is dropped.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops::{self, Pad, Pool, Resize, Slice};
use crate::rewrite::{Builder, Context, Patch};

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let is_only_result = node.present_outputs().skip(1).all(|output| !node.model()[output].is_used());
    match passed_through(node).filter(|_| is_only_result) {
        Some(input) => Some(Patch::bypass(node.output(0)?, input)),
        None => without_empty_parts(node),
    }
}

fn passed_through(node: NodeView) -> Option<ValueId> {
    let keeps_shape = |index| node.shape(index).is_some() && node.shape(index) == node.result_shape();
    let is_all = |index, number| {
        node.facts(index)
            .is_some_and(|facts| facts.range.is_some_and(|range| (range.low, range.high) == (number, number)))
    };
    let neutral = |data, other, number| node.input(data).filter(|_| keeps_shape(data) && is_all(other, number));
    let is_identity = match node.op {
        Op::Identity => true,
        Op::Dropout => node.input(2).is_none() || node.scalar(2) == Some(0.0),
        Op::Cast => node.dtype(0).is_some() && node.dtype(0) == node.result()?.facts.dtype,
        Op::Concat | Op::Sum | Op::Max | Op::Min | Op::Mean => node.inputs.len() == 1,
        Op::Transpose => ops::is_identity(&ops::permutation(node)?),
        Op::Slice => keeps_shape(0) && Slice::parse(node)?.iter().all(|slice| slice.step > 0),
        Op::Pad => Pad::parse(node)?.pads.iter().all(|&pad| pad == (0, 0)),
        Op::Resize | Op::Upsample => keeps_shape(0) && Resize::parse(node).is_some(),
        Op::AveragePool => Pool::parse(node)?.window.is_point(),
        Op::Split | Op::Expand | Op::Tile => keeps_shape(0),
        Op::Add => return node.either_order(|data, other| neutral(data, other, 0.0)),
        Op::Mul => return node.either_order(|data, other| neutral(data, other, 1.0)),
        Op::Sub => return neutral(0, 1, 0.0),
        Op::Div | Op::Pow => return neutral(0, 1, 1.0),
        _ => ops::is_reshape(&node.op) && keeps_shape(0),
    };
    node.input(0).filter(|_| is_identity)
}

/// A Concat without the inputs that add nothing along its axis.
fn without_empty_parts(node: NodeView) -> Option<Patch> {
    let axis = ops::concat_axis(node).filter(|_| node.result_shape().is_some())?;
    let kept: Vec<ValueId> = node
        .present_inputs()
        .filter(|&input| node.model()[input].shape().and_then(|shape| shape.get(axis)) != Some(&Dim::Known(0)))
        .collect();
    if kept.is_empty() || kept.len() == node.inputs.len() {
        return None;
    }
    let mut builder = Builder::at(node);
    let joined = builder.concat(&kept, axis);
    builder.replacing(node, joined)
}
