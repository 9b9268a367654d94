//! Winograd convolution from blocked operators.
//!
//! Each axis wraps the convolution of the other: transform the input, convolve each product with a transformed filter,
//! and transform back. Nested, the two leave pointwise convolutions.
//!
//! Several steps use one trick. The runtime skips the rows of a depthwise window that fall in the padding. So with
//! enough padding each band of the output applies its own rows of the kernel, and one node does the work of a small
//! matrix product.

use super::plan::{Plan, Step};
use crate::ir::{Dim, ValueId};
use crate::layout::scheme::{Scheme, band_taps, bands};
use crate::ops::{Conv, Extent, Pad};
use crate::rewrite::Builder;

/// `conv` as `plan` says, with an output of `size`.
pub fn build(builder: &mut Builder, conv: &Conv, plan: &Plan, size: &[Dim]) -> Option<ValueId> {
    let linear = Conv { sum: None, activation: None, ..conv.clone() };
    let is_exact = plan
        .steps
        .iter()
        .all(|step| &size[step.axis].div_ceil(step.period() as i64) * step.period() as i64 == size[step.axis]);
    let first = plan.steps.iter().map(|step| step.scheme.early_tiles() * step.scheme.tile()).sum();
    if let [step @ Step { axis: 0, .. }, inner @ ..] = &plan.steps[..]
        && is_exact
        && first == 0
    {
        return along_height(builder, conv, step, inner);
    }
    let tiled = nest(builder, &linear, &plan.steps)?;
    let shape = builder.shape(tiled)?;
    let overhang = [0, 1].map(|axis| (&shape[2 + axis] - &size[axis]).size());
    if let [Some(rows), Some(columns)] = overhang
        && rows + columns > 0
        && first == 0
    {
        // A window that ends on a tap of zero crops, and takes the Sum and activation too.
        let extents = [rows, columns].map(|extra| Extent {
            kernel: 1 + usize::from(extra > 0),
            dilation: extra.max(1),
            ..Extent::POINT
        });
        let taps: Vec<f64> = (0..extents[0].kernel * extents[1].kernel).map(|tap| f64::from(tap == 0)).collect();
        let crop = builder.stencil(tiled, extents, &taps)?;
        return Some(builder.conv(&Conv { sum: conv.sum, activation: conv.activation, ..crop }));
    }
    let cropped = builder.crop_blocked(tiled, first, size, &[conv.input])?;
    Some(builder.finish_conv(conv, cropped))
}

/// The result is rounded up to whole tiles.
fn nest(builder: &mut Builder, conv: &Conv, steps: &[Step]) -> Option<ValueId> {
    match steps {
        [] => Some(builder.conv(conv)),
        [step @ Step { axis: 0, .. }, inner @ ..] => along_height(builder, conv, step, inner),
        [step, inner @ ..] => along_width(builder, conv, step, inner),
    }
}

/// `conv` reduced to `products` of `step`, one after another in its channels, for an `input` that holds them so.
fn reduced(builder: &mut Builder, conv: &Conv, step: &Step, products: &[usize], input: ValueId) -> Option<Conv> {
    let Step { axis, scheme, .. } = step;
    let (mixes, extents): (Vec<_>, Vec<_>) =
        products.iter().map(|&product| conv.window.mix_along(*axis, &scheme.filters[product], step.left())).unzip();
    let mixed = builder.mixed_conv(conv, &mixes, extents[0], |copy| Some(products[copy]) == scheme.bias_product())?;
    Some(Conv {
        input,
        group: conv.group * products.len(),
        inputs: conv.inputs * products.len(),
        sum: None,
        activation: None,
        ..mixed
    })
}

/// One transform and one convolution for each product.
fn each_product(builder: &mut Builder, conv: &Conv, step: &Step, inner: &[Step]) -> Option<Vec<ValueId>> {
    let Step { axis, scheme, fold, .. } = step;
    let folded = folded(builder, conv.input, *fold)?;
    let product = |product: usize| {
        let stencil = &scheme.stencils[product];
        let mut extents = [Extent::POINT; 2];
        extents[*axis] = stencil.extent;
        let transform = builder.stencil(folded, extents, &stencil.taps)?;
        let transformed = builder.conv(&transform);
        let mut shape = builder.shape(transformed)?;
        if *fold > 1 {
            (shape[2], shape[3]) = (&shape[2] * *fold as i64, builder.shape(conv.input)?.pop()?);
        }
        let input = builder.reshape(transformed, &shape, &[conv.input])?;
        let conv = reduced(builder, conv, step, &[product], input)?;
        nest(builder, &conv, inner)
    };
    (0..scheme.len()).map(product).collect()
}

/// `map` with every `fold` rows as one, after rows of zeros have made up the last.
fn folded(builder: &mut Builder, mut map: ValueId, fold: usize) -> Option<ValueId> {
    let (batch, channels, height, width) = builder.blocked_shape(map)?;
    let rows = height.div_ceil(fold as i64);
    if let missing @ 1.. = (&(&rows * fold as i64) - &height).known()? {
        let storage = builder.storage(map)?;
        map = builder.pad(storage, &Pad::zeros(vec![(0, 0), (0, 0), (0, missing), (0, 0), (0, 0)]))?;
    }
    builder.reshape(map, &[batch, channels.into(), rows, &width * fold as i64], &[])
}

/// Applies the Sum and activation of `conv` too.
fn along_height(builder: &mut Builder, conv: &Conv, step: &Step, inner: &[Step]) -> Option<ValueId> {
    let products = each_product(builder, conv, step, inner)?;
    builder.tiled_rows(conv, &step.scheme, &products, step.fold)
}

fn along_width(builder: &mut Builder, conv: &Conv, step: &Step, inner: &[Step]) -> Option<ValueId> {
    let (scheme, block) = (&step.scheme, builder.block());
    let stack = if step.is_banded {
        let (batch, channels, height, width) = builder.blocked_shape(conv.input)?;
        let rows = channels / block * height.size()?;
        let input = builder.reshape(conv.input, &[batch.clone(), block.into(), rows.into(), width], &[])?;
        let transform =
            builder.stencil(input, [bands(scheme.len(), rows), scheme.full_window()], &band_taps(&scheme.input))?;
        let transformed = builder.conv(&transform);
        let tiles = builder.blocked_shape(transformed)?.3;
        let input = builder.reshape(transformed, &[batch, (channels * scheme.len()).into(), height, tiles], &[])?;
        let conv = reduced(builder, conv, step, &(0..scheme.len()).collect::<Vec<_>>(), input)?;
        nest(builder, &conv, inner)?
    } else {
        let products = each_product(builder, conv, step, inner)?;
        builder.concat(&products, 1)
    };
    let mut phase = builder.shape(stack)?;
    phase[1] = conv.outputs.into();
    let phases = if scheme.early_tiles() > 0 {
        let delayed = delayed_phases(builder, scheme, stack, &phase)?;
        phase[3] = &phase[3] + scheme.early_tiles() as i64;
        delayed
    } else {
        let blocks = Dim::product([&(conv.outputs / block).into(), &phase[2], &phase[3]]);
        let combine = builder.output_transform(scheme, stack, [&phase[0], &blocks], &[])?;
        builder.conv(&combine)
    };
    builder.interleave_columns(phases, scheme.tile(), &phase, &[stack])
}

/// Under a dilation, each output of a tile falls some tiles further on. Each gets a node whose pads put it there.
fn delayed_phases(builder: &mut Builder, scheme: &Scheme, stack: ValueId, phase: &[Dim]) -> Option<ValueId> {
    let (block, tile) = (builder.block(), scheme.tile());
    let rows = (&phase[1] * &phase[2]).size()? / block;
    let products = builder.reshape(
        stack,
        &[phase[0].clone(), block.into(), (scheme.len() * rows).into(), phase[3].clone()],
        &[],
    )?;
    let mut outputs: Vec<usize> = (0..tile).collect();
    outputs.sort_by_key(|at| at * scheme.extent.dilation % tile);
    let delayed = |at: usize| {
        let shift =
            Extent { before: scheme.delay(at), after: scheme.early_tiles() - scheme.delay(at), ..Extent::POINT };
        let sum = builder.stencil(
            products,
            [Extent { kernel: scheme.len(), dilation: rows, ..Extent::POINT }, shift],
            scheme.output.row(at),
        )?;
        Some(builder.conv(&sum))
    };
    let phases: Vec<ValueId> = outputs.into_iter().map(delayed).collect::<Option<_>>()?;
    Some(builder.concat(&phases, 1))
}
