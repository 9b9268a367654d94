//! The worklist that applies rules until none matches.

use std::cell::Cell;
use std::collections::VecDeque;

use super::Patch;
use crate::cost::{ConvShape, Work};
use crate::ir::{GraphId, Model, NodeId, NodeView, Op, Use};
use crate::ops::{self, Conv};
use crate::options::{Goal, Options, Target};
use crate::report::Journal;
use crate::target::Machine;

/// Looks at one node, and describes a replacement if it finds one.
pub type Rule = fn(&Context, NodeView) -> Option<Patch>;

/// What every pass is given besides the model.
pub struct Context<'a> {
    pub options: &'a Options,
    pub machine: Machine,
    pub journal: &'a Journal,
    /// How many more bytes constant folding may compute.
    pub folding_budget: Cell<usize>,
}

impl Context<'_> {
    /// Whether a rewrite from `before` to `after` is worth making. Small predicted gains are within the model's error.
    pub fn pays(&self, before: Work, after: Work) -> bool {
        self.saves(self.machine.time(before), self.machine.time(after))
    }

    /// [`pays`](Self::pays), for nanoseconds.
    pub fn saves(&self, before: f64, after: f64) -> bool {
        !self.options.cost_model || after < 0.95 * before
    }

    /// Whether a rewrite may turn `before` weights into `after`.
    pub fn may_grow(&self, before: f64, after: f64) -> bool {
        after <= before || self.options.optimize_for == Goal::Speed
    }

    /// The runtime loses what a subgraph captures when it inlines the Ifs around it, as it does in a portable file.
    pub fn allows_subgraphs(&self) -> bool {
        self.options.target != Target::Portable
    }

    /// Whether an If on a size may be added to `model`. This looks at every node.
    pub fn may_branch(&self, model: &Model) -> bool {
        const COMPARES_INTEGERS: i64 = 9;
        self.allows_subgraphs() && model.opset() >= COMPARES_INTEGERS && ops::misjudged_pool(model).is_none()
    }

    /// The sum of the costs of `nodes`, with convolutions in their best form.
    pub fn cost<'m>(&self, nodes: impl IntoIterator<Item = NodeView<'m>>) -> Work {
        let as_conv = |node: NodeView| ConvShape::of(&Conv::parse(node.of(Op::Conv)?)?, node.shape(0)?);
        nodes
            .into_iter()
            .map(|node| as_conv(node).map_or_else(|| self.machine.node(node), |shape| self.machine.best_conv(&shape)))
            .sum()
    }
}

/// Whether `node` is part of a quantized region, which the runtime recognises by its exact form.
pub fn is_quantized(node: NodeView) -> bool {
    let model = node.model();
    let is_dequantized = |input| model.producer(input).is_some_and(|source| source.op == Op::DequantizeLinear);
    let quantizes = |used| matches!(used, Use::Node(reader, 0) if model[reader].op == Op::QuantizeLinear);
    match node.op {
        _ if !model.may_be_quantized() => false,
        Op::QuantizeLinear | Op::DequantizeLinear => true,
        Op::Constant => false,
        _ => {
            node.present_inputs().any(is_dequantized)
                || node.result().is_some_and(|result| result.is_used() && result.uses().all(quantizes))
        }
    }
}

/// Applies `rules`, each under the name of its pass, to every node and to whatever they produce.
pub fn run(model: &mut Model, context: &Context, rules: &[(&'static str, Rule)]) {
    let mut worklist = Worklist::default();
    worklist.add(model.deep_order(GraphId::MAIN), false);
    while let Some((node, is_stale)) = worklist.next() {
        if !model.is_live(node) {
            continue;
        }
        if is_stale && ops::refresh(model, node) {
            worklist.add(model[node].present_outputs().flat_map(|output| model[output].readers()), true);
        }
        let view = model.view(node);
        if is_quantized(view) {
            continue;
        }
        if let Some((name, patch)) = rules.iter().find_map(|(name, rule)| Some((name, rule(context, view)?))) {
            context.journal.count(name);
            worklist.add(patch.apply(model), true);
        }
    }
}

#[derive(Default)]
struct Worklist {
    queue: VecDeque<NodeId>,
    /// For each queued node: whether its inputs have changed since it was inferred.
    queued: Vec<Option<bool>>,
}

impl Worklist {
    fn add(&mut self, nodes: impl IntoIterator<Item = NodeId>, is_stale: bool) {
        for node in nodes {
            self.queued.resize(self.queued.len().max(node.index() + 1), None);
            if self.queued[node.index()].replace(is_stale).is_none() {
                self.queue.push_back(node);
            }
        }
    }

    fn next(&mut self) -> Option<(NodeId, bool)> {
        let node = self.queue.pop_front()?;
        Some((node, self.queued[node.index()].take() == Some(true)))
    }
}
