//! An edit that has been described but not made.

use rustc_hash::FxHashMap;

use crate::ir::{Declared, DeclaredDim, GraphId, Model, Node, NodeId, Port, Use, Value, ValueId};
use crate::ops;

/// New nodes, and the values that they take over from.
#[derive(Default)]
pub struct Patch {
    /// Their ids follow on from the model's.
    pub(super) values: Vec<Value>,
    pub(super) nodes: Vec<Node>,
    /// New outputs of subgraphs.
    pub(super) outputs: Vec<(GraphId, ValueId)>,
    /// `(old, new)`, which must be equal in every run of the model.
    pub(super) replacements: Vec<(ValueId, ValueId)>,
}

impl Patch {
    /// Makes every reader of `old` read `new`, which exists already.
    pub fn bypass(old: ValueId, new: ValueId) -> Self {
        Self { replacements: vec![(old, new)], ..Self::default() }
    }

    /// Makes the edit and removes what it leaves unread. Returns the nodes that rules should look at again.
    pub fn apply(self, model: &mut Model) -> Vec<NodeId> {
        let first_new = model.value_limit();
        let mut loose: Vec<ValueId> = self.values.into_iter().map(|value| model.add_value(value)).collect();
        let mut touched: Vec<NodeId> = self.nodes.into_iter().map(|node| model.add_node(node)).collect();
        for (graph, value) in self.outputs {
            // A Scan needs the rank of its results, which the runtime cannot always infer.
            let axes = model[value].shape().map(|shape| vec![DeclaredDim::default(); shape.len()]);
            let declared = model[value].facts.dtype.map(|dtype| Declared::tensor(dtype, axes)).unwrap_or_default();
            model.add_output(graph, Port { name: model[value].name.clone(), value, declared });
        }
        let mut successors = FxHashMap::default();
        for (old, mut new) in self.replacements {
            while let Some(&next) = successors.get(&new) {
                new = next;
            }
            if new == old {
                continue;
            }
            if new.index() >= first_new {
                inherit(model, old, new);
            }
            touched.extend(
                model[old].uses().filter_map(|used| if let Use::Node(node, _) = used { Some(node) } else { None }),
            );
            model.replace_uses(old, new);
            successors.insert(old, new);
            loose.push(old);
        }
        // A value that is down to one reader may now fuse with it.
        for value in model.sweep(loose) {
            if model[value].has_one_reader() {
                touched.extend(model[value].readers());
            }
        }
        touched
    }
}

/// Gives `new` the name of `old`, and what was known of it.
fn inherit(model: &mut Model, old: ValueId, new: ValueId) {
    let old = &model[old];
    let (name, generated, declared) = (old.name.clone(), old.generated, old.declared.clone());
    let facts = ops::merge(&old.facts, model[new].facts.clone(), None);
    let new = &mut model[new];
    new.facts = facts;
    if new.generated {
        (new.name, new.generated, new.declared) = (name, generated, declared);
    }
}
