//! A graph as boxes and arrows, for DOT and the report page. Subgraphs are drawn in line, and constants not at all.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::outline::{Content, Graph, Node, Operand, Value};
use super::print;
use super::syntax::name;
use crate::ir::Op;

/// The input of a blocked convolution that is added to its result.
const SUM_INPUT: usize = 3;

#[derive(Default, Serialize)]
pub struct Diagram<'a> {
    /// Each comes after those it reads.
    pub boxes: Vec<Item<'a>>,
    pub arrows: Vec<Arrow>,
}

#[derive(Default, Serialize)]
pub struct Item<'a> {
    pub kind: Kind,
    pub title: String,
    /// The activation and sum that run inside the node.
    pub fused: Vec<String>,
    pub name: &'a str,
    /// The name of the user's node that this one descends from.
    pub origin: Option<&'a str>,
    /// The subgraph that holds the node.
    pub within: Option<&'a str>,
    /// The type of the first result.
    pub r#type: &'a str,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// An input or output.
    #[default]
    Port,
    Plain,
    Blocked,
    Reorder,
}

#[derive(Serialize)]
pub struct Arrow {
    pub from: usize,
    pub to: usize,
    pub blocked: bool,
}

impl<'a> Diagram<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut builder = Builder::default();
        let results = builder.graph(graph, None);
        for (output, source) in graph.outputs.iter().zip(results) {
            builder.add(port("output", output), source);
        }
        builder.diagram
    }
}

/// The box that makes a value, and whether the value is blocked.
type Source = (usize, bool);

#[derive(Default)]
struct Builder<'a> {
    diagram: Diagram<'a>,
    /// The values of each open graph, outermost first.
    scopes: Vec<FxHashMap<&'a str, Source>>,
}

impl<'a> Builder<'a> {
    /// Returns the sources of the graph's outputs.
    fn graph(&mut self, graph: &'a Graph, within: Option<&'a str>) -> Vec<Option<Source>> {
        self.scopes.push(FxHashMap::default());
        for input in &graph.inputs {
            let index = self.add(Item { within, ..port("input", input) }, []);
            self.define(input, index);
        }
        for node in graph.nodes.iter().filter(|node| node.source.op != Op::Constant) {
            self.node(node, within);
        }
        let results = graph.outputs.iter().map(|output| self.find(output.name)).collect();
        self.scopes.pop();
        results
    }

    fn node(&mut self, node: &'a Node, within: Option<&'a str>) {
        let read = |input: &Operand| if let Operand::Value(value) = input { self.find(value) } else { None };
        let mut sources: Vec<Source> = node.inputs.iter().flatten().filter_map(read).collect();
        let mut attributes = Vec::new();
        for attribute in &node.attributes {
            let graphs = match &attribute.content {
                Content::Value(text) => {
                    attributes.push(format!("{} = {text}", name(attribute.name)));
                    continue;
                }
                Content::Graph(graph) => std::slice::from_ref(graph),
                Content::Graphs(graphs) => graphs,
            };
            sources.extend(graphs.iter().flat_map(|graph| self.graph(graph, Some(attribute.name))).flatten());
        }
        let outputs = || node.outputs.iter().flatten();
        let first = outputs().next();
        let kind = match first {
            _ if node.source.op.is_reorder() => Kind::Reorder,
            Some(Value { blocked: true, .. }) => Kind::Blocked,
            _ => Kind::Plain,
        };
        let item = Item {
            kind,
            title: node.op.clone(),
            fused: fused(node),
            name: first.filter(|_| node.name.is_empty()).map_or(node.name, |output| output.name),
            origin: Some(&node.source.origin.name),
            within,
            r#type: first.map_or("", |output| &output.r#type),
            inputs: node.inputs.iter().map(|input| print::operand(input.as_ref())).collect(),
            outputs: outputs().map(print::value).collect(),
            attributes,
        };
        let index = self.add(item, sources);
        outputs().for_each(|output| self.define(output, index));
    }

    fn add(&mut self, item: Item<'a>, sources: impl IntoIterator<Item = Source>) -> usize {
        let to = self.diagram.boxes.len();
        self.diagram.boxes.push(item);
        self.diagram.arrows.extend(sources.into_iter().map(|(from, blocked)| Arrow { from, to, blocked }));
        to
    }

    fn define(&mut self, value: &Value<'a>, index: usize) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(value.name, (index, value.blocked));
        }
    }

    fn find(&self, name: &str) -> Option<Source> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name)).copied()
    }
}

fn port<'a>(role: &str, value: &'a Value) -> Item<'a> {
    Item { title: format!("{role} {}", name(value.name)), name: value.name, r#type: &value.r#type, ..Item::default() }
}

fn fused(node: &Node) -> Vec<String> {
    let node = node.source;
    if !matches!(node.op, Op::BlockedConv | Op::FusedConv) {
        return Vec::new();
    }
    let sum = node.input(SUM_INPUT).map(|_| "Sum");
    sum.into_iter().chain(node.string("activation")).map(|part| name(part).into_owned()).collect()
}
