//! An If whose condition is known is its one live branch.

use anyhow::Result;

use crate::ir::{GraphId, Model, NodeId, Op, Source};
use crate::ops;
use crate::rewrite::Context;

pub fn inline(model: &mut Model, _: &Context) -> Result<usize> {
    let mut count = 0;
    for node in model.deep_order(GraphId::MAIN) {
        if !model.is_live(node) {
            continue;
        }
        // An earlier branch may have settled this node's shapes, and so a later condition.
        if count > 0 {
            ops::refresh(model, node);
        }
        if let Some(branch) = live_branch(model, node) {
            model.move_nodes(branch, model[node].graph);
            for (output, port) in model[node].outputs.clone().into_iter().zip(model[branch].outputs().to_vec()) {
                output.into_iter().for_each(|output| model.replace_uses(output, port.value));
            }
            model.sweep(model[node].present_outputs().collect());
            count += 1;
        }
    }
    Ok(count)
}

fn live_branch(model: &Model, node: NodeId) -> Option<GraphId> {
    let node = model.view(node).of(Op::If)?;
    let [condition] = node.numbers(0)?[..] else { return None };
    let branch = node.subgraph(if condition == 0 { "else_branch" } else { "then_branch" })?;
    let is_well_formed = model[branch].inputs.is_empty() && model[branch].outputs().len() == node.outputs.len();
    // A sparse initializer would be left behind.
    let read = model.nodes_under(branch).flat_map(|inner| model[inner].present_inputs());
    let is_dense = read
        .chain(model[branch].outputs().iter().map(|port| port.value))
        .all(|value| !matches!(model[value].source, Source::Sparse(..)));
    (is_well_formed && is_dense && node.output(0).is_some()).then_some(branch)
}
