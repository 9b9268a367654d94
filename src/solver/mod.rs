//! Choosing between two forms of each node, where a value costs something to convert from one form to the other.
//!
//! The cheapest choice is a minimum cut. A value's conversion is charged once, however many readers want it.

mod flow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Model, NodeId, ValueId};
use flow::{Network, SINK, SOURCE, UNLIMITED};

/// A node that may stay as it is or switch to the other form.
pub struct Choice {
    pub node: NodeId,
    /// If it stays, and if it switches. Infinity rules that out.
    pub costs: [f64; 2],
    /// The inputs that it needs in the other form once switched. It reads the rest as they are.
    pub reads: Vec<ValueId>,
    /// The outputs that it gives in the other form once switched.
    pub writes: Vec<ValueId>,
}

#[derive(Default)]
pub struct Problem {
    choices: Vec<Choice>,
    indifferent: FxHashSet<(NodeId, ValueId)>,
}

pub struct Solution {
    switched: FxHashSet<NodeId>,
    written: FxHashSet<ValueId>,
}

impl Solution {
    pub fn is_switched(&self, node: NodeId) -> bool {
        self.switched.contains(&node)
    }

    /// Whether a switched node gives `value` in the other form.
    pub fn is_written(&self, value: ValueId) -> bool {
        self.written.contains(&value)
    }
}

fn capacity(cost: f64) -> u64 {
    if cost.is_infinite() { UNLIMITED } else { cost.clamp(0.0, 1e12).ceil() as u64 }
}

impl Problem {
    pub fn add(&mut self, choice: Choice) {
        self.choices.push(choice);
    }

    /// Lets `node` read `value` in whichever form it comes.
    pub fn accept_either(&mut self, node: NodeId, value: ValueId) {
        self.indifferent.insert((node, value));
    }

    /// On a tie, nodes stay. The source's side of the cut is the switched one.
    pub fn solve(&self, model: &Model, conversion: impl Fn(ValueId) -> f64) -> Solution {
        let mut network = Network::default();
        let (mut writers, mut readers, mut values) =
            (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default(), Vec::new());
        let mut vertices = Vec::new();
        for choice in &self.choices {
            let vertex = network.vertex();
            let [stay, switch] = choice.costs.map(capacity);
            network.edge(SOURCE, vertex, stay.saturating_sub(switch));
            network.edge(vertex, SINK, switch.saturating_sub(stay));
            writers.extend(choice.writes.iter().map(|&value| (value, vertex)));
            choice.reads.iter().for_each(|&value| readers.entry(value).or_default().push((choice.node, vertex)));
            values.extend(choice.reads.iter().chain(&choice.writes));
            vertices.push(vertex);
        }
        values.sort_unstable();
        values.dedup();
        for value in values {
            let (writer, readers) =
                (writers.get(&value).copied().unwrap_or(SINK), readers.remove(&value).unwrap_or_default());
            let cost = capacity(conversion(value));
            // Converting in: the writer stays and some reader switches.
            let any_switched = network.vertex();
            network.edge(any_switched, writer, cost);
            readers.iter().for_each(|&(_, reader)| network.edge(reader, any_switched, UNLIMITED));
            // Converting out: the writer switches and some reader stays, or cannot switch.
            let all_switched = network.vertex();
            network.edge(writer, all_switched, if writer == SINK { 0 } else { cost });
            readers.iter().for_each(|&(_, reader)| network.edge(all_switched, reader, UNLIMITED));
            let indifferent = model[value].readers().filter(|&node| self.indifferent.contains(&(node, value))).count();
            if readers.len() + indifferent < model[value].use_count() {
                network.edge(all_switched, SINK, UNLIMITED);
            }
        }
        let is_switched = network.cut();
        let switched =
            || self.choices.iter().zip(&vertices).filter(|(_, vertex)| is_switched[**vertex]).map(|pair| pair.0);
        Solution {
            switched: switched().map(|choice| choice.node).collect(),
            written: switched().flat_map(|choice| choice.writes.clone()).collect(),
        }
    }
}
