//! Emitting the operators that run subgraphs.

use super::Builder;
use crate::ir::{Attr, Attribute, Dim, GraphId, Op, OpName, ValueId};
use crate::tensor::{DType, Tensor};

impl Builder<'_> {
    /// The result of the first of `branches` if `value` has more than `threshold` elements, and else of the second.
    pub fn if_larger(&mut self, value: ValueId, threshold: i64, branches: [GraphId; 2]) -> ValueId {
        let size = self.op(Op::Size, &[value]);
        let threshold = self.constant("threshold", Tensor::from_integers(DType::I64, Vec::new(), [threshold]));
        let is_larger = self.op(Op::Greater, &[size, threshold]);
        let attributes = ["then_branch", "else_branch"].into_iter().zip(branches);
        let attributes = attributes.map(|(name, graph)| Attribute::new(name, Attr::Graph(graph)));
        self.op_with(Op::If, &[is_larger], attributes.collect())
    }

    /// The float32 results of `body` for each index along the first axis of `inputs`, stacked into `shape`. The
    /// runtime fails if there is no such index.
    pub fn scan(&mut self, body: GraphId, inputs: &[ValueId], shape: Vec<Dim>) -> ValueId {
        let attributes =
            vec![Attribute::new("body", Attr::Graph(body)), Attribute::new("num_scan_inputs", inputs.len())];
        let stack = self.op_with(Op::new(OpName { name: "Scan".to_owned(), ..OpName::default() }), inputs, attributes);
        self.declare(stack, DType::F32);
        self.assume_shape(stack, shape);
        stack
    }
}
