//! Two convolutions with nothing between them, one of them pointwise, are one whose filter is the product of theirs.
//! SpaceToDepth is a convolution too.

use std::sync::OnceLock;

use crate::ir::{NodeView, Op};
use crate::ops::{BlockMove, Conv, Extent};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::Tensor;

/// The most multiply-adds to spend on one merged filter.
const LARGEST_PRODUCT: f64 = 1e9;
/// As many as stay in registers.
const SUMS: usize = 32;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    after_conv(context, node).or_else(|| after_space_to_depth(node))
}

/// The phases that SpaceToDepth makes channels of are the taps of a larger, strided window.
fn after_space_to_depth(node: NodeView) -> Option<Patch> {
    let source = node.of(Op::Conv)?.private_source(0)?.of(Op::SpaceToDepth)?;
    let BlockMove { size, phases_inner } = BlockMove::parse(source).filter(|block| block.size <= 8)?;
    let (mut conv, weight, bias) = Conv::with_constants(node)?;
    (conv.is_dense() && conv.window.is_explicit() && !conv.window.is_dilated()).then_some(())?;
    let (channels, kernel) =
        (source.shape(0)?[1].size().filter(|channels| channels * size * size == conv.inputs)?, conv.window.kernel());
    let (depth, perm) = if phases_inner {
        ([channels, size, size], [0, 1, 4, 2, 5, 3])
    } else {
        ([size, size, channels], [0, 3, 4, 1, 5, 2])
    };
    let weight = weight.reshaped([&[conv.outputs], &depth[..], &kernel].concat()).transposed(&perm);
    for extent in &mut conv.window.extents {
        let [kernel, stride, before, after] =
            [extent.kernel, extent.stride, extent.before, extent.after].map(|len| len * size);
        *extent = Extent { kernel, stride, dilation: 1, before, after };
    }
    let weight = weight.reshaped([vec![conv.outputs, channels], conv.window.kernel()].concat());
    let mut builder = Builder::at(node);
    let result = builder.conv_with(&Conv { input: source.input(0)?, inputs: channels, ..conv }, weight, bias);
    builder.replacing(node, result)
}

fn after_conv(context: &Context, node: NodeView) -> Option<Patch> {
    let source = node.of(Op::Conv)?.private_source(0)?.of(Op::Conv)?;
    let ((first, inner, inner_bias), (second, outer, mut bias)) =
        (Conv::with_constants(source)?, Conv::with_constants(node)?);
    // The second's padding would not hold the first's bias.
    let hides_bias = second.window.is_padded() && first.bias.is_some();
    let window = match (first.window.is_point(), second.window.is_point()) {
        (_, true) => first.window.clone(),
        (true, _) if !hides_bias => second.window.clone(),
        _ => return None,
    };
    let dims = [vec![second.outputs, first.inputs], window.kernel()].concat();
    let len = dims.iter().map(|&size| size as f64).product::<f64>();
    let is_affordable =
        len * first.outputs as f64 <= LARGEST_PRODUCT && context.may_grow((inner.len() + outer.len()) as f64, len);
    if !first.is_dense() || !second.is_dense() || !is_affordable || !node.result()?.is_finite() {
        return None;
    }
    let mut builder = Builder::at(node);
    let weight = builder.constant("weight", product(inner, outer, dims));
    let merged = Conv { input: first.input, inputs: first.inputs, weight, window, ..second.clone() };
    builder.conv(&merged);
    if !context.pays(context.cost([source, node]), context.cost(builder.nodes())) {
        return None;
    }
    if first.bias.is_some() {
        outer.add_response(&inner_bias, &mut bias);
    }
    let weight = builder.value(weight).constant()?.clone();
    let mut builder = Builder::at(node);
    let result = builder.conv_with(&merged, weight, bias);
    builder.replacing(node, result)
}

/// The sum of `rows` times every `step`th of `factors`.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn weighted_sum(rows: &[[f32; SUMS]], factors: &[f64], step: usize) -> [f64; SUMS] {
    let mut sums = [0.0; SUMS];
    for (row, factors) in rows.iter().zip(factors.chunks(step)) {
        for (sum, &weight) in sums.iter_mut().zip(row) {
            *sum += factors[0] * f64::from(weight);
        }
    }
    sums
}

/// For every [`SUMS`] columns of `matrix`, its rows.
fn panels(matrix: &Tensor) -> Vec<Vec<[f32; SUMS]>> {
    let count = matrix.dims()[0];
    let mut panels = vec![vec![[0.0; SUMS]; count]; (matrix.len() / count).div_ceil(SUMS)];
    for index in 0..count {
        for (panel, part) in panels.iter_mut().zip(matrix.row(index).chunks(SUMS)) {
            panel[index][..part.len()].copy_from_slice(part);
        }
    }
    panels
}

/// `outer` after `inner`, where at least one has a single tap.
fn product(inner: &Tensor, outer: &Tensor, dims: Vec<usize>) -> Tensor {
    let (sources, inner, outer, whole) =
        (vec![inner.clone(), outer.clone()], inner.clone(), outer.clone(), OnceLock::new());
    Tensor::from_rows(dims, sources, move |output, row| {
        let factors: Vec<f64> = outer.row(output).into_iter().map(f64::from).collect();
        let taps = factors.len() / inner.dims()[0];
        for (panel, row) in whole.get_or_init(|| panels(&inner)).iter().zip(row.chunks_mut(SUMS * taps)) {
            for tap in 0..taps {
                let sums = weighted_sum(panel, &factors[tap..], taps);
                row[tap..].iter_mut().step_by(taps).zip(sums).for_each(|(weight, sum)| *weight = sum as f32);
            }
        }
    })
}
