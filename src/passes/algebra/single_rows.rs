//! A Gemm on a single row waits for its weights. The blocked pointwise kernel reads four runs of them at once and waits
//! less, so a large classifier becomes a Conv on one pixel.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::cost::Unit;
use crate::ir::{Dim, GraphId, Model, NodeView, Op, ValueId};
use crate::ops::{self, Gemm, Reduce};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::{DType, Tensor};

/// The time saved, as a share of the price of reading the weights.
const SAVING: f64 = 0.6;
/// Smaller gains, as a share of the whole model's time, are not worth changing its shape for.
const WORTHWHILE: f64 = 0.005;
/// A Reshape and a reorder on each side.
const EXTRA_NODES: f64 = 4.0;

pub fn convert(model: &mut Model, context: &Context) -> Result<usize> {
    let Some((patch, count)) = context.machine.block.and_then(|_| plan(model, context)) else { return Ok(0) };
    patch.apply(model);
    Ok(count)
}

fn plan(model: &Model, context: &Context) -> Option<(Patch, usize)> {
    let nodes: Vec<NodeView> = model
        .order(GraphId::MAIN)
        .into_iter()
        .map(|node| model.view(node))
        .filter(|&node| !is_quantized(node))
        .collect();
    nodes.iter().find(|node| node.op == Op::Gemm).and(nodes.iter().find(|node| node.op == Op::Conv))?;
    let total = context.machine.time(context.cost(nodes.iter().copied()));
    let pays = |weight: &Tensor| {
        let saved = context.machine.time(Unit::Weight.times(weight.len() as f64 / 8.0 * SAVING));
        !context.options.cost_model
            || saved > WORTHWHILE * total + context.machine.time(context.machine.start() * EXTRA_NODES)
    };

    // Each row that has been computed as a pixel, `[1, C, 1, 1]`.
    let mut pixels: FxHashMap<ValueId, ValueId> = FxHashMap::default();
    let (mut builder, mut count) = (Builder::at(nodes[0]), 0);
    for node in nodes {
        builder.move_to(node);
        let pixel = match filter(node).filter(|(weight, _)| pays(weight)) {
            Some((weight, bias)) => {
                let input = pixels.get(&node.input(0)?).copied().or_else(|| as_pixel(&mut builder, node))?;
                let (weight, bias) = (builder.constant("weight", weight), builder.bias(bias));
                count += 1;
                builder.node(Op::Conv, &[Some(input), Some(weight), bias], Vec::new(), 1, true)[0]
            }
            None if ops::is_elementwise(&node.op) && node.present_inputs().any(|input| pixels.contains_key(&input)) => {
                let operand = |index: usize| {
                    pixels
                        .get(&node.input(index)?)
                        .copied()
                        .or(node.input(index).filter(|_| node.rank(index) == Some(0)))
                };
                let Some(operands) = (0..ops::operand_count(node)).map(operand).collect::<Option<Vec<_>>>() else {
                    continue;
                };
                builder.copy(&operands)
            }
            None => continue,
        };
        let row = builder.reshape_by(pixel, &[1, -1]);
        builder.replace(node.output(0)?, row);
        pixels.insert(node.output(0)?, pixel);
    }
    Some((builder.finish(), count))
}

/// The weights and bias of a Gemm on one row, as those of a Conv.
fn filter(node: NodeView) -> Option<(Tensor, Vec<f64>)> {
    let gemm = Gemm::parse(node).filter(Gemm::is_linear_layer)?;
    let weight = node.constant(1).filter(|weight| {
        weight.dtype() == DType::F32 && weight.len() > 0 && node.result().is_some_and(|result| result.is_finite())
    })?;
    let ([Dim::ONE, depth], [_, columns]) = (node.shape(0)?, node.result_shape()?) else { return None };
    let dims = vec![columns.size()?, depth.size().filter(|depth| depth % 4 == 0)?, 1, 1];
    let bias = if node.input(2).is_some() {
        node.constant(2).filter(|bias| bias.len() == dims[0])?.to_f64()?
    } else {
        Vec::new()
    };
    let fits = weight.dims().len() == 2 && weight.len() == dims[0].checked_mul(dims[1])?;
    fits.then(|| (if gemm.transposes[1] { weight.clone() } else { weight.transposed(&[1, 0]) }.reshaped(dims), bias))
}

/// The input of `node` as a pixel. It has often just been one.
fn as_pixel(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let pooling = node
        .private_source(0)
        .filter(|source| source.op == Op::ReduceMean)
        .and_then(|source| Some((source, Reduce::parse(source)?)));
    match pooling.filter(|(source, reduce)| reduce.axes == [2, 3] && source.rank(0) == Some(4)) {
        Some((source, reduce)) => {
            Some(builder.reduce(Op::ReduceMean, source.input(0)?, &Reduce { keeps_dims: true, ..reduce }))
        }
        None => Some(builder.reshape_by(node.input(0)?, &[1, -1, 1, 1])),
    }
}
