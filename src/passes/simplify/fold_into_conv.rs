//! A constant scale and shift of each channel, before or after a convolution or Gemm, goes into its weights and bias.

use crate::ir::{NodeView, Op};
use crate::ops::{Affine, Conv, Gemm};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::{DType, Tensor};

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    after_conv(node).or_else(|| after_product(node)).or_else(|| before_conv(node))
}

/// `weight` with each channel on one side multiplied by its scale. The channels of `along_rows` index its first
/// axis; those of the other side index the second, within the group of each row.
fn scaled(weight: &Tensor, group: usize, along_rows: bool, affine: &Affine) -> Tensor {
    let (rows, columns) = (weight.dims()[0], weight.dims()[1]);
    match affine.scales() {
        _ if !affine.is_scaled() => weight.clone(),
        scales @ [_] => weight.scaled([1, 1], scales),
        scales if along_rows => weight.scaled([rows, 1], scales),
        scales if group == 1 => weight.scaled([1, columns], scales),
        scales => {
            let factors = (0..rows).flat_map(|row| &scales[row / (rows / group) * columns..][..columns]);
            weight.scaled([rows, columns], &factors.copied().collect::<Vec<_>>())
        }
    }
}

/// `(W*x + b) * s + t = (s*W)*x + (s*b + t)`
fn after_conv(node: NodeView) -> Option<Patch> {
    let (source, affine) =
        Affine::after(node, |source| matches!(source.op, Op::Conv | Op::ConvTranspose) && !is_quantized(source))?;
    let (conv, weight, bias) = Conv::with_constants(source).filter(|_| keeps_non_finite(source, &affine))?;
    let bias = bias.iter().enumerate().map(|(channel, bias)| bias * affine.scale(channel) + affine.shift(channel));
    let mut builder = Builder::at(source);
    let bias = builder.bias(bias.collect());
    let weight = if affine.is_scaled() {
        builder.constant("weight", scaled(weight, conv.group, !conv.is_transposed(), &affine))
    } else {
        conv.weight
    };
    let folded = builder.conv(&Conv { weight, bias, ..conv });
    builder.replacing(node, folded)
}

/// A scale of zero would make zero weights, which only finite values may meet.
fn keeps_non_finite(node: NodeView, affine: &Affine) -> bool {
    !affine.scales().contains(&0.0) || node.present_inputs().all(|input| node.model()[input].is_finite())
}

/// `W*(s*x + t) + b = (W*s)*x + (W*t + b)`. Padding is not shifted, so under it only the scale can go.
fn before_conv(node: NodeView) -> Option<Patch> {
    let source = node
        .private_source(0)
        .filter(|&source| matches!(node.op, Op::Conv | Op::ConvTranspose) && !is_quantized(source))?;
    let affine = Affine::parse(source).filter(|affine| keeps_non_finite(node, affine))?;
    // One that the convolution before can absorb whole is better left to that.
    let (mut conv, weight, mut bias) = Conv::with_constants(node).filter(|_| after_conv(source).is_none())?;
    let mut builder = Builder::at(source);
    conv.input = affine.input;
    if affine.is_shifted() && (conv.window.is_padded() || conv.is_transposed()) {
        // Only a scalar shift is cheaper alone than with its scale.
        let (scale, shift) = affine.uniform().filter(|&(scale, shift)| scale != 1.0 && (shift / scale).abs() < 1e6)?;
        conv.input = builder.affine(&Affine::new(affine.input, vec![1.0], vec![shift / scale])?)?;
    } else if affine.is_shifted() {
        // A large shift cancels against the sum of products, and takes the result's digits with it.
        let is_mild = |channel| affine.shift(channel).abs() <= 256.0 * affine.scale(channel).abs();
        ((0..conv.inputs).all(is_mild) && weight.range().is_some()).then_some(())?;
        weight.add_response(&(0..conv.inputs).map(|channel| affine.shift(channel)).collect::<Vec<_>>(), &mut bias);
    }
    builder.move_to(node);
    let folded = builder.conv_with(&conv, scaled(weight, conv.group, conv.is_transposed(), &affine), bias);
    builder.replacing(node, folded)
}

/// The same as [`after_conv`], for the columns of a Gemm.
fn after_product(node: NodeView) -> Option<Patch> {
    let (source, affine) = Affine::after(node, |source| source.op == Op::Gemm && !is_quantized(source))?;
    let gemm = Gemm::parse(source).filter(|gemm| gemm.beta.is_finite() && keeps_non_finite(source, &affine))?;
    let weight = source
        .constant(1)
        .filter(|weight| weight.dtype() == DType::F32 && weight.dims().len() == 2 && weight.len() > 0)?;
    let columns = weight.dims()[usize::from(!gemm.transposes[1])];
    let bias = match source.input(2) {
        Some(_) => source
            .constant(2)
            .filter(|bias| bias.len() == 1 || bias.dims() == [columns] || bias.dims() == [1, columns])?
            .to_f64()?,
        None => vec![0.0],
    };
    let bias =
        (0..columns).map(|at| bias[at % bias.len()] * f64::from(gemm.beta) * affine.scale(at) + affine.shift(at));
    let mut builder = Builder::at(source);
    let weight = if affine.is_scaled() {
        builder.constant("weight", scaled(weight, 1, gemm.transposes[1], &affine))
    } else {
        source.input(1)?
    };
    let inputs = [source.input(0)?, weight, builder.floats("bias", vec![columns], bias)];
    let folded = builder.copy_with(&inputs, source.attributes_with("beta", 1.0_f32))[0];
    builder.replacing(node, folded)
}
