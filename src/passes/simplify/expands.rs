//! Arithmetic broadcasts by itself, so one operand need not be repeated to the shape of the other.

use crate::ir::{NodeView, Op};
use crate::ops::Resize;
use crate::rewrite::{Builder, Context, Patch};

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    matches!(node.op, Op::Add | Op::Sub | Op::Mul | Op::Div).then_some(())?;
    node.either_order(|expanded, whole| {
        let expand = node.private_source(expanded).filter(|&source| repeats(source))?;
        let shape = node.shape(whole).filter(|&shape| Some(shape) == node.result_shape())?;
        let mut sizes =
            expand.shape(0).filter(|small| small.len() <= shape.len())?.iter().rev().zip(shape.iter().rev());
        sizes.all(|(small, size)| small.is_one() || small == size).then_some(())?;
        let mut inputs = [node.input(0)?, node.input(1)?];
        inputs[expanded] = expand.input(0)?;
        let mut builder = Builder::at(node);
        let result = builder.copy(&inputs);
        builder.replacing(node, result)
    })
}

/// Whether `node` repeats its input along every axis of size 1 that it grows.
fn repeats(node: NodeView) -> bool {
    let is_finite = node.value(0).is_some_and(|input| input.is_finite());
    matches!(node.op, Op::Expand | Op::Tile) || (is_finite && Resize::parse(node).is_some())
}
