//! A Pad with zeros is the padding of the Conv that reads it.

use crate::ir::{NodeView, Op};
use crate::ops::{Conv, Pad};
use crate::rewrite::{Builder, Context, Patch};

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let source = node.of(Op::Conv)?.source(0)?;
    let pad = Pad::parse(source).filter(|pad| pad.adds_zeros() && pad.pads.starts_with(&[(0, 0); 2]))?;
    // Some kernels skip their own padding, where zero times infinity would be NaN.
    let mut conv =
        Conv::parse(node).filter(|conv| conv.window.is_explicit() && node.model()[conv.weight].is_finite())?;
    for (extent, &(before, after)) in conv.window.extents.iter_mut().zip(&pad.pads[2..]) {
        extent.before += usize::from(u16::try_from(before).ok()?);
        extent.after += usize::from(u16::try_from(after).ok()?);
    }
    conv.input = source.input(0)?;
    let mut builder = Builder::at(node);
    let padded = builder.conv(&conv);
    builder.replacing(node, padded)
}
