//! Reshapes get constant targets, and neighbouring ones merge. A Transpose that moves no data is a Reshape.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops;
use crate::rewrite::{Builder, Context, Patch, constant_target};

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    if !ops::is_reshape(&node.op) {
        return None;
    }
    let merged = node
        .source(0)
        .filter(|source| ops::is_reshape(&source.op))
        .and_then(|source| reshaping(node, source.input(0)?));
    merged.or_else(|| with_constant_target(node))
}

/// `node` as a Reshape of `input` with a constant target.
fn reshaping(node: NodeView, input: ValueId) -> Option<Patch> {
    let target = constant_target(&node.model()[node.graph], node.model()[input].shape()?, node.result_shape()?)?;
    let mut builder = Builder::at(node);
    let reshaped = builder.reshape_by(input, &target);
    builder.replacing(node, reshaped)
}

/// A computed size that is the input's own can be written as 0, and then the arithmetic behind it is dead.
fn with_constant_target(node: NodeView) -> Option<Patch> {
    let computed = node.of(Op::Reshape).filter(|_| node.constant(1).is_none() && !node.flag("allowzero"))?;
    let entry = |(axis, size): (usize, &Option<Dim>)| {
        size.as_ref()?.known().or((node.shape(0)?.get(axis) == size.as_ref()).then_some(0))
    };
    let Some(target) = computed.facts(1)?.contents.as_ref()?.iter().enumerate().map(entry).collect::<Option<Vec<_>>>()
    else {
        return reshaping(node, node.input(0)?);
    };
    let mut builder = Builder::at(node);
    let target = builder.ints(&target);
    let reshaped = builder.copy(&[node.input(0)?, target]);
    builder.replacing(node, reshaped)
}

/// A Concat copies runs of each input in turn, so it needs no view where the inputs' own last axes make such runs.
pub fn after_concat(_: &Context, node: NodeView) -> Option<Patch> {
    let axis = ops::concat_axis(node.of(Op::Concat).filter(|_| node.inputs.len() > 1)?)?;
    let view = |index: usize| node.private_source(index).filter(|source| ops::is_reshape(&source.op));
    let views: Vec<NodeView> = (0..node.inputs.len()).map(view).collect::<Option<_>>()?;
    let (shape, viewed) = (views[0].shape(0)?, node.shape(0)?);
    views.iter().all(|view| view.shape(0) == Some(shape) && view.result_shape() == Some(viewed)).then_some(())?;
    let run = Dim::product(&viewed[axis..]);
    let axis = (0..shape.len()).find(|&axis| Dim::product(&shape[axis..]) == run)?;

    let mut builder = Builder::at(node);
    let inputs: Vec<ValueId> = views.iter().map(|view| view.input(0)).collect::<Option<_>>()?;
    let joined = builder.concat(&inputs, axis);
    let target = constant_target(builder.graph(), &builder.shape(joined)?, node.result_shape()?)?;
    let result = builder.reshape_by(joined, &target);
    builder.replacing(node, result)
}

/// Whether transposing `shape` by `perm` keeps its axes longer than 1 in order.
pub fn moves_no_data(shape: &[Dim], perm: &[usize]) -> bool {
    perm.iter().filter(|&&axis| !shape[axis].is_one()).is_sorted()
}

pub fn from_transpose(_: &Context, node: NodeView) -> Option<Patch> {
    ops::permutation(node).filter(|perm| node.shape(0).is_some_and(|shape| moves_no_data(shape, perm)))?;
    reshaping(node, node.input(0)?)
}
