//! Convolutions with less arithmetic, by Winograd's minimal filtering. Filters grow in return.

mod build;
mod plan;
mod scheme;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::cost::ConvShape;
use crate::ir::{GraphId, Model, NodeView, Op};
use crate::ops::Conv;
use crate::options::Goal;
use crate::rewrite::{Builder, Context, Patch};
use plan::{Layer, Plan};

/// Longer kernels, strides and dilations are left alone.
const LONGEST_KERNEL: usize = 11;
const LONGEST_STRIDE: usize = 2;
const LONGEST_DILATION: usize = 64;
/// A layer grows only if it is predicted to take at most this share of its time.
const CLEAR_GAIN: f64 = 0.9;
/// Each time a layer's weights grow by their own size, that counts as this share of its time.
const PRICE_OF_GROWTH: f64 = 0.01;

/// Visits each convolution once, so that those it makes are not taken apart again.
pub fn transform(model: &mut Model, context: &Context) -> Result<usize> {
    if context.options.optimize_for == Goal::Size {
        return Ok(0);
    }
    let (mut count, mut ranked) = (0, FxHashMap::default());
    for node in model.deep_order(GraphId::MAIN) {
        if let Some(patch) = model.is_live(node).then(|| rewrite(context, model.view(node), &mut ranked)).flatten() {
            patch.apply(model);
            count += 1;
        }
    }
    Ok(count)
}

fn rewrite(context: &Context, node: NodeView, ranked: &mut FxHashMap<String, Vec<Plan>>) -> Option<Patch> {
    let conv = Conv::parse(node.of(Op::BlockedConv)?).filter(|conv| conv.window.is_explicit() && conv.window.taps() > 1)?;
    let is_short = conv.window.extents.iter().all(|extent| extent.kernel <= LONGEST_KERNEL && extent.stride <= LONGEST_STRIDE && extent.dilation <= LONGEST_DILATION);
    // The transforms mix pixels that the original keeps apart, and rely on their cancelling.
    if !is_short || conv.inputs / conv.group < context.machine.lanes() || !node.value(0)?.is_finite() {
        return None;
    }
    let (input, size) = (node.shape(0)?, &node.result_shape()?[2..]);
    let is_static = [2, 3].map(|axis| input[axis].known().is_some());
    let layer = Layer { shape: ConvShape::of(&conv, input)?, is_static, has_sum: conv.sum.is_some(), has_activation: conv.activation.is_some() };
    ranked.entry(format!("{layer:?}")).or_insert_with(|| rank(context, &layer)).iter().find_map(|plan| {
        let mut builder = Builder::at(node);
        let result = build::build(&mut builder, &conv, plan, size)?;
        builder.replacing(node, result)
    })
}

/// The variants that are worth building, best first.
fn rank(context: &Context, layer: &Layer) -> Vec<Plan> {
    let direct = context.machine.conv(&layer.shape).nanoseconds();
    if let Ok(want) = std::env::var("WPLAN") { // TEMP
        let name = |p: &Plan| p.steps.iter().map(|s| format!("{}{}", ["h", "w"][s.axis], s.scheme.tile())).collect::<String>(); // TEMP
        return Plan::all(layer).into_iter().filter(|p| name(p) == want).take(1).inspect(|p| eprintln!("{:.2}", direct / p.cost(&context.machine, layer).nanoseconds())).collect(); // TEMP
    } // TEMP
    let score = |plan: &Plan| match context.options.cost_model {
        true => plan.cost(&context.machine, layer).nanoseconds() / direct + PRICE_OF_GROWTH * (plan.growth() - 1.0),
        // Tests should meet many variants, so the choice is scattered by the layer's sizes.
        false => (xxhash_rust::xxh3::xxh3_64(format!("{layer:?}{plan:?}").as_bytes()) % 1000) as f64 / 2000.0 + plan.growth() / 100.0,
    };
    let mut scored: Vec<(f64, Plan)> = Plan::all(layer).into_iter().map(|plan| (score(&plan), plan)).filter(|scored| scored.0 < CLEAR_GAIN).collect();
    scored.sort_by(|a, b| a.0.total_cmp(&b.0));
    scored.into_iter().map(|scored| scored.1).collect()
}
