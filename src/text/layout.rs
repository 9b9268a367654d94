//! Which values are blocked. A file does not say, so this follows the data from the blocked operators.

use crate::ir::{GraphId, Model, Node, NodeId, Op, ValueId};

/// A blocked convolution reads plain data when it has fewer input channels than a block, and no block is smaller.
const SMALLEST_BLOCK: usize = 8;

/// Whether each value is blocked, by its index.
pub fn blocked_values(model: &Model) -> Vec<bool> {
    let order = model.deep_order(GraphId::MAIN);
    let wanted = read_as_blocked(model, &order);
    let mut blocked = vec![false; model.value_limit()];
    for node in order.iter().map(|&node| &model[node]) {
        let reads_blocked = node.present_inputs().any(|input| blocked[input.index()]);
        for (slot, output) in node.outputs.iter().enumerate().filter_map(|(slot, output)| Some((slot, (*output)?))) {
            blocked[output.index()] = match node.op {
                // A reorder to channels-last can serve to interleave tiles of blocked data.
                Op::ReorderOutput => node.flag("channels_last") && reads_view(model, node) && wanted[output.index()],
                // These may be lent a view of plain data, with pixels for lanes.
                Op::BlockedUpsample | Op::BlockedMaxPool if reads_view(model, node) => reads_blocked,
                _ if node.subgraphs().next().is_some() => node
                    .subgraphs()
                    .filter_map(|graph| model[graph].outputs().get(slot))
                    .any(|port| blocked[port.value.index()]),
                _ => node.op.is_blocked() || (reads_blocked && may_be_blocked(model, output)),
            };
        }
    }
    blocked
}

/// Shapes, and scalars reduced from blocked data, have no layout.
fn may_be_blocked(model: &Model, value: ValueId) -> bool {
    let facts = &model[value].facts;
    facts.dtype.is_none_or(|dtype| dtype.is_float()) && facts.shape.as_ref().is_none_or(|shape| shape.len() > 1)
}

/// Whether `node` reads data that has been reshaped, or stacked in the shape that it needs.
fn reads_view(model: &Model, node: &Node) -> bool {
    let producer = node.input(0).and_then(|input| model[input].producer());
    producer.is_some_and(|producer| matches!(model[producer].op, Op::Reshape | Op::Concat))
}

/// Whether each value reaches a reader of blocked data with no reorder into blocks on the way.
fn read_as_blocked(model: &Model, order: &[NodeId]) -> Vec<bool> {
    let mut wanted = vec![false; model.value_limit()];
    for node in order.iter().rev().map(|&node| &model[node]) {
        let wants = match node.op {
            Op::ReorderInput => false,
            Op::BlockedConv => !reads_plain_image(model, node),
            _ if node.op.is_blocked() => true,
            _ => node.present_outputs().any(|output| wanted[output.index()] && may_be_blocked(model, output)),
        };
        node.present_inputs().for_each(|input| wanted[input.index()] |= wants);
        for graph in node.subgraphs() {
            for (port, output) in model[graph].outputs().iter().zip(&node.outputs) {
                wanted[port.value.index()] |= output.is_some_and(|output| wanted[output.index()]);
            }
        }
    }
    wanted
}

fn reads_plain_image(model: &Model, conv: &Node) -> bool {
    let channels = conv.input(1).and_then(|filter| model[filter].shape()?.get(1)?.size());
    conv.int("group").unwrap_or(1) == 1 && channels.is_some_and(|channels| channels < SMALLEST_BLOCK)
}
