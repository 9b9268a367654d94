//! A float16 network computes in float32 from its first convolution on, and keeps its float16 interface. The runtime
//! has few float16 kernels on x86-64, and does the same itself.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::ir::{GraphId, Model, NodeView, Op, ValueId};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::DType;

pub fn widen(model: &mut Model, context: &Context) -> Result<usize> {
    let mut count = 0;
    for graph in model.graphs_under(GraphId::MAIN).into_iter().filter(|_| context.machine.block.is_some()) {
        if let Some((patch, nodes)) = plan(model, graph) {
            patch.apply(model);
            count += nodes;
        }
    }
    Ok(count)
}

/// Whether `node` gives only float16, and would give float32 if its float16 inputs were that.
fn can_widen(node: NodeView) -> bool {
    let follows_inputs =
        node.op.is_pure() && !matches!(node.op, Op::Cast | Op::CastLike | Op::Constant | Op::ConstantOfShape);
    let is_half =
        |output: &Option<ValueId>| output.is_some_and(|output| node.model()[output].facts.dtype == Some(DType::F16));
    let knows_types = node.present_inputs().all(|input| node.model()[input].facts.dtype.is_some());
    follows_inputs && knows_types && !node.outputs.is_empty() && node.outputs.iter().all(is_half) && !is_quantized(node)
}

fn plan(model: &Model, graph: GraphId) -> Option<(Patch, usize)> {
    let is_half_conv = |node: NodeView| {
        matches!(node.op, Op::Conv | Op::ConvTranspose)
            && node.dtype(1) == Some(DType::F16)
            && node.constant(1).is_some()
    };
    let mut builder = Builder::at(model.nodes_of(graph).map(|node| model.view(node)).find(|&node| is_half_conv(node))?);
    let (mut computed, mut converted) = (FxHashMap::default(), FxHashMap::default());
    for node in model.order(graph).into_iter().map(|node| model.view(node)).filter(|&node| can_widen(node)) {
        if !is_half_conv(node) && !node.present_inputs().any(|input| computed.contains_key(&input)) {
            continue;
        }
        builder.move_to(node);
        let mut wide = |input: ValueId| match computed.get(&input) {
            Some(&wide) => wide,
            None if model[input].facts.dtype == Some(DType::F16) => {
                *converted.entry(input).or_insert_with(|| builder.cast(input, DType::F32))
            }
            None => input,
        };
        let inputs: Vec<Option<ValueId>> = node.inputs.iter().map(|input| input.map(&mut wide)).collect();
        for (old, new) in node.present_outputs().zip(builder.node(
            node.op.clone(),
            &inputs,
            node.attributes.clone(),
            node.outputs.len(),
            true,
        )) {
            let narrow = builder.cast(new, DType::F16);
            builder.replace(old, narrow);
            computed.insert(old, new);
        }
    }
    Some((builder.finish(), computed.len()))
}
