//! Moves Transposes through the operators that do not mind the order of axes, so that pairs of them cancel.
//!
//! For one permutation, each value has two forms: as the model has it, and *turned*, as it would be before such a
//! Transpose. Which form each operator should work in is a minimum cut over the bytes transposed, so the result never
//! moves more than the original did, whatever the fan-out.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::reshapes::moves_no_data;
use super::turned::Turned;
use crate::ir::{GraphId, Model, NodeId, NodeView, Op, ValueId};
use crate::ops::{self, inverse, permute};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::solver::{Choice, Problem};

/// Each permutation costs a walk over the graph, and real models have few.
const MOST_PERMUTATIONS: usize = 8;

pub fn push(model: &mut Model, _: &Context) -> Result<usize> {
    let mut count = 0;
    for graph in model.graphs_under(GraphId::MAIN) {
        let mut frequency = BTreeMap::<Vec<usize>, usize>::new();
        let is_conv = |node: NodeView| matches!(node.op, Op::Conv | Op::ConvTranspose | Op::MaxPool | Op::AveragePool);
        let nodes = || model.nodes_of(graph).map(|node| model.view(node));
        // Elsewhere the runtime's own optimizer does this, and its fusions expect what it leaves.
        for rank in nodes().filter(|&node| is_conv(node)).filter_map(|node| node.rank(0)).filter(|&rank| rank > 2) {
            frequency.entry([0].into_iter().chain(2..rank).chain([1]).collect()).or_default();
        }
        let ranks: Vec<usize> = frequency.keys().map(Vec::len).collect();
        for perm in
            nodes().filter_map(ops::permutation).filter(|perm| ranks.contains(&perm.len()) && !ops::is_identity(perm))
        {
            *frequency.entry(perm).or_default() += 1;
        }
        let is_used = |perm: &Vec<usize>| frequency[perm] > 0 || frequency.contains_key(&inverse(perm));
        let mut perms: Vec<Vec<usize>> = frequency.keys().filter(|perm| is_used(perm)).cloned().collect();
        perms.sort_by_key(|perm| std::cmp::Reverse(frequency[perm]));
        for perm in perms.iter().take(MOST_PERMUTATIONS) {
            if let Some(patch) = plan(model, graph, perm) {
                patch.apply(model);
                count += 1;
            }
        }
    }
    Ok(count)
}

/// Whether `node` is a Transpose by `perm`, or a Reshape that stands for one.
fn transposes_by(node: NodeView, perm: &[usize]) -> bool {
    match (&node.op, node.shape(0)) {
        (Op::Transpose, Some(_)) => ops::permutation(node).is_some_and(|own| own == perm),
        (Op::Reshape, Some(shape)) => {
            shape.len() == perm.len()
                && moves_no_data(shape, perm)
                && node.result_shape() == Some(&permute(shape, perm))
        }
        _ => false,
    }
}

enum Role {
    /// A Transpose whose input is its output, turned.
    Start,
    /// A Transpose whose output is its input, turned.
    End,
    Between(Turned),
}

/// The nodes that could work in the turned form, and that a Transpose is linked to through others that could. No other
/// would gain from it.
fn linked(model: &Model, graph: GraphId, perm: &[usize]) -> FxHashMap<NodeId, Turned> {
    let (back, nodes) = (inverse(perm), model.nodes_of(graph).map(|node| model.view(node)));
    let transposes = nodes.filter(|&node| transposes_by(node, perm) || transposes_by(node, &back));
    let mut values: Vec<ValueId> = transposes.flat_map(|node| [node.input(0), node.output(0)]).flatten().collect();
    let (mut linked, mut is_seen) = (FxHashMap::default(), vec![false; model.value_limit()]);
    while let Some(value) = values.pop() {
        if std::mem::replace(&mut is_seen[value.index()], true) {
            continue;
        }
        for node in model[value].readers().chain(model[value].producer()).map(|node| model.view(node)) {
            if node.graph == graph
                && let Entry::Vacant(entry) = linked.entry(node.id)
                && let Some(turned) = Turned::of(node, perm)
            {
                values.extend(turned.reads(node).into_iter().chain(turned.writes(node)));
                entry.insert(turned);
            }
        }
    }
    linked
}

/// `perm` leads from the turned form to the model's.
fn plan(model: &Model, graph: GraphId, perm: &[usize]) -> Option<Patch> {
    let (back, mut linked) = (inverse(perm), linked(model, graph, perm));
    let mut problem = Problem::default();
    let mut roles = Vec::new();
    let mut is_reached = vec![false; model.value_limit()];
    for node in model.order(graph).into_iter().map(|node| model.view(node)).filter(|&node| !is_quantized(node)) {
        let follows = node.input(0).is_some_and(|input| is_reached[input.index()]);
        let (role, reads, writes, [kept, turned]) = if transposes_by(node, &back) && (follows || back != perm) {
            (Role::End, vec![node.input(0)?], Vec::new(), [f64::INFINITY, 0.0])
        } else if transposes_by(node, perm) {
            (Role::Start, Vec::new(), vec![node.output(0)?], [f64::INFINITY, 0.0])
        } else if let Some(turned) = linked.remove(&node.id) {
            let (reads, writes) = (turned.reads(node), turned.writes(node));
            (Role::Between(turned), reads, writes, [0.0, 1.0])
        } else {
            continue;
        };
        let is_fed = matches!(role, Role::Start) || reads.iter().any(|read| is_reached[read.index()]);
        writes.iter().for_each(|write| is_reached[write.index()] = is_fed);
        problem.add(Choice { node: node.id, costs: [kept, turned], reads, writes });
        roles.push((node, role));
    }
    // Even a Transpose that moves nothing stands between operators that could have fused.
    let solution = problem.solve(model, |value| 64.0 + model[value].facts.guessed_len());
    let roles: Vec<_> = roles.into_iter().filter(|(node, _)| solution.is_switched(node.id)).collect();
    let cancels = |(node, role): &(NodeView, Role)| match role {
        Role::Start => false,
        Role::End => node.input(0).is_some_and(|input| solution.is_written(input)),
        Role::Between(_) => true,
    };
    let mut builder = Builder::at(roles.iter().find(|role| cancels(role))?.0);

    let mut turned: FxHashMap<ValueId, ValueId> = FxHashMap::default();
    for (node, role) in &roles {
        builder.move_to(*node);
        let mut turn = |builder: &mut Builder, value: ValueId| {
            *turned.entry(value).or_insert_with(|| builder.transpose(value, &back))
        };
        match role {
            Role::Start => _ = turned.insert(node.output(0)?, node.input(0)?),
            Role::End => {
                let input = turn(&mut builder, node.input(0)?);
                builder.replace(node.output(0)?, input);
            }
            Role::Between(how) => {
                let inputs: Vec<ValueId> =
                    how.reads(*node).into_iter().map(|value| turn(&mut builder, value)).collect();
                let is_turned = !how.writes(*node).is_empty();
                for (old, new) in node.present_outputs().zip(how.emit(&mut builder, &inputs, perm)?) {
                    let restored = if is_turned { builder.transpose(new, perm) } else { new };
                    builder.replace(old, restored);
                    turned.extend(is_turned.then_some((old, new)));
                }
            }
        }
    }
    Some(builder.finish())
}
