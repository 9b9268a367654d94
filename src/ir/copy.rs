//! Copying the nodes of one graph into another.

use rustc_hash::FxHashMap;

use super::{GraphId, Model, Port, Source, ValueId};

/// Remembers which copy stands for each value.
#[derive(Default)]
pub struct Copier {
    /// `None` for an input that the copy omits.
    copies: FxHashMap<ValueId, Option<ValueId>>,
}

impl Copier {
    pub fn bind(&mut self, original: ValueId, copy: Option<ValueId>) {
        self.copies.insert(original, copy);
    }

    /// Adds the nodes of `from` to `to`, and returns what stands for the outputs of `from`. Values that are not bound
    /// are copied too. The copies come from `source`, or without one from `model` itself.
    pub fn copy(
        &mut self,
        model: &mut Model,
        source: Option<&Model>,
        from: GraphId,
        to: GraphId,
    ) -> Vec<Option<ValueId>> {
        for id in source.unwrap_or(model).order(from) {
            let mut node = source.unwrap_or(model)[id].clone();
            node.graph = to;
            for value in node.inputs.iter_mut().chain(&mut node.outputs) {
                *value = value.and_then(|value| self.value(model, source, value, to));
            }
            for graph in node.attributes.iter_mut().flat_map(|attribute| attribute.value.graphs_mut()) {
                *graph = self.subgraph(model, source, *graph, to);
            }
            model.add_node(node);
        }
        let outputs: Vec<ValueId> = source.unwrap_or(model)[from].outputs().iter().map(|port| port.value).collect();
        outputs.into_iter().map(|value| self.value(model, source, value, to)).collect()
    }

    fn value(&mut self, model: &mut Model, source: Option<&Model>, id: ValueId, graph: GraphId) -> Option<ValueId> {
        *self.copies.entry(id).or_insert_with(|| {
            let mut value = source.unwrap_or(model)[id].clone();
            if let Source::Input(home) | Source::Default(home, _) | Source::Sparse(home, _) = &mut value.source {
                *home = graph;
            }
            Some(model.add_value(value))
        })
    }

    fn subgraph(&mut self, model: &mut Model, source: Option<&Model>, from: GraphId, parent: GraphId) -> GraphId {
        let original = source.unwrap_or(model)[from].clone();
        let graph = model.add_graph(original.name.clone(), Some(parent));
        let input = |port: &Port| Some(Port { value: self.value(model, source, port.value, graph)?, ..port.clone() });
        model[graph].inputs = original.inputs.iter().filter_map(input).collect();
        model[graph].extra = original.extra.clone();
        for (port, value) in original.outputs().iter().zip(self.copy(model, source, from, graph)) {
            value.into_iter().for_each(|value| model.add_output(graph, Port { value, ..port.clone() }));
        }
        graph
    }
}
