//! A pointwise convolution mixes channels, and resampling mixes pixels with weights that sum to one, so they commute.
//! The convolution should run on the smaller map.

use crate::cost::Work;
use crate::ir::{NodeView, Op, ValueId};
use crate::ops::{self, Conv, Pool, Resize};
use crate::rewrite::{Builder, Context, Patch};

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    before_upsample(context, node).or_else(|| after_pool(context, node)).or_else(|| through_concat(context, node))
}

fn pointwise(node: NodeView) -> Option<Conv> {
    let (conv, ..) = Conv::with_constants(node.of(Op::Conv)?)?;
    (conv.window.is_point() && node.result()?.is_finite()).then_some(conv)
}

fn before_upsample(context: &Context, node: NodeView) -> Option<Patch> {
    let upsample = node.of(Op::Conv)?.source(0)?;
    let (resize, conv) = (Resize::parse(upsample)?, pointwise(node)?);
    let mut builder = Builder::at(node);
    let small = builder.conv(&Conv { input: upsample.input(0)?, ..conv });
    let large = builder.resize(small, &resize)?;
    let before = context.cost([node].into_iter().chain(node.private_source(0)));
    context.pays(before, context.cost(builder.nodes())).then(|| builder.replacing(node, large))?
}

fn after_pool(context: &Context, node: NodeView) -> Option<Patch> {
    let averages_data = match node.op {
        Op::GlobalAveragePool => true,
        Op::AveragePool => Pool::parse(node).is_some_and(|pool| {
            let counts_more = pool.counts_padding && (pool.window.is_padded() || pool.rounds_up);
            !(counts_more || pool.may_overshoot() || pool.window.is_dilated())
        }),
        _ => false,
    };
    let source = node.source(0).filter(|_| averages_data)?;
    let conv = pointwise(source)?;
    let mut builder = Builder::at(node);
    let pooled = builder.copy(&[conv.input]);
    builder.move_to(source);
    let result = builder.conv(&Conv { input: pooled, ..conv });
    context
        .pays(context.cost([node].into_iter().chain(node.private_source(0))), context.cost(builder.nodes()))
        .then(|| builder.replacing(node, result))?
}

/// A convolution of a Concat is the sum of convolutions of its parts. An upsampled part is taken out, for the rule
/// above or, with a larger kernel, for the pass that convolves at low resolution.
fn through_concat(context: &Context, node: NodeView) -> Option<Patch> {
    let concat = node.of(Op::Conv)?.private_source(0).filter(|&concat| ops::concat_axis(concat) == Some(1))?;
    let (conv, weight, _) = Conv::with_constants(node)
        .filter(|(conv, ..)| conv.is_dense() && conv.window.is_explicit() && !conv.window.is_strided())?;
    let has_phases = context.machine.block.is_some() && context.may_grow(0.0, 1.0);
    let upsampled = |index: usize| {
        Resize::parse(concat.source(index)?)
            .filter(|resize| conv.window.is_point() || (has_phases && resize.linear.is_none()))
    };
    let (index, resize) = (0..concat.inputs.len()).find_map(|index| Some((index, upsampled(index)?)))?;
    let widths: Vec<usize> =
        (0..concat.inputs.len()).map(|index| concat.shape(index)?.get(1)?.size()).collect::<Option<_>>()?;
    let start: usize = widths[..index].iter().sum();
    let taken = start..start + widths[index];
    if taken.is_empty() || taken.len() == conv.inputs || !node.result()?.is_finite() {
        return None;
    }

    let mut builder = Builder::at(node);
    let rest: Vec<ValueId> =
        concat.present_inputs().enumerate().filter(|part| part.0 != index).map(|part| part.1).collect();
    let rest = builder.concat(&rest, 1);
    let mut part = |input: ValueId, is_taken: bool| {
        let weight = builder.constant(
            "weight",
            weight.with_columns((0..conv.inputs).filter(|column| taken.contains(column) == is_taken).collect()),
        );
        builder.conv(&Conv { input, weight, bias: conv.bias.filter(|_| !is_taken), ..conv.clone() })
    };
    let terms = [part(rest, false), part(concat.input(index)?, true)];
    let sum = builder.op(Op::Add, &terms);

    // Along each axis, a kernel of k taps has about 2k - 1 phases' worth of distinct small windows.
    let factors = conv.window.extents.iter().zip(&resize.factors[2..]);
    let share: f64 = factors
        .map(|(extent, &factor)| {
            ((extent.kernel + (extent.kernel - 1).min(factor - 1)) as f64 / (extent.kernel * factor) as f64).min(1.0)
        })
        .product();
    let own = context.cost([node]) * (taken.len() as f64 / conv.inputs as f64);
    let after: Work = own * share + context.machine.pass(node.result()?.facts.guessed_len()) * 2.0;
    context.pays(own, after).then(|| builder.replacing(node, sum))?
}
