//! Making an edited model fit for a file: outputs get their names back, and all other names become unique.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{GraphId, Model, Node, Op, Origin, Source, Use, Value, ValueId};

/// Names that are taken, each with the next suffix to try.
#[derive(Default)]
struct Names(FxHashMap<Arc<str>, usize>);

impl Names {
    fn claim(&mut self, wanted: &Arc<str>) -> Arc<str> {
        let mut name = Arc::clone(wanted);
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(Arc::clone(wanted)).or_default();
            *suffix += 1;
            name = format!("{wanted}.{suffix}").into();
        }
        self.0.insert(Arc::clone(&name), 1);
        name
    }
}

impl Model {
    /// Call this after editing and before printing or writing. A settled model is left as it is.
    pub fn settle(&mut self) {
        let graphs = self.graphs_under(GraphId::MAIN);
        for &graph in &graphs {
            self.give_outputs_their_own_values(graph);
        }
        let order = self.deep_order(GraphId::MAIN);

        // Operators of other domains, such as BeamSearch, know the ports of their subgraphs by name.
        let foreign =
            order.iter().filter(|&&node| !self[node].op.domain().is_empty()).flat_map(|&node| self[node].subgraphs());
        let ports = [GraphId::MAIN]
            .into_iter()
            .chain(foreign)
            .flat_map(|graph| self[graph].inputs.iter().chain(self[graph].outputs()));
        let interface: Vec<_> = ports.map(|port| (port.value, Arc::clone(&port.name))).collect();
        let (mut names, mut named) = (Names::default(), vec![false; self.value_limit()]);
        names.0.reserve(2 * order.len());
        for (value, name) in interface {
            names.0.insert(Arc::clone(&name), 1);
            named[value.index()] = true;
            self[value].name = name;
        }
        let mut values: Vec<ValueId> =
            graphs.iter().flat_map(|&graph| &self[graph].inputs).map(|port| port.value).collect();
        values.extend(order.iter().flat_map(|&node| self[node].present_inputs().chain(self[node].present_outputs())));
        values.sort_by_key(|&value| self[value].generated);
        for value in values {
            if !std::mem::replace(&mut named[value.index()], true) {
                self[value].name = names.claim(&self[value].name);
            }
        }

        let mut node_names: FxHashMap<GraphId, Names> = FxHashMap::default();
        for node in order {
            if !self[node].name.is_empty() {
                self[node].name = node_names.entry(self[node].graph).or_default().claim(&self[node].name);
            }
        }
    }

    /// A value has one name, so an output that shares its value, or takes it from elsewhere, needs an Identity.
    fn give_outputs_their_own_values(&mut self, graph: GraphId) {
        let is_main = graph == GraphId::MAIN;
        let (mut taken, mut by_name) = (FxHashSet::default(), FxHashMap::default());
        for (slot, port) in (0..).zip(self[graph].outputs().to_vec()) {
            let value = &self[port.value];
            let can_bear_name = match value.source {
                Source::Node(node) => self[node].graph == graph,
                _ => is_main && value.name == port.name,
            };
            let own = match by_name.get(&port.name) {
                Some(&earlier) if is_main => earlier,
                _ if can_bear_name && taken.insert(port.value) => port.value,
                _ => self.add_identity(graph, port.value, &port.name),
            };
            by_name.insert(port.name, own);
            self.redirect(Use::Output(graph, slot), own);
        }
    }

    fn add_identity(&mut self, graph: GraphId, input: ValueId, name: &Arc<str>) -> ValueId {
        let mut copy = Value::new(Arc::clone(name), Source::Input(graph));
        copy.facts = self[input].facts.clone();
        let output = self.add_value(copy);
        let origin = Origin { position: u32::MAX - 1, name: Arc::clone(name) };
        self.add_node(Node::new(Op::Identity, &[input], output, Vec::new(), graph, origin));
        output
    }
}
