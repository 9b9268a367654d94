//! `x + x * g` is `x * (1 + g)`, which saves a pass where the gate `g` is small.

use crate::ir::{NodeView, Op};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    node.of(Op::Add)
        .filter(|_| node.dtype(0) == Some(DType::F32) && node.result().is_some_and(|result| result.is_finite()))?;
    let (input, gate) = node.either_order(|skip, gated| {
        let product = node.private_source(gated)?.of(Op::Mul)?;
        product.either_order(|data, gate| {
            let is_small = product.facts(gate)?.guessed_len() * 4.0 <= product.facts(data)?.guessed_len();
            (product.input(data) == node.input(skip) && is_small)
                .then_some(product.input(data).zip(product.input(gate))?)
        })
    })?;
    let mut builder = Builder::at(node);
    let one = builder.scalar(1.0);
    let factor = builder.op(Op::Add, &[gate, one]);
    let result = builder.op(Op::Mul, &[input, factor]);
    builder.replacing(node, result)
}
