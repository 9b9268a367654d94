//! A convolution over a map whose pixels were repeated is a few small convolutions over the map itself. After
//! doubling, a 3x3 becomes four 2x2: 4/9 of the work.

use crate::cost::{ConvShape, Work};
use crate::ir::{NodeView, Op};
use crate::layout::{Phase, polyphase};
use crate::ops::{Conv, Resize, Window};
use crate::rewrite::{Builder, Context, Patch};

/// Larger factors make too many phases.
const LARGEST_FACTOR: usize = 16;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let upsample = node.of(Op::BlockedConv)?.source(0)?.of(Op::BlockedUpsample)?;
    let resize = Resize::parse(upsample)
        .filter(|resize| resize.linear.is_none() && resize.factors.iter().all(|&factor| factor <= LARGEST_FACTOR))?;
    let conv = Conv::parse(node).filter(|conv| conv.window.is_explicit() && !conv.window.is_strided())?;
    let small = upsample.value(0).filter(|small| small.is_finite())?.shape()?;
    let phases = [
        Phase::of_upsampled(conv.window.extents[0], resize.factors[2])?,
        Phase::of_upsampled(conv.window.extents[1], resize.factors[3])?,
    ];

    let (machine, len) = (&context.machine, node.result()?.facts.guessed_len());
    let windows = Phase::distinct(&phases[0])
        .flat_map(|row| Phase::distinct(&phases[1]).map(|column| Window::new([row.extent, column.extent])));
    let shapes: Vec<ConvShape> = windows
        .map(|window| ConvShape::sliding(&window, small, conv.inputs, conv.outputs, conv.group))
        .collect::<Option<_>>()?;
    let before =
        machine.node(node) + if upsample.sole_reader().is_some() { machine.node(upsample) } else { Work::default() };
    let after = shapes.iter().map(|shape| machine.conv(shape)).sum::<Work>()
        + machine.interleave(len)
        + machine.pass(len) * 2.0;
    if !context.pays(before, after)
        || !context.may_grow(conv.window.taps() as f64, shapes.iter().map(ConvShape::taps).sum())
    {
        return None;
    }
    let mut builder = Builder::at(node);
    // The phases can apply the activation, unless a Sum must come first.
    let (early, late) = if conv.sum.is_some() { (None, conv.activation) } else { (conv.activation, None) };
    let small = Conv { input: upsample.input(0)?, sum: None, activation: early, ..conv.clone() };
    let interleaved = polyphase(&mut builder, &small, &phases, &node.result_shape()?[2..])?;
    let result = builder.finish_conv(&Conv { activation: late, ..conv }, interleaved);
    builder.replacing(node, result)
}
