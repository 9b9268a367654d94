//! Two convolutions of one input with the same window are one with both sets of filters. That pays when each alone
//! is too narrow to keep the kernel busy.

use crate::cost::ConvShape;
use crate::ir::{NodeView, Op};
use crate::ops::{Activation, Conv, Slice};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::Tensor;

/// An input with more readers than this is left alone.
const MOST_READERS: usize = 8;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let input = node.of(Op::Conv)?.value(0).filter(|input| (2..=MOST_READERS).contains(&input.use_count()))?;
    let others = input.readers().map(|reader| node.model().view(reader));
    let mut others = others.filter(|&other| other.id != node.id && other.graph == node.graph && !is_quantized(other));
    others.find_map(|other| merge(context, [node, other.of(Op::Conv)?]))
}

/// The activation that alone reads `node`.
fn activation(node: NodeView) -> Option<(NodeView, Activation)> {
    node.sole_reader().and_then(|reader| Some((reader, Activation::parse(reader)?)))
}

/// Whether `node` loses no fusion by merging.
fn is_free(node: NodeView) -> bool {
    let takes_sum = node.sole_reader().is_some_and(|reader| matches!(reader.op, Op::Add | Op::Sum));
    !takes_sum && node.result().is_some_and(|result| result.is_finite())
}

fn merge(context: &Context, pair: [NodeView; 2]) -> Option<Patch> {
    let (first, upper, upper_bias) = Conv::with_constants(pair[0])?;
    let (second, lower, lower_bias) = Conv::with_constants(pair[1])?;
    let [shared, other] = pair.map(|node| activation(node).map(|found| found.1));
    let are_alike = (first.input, &first.window, shared) == (second.input, &second.window, other);
    if !are_alike || !first.is_dense() || !second.is_dense() || !pair.into_iter().all(is_free) {
        return None;
    }
    let (boundary, outputs) = (first.outputs, first.outputs + second.outputs);
    let merged = Conv { outputs, ..first };
    let shape = ConvShape::of(&merged, pair[0].shape(0)?)?;
    let slices = context.machine.copy(shape.output_len(), f64::INFINITY) * 1.5;
    if !context.pays(context.cost(pair), context.machine.conv(&shape) + slices) {
        return None;
    }

    let sources = [upper.clone(), lower.clone()];
    let weight = Tensor::from_rows([&[outputs], &upper.dims()[1..]].concat(), sources.to_vec(), move |output, row| {
        let (source, output) = output.checked_sub(boundary).map_or((0, output), |output| (1, output));
        sources[source].read_f32(output * row.len(), row);
    });
    let mut builder = Builder::at(pair[0]);
    let both = builder.conv_with(&merged, weight, [upper_bias, lower_bias].concat());
    let both = shared.map_or(both, |activation| builder.activation(both, activation));
    for (node, range) in pair.into_iter().zip([0..boundary, boundary..outputs]) {
        let own = builder.slice(both, &[Slice::new(1, range.start as i64, range.end as i64)])?;
        builder.replace(activation(node).map_or(node, |found| found.0).output(0)?, own);
    }
    Some(builder.finish())
}
