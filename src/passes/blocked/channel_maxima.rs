//! The runtime finds the largest of a map's channels one float at a time. The blocked pool can do that on the plain map,
//! with channels for rows and neighbouring pixels for lanes.

use crate::ir::{NodeView, Op};
use crate::ops::{Extent, Reduce, Window};
use crate::rewrite::{Builder, Context, Patch};

/// On a smaller map the two Reshapes cost more than is saved.
const SMALLEST: f64 = 8192.0;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let map = node.of(Op::ReduceMax)?.source(0)?.of(Op::ReorderOutput)?.result().filter(|map| map.is_finite())?;
    let pays = map.facts.guessed_len() >= SMALLEST || !context.options.cost_model;
    let [batch, channels, height, width] = map.shape().filter(|_| pays)? else { return None };
    let rows = channels.size().filter(|_| Reduce::parse(node).is_some_and(|reduce| reduce.axes == [1]))?;

    let mut builder = Builder::at(node);
    let lanes = builder.block();
    let pixels = (height * width).size().filter(|&pixels| pixels > 0 && rows > 0 && pixels % lanes == 0)?;
    let view = [batch.clone(), lanes.into(), rows.into(), (pixels / lanes).into()];
    let view = builder.reshape(node.input(0)?, &view, &[])?;
    let window = Window::new([Extent { kernel: rows, ..Extent::POINT }, Extent::POINT]);
    let largest = builder.op_with(Op::BlockedMaxPool, &[view], window.attributes_with_kernel());
    let result = builder.reshape(largest, node.result_shape()?, &[])?;
    builder.replacing(node, result)
}
