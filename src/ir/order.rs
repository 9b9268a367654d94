//! The order in which nodes run and initializers are stored.

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{GraphId, Model, NodeId, Source, ValueId};

impl Model {
    /// What the subgraphs of `node` read from its own graph.
    fn captures(&self, node: NodeId) -> Vec<ValueId> {
        let mut values = Vec::new();
        for graph in self.subgraphs_of(node).flat_map(|root| self.graphs_under(root)) {
            let read = self.nodes_of(graph).flat_map(|inner| self[inner].present_inputs());
            let returned = self[graph].outputs().iter().map(|port| port.value);
            values.extend(read.chain(returned).filter(|&value| self.home(value) == Some(self[node].graph)));
        }
        values
    }

    /// The nodes of `graph`, each after those it reads and otherwise in the order of the user's file.
    pub fn try_order(&self, graph: GraphId) -> Result<Vec<NodeId>> {
        match self.main_order.get() {
            _ if graph != GraphId::MAIN => self.sorted(graph),
            Some(order) => Ok(order.clone()),
            None => self.sorted(graph).inspect(|order| _ = self.main_order.set(order.clone())),
        }
    }

    fn sorted(&self, graph: GraphId) -> Result<Vec<NodeId>> {
        let place = |node: NodeId| (self[node].origin.position, node);
        let mut roots: Vec<_> = self.nodes_of(graph).map(place).collect();
        roots.sort();
        let mut order = Vec::with_capacity(roots.len());
        // Whether a node is finished, for the few that are out of order or wait on one. Earlier roots all are.
        let mut early: FxHashMap<NodeId, bool> = FxHashMap::default();
        let mut stack = Vec::new();
        for root in roots {
            let is_pending = |&other: &NodeId| self[other].graph == graph && place(other) >= root;
            let mut producers = self[root.1].present_inputs().filter_map(|value| self[value].producer());
            let may_wait = producers.any(|other| is_pending(&other)) || self.subgraphs_of(root.1).next().is_some();
            if !may_wait && !early.contains_key(&root.1) {
                order.push(root.1);
                continue;
            }
            stack.push((root.1, false));
            while let Some((node, returning)) = stack.pop() {
                match (early.get(&node), returning) {
                    (_, true) => {
                        early.get_mut(&node).into_iter().for_each(|is_finished| *is_finished = true);
                        order.push(node);
                    }
                    (Some(true), _) => {}
                    (Some(false), _) => bail!("the graph has a cycle through {:?}", self[node].origin.name),
                    (None, _) => {
                        stack.push((node, true));
                        let read = self[node].inputs.iter().flatten().copied().chain(self.captures(node));
                        let producers = read.rev().filter_map(|value| self[value].producer());
                        stack.extend(producers.filter(is_pending).map(|other| (other, false)));
                        early.extend((stack.len() > 1).then_some((node, false)));
                    }
                }
            }
        }
        Ok(order)
    }

    /// [`try_order`](Self::try_order) for a model that has been checked.
    pub fn order(&self, graph: GraphId) -> Vec<NodeId> {
        self.try_order(graph).expect("loading refuses cycles, and no rewrite makes one")
    }

    /// Every node under `graph` in order, with the nodes of a subgraph just before its owner.
    pub fn deep_order(&self, graph: GraphId) -> Vec<NodeId> {
        let own = self.order(graph);
        let mut order = Vec::with_capacity(own.len());
        for node in own {
            self.subgraphs_of(node).for_each(|inner| order.extend(self.deep_order(inner)));
            order.push(node);
        }
        order
    }

    /// Fails on a cycle in any graph or function.
    pub fn check_acyclic(&self) -> Result<()> {
        let roots = [GraphId::MAIN].into_iter().chain(self.functions.iter().map(|function| function.body));
        roots.flat_map(|root| self.graphs_under(root)).try_for_each(|graph| self.try_order(graph).map(drop))
    }

    /// The initializers of each graph under `root`, in order of first use. A constant goes in the innermost graph
    /// around all its readers.
    pub fn initializers(&self, root: GraphId) -> FxHashMap<GraphId, Vec<ValueId>> {
        let graphs = self.graphs_under(root);
        let ports = graphs.iter().flat_map(|&graph| self[graph].inputs.iter().chain(self[graph].outputs()));
        let read = self.deep_order(root).into_iter().flat_map(|node| self[node].present_inputs());
        let (mut placed, mut seen) = (FxHashMap::<_, Vec<_>>::default(), FxHashSet::default());
        for value in read.chain(ports.map(|port| port.value)) {
            let graph = match self[value].source {
                Source::Input(_) | Source::Node(_) => continue,
                _ if !seen.insert(value) => continue,
                Source::Default(graph, _) | Source::Sparse(graph, _) => graph,
                // Before IR version 4 an initializer is an input too, and a subgraph cannot take more of those.
                Source::Constant(_) if graphs.len() == 1 || (self.ir_version < 4 && root == GraphId::MAIN) => root,
                Source::Constant(_) => {
                    let common = |a, b| {
                        self.enclosing(a).find(|&outer| self.enclosing(b).any(|other| other == outer)).unwrap_or(root)
                    };
                    self[value].uses().map(|used| self.graph_of(used)).reduce(common).unwrap_or(root)
                }
            };
            placed.entry(graph).or_default().push(value);
        }
        placed
    }
}
