//! Reading a node together with what is known of its values.

use std::ops::Deref;

use super::{Dim, Facts, Model, Node, NodeId, Op, Value, ValueId};
use crate::tensor::{DType, SMALL, Tensor};

/// A model, and values that are about to be added to it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub model: &'a Model,
    /// Their ids follow on from the model's.
    pub pending: &'a [Value],
}

impl<'a> Scope<'a> {
    pub fn value(self, id: ValueId) -> &'a Value {
        match id.index().checked_sub(self.model.value_limit()) {
            Some(index) => &self.pending[index],
            None => &self.model[id],
        }
    }
}

#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub id: NodeId,
    pub node: &'a Node,
    pub scope: Scope<'a>,
}

impl Model {
    pub fn view(&self, id: NodeId) -> NodeView<'_> {
        NodeView { id, node: &self[id], scope: Scope { model: self, pending: &[] } }
    }

    /// The node whose first output is `value`.
    pub fn producer(&self, value: ValueId) -> Option<NodeView<'_>> {
        self[value].producer().map(|node| self.view(node)).filter(|node| node.output(0) == Some(value))
    }
}

impl<'a> Deref for NodeView<'a> {
    type Target = &'a Node;

    fn deref(&self) -> &Self::Target {
        &self.node
    }
}

impl<'a> NodeView<'a> {
    pub fn model(self) -> &'a Model {
        self.scope.model
    }

    pub fn opset(self) -> i64 {
        self.model().opset()
    }

    /// This node, if it is an `op`.
    pub fn of(self, op: Op) -> Option<Self> {
        (self.op == op).then_some(self)
    }

    pub fn value(self, index: usize) -> Option<&'a Value> {
        self.input(index).map(|id| self.scope.value(id))
    }

    pub fn facts(self, index: usize) -> Option<&'a Facts> {
        self.value(index).map(|value| &value.facts)
    }

    pub fn dtype(self, index: usize) -> Option<DType> {
        self.facts(index)?.dtype
    }

    pub fn shape(self, index: usize) -> Option<&'a [Dim]> {
        self.value(index)?.shape()
    }

    pub fn rank(self, index: usize) -> Option<usize> {
        self.shape(index).map(<[Dim]>::len)
    }

    /// Whether input `index` has one element, at any rank.
    pub fn is_scalar(self, index: usize) -> bool {
        self.shape(index).is_some_and(|shape| shape.iter().all(Dim::is_one))
    }

    pub fn constant(self, index: usize) -> Option<&'a Tensor> {
        self.value(index)?.constant()
    }

    pub fn scalar(self, index: usize) -> Option<f64> {
        self.constant(index)?.scalar()
    }

    /// The elements of an integer input, if they are all known numbers.
    pub fn numbers(self, index: usize) -> Option<Vec<i64>> {
        self.facts(index)?
            .numbers()
            .or_else(|| self.constant(index).filter(|tensor| tensor.len() <= SMALL * 16)?.to_i64())
    }

    /// Integers that older opsets give as the attribute `name` and newer ones as an input. The outer `None` means
    /// that they are given and unknown; the inner, that they are not given.
    pub fn numbers_or_attribute(self, index: usize, name: &str) -> Option<Option<Vec<i64>>> {
        match self.input(index) {
            Some(_) => self.numbers(index).map(Some),
            None => Some(self.ints(name).map(<[i64]>::to_vec)),
        }
    }

    /// The first output.
    pub fn result(self) -> Option<&'a Value> {
        self.output(0).map(|id| self.scope.value(id))
    }

    /// Whether it computes from constants alone.
    pub fn is_foldable(self) -> bool {
        self.result().is_some_and(|result| result.facts.is_foldable)
    }

    pub fn result_shape(self) -> Option<&'a [Dim]> {
        self.result()?.shape()
    }

    /// The node that gives input `index`, if it is in the same graph.
    pub fn source(self, index: usize) -> Option<Self> {
        self.model().producer(self.input(index)?).filter(|source| source.graph == self.graph)
    }

    /// [`source`](Self::source), if nothing else reads that input.
    pub fn private_source(self, index: usize) -> Option<Self> {
        self.source(index).filter(|_| self.value(index).is_some_and(Value::has_one_reader))
    }

    /// The only reader of the first output, if it is in the same graph.
    pub fn sole_reader(self) -> Option<Self> {
        let result = self.result().filter(|result| result.has_one_reader())?;
        result.readers().next().map(|reader| self.model().view(reader)).filter(|reader| reader.graph == self.graph)
    }

    /// Tries `find` on the two inputs of a commutative operator, in both orders.
    pub fn either_order<T>(self, find: impl Fn(usize, usize) -> Option<T>) -> Option<T> {
        if self.inputs.len() == 2 { find(0, 1).or_else(|| find(1, 0)) } else { None }
    }
}
