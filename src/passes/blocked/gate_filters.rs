//! `W * (g . x) = (W . g) * x`. Where a pointwise filter is smaller than the map, a squeeze-and-excite gate is applied
//! to the filter instead, at run time.

use super::broadcasts::depthwise_gate;
use crate::ir::{NodeView, Op};
use crate::ops::Conv;
use crate::rewrite::{Builder, Context, Patch};

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let source = node.of(Op::BlockedConv)?.private_source(0)?;
    let gate = depthwise_gate(source)?;
    let conv = Conv::parse(node).filter(|conv| {
        conv.group == 1
            && conv.window.taps() == 1
            && node.constant(1).is_some()
            && node.result().is_some_and(|result| result.is_finite())
    })?;

    // For each block of outputs, the filter holds a block of weights for every input.
    let mut builder = Builder::at(node);
    let (row, block) = ((conv.inputs * builder.block()) as i64, builder.block());
    let gates = builder.reshape_by(gate.weight, &[1, 1, 1, -1]);
    let factors = builder.fill_lanes(gates)?;
    let rows = builder.constant("weight", node.constant(1)?.reshaped(vec![conv.outputs / block, row as usize]));
    let factors = builder.reshape_by(factors, &[row]);
    let gated = builder.op(Op::Mul, &[rows, factors]);
    let weight = builder.reshape(gated, node.shape(1)?, &[])?;
    let extra = context.cost(builder.nodes())
        + context.machine.copy(conv.outputs as f64 * conv.inputs as f64, row as f64) * 0.5;
    let result = builder.conv(&Conv { input: gate.input, weight, ..conv });
    context.pays(context.cost([source]), extra).then(|| builder.replacing(node, result))?
}
