//! A model reduced to what a reader sees. Every format is drawn from this, and the JSON form is this.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::constants::{Constants, Role};
use super::layout::blocked_values;
use super::syntax::{self, ATTRIBUTE_KINDS, float, list, quoted};
use crate::ir::{self, Attr, GraphId, Model, NodeId, Op, Port, Source, ValueId};

#[derive(Serialize)]
pub struct Outline<'a> {
    pub ir_version: i64,
    pub opsets: &'a [(String, i64)],
    pub metadata: &'a [(String, String)],
    pub graph: Graph<'a>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Serialize)]
pub struct Function<'a> {
    pub op: String,
    pub defaults: Vec<Attribute<'a>>,
    pub body: Graph<'a>,
}

#[derive(Serialize)]
pub struct Graph<'a> {
    pub name: &'a str,
    pub inputs: Vec<Value<'a>>,
    pub outputs: Vec<Value<'a>>,
    /// The outputs that are constants. No other constant needs a name.
    pub constants: Vec<Value<'a>>,
    pub nodes: Vec<Node<'a>>,
}

#[derive(Serialize)]
pub struct Value<'a> {
    pub name: &'a str,
    pub r#type: String,
    pub blocked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
}

#[derive(Serialize)]
pub struct Node<'a> {
    #[serde(skip)]
    pub source: &'a ir::Node,
    pub op: String,
    pub name: &'a str,
    pub inputs: Vec<Option<Operand<'a>>>,
    pub outputs: Vec<Option<Value<'a>>>,
    pub attributes: Vec<Attribute<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operand<'a> {
    Value(&'a str),
    Constant(String),
}

#[derive(Serialize)]
pub struct Attribute<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub content: Content<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content<'a> {
    /// As the text form spells it.
    Value(String),
    Graph(Graph<'a>),
    Graphs(Vec<Graph<'a>>),
}

impl<'a> Outline<'a> {
    pub fn new(model: &'a Model, hashes: bool) -> Self {
        let describer = Describer { model, constants: Constants::new(model, hashes), blocked: blocked_values(model) };
        let function = |function: &'a ir::Function| Function {
            op: operator(&Op::new(function.name.clone())),
            defaults: describer.attributes(&function.defaults),
            body: describer.graph(function.body),
        };
        Self {
            ir_version: model.ir_version,
            opsets: &model.opsets,
            metadata: &model.metadata,
            graph: describer.graph(GraphId::MAIN),
            functions: model.functions.iter().map(function).collect(),
        }
    }
}

fn operator(op: &Op) -> String {
    let name = syntax::name(&op.to_string()).into_owned();
    if op.overload().is_empty() { name } else { format!("{name}|{}", syntax::name(op.overload())) }
}

struct Describer<'a> {
    model: &'a Model,
    constants: Constants,
    blocked: Vec<bool>,
}

impl<'a> Describer<'a> {
    fn graph(&self, id: GraphId) -> Graph<'a> {
        let (model, graph) = (self.model, &self.model[id]);
        let port = |port: &Port| Value { r#type: syntax::declared_type(&port.declared), ..self.value(port.value) };
        let mut defined: FxHashSet<ValueId> = graph.inputs.iter().map(|port| port.value).collect();
        let returned = graph.outputs().iter().map(|port| port.value);
        let constants = returned.filter(|&value| self.is_inline(value) && defined.insert(value));
        Graph {
            name: &graph.name,
            inputs: graph.inputs.iter().map(port).collect(),
            outputs: graph.outputs().iter().map(|output| Value { data: None, ..port(output) }).collect(),
            constants: constants.map(|value| self.value(value)).collect(),
            nodes: model.order(id).into_iter().map(|node| self.node(node)).collect(),
        }
    }

    fn is_inline(&self, value: ValueId) -> bool {
        matches!(self.model[value].source, Source::Constant(_) | Source::Sparse(..))
    }

    fn value(&self, id: ValueId) -> Value<'a> {
        let value = &self.model[id];
        Value {
            name: &value.name,
            r#type: syntax::inferred_type(&value.facts),
            blocked: self.blocked[id.index()],
            data: self.constants.source(&value.source, Role::Weight),
        }
    }

    fn node(&self, id: NodeId) -> Node<'a> {
        let node = &self.model[id];
        let has_settings = matches!(node.op, Op::Clip | Op::Pad | Op::Pow | Op::Range | Op::Resize | Op::Upsample);
        let operand = |(slot, input): (usize, &Option<ValueId>)| {
            let (id, role) = ((*input)?, if has_settings && slot > 0 { Role::Setting } else { Role::Weight });
            let data = self.is_inline(id).then(|| self.constants.source(&self.model[id].source, role)).flatten();
            Some(data.map_or(Operand::Value(&self.model[id].name), Operand::Constant))
        };
        Node {
            source: node,
            op: operator(&node.op),
            name: &node.name,
            inputs: node.inputs.iter().enumerate().map(operand).collect(),
            outputs: node.outputs.iter().map(|output| output.map(|output| self.value(output))).collect(),
            attributes: self.attributes(&node.attributes),
        }
    }

    /// Sorted, since their order means nothing.
    fn attributes(&self, attributes: &'a [ir::Attribute]) -> Vec<Attribute<'a>> {
        let describe =
            |attribute: &'a ir::Attribute| Attribute { name: &attribute.name, content: self.content(&attribute.value) };
        let mut described: Vec<_> = attributes.iter().map(describe).collect();
        described.sort_by_key(|attribute| attribute.name);
        described
    }

    fn content(&self, value: &Attr) -> Content<'a> {
        let tensor = |tensor| self.constants.dense(tensor, Role::Weight);
        Content::Value(match value {
            Attr::Floats(items) if items.is_empty() => "floats[]".to_owned(),
            Attr::Strings(items) if items.is_empty() => "strings[]".to_owned(),
            Attr::Graph(graph) => return Content::Graph(self.graph(*graph)),
            Attr::Graphs(graphs) => return Content::Graphs(graphs.iter().map(|&graph| self.graph(graph)).collect()),
            Attr::Float(value) => float(value),
            Attr::Int(value) => value.to_string(),
            Attr::String(value) => quoted(value),
            Attr::Tensor(value) => tensor(value),
            Attr::Sparse(sparse) => self.constants.sparse(sparse),
            Attr::Floats(items) => list(items.iter().map(float)),
            Attr::Ints(items) => list(items),
            Attr::Strings(items) => list(items.iter().map(quoted)),
            Attr::Tensors(items) => list(items.iter().map(tensor)),
            Attr::Reference(name, number) => match (1..).zip(ATTRIBUTE_KINDS).find(|kind| kind.0 == *number) {
                None | Some((_, "float")) => format!("@{}", syntax::name(name)),
                Some((_, kind)) => format!("@{}: {kind}", syntax::name(name)),
            },
            Attr::Opaque(number) => format!("opaque({number})"),
        })
    }
}
