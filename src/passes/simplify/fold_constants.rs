//! A node whose result is known becomes a constant.

use crate::ir::{NodeView, Op, TRACKED};
use crate::ops;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::{DType, Tensor};

/// How many bytes larger than its inputs a folded result may be.
const GROWTH: usize = 64 * 1024;
/// The most elements that one node may compute. Moving elements is lazy, and has no such limit.
const LARGEST_COMPUTED: usize = 1 << 22;
/// The bytes that folding may compute in one model. Past that, nodes are left for the runtime.
pub const BUDGET: usize = 256 << 20;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let mut builder = Builder::at(node);
    for (index, output) in node.outputs.iter().enumerate().filter_map(|(index, output)| Some((index, (*output)?))) {
        let facts = &node.model()[output].facts;
        let tensor = match facts.numbers() {
            _ if node.op == Op::Constant => ops::evaluate(node, index)?,
            Some(numbers) => Tensor::from_integers(facts.dtype?, facts.sizes()?, numbers),
            None if node.present_inputs().any(|input| node.model()[input].constant().is_none()) => return None,
            None => {
                let charge = charge(node, facts.dtype?, facts.sizes()?.iter().product())?;
                let left = context.folding_budget.get().checked_sub(charge)?;
                context.folding_budget.set(left);
                ops::evaluate(node, index)?
            }
        };
        let constant = builder.constant("folded", tensor);
        builder.replace(output, constant);
    }
    node.output(0).map(|_| builder.finish())
}

/// The bytes that folding a result of `len` elements computes now, or `None` if it should not be folded.
fn charge(node: NodeView, dtype: DType, len: usize) -> Option<usize> {
    let bytes = len * dtype.size()?;
    let inputs = || (0..node.inputs.len()).filter_map(|index| node.constant(index));
    // Such weights go back behind a Cast when they are stored.
    let widens = node.op == Op::Cast && (node.dtype(0)?, dtype) == (DType::F16, DType::F32);
    if widens || ops::is_reshape(&node.op) || len <= TRACKED {
        return Some(0);
    }
    // An input that others read too stays in the file.
    let freed = (0..node.inputs.len()).filter(|&index| node.value(index).is_some_and(|value| value.has_one_reader()));
    let freed: usize = freed.filter_map(|index| node.constant(index)).map(Tensor::byte_len).sum();
    let is_lazy = node.op == Op::Transpose && inputs().all(|input| input.recipe().is_none());
    let is_small = inputs().map(Tensor::len).chain([len]).all(|len| len <= LARGEST_COMPUTED);
    (bytes <= freed + GROWTH && (is_lazy || is_small)).then_some(if is_lazy { 0 } else { bytes })
}
