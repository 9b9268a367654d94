//! The runtime reduces a map one float at a time, and only in the plain layout. A pointwise convolution or a pool
//! takes the mean on blocks, and sums and norms follow from that.

use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::ops::{self, Extent, Reduce, Window};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// On a smaller map the reorders cost more than is saved.
const SMALLEST: f64 = 8192.0;
/// A mean of fewer channels would mostly multiply padding.
const FEWEST_CHANNELS: usize = 12;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let reduce = Reduce::parse(node).filter(|_| node.dtype(0) == Some(DType::F32))?;
    (node.facts(0)?.guessed_len() >= SMALLEST || !context.options.cost_model).then_some(())?;
    let mut builder = Builder::at(node);
    let kept = match (node.shape(0)?, &reduce.axes[..]) {
        ([_, _, _], [2]) => unflattened(&mut builder, node)?,
        // The layout knows this one for a global pool.
        (_, [2, 3]) if node.op == Op::ReduceMean => return None,
        (_, [1]) if !context.may_grow(0.0, 1.0) => return None,
        ([_, _, _], axes @ [1]) | ([_, _, _, _], axes) if ops::follows_conv(node, &node.shape(0)?[2..]) => {
            by_mean(&mut builder, node, axes)?
        }
        _ => return None,
    };
    let result = builder.reshape(kept, node.result_shape()?, &[])?;
    builder.assume_range(result, node.result()?.facts.range);
    builder.replacing(node, result)
}

/// A mean over the flattened pixels, as one over both axes.
fn unflattened(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let view = node.of(Op::ReduceMean)?.source(0).filter(|view| ops::is_reshape(&view.op))?;
    let [batch, channels @ Dim::Known(_), height, width] = view.shape(0)? else { return None };
    (node.shape(0)? == [batch.clone(), channels.clone(), height * width]).then_some(())?;
    Some(global_mean(builder, view.input(0)?))
}

fn by_mean(builder: &mut Builder, node: NodeView, axes: &[usize]) -> Option<ValueId> {
    let (input, shape) = (node.input(0)?, node.shape(0)?);
    let count = Dim::product(axes.iter().map(|&axis| &shape[axis])).size().filter(|&count| count > 1)?;
    let terms = match node.op {
        Op::ReduceMean => return mean(builder, input, axes, count),
        Op::ReduceSum => input,
        Op::ReduceL2 | Op::ReduceSumSquare => builder.op(Op::Mul, &[input, input]),
        _ => return None,
    };
    let factors = [mean(builder, terms, axes, count)?, builder.scalar(count as f64)];
    let total = builder.op(Op::Mul, &factors);
    Some(if node.op == Op::ReduceL2 { builder.op(Op::Sqrt, &[total]) } else { total })
}

/// The mean of the `count` elements along `axes` of a map, which keeps its rank.
fn mean(builder: &mut Builder, map: ValueId, axes: &[usize], count: usize) -> Option<ValueId> {
    match *axes {
        [1] if (FEWEST_CHANNELS..=ops::MOST_CHANNELS).contains(&count) => {
            let mut dims = vec![1; builder.shape(map)?.len()];
            dims[1] = count;
            let weight = builder.floats("weight", dims, vec![1.0 / count as f64; count]);
            Some(builder.op(Op::Conv, &[map, weight]))
        }
        [axis @ (2 | 3)] => {
            let mut extents = [Extent::POINT; 2];
            extents[axis - 2].kernel = count;
            Some(builder.op_with(Op::AveragePool, &[map], Window::new(extents).attributes_with_kernel()))
        }
        [2, 3] => Some(global_mean(builder, map)),
        _ => None,
    }
}

fn global_mean(builder: &mut Builder, map: ValueId) -> ValueId {
    builder.reduce(Op::ReduceMean, map, &Reduce { axes: vec![2, 3], keeps_dims: true })
}
