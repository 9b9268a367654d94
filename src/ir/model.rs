//! The arenas, and the few edits that keep their use lists right.

use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::{Attribute, Declared, DeclaredDim, Dim, Extra, Facts, Node, Op, OpName, Source, Use, Value};
use crate::tensor::{DType, Tensor};

macro_rules! arena {
    ($id:ident, $item:ty, $field:ident $(, $on_edit:ident)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(u32);

        impl $id {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for Model {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.index()]
            }
        }

        impl IndexMut<$id> for Model {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                $(self.$on_edit();)?
                &mut self.$field[id.index()]
            }
        }
    };
}

arena!(GraphId, Graph, graphs, forget_order);
arena!(NodeId, Node, nodes, forget_order);
arena!(ValueId, Value, values);

impl GraphId {
    pub const MAIN: Self = Self(0);
}

/// An ONNX model.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub ir_version: i64,
    pub opsets: Vec<(String, i64)>,
    pub metadata: Vec<(String, String)>,
    pub functions: Vec<Function>,
    /// Training graphs, undecoded. They refer to the main graph by name, so a model with any is not rewritten.
    pub training: Vec<Extra>,
    pub extra: Extra,
    /// The block size that the model's blocked operators assume, where it is known.
    pub block: Option<usize>,
    /// The external data files that were read.
    pub data_files: Vec<PathBuf>,
    /// Whether some value's rank or channels are known only from a filter that reads it.
    pub has_learned_shapes: bool,
    /// Whether that is so for a rank.
    pub has_learned_ranks: bool,
    /// Weights that are taken to be finite, and have yet to be checked.
    pub unchecked: Vec<Tensor>,
    /// The size of the file and those data files together.
    pub bytes_read: u64,
    graphs: Vec<Graph>,
    nodes: Vec<Node>,
    values: Vec<Value>,
    removed: Vec<bool>,
    /// The order of the main graph, until a node or graph is edited. Most passes change nothing.
    pub(super) main_order: OnceLock<Vec<NodeId>>,
    may_be_quantized: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    /// The graph whose values this one may read.
    pub parent: Option<GraphId>,
    /// Whether it is known to run only on tensors that have elements.
    pub is_never_empty: bool,
    pub inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// In no particular order, and with removed nodes.
    nodes: Vec<NodeId>,
    pub extra: Extra,
}

/// An input or output of a graph. An output keeps its name whichever value comes to stand behind it.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: Arc<str>,
    pub value: ValueId,
    pub declared: Declared,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: OpName,
    pub body: GraphId,
    pub opsets: Vec<(String, i64)>,
    /// The names of attributes that have no default.
    pub parameters: Vec<String>,
    pub defaults: Vec<Attribute>,
    pub extra: Extra,
}

impl Graph {
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    pub fn declared_output_mut(&mut self, index: usize) -> &mut Declared {
        &mut self.outputs[index].declared
    }
}

impl Model {
    fn forget_order(&mut self) {
        self.main_order.take();
    }

    /// Whether a QuantizeLinear or DequantizeLinear has ever been added.
    pub fn may_be_quantized(&self) -> bool {
        self.may_be_quantized
    }

    /// The version of the standard operator set.
    pub fn opset(&self) -> i64 {
        self.opsets.iter().find(|(domain, _)| domain.is_empty() || domain == "ai.onnx").map_or(0, |opset| opset.1)
    }

    pub fn import_opset(&mut self, domain: &str, version: i64) {
        if self.opsets.iter().all(|opset| opset.0 != domain) {
            self.opsets.push((domain.to_owned(), version));
        }
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_str())
    }

    /// The subgraphs of `node`. Most models have none, and are spared the look at its attributes.
    pub(super) fn subgraphs_of(&self, node: NodeId) -> impl Iterator<Item = GraphId> + '_ {
        (self.graphs.len() > 1).then(|| self[node].subgraphs()).into_iter().flatten()
    }

    /// One more than the largest node id so far.
    pub fn node_limit(&self) -> usize {
        self.nodes.len()
    }

    /// One more than the largest value id so far.
    pub fn value_limit(&self) -> usize {
        self.values.len()
    }

    pub fn value_ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId::new)
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        !self.removed[node.index()]
    }

    /// The nodes of one graph, in no particular order.
    pub fn nodes_of(&self, graph: GraphId) -> impl Iterator<Item = NodeId> + '_ {
        self[graph].nodes.iter().copied().filter(|&node| self.is_live(node))
    }

    /// `root` and every graph nested in it, each before its children.
    pub fn graphs_under(&self, root: GraphId) -> Vec<GraphId> {
        let (mut graphs, mut next) = (vec![root], 0);
        while let Some(&graph) = graphs.get(next).filter(|_| self.graphs.len() > 1) {
            graphs.extend(self.nodes_of(graph).flat_map(|node| self[node].subgraphs()));
            next += 1;
        }
        graphs
    }

    /// The nodes of `root` and of the graphs nested in it, in no particular order.
    pub fn nodes_under(&self, root: GraphId) -> impl Iterator<Item = NodeId> + '_ {
        self.graphs_under(root).into_iter().flat_map(|graph| self.nodes_of(graph))
    }

    /// Whether the main graph, or one inside it, has a blocked operator.
    pub(crate) fn is_blocked(&self) -> bool {
        self.nodes_under(GraphId::MAIN).any(|node| self[node].op.is_blocked())
    }

    /// The shape that a blocked tensor is stored in, from the one that it declares.
    pub fn stored_shape(&self, declared: &[Dim]) -> Option<Vec<Dim>> {
        let ([batch, channels, height, width], block) = (declared, self.block?) else { return None };
        Some(vec![batch.clone(), (channels.size()? / block).into(), height.clone(), width.clone(), block.into()])
    }

    /// The graph that defines `value`. Constants have none.
    pub fn home(&self, value: ValueId) -> Option<GraphId> {
        match self[value].source {
            Source::Input(graph) | Source::Default(graph, _) | Source::Sparse(graph, _) => Some(graph),
            Source::Node(node) => Some(self[node].graph),
            Source::Constant(_) => None,
        }
    }

    pub fn graph_of(&self, used: Use) -> GraphId {
        match used {
            Use::Node(node, _) => self[node].graph,
            Use::Output(graph, _) => graph,
        }
    }

    /// `graph` and the graphs around it, innermost first.
    pub fn enclosing(&self, graph: GraphId) -> impl Iterator<Item = GraphId> + '_ {
        std::iter::successors(Some(graph), |&graph| self[graph].parent)
    }

    /// The first graph added is the main one.
    pub fn add_graph(&mut self, name: String, parent: Option<GraphId>) -> GraphId {
        self.graphs.push(Graph { name, parent, ..Graph::default() });
        GraphId::new(self.graphs.len() - 1)
    }

    pub fn add_value(&mut self, value: Value) -> ValueId {
        self.values.push(Value { uses: Default::default(), ..value });
        ValueId::new(self.values.len() - 1)
    }

    /// Makes room for `nodes` more, and for what rewriting them adds. An arena that grows is copied to fresh memory.
    pub fn reserve(&mut self, nodes: usize) {
        const MOST: usize = 1 << 14;
        self.nodes.reserve(4 * nodes.min(MOST));
        self.values.reserve(6 * nodes.min(MOST));
    }

    /// Adds `node` to its graph, as the reader of its inputs and the source of its outputs.
    pub fn add_node(&mut self, mut node: Node) -> NodeId {
        // No rule expects an operator to have more outputs than it can give, so such a node passes through.
        if node.outputs.iter().skip(1).any(Option::is_some) && node.op.has_one_output() {
            node.op = node.op.as_unknown();
        }
        let id = NodeId::new(self.nodes.len());
        for (slot, input) in (0..).zip(&node.inputs) {
            if let Some(input) = input {
                self[*input].uses.insert(Use::Node(id, slot));
            }
        }
        for output in node.present_outputs() {
            self[output].source = Source::Node(id);
        }
        self[node.graph].nodes.push(id);
        self.may_be_quantized |= matches!(node.op, Op::QuantizeLinear | Op::DequantizeLinear);
        self.nodes.push(node);
        self.removed.push(false);
        id
    }

    /// Gives a subgraph of the tool's own one more input.
    pub fn add_input(&mut self, graph: GraphId, name: &str, dtype: DType, shape: Vec<Dim>) -> ValueId {
        let stated = shape.iter().map(|size| DeclaredDim { size: size.known(), ..DeclaredDim::default() }).collect();
        let mut input = Value::new(name, Source::Input(graph));
        (input.generated, input.facts) = (true, Facts::new(Some(dtype), Some(shape)));
        let value = self.add_value(input);
        self[graph].inputs.push(Port { name: name.into(), value, declared: Declared::tensor(dtype, Some(stated)) });
        value
    }

    pub fn add_output(&mut self, graph: GraphId, port: Port) {
        let slot = self[graph].outputs.len() as u32;
        self[port.value].uses.insert(Use::Output(graph, slot));
        self[graph].outputs.push(port);
    }

    /// Makes one reader read `value` instead.
    pub fn redirect(&mut self, used: Use, value: ValueId) {
        let old = match used {
            Use::Node(node, slot) => self[node].inputs[slot as usize].replace(value),
            Use::Output(graph, slot) => Some(std::mem::replace(&mut self[graph].outputs[slot as usize].value, value)),
        };
        if let Some(old) = old {
            self[old].uses.remove(used);
        }
        self[value].uses.insert(used);
    }

    /// Makes every reader of `old` read `new`.
    pub fn replace_uses(&mut self, old: ValueId, new: ValueId) {
        for used in std::mem::take(&mut self[old].uses).iter() {
            self.redirect(used, new);
        }
    }

    /// Removes a node with its subgraphs, and appends the values that lost a reader to `released`.
    pub fn remove_node(&mut self, id: NodeId, released: &mut Vec<ValueId>) {
        self.removed[id.index()] = true;
        self.forget_order();
        for (slot, input) in (0..).zip(self[id].inputs.clone()) {
            if let Some(input) = input {
                self[input].uses.remove(Use::Node(id, slot));
                released.push(input);
            }
        }
        for graph in self[id].subgraphs().collect::<Vec<_>>() {
            for (slot, port) in (0..).zip(std::mem::take(&mut self[graph].outputs)) {
                self[port.value].uses.remove(Use::Output(graph, slot));
                released.push(port.value);
            }
            for node in self.nodes_of(graph).collect::<Vec<_>>() {
                self.remove_node(node, released);
            }
        }
    }

    /// Removes the producers of `candidates` that nothing reads, and then whatever that frees. Returns the values that
    /// lost a reader and still have one.
    pub fn sweep(&mut self, mut candidates: Vec<ValueId>) -> Vec<ValueId> {
        let mut survivors = Vec::new();
        while let Some(value) = candidates.pop() {
            if self[value].is_used() {
                survivors.push(value);
            } else if let Some(node) = self[value].producer()
                && self.is_live(node)
                && self[node].present_outputs().all(|output| !self[output].is_used())
            {
                self.remove_node(node, &mut candidates);
            }
        }
        survivors
    }

    /// Moves the nodes of `from` into `to`.
    pub fn move_nodes(&mut self, from: GraphId, to: GraphId) {
        for node in std::mem::take(&mut self[from].nodes) {
            self[node].graph = to;
            self[to].nodes.push(node);
            for graph in self[node].subgraphs().collect::<Vec<_>>() {
                self[graph].parent = Some(to);
            }
        }
    }
}
