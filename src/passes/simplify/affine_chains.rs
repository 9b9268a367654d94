//! Constant scales and shifts in a row are one, and they move to a convolution that can absorb them.

use crate::ir::{NodeView, Op, ValueId};
use crate::ops::{self, Activation, Affine, Conv, Pool};
use crate::rewrite::{Builder, Context, Patch, is_quantized};

/// How many operators a scale may pass on its way to a convolution.
const FARTHEST: usize = 4;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    upward(node).or_else(|| downward(node))
}

/// A scale that no convolution before it can take passes a rectifier, to the convolution after that.
fn downward(node: NodeView) -> Option<Patch> {
    Activation::parse(node).filter(|found| matches!(found, Activation::Relu | Activation::LeakyRelu { .. }))?;
    let source = node.private_source(0)?;
    let affine =
        Affine::parse(source).filter(|affine| is_rising(affine) && affine.is_scaled() && !affine.is_shifted())?;
    let reader =
        node.sole_reader().filter(|&reader| Conv::with_constants(reader).is_some() && !is_quantized(reader))?;
    let goes_up = node.model().producer(affine.input).is_some_and(|earlier| absorbs(earlier, &affine, FARTHEST));
    (!goes_up && reader.input(0) == node.output(0)).then_some(())?;
    let mut builder = Builder::at(node);
    let rectified = builder.copy(&[affine.input]);
    builder.move_to(source);
    let result = builder.affine(&Affine::new(rectified, affine.scales().to_vec(), affine.shifts().to_vec())?)?;
    builder.replacing(node, result)
}

fn is_rising(affine: &Affine) -> bool {
    affine.scales().iter().all(|&scale| scale > 0.0)
}

fn upward(node: NodeView) -> Option<Patch> {
    let may_take = |source: NodeView| source.op != Op::Concat || source.private_source(0).is_some();
    // Elsewhere the runtime's own fusions look for these operators as they are.
    let (source, affine) = Affine::after(node, may_take).filter(|(_, affine)| is_feature_map(node, affine))?;
    let mut builder = Builder::at(node);
    let result = match Affine::parse(source) {
        None if ops::concat_axis(source) == Some(1) => into_parts(&mut builder, source, &affine)?,
        Some(first) => builder.affine(&rounded(first.then(&affine)?)?)?,
        None => {
            (leads_to_conv(source, &affine, FARTHEST)).then_some(())?;
            let moved = Affine::new(source.input(0)?, affine.scales().to_vec(), affine.shifts().to_vec())?;
            let input = builder.affine(&moved)?;
            builder.move_to(source);
            match Activation::parse(source) {
                Some(Activation::Clip { low, high }) => {
                    let (scale, shift) = affine.uniform()?;
                    let [low, high] =
                        [low, high].map(|bound| ((f64::from(bound) * scale + shift) as f32).clamp(f32::MIN, f32::MAX));
                    builder.activation(input, Activation::Clip { low, high })
                }
                _ => builder.copy(&[input]),
            }
        }
    };
    builder.replacing(node, result)
}

/// `affine` on each part of `concat`, if a convolution can take every one.
fn into_parts<'m>(builder: &mut Builder<'m>, concat: NodeView<'m>, affine: &Affine) -> Option<ValueId> {
    let mut end = 0;
    let part = |index: usize| {
        let conv = concat.private_source(index).filter(|&source| !is_quantized(source))?;
        let channels = end..end + Conv::with_constants(conv)?.0.outputs;
        end = channels.end;
        let (scales, shifts) = channels.map(|channel| (affine.scale(channel), affine.shift(channel))).unzip();
        builder.affine(&Affine::new(conv.output(0)?, scales, shifts)?)
    };
    let parts: Vec<ValueId> = (0..concat.inputs.len()).map(part).collect::<Option<_>>()?;
    builder.move_to(concat);
    Some(builder.copy(&parts))
}

fn is_feature_map(node: NodeView, affine: &Affine) -> bool {
    let is_conv = |op: &Op| matches!(op, Op::Conv | Op::ConvTranspose);
    let model = node.model();
    model[affine.input].shape().is_some_and(|shape| shape.len() == 4 && shape[1].known().is_some())
        || node.result().is_some_and(|result| result.readers().take(8).any(|reader| is_conv(&model[reader].op)))
        || model.producer(affine.input).is_some_and(|source| source.source(0).is_some_and(|first| is_conv(&first.op)))
}

/// A product such as `6 * float32(1/6)` is 1 to within the rounding of its factors.
fn rounded(affine: Affine) -> Option<Affine> {
    let scales = affine.scales().iter().map(|&scale| if (scale - 1.0).abs() < 1e-7 { 1.0 } else { scale });
    Affine::new(affine.input, scales.collect(), affine.shifts().to_vec())
}

/// Whether `affine`, applied after `node`, commutes with it and with what comes before it, up to a convolution.
fn leads_to_conv(node: NodeView, affine: &Affine, steps: usize) -> bool {
    let is_rising = is_rising(affine);
    let commutes = match Activation::parse(node) {
        Some(Activation::Relu | Activation::LeakyRelu { .. }) => is_rising && !affine.is_shifted(),
        Some(Activation::Clip { .. }) => {
            is_rising && affine.uniform().is_some() && node.value(0).is_some_and(|input| input.is_finite())
        }
        _ if node.present_outputs().count() > 1 => false,
        _ => match Pool::parse(node) {
            Some(pool) if pool.is_max => is_rising && !pool.may_overshoot() && !pool.window.is_dilated(),
            Some(pool) => !affine.is_shifted() || !(pool.counts_padding || pool.rounds_up || pool.window.is_dilated()),
            None => node.op == Op::GlobalAveragePool,
        },
    };
    commutes && node.private_source(0).is_some_and(|source| absorbs(source, affine, steps - 1))
}

/// Whether `node` is a convolution, or `affine` reaches one through it.
fn absorbs(node: NodeView, affine: &Affine, steps: usize) -> bool {
    Conv::with_constants(node).is_some() || (steps > 0 && leads_to_conv(node, affine, steps))
}
