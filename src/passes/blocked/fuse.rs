//! A blocked Conv computes `activation(conv + bias + Sum)`, so it absorbs an Add and then an activation.

use crate::ir::{NodeView, Op, ValueId};
use crate::ops::{Activation, Conv};
use crate::rewrite::{Builder, Context, Patch};
use crate::target::FUSES_HARD_SWISH;

/// How many nodes an Add or activation may pass on its way to a convolution.
const FARTHEST: usize = 8;

/// The blocked Conv that gives `value`, if it has no activation and `readers` are all who read it.
fn open_conv<'m>(node: NodeView<'m>, value: ValueId, readers: usize) -> Option<(NodeView<'m>, Conv)> {
    let source = node
        .model()
        .producer(value)
        .filter(|source| source.graph == node.graph && node.model()[value].use_count() == readers)?;
    Conv::parse(source.of(Op::BlockedConv)?).filter(|conv| conv.activation.is_none()).map(|conv| (source, conv))
}

pub fn sum(_: &Context, node: NodeView) -> Option<Patch> {
    let node = node.of(Op::Add).filter(|_| node.shape(0).is_some() && node.shape(0) == node.shape(1))?;
    let (first, second) = (node.input(0)?, node.input(1)?);
    // A pointwise convolution is the better host: no later pass takes it apart.
    let taps = |value| open_conv(node, value, 1).map(|(_, conv)| conv.window.taps());
    let hosts = if taps(second) < taps(first) {
        [(second, first), (first, second)]
    } else {
        [(first, second), (second, first)]
    };
    hosts.into_iter().find_map(|(host, term)| {
        let mut builder = Builder::at(node);
        let fused = add_into(&mut builder, host, term, FARTHEST)?;
        builder.replacing(node, fused)
    })
}

/// A convolution whose Sum is taken passes the term on to the one before it in its chain.
fn add_into(builder: &mut Builder, host: ValueId, term: ValueId, steps: usize) -> Option<ValueId> {
    let (source, conv) = open_conv(builder.anchor(), host, 1)?;
    let sum = match conv.sum {
        Some(earlier) => add_into(builder, earlier, term, steps.checked_sub(1)?)?,
        None => term,
    };
    builder.move_to(source);
    Some(builder.conv(&Conv { sum: Some(sum), ..conv }))
}

pub fn activation(context: &Context, node: NodeView) -> Option<Patch> {
    let mut builder = Builder::at(node);
    let fused = match Activation::parse(node) {
        Some(Activation::HardSwish) => None,
        Some(activation) => activate(&mut builder, node.input(0)?, activation, 1, FARTHEST),
        None => {
            let node = node.of(Op::Mul).filter(|_| context.machine.runtime >= FUSES_HARD_SWISH)?;
            let input = node.either_order(|data, gate| {
                let gate = node
                    .private_source(gate)
                    .filter(|&gate| Activation::parse(gate).is_some_and(Activation::is_hard_swish_gate))?;
                node.input(data).filter(|&input| gate.input(0) == Some(input))
            })?;
            activate(&mut builder, input, Activation::HardSwish, 2, FARTHEST)
        }
    }?;
    builder.replacing(node, fused)
}

/// `activation` of `value`, applied by the convolutions that it comes from. It passes nodes that only move data.
fn activate(
    builder: &mut Builder,
    value: ValueId,
    activation: Activation,
    readers: usize,
    steps: usize,
) -> Option<ValueId> {
    let anchor = builder.anchor();
    if let Some((source, conv)) = open_conv(anchor, value, readers) {
        builder.move_to(source);
        return Some(builder.conv(&Conv { activation: Some(activation), ..conv }));
    }
    let source = builder.model().producer(value).filter(|source| source.graph == anchor.graph && steps > 0)?;
    let moves = matches!(source.op, Op::Reshape | Op::Slice | Op::ReorderOutput | Op::Concat)
        && source.result()?.use_count() == readers;
    let operands = source.present_inputs().take(crate::ops::operand_count(source));
    let inputs: Vec<ValueId> = operands
        .map(|input| activate(builder, input, activation, 1, moves.then_some(steps - 1)?))
        .collect::<Option<_>>()?;
    builder.move_to(source);
    let moved = builder.copy(&inputs);
    builder.assume_shape(moved, source.result_shape()?.to_vec());
    Some(moved)
}
