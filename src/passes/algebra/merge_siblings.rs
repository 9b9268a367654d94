//! Two convolutions of one input with the same window are one with both sets of filters. That pays when each alone
//! is too narrow to keep the kernel busy.

use crate::ir::{NodeView, Op};
use crate::ops::{Activation, Conv, Slice};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::Tensor;

/// How many of an input's readers are looked at.
const MOST_READERS: usize = 8;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let others = node.of(Op::Conv)?.value(0)?.readers().take(MOST_READERS).map(|reader| node.model().view(reader));
    others
        .filter(|&other| other.id != node.id && other.graph == node.graph && !is_quantized(other))
        .find_map(|other| merge(context, [node, other]))
}

fn merge<'m>(context: &Context, pair: [NodeView<'m>; 2]) -> Option<Patch> {
    let (second, lower, lower_bias) = Conv::with_constants(pair[1].of(Op::Conv)?)?;
    let (first, upper, upper_bias) = Conv::with_constants(pair[0])?;
    let activations = pair.map(|node| node.sole_reader().and_then(|reader| Some((reader, Activation::parse(reader)?))));
    // What would have fused into only one of them would no longer.
    let takes_sum = |node: &NodeView| node.sole_reader().is_some_and(|reader| matches!(reader.op, Op::Add | Op::Sum));
    let are_alike = (first.input, &first.window) == (second.input, &second.window)
        && activations[0].map(|found| found.1) == activations[1].map(|found| found.1);
    if !are_alike
        || !first.is_dense()
        || !second.is_dense()
        || pair.iter().any(takes_sum)
        || !pair.iter().all(|node| node.result().is_some_and(|result| result.is_finite()))
    {
        return None;
    }
    let (sources, boundary, outputs) = ([upper.clone(), lower.clone()], first.outputs, first.outputs + second.outputs);
    let weight =
        Tensor::from_rows([&[outputs], &upper.dims()[1..]].concat(), sources.to_vec(), move |output, row| match output
            .checked_sub(boundary)
        {
            None => sources[0].read_f32(output * row.len(), row),
            Some(output) => sources[1].read_f32(output * row.len(), row),
        });
    let mut builder = Builder::at(pair[0]);
    let both = builder.conv_with(&Conv { outputs, ..first }, weight, [upper_bias, lower_bias].concat());
    let copies = context.machine.copy(builder.value(both).facts.guessed_len(), f64::INFINITY) * 1.5;
    if !context.pays(context.cost(pair), context.cost(builder.nodes()) + copies) {
        return None;
    }
    let both = activations[0].map_or(both, |(_, activation)| builder.activation(both, activation));
    for (index, range) in [0..boundary, boundary..outputs].into_iter().enumerate() {
        let own = builder.slice(both, &[Slice::new(1, range.start as i64, range.end as i64)])?;
        builder.replace(activations[index].map_or(pair[index], |found| found.0).output(0)?, own);
    }
    Some(builder.finish())
}
