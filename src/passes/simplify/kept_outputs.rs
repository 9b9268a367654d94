//! The runtime may fuse an Add of two convolutions into the one that is also a graph output, and lose that output.
//! Folding can leave such an Add where the original had none. It does not fuse a Sum.

use crate::ir::{NodeView, Op, Use};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    node.of(Op::Add)
        .filter(|_| node.dtype(0) == Some(DType::F32) && node.shape(0).is_some() && node.shape(0) == node.shape(1))?;
    let terms = [node.source(0)?.of(Op::Conv)?.result()?, node.source(1)?.of(Op::Conv)?.result()?];
    // Uses by nodes come first.
    terms.iter().find(|term| matches!(term.uses().nth(1), Some(Use::Output(..))))?;
    as_sum(node)
}

/// The Add `node` as a Sum.
pub fn as_sum(node: NodeView) -> Option<Patch> {
    let mut builder = Builder::at(node);
    let sum = builder.node(Op::Sum, &node.inputs, Vec::new(), 1, true)[0];
    builder.replacing(node, sum)
}
