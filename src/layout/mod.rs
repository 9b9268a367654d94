//! Putting a graph in blocked layout, in four steps: each node's *candidate* form, its *cost*, the cheapest
//! assignment, and *lowering*.

mod candidates;
mod channels;
mod costs;
mod explain;
mod fates;
mod lower;
mod phases;
pub mod scheme;
mod tiles;
mod views;
mod volumes;

use anyhow::Result;
use rustc_hash::FxHashSet;

pub use channels::lanes_of;
pub use phases::{Phase, polyphase};

use crate::ir::{BLOCKED_DOMAIN, GraphId, Model, NodeId, NodeView, Op};
use crate::report::Reason;
use crate::rewrite::{Context, Patch};
use crate::solver::{Choice, Problem};
use candidates::Form;
use fates::Fates;
use lower::Lowering;

/// Blocks every graph of the model. Returns how many nodes changed form.
pub fn block(model: &mut Model, context: &Context) -> Result<usize> {
    let mut count = 0;
    for graph in model.graphs_under(GraphId::MAIN) {
        if let Some(outcome) = plan(model, context, graph) {
            outcome.patch.apply(model);
            count += outcome.lowered;
            context.journal.record(|entries| {
                entries.reasons.extend(outcome.reasons);
                entries.blocked_convolutions += outcome.convolutions;
            });
        }
    }
    if model.is_blocked() {
        model.import_opset(BLOCKED_DOMAIN, 1);
    }
    Ok(count)
}

struct Outcome {
    patch: Patch,
    lowered: usize,
    convolutions: usize,
    reasons: Vec<Reason>,
}

fn is_convolution(node: NodeView) -> bool {
    matches!(node.op, Op::Conv | Op::ConvTranspose | Op::FusedConv)
}

fn plan(model: &Model, context: &Context, graph: GraphId) -> Option<Outcome> {
    // Without a convolution, nothing repays the reorders.
    model.nodes_of(graph).find(|&node| is_convolution(model.view(node)))?;
    let nodes: Vec<NodeView> = model.order(graph).into_iter().map(|node| model.view(node)).collect();
    let mut forms: Vec<(NodeView, Form)> =
        nodes.iter().filter_map(|&node| Some((node, Form::of(node).ok()?))).collect();

    let taken_over: FxHashSet<NodeId> = forms.iter().flat_map(|(_, form)| form.other_nodes()).copied().collect();
    forms.retain(|(node, _)| !taken_over.contains(&node.id));

    let mut problem = Problem::default();
    let mut follows_conv = vec![false; model.value_limit()];
    for (node, form) in &forms {
        let (reads, writes) = (form.reads(*node), form.writes(*node));
        let is_forced = matches!(form, Form::Conv(_) | Form::Pool(_) | Form::Upsample(_))
            || reads.iter().any(|read| follows_conv[read.index()]);
        writes.iter().for_each(|write| follows_conv[write.index()] = is_forced);
        let costs = match context.options.cost_model {
            true => form.costs(&context.machine, *node).map(|work| context.machine.time(work)),
            false if is_forced => [f64::INFINITY, 0.0],
            false => [0.0, if matches!(form, Form::FromChannelsLast) { 0.0 } else { 1e9 }],
        };
        if form.is_stem(context.machine.lanes()) {
            node.input(0).into_iter().for_each(|input| problem.accept_either(node.id, input));
            problem.add(Choice { node: node.id, costs, reads: Vec::new(), writes });
        } else {
            problem.add(Choice { node: node.id, costs, reads, writes });
        }
    }
    let solution = problem.solve(model, |value| context.machine.time(costs::reorder(&context.machine, &model[value])));

    forms.retain(|(node, _)| solution.is_switched(node.id));
    let mut lowering = Lowering::new(context, nodes[0], Fates::new(&forms));
    for (node, form) in forms {
        lowering.lower(node, form);
    }
    let (convolutions, plain): (Vec<NodeView>, Vec<NodeView>) =
        nodes.iter().filter(|&&node| is_convolution(node)).partition(|node| lowering.is_lowered(node.id));
    let lowered = nodes.iter().filter(|node| lowering.is_lowered(node.id)).count();
    let (patch, mut reasons) = lowering.finish(&nodes)?;
    reasons.extend(plain.into_iter().map(|node| explain::plain_convolution(context, node)));
    Some(Outcome { patch, lowered, convolutions: convolutions.len(), reasons })
}
