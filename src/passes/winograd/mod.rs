//! Convolutions with less arithmetic, by Winograd's minimal filtering. Filters grow in return.

mod build;
mod choice;
mod plan;
mod small_inputs;
pub mod strips;

use anyhow::Result;

use super::blocked::fuse;
use crate::ir::{GraphId, Model, NodeView, Op, ValueId};
use crate::ops::{Conv, MOST_MIXED_TAPS};
use crate::options::Goal;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::Matrix;
use choice::{Choices, Method};
use plan::Layer;

/// Longer kernels, strides and dilations are left alone.
const LONGEST_KERNEL: usize = 128;
const LONGEST_STRIDE: usize = 2;
const LONGEST_DILATION: usize = 64;

/// Visits each convolution once, so that those it makes are not taken apart again. Counts the layers of the original.
pub fn transform(model: &mut Model, context: &Context) -> Result<usize> {
    if context.options.optimize_for == Goal::Size {
        return Ok(0);
    }
    let (mut once, mut repeated) = (Choices::new(context), Choices::repeated(context));
    let mut layers = context.journal.record(|entries| entries.transformed_volumes.clone());
    let may_branch = context.may_branch(model);
    for node in model.deep_order(GraphId::MAIN) {
        let is_in_loop = model[node].graph != GraphId::MAIN && !model[model[node].graph].inputs.is_empty();
        let choices = if is_in_loop { &mut repeated } else { &mut once };
        let threshold =
            (may_branch && model.is_live(node)).then(|| small_inputs::threshold(context, choices, model.view(node)));
        let node =
            threshold.flatten().and_then(|threshold| small_inputs::branch(model, node, threshold)).unwrap_or(node);
        if let Some(patch) = model.is_live(node).then(|| rewrite(context, choices, model.view(node))).flatten() {
            layers.insert(model[node].origin.name.clone());
            let first_new = model.node_limit();
            // The last step of a transform may be able to take the activation back.
            for node in patch.apply(model).into_iter().filter(|node| node.index() >= first_new) {
                if let Some(fused) = model.is_live(node).then(|| fuse::activation(context, model.view(node))).flatten()
                {
                    fused.apply(model);
                }
            }
        }
    }
    Ok(layers.len())
}

/// The nanoseconds that the blocked convolution `node` will take, by its best method or directly.
pub fn time(context: &Context, node: NodeView) -> Option<f64> {
    let Some(conv) = candidate(context, node) else { return Some(context.machine.time(context.machine.node(node))) };
    Some(Choices::new(context).time(&Layer::of(&conv, node.shape(0)?)?))
}

/// The convolution of `node`, if it can be transformed.
fn candidate(context: &Context, node: NodeView) -> Option<Conv> {
    let conv = Conv::parse(node.of(Op::BlockedConv)?)
        .filter(|conv| conv.window.is_explicit() && (2..=MOST_MIXED_TAPS).contains(&conv.window.taps()))?;
    let is_short = conv.window.extents.iter().all(|extent| {
        extent.kernel <= LONGEST_KERNEL && extent.stride <= LONGEST_STRIDE && extent.dilation <= LONGEST_DILATION
    });
    // The transforms mix pixels that the original keeps apart, and rely on their cancelling.
    (is_short && conv.inputs / conv.group >= context.machine.lanes() && node.value(0)?.is_finite()).then_some(conv)
}

fn rewrite(context: &Context, choices: &mut Choices, node: NodeView) -> Option<Patch> {
    let conv = candidate(context, node)?;
    let mut builder = Builder::at(node);
    let result = faster(context, choices, &mut builder, &conv)?;
    builder.replacing(node, result)
}

/// `conv` by the best method that can be built. What a failed attempt leaves behind has no reader, and is swept away.
fn faster(context: &Context, choices: &mut Choices, builder: &mut Builder, conv: &Conv) -> Option<ValueId> {
    let input = builder.shape(conv.input)?;
    let is_product =
        context.journal.record(|entries| entries.transformed_volumes.contains(&builder.anchor().origin.name));
    let layer = Layer { is_product, ..Layer::of(conv, &input)? };
    choices.methods(&layer).iter().take(8).find_map(|(_, method)| match method {
        Method::Winograd(plan) => build::build(builder, conv, plan, &conv.output(&input[2..])),
        Method::Split(axis) => {
            let [outer, middle] = choice::halves(conv.window.extents[*axis])?;
            let mut sum = conv.sum;
            for (extent, taps) in [(outer, &[0, 2][..]), (middle, &[1])] {
                let picks = Matrix::from_fn(taps.len(), 3, |row, tap| f64::from(taps[row] == tap));
                let (mix, extents) = conv.window.mix_along(*axis, &picks, extent);
                let part = builder.mixed_conv(conv, &[mix], extents, |_| extent == outer)?;
                let part = Conv { sum, activation: conv.activation.filter(|_| extent == middle), ..part };
                sum = Some(faster(context, choices, builder, &part).unwrap_or_else(|| builder.conv(&part)));
            }
            sum
        }
    })
}
