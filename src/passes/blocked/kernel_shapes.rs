//! The runtime's kernels are fastest on long rows without padded columns. These rules give a convolution such rows
//! where that repays the extra nodes.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops::{Conv, Extent, MOST_MIXED_TAPS, Pad, Window};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::Matrix;

/// Rows of this many pixels run as fast as longer ones.
const LONG_ROW: i64 = 16;
/// A wider kernel is not taken apart.
const WIDEST_APART: usize = 7;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let conv = Conv::parse(node.of(Op::BlockedConv)?).filter(|conv| conv.window.is_explicit())?;
    [flatten, pad_first, subsample_first, columns_apart].into_iter().find_map(|form| {
        let mut builder = Builder::at(node);
        let result = form(&mut builder, &conv)?;
        context.pays(context.cost([node]), context.cost(builder.nodes())).then(|| builder.replacing(node, result))?
    })
}

/// A depthwise convolution of single pixels can take a whole map as one row.
fn flatten(builder: &mut Builder, conv: &Conv) -> Option<ValueId> {
    let shape =
        builder.shape(conv.input).filter(|_| conv.is_depthwise() && conv.window.is_point() && conv.sum.is_none())?;
    let pixels = (&shape[2] * &shape[3]).known().filter(|_| !shape[2].is_one() && shape[3].guess() < LONG_ROW)?;
    let input =
        builder.reshape(conv.input, &[shape[0].clone(), shape[1].clone(), Dim::ONE, Dim::Known(pixels)], &[])?;
    let row = builder.conv(&Conv { input, ..conv.clone() });
    builder.reshape(row, &shape, &[])
}

/// The depthwise kernel checks bounds at every tap of a padded column, and a small map has many of those.
fn pad_first(builder: &mut Builder, conv: &Conv) -> Option<ValueId> {
    let [height, width] = conv.window.extents[..] else { return None };
    (conv.is_depthwise() && width.kernel >= 5 && width.is_padded()).then_some(())?;
    let storage = builder.storage(conv.input)?;
    let padded = builder
        .pad(storage, &Pad::zeros(vec![(0, 0), (0, 0), (0, 0), (width.before as i64, width.after as i64), (0, 0)]))?;
    let input = builder.declared(padded)?;
    Some(builder.conv(&Conv {
        input,
        window: Window::new([height, Extent { before: 0, after: 0, ..width }]),
        ..conv.clone()
    }))
}

/// Without a stride, the pointwise kernel runs on from one row into the next.
fn subsample_first(builder: &mut Builder, conv: &Conv) -> Option<ValueId> {
    let reads_blocks = conv.inputs / conv.group >= builder.block();
    (reads_blocks && conv.window.is_pointwise() && conv.window.is_strided() && builder.value(conv.input).is_finite())
        .then_some(())?;
    let input = builder.op_with(Op::BlockedMaxPool, &[conv.input], conv.window.attributes_with_kernel());
    Some(builder.conv(&Conv { input, window: Window::point(), ..conv.clone() }))
}

/// Under a wide dilation most windows reach into the padding. Each column of the kernel alone has none that do, on the
/// part of the map that it reads.
fn columns_apart(builder: &mut Builder, conv: &Conv) -> Option<ValueId> {
    let [_, columns @ Extent { kernel, stride, dilation, before, after }] = conv.window.extents[..] else {
        return None;
    };
    let (.., height, width) = builder.blocked_shape(conv.input)?;
    let (inputs, outputs) = (width.size()?, columns.output(&width).size()?);
    let is_wide =
        (2..=WIDEST_APART).contains(&kernel) && stride == 1 && dilation > 1 && 2 * (before + after) >= outputs;
    (is_wide && conv.inputs / conv.group >= builder.block() && conv.window.taps() <= MOST_MIXED_TAPS).then_some(())?;

    let reached = |tap: usize| {
        before.saturating_sub(tap * dilation)..(inputs + before).saturating_sub(tap * dilation).min(outputs)
    };
    let taps: Vec<usize> = (0..kernel).filter(|&tap| !reached(tap).is_empty()).collect();
    let (last, mut sum) = (*taps.last()?, conv.sum);
    for tap in taps {
        let reached = reached(tap);
        let first = reached.start + tap * dilation - before;
        let input = builder.crop_blocked(conv.input, first, &[height.clone(), reached.len().into()], &[])?;
        let placing = Extent { before: reached.start, after: outputs - reached.end, ..Extent::POINT };
        let (mix, extents) = conv.window.mix_along(1, &Matrix::identity(kernel).only_row(tap), placing);
        let part = builder.mixed_conv(conv, &[mix], extents, |_| tap == last)?;
        sum = Some(builder.conv(&Conv { input, sum, activation: conv.activation.filter(|_| tap == last), ..part }));
    }
    sum
}
