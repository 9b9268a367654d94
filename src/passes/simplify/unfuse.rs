//! FusedConv is a Conv, an Add and an activation. Apart, other rules can see them, and they fuse again later.

use crate::ir::{NodeView, Op};
use crate::ops::Conv;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let conv = Conv::parse(node.of(Op::FusedConv)?).filter(|_| node.dtype(1) == Some(DType::F32))?;
    let mut builder = Builder::at(node);
    let linear = builder.conv(&Conv { op: Op::Conv, sum: None, activation: None, ..conv.clone() });
    let result = builder.finish_conv(&conv, linear);
    builder.replacing(node, result)
}
