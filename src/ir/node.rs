//! Nodes and their attributes.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::{Extra, GraphId, Op, ValueId};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub name: Arc<str>,
    /// `None` is an omitted optional input.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Vec<Attribute>,
    pub graph: GraphId,
    /// The node of the user's model that this one descends from.
    pub origin: Origin,
    pub extra: Extra,
}

#[derive(Clone, Debug)]
pub struct Origin {
    /// The original's place in its file, which keeps the output in the same order.
    pub position: u32,
    /// The original's name, or its first output's if it had none.
    pub name: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub name: Cow<'static, str>,
    pub value: Attr,
    pub extra: Extra,
}

#[derive(Clone, Debug)]
pub enum Attr {
    Float(f32),
    Int(i64),
    String(Bytes),
    Tensor(Tensor),
    Graph(GraphId),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<Bytes>),
    Tensors(Vec<Tensor>),
    Graphs(Vec<GraphId>),
    Sparse(Box<SparseTensor>),
    /// In a function body: the caller's attribute of this name, and its type number.
    Reference(String, i32),
    /// A type, by number, whose value lies in the attribute's extra fields.
    Opaque(i32),
}

#[derive(Clone, Debug)]
pub struct SparseTensor {
    pub values: Tensor,
    pub indices: Tensor,
    pub dims: Vec<i64>,
    pub extra: Extra,
}

impl Attribute {
    pub fn new(name: &'static str, value: impl Into<Attr>) -> Self {
        Self { name: name.into(), value: value.into(), extra: Extra::new() }
    }
}

impl Attr {
    pub fn graphs(&self) -> &[GraphId] {
        match self {
            Self::Graph(graph) => std::slice::from_ref(graph),
            Self::Graphs(graphs) => graphs,
            _ => &[],
        }
    }

    pub fn graphs_mut(&mut self) -> &mut [GraphId] {
        match self {
            Self::Graph(graph) => std::slice::from_mut(graph),
            Self::Graphs(graphs) => graphs,
            _ => &mut [],
        }
    }
}

impl From<i64> for Attr {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<usize> for Attr {
    fn from(value: usize) -> Self {
        Self::Int(value as i64)
    }
}

impl From<f32> for Attr {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<&str> for Attr {
    fn from(value: &str) -> Self {
        Self::String(Bytes::copy_from_slice(value.as_bytes()))
    }
}

impl From<&[i64]> for Attr {
    fn from(values: &[i64]) -> Self {
        Self::Ints(values.to_vec())
    }
}

impl From<&[usize]> for Attr {
    fn from(values: &[usize]) -> Self {
        Self::Ints(values.iter().map(|&value| value as i64).collect())
    }
}

impl Node {
    /// A nameless node with one output.
    pub fn new(
        op: Op,
        inputs: &[ValueId],
        output: ValueId,
        attributes: Vec<Attribute>,
        graph: GraphId,
        origin: Origin,
    ) -> Self {
        let inputs = inputs.iter().copied().map(Some).collect();
        Self {
            op,
            name: "".into(),
            inputs,
            outputs: vec![Some(output)],
            attributes,
            graph,
            origin,
            extra: Extra::new(),
        }
    }

    pub fn input(&self, index: usize) -> Option<ValueId> {
        *self.inputs.get(index)?
    }

    pub fn output(&self, index: usize) -> Option<ValueId> {
        *self.outputs.get(index)?
    }

    pub fn present_inputs(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.inputs.iter().flatten().copied()
    }

    pub fn present_outputs(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.outputs.iter().flatten().copied()
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = GraphId> + '_ {
        self.attributes.iter().flat_map(|attribute| attribute.value.graphs()).copied()
    }

    pub fn attribute(&self, name: &str) -> Option<&Attr> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| &attribute.value)
    }

    /// This node's attributes, with `name` set to `value`.
    pub fn attributes_with(&self, name: &'static str, value: impl Into<Attr>) -> Vec<Attribute> {
        let others = self.attributes.iter().filter(|attribute| attribute.name != name).cloned();
        others.chain([Attribute::new(name, value)]).collect()
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        if let Attr::Int(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    /// An integer attribute as a switch that is off by default.
    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        if let Attr::Float(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        if let Attr::Ints(values) = self.attribute(name)? { Some(values) } else { None }
    }

    pub fn floats(&self, name: &str) -> Option<&[f32]> {
        if let Attr::Floats(values) = self.attribute(name)? { Some(values) } else { None }
    }

    pub fn string(&self, name: &str) -> Option<&str> {
        if let Attr::String(bytes) = self.attribute(name)? { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn subgraph(&self, name: &str) -> Option<GraphId> {
        self.attribute(name)?.graphs().first().copied()
    }
}
