//! The sum or difference of two linear branches of one input is one convolution, if the taps of one lie among the
//! other's.

use crate::ir::{NodeView, Op};
use crate::ops::{Affine, Conv, Extent, Window};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::Tensor;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    (matches!(node.op, Op::Add | Op::Sub) && node.result()?.is_finite()).then_some(())?;
    node.either_order(|wide, narrow| {
        let (host, guest) = (node.private_source(wide)?.of(Op::Conv)?, node.private_source(narrow)?);
        let sign: f32 = if node.op == Op::Add { 1.0 } else { (wide == 0).then_some(-1.0)? };
        let (conv, weight, mut bias) = Conv::with_constants(host).filter(|(conv, ..)| conv.window.is_explicit())?;
        let (window, extra, extra_bias) = branch(guest, &conv)?;
        let places = places(&conv.window, &window)?;
        bias.iter_mut().zip(extra_bias).for_each(|(bias, extra)| *bias += f64::from(sign) * extra);

        let (source, taps) = (weight.clone(), conv.window.taps());
        let merged =
            Tensor::from_rows(weight.dims().to_vec(), vec![source.clone(), extra.clone()], move |output, row| {
                source.read_f32(output * row.len(), row);
                for (at, weight) in extra.row(output).into_iter().enumerate() {
                    row[at / places.len() * taps + places[at % places.len()]] += sign * weight;
                }
            });
        let mut builder = Builder::at(host);
        let result = builder.conv_with(&conv, merged, bias);
        context
            .pays(context.cost([host, guest, node]), context.cost(builder.nodes()))
            .then(|| builder.replacing(node, result))?
    })
}

/// The window, filter and bias of `node` as a convolution with the input and channels of `host`.
fn branch(node: NodeView, host: &Conv) -> Option<(Window, Tensor, Vec<f64>)> {
    if let Some((conv, weight, bias)) = Conv::with_constants(node) {
        let matches =
            (&conv.op, conv.input, conv.group, conv.outputs) == (&host.op, host.input, host.group, host.outputs);
        return (matches && conv.window.is_explicit()).then(|| (conv.window, weight.clone(), bias));
    }
    let affine = Affine::parse(node).filter(|affine| affine.input == host.input && host.inputs == host.outputs)?;
    let (bias, depth) = ((0..host.outputs).map(|channel| affine.shift(channel)).collect(), host.inputs / host.group);
    let diagonal = Tensor::from_rows(vec![host.outputs, depth], Vec::new(), move |output, row| {
        row.fill(0.0);
        row[output % depth] = affine.scale(output) as f32;
    });
    Some((Window::new(vec![Extent::POINT; host.window.extents.len()]), diagonal, bias))
}

/// The tap of `wide` that each tap of `narrow` coincides with, if both give outputs of the same size.
fn places(wide: &Window, narrow: &Window) -> Option<Vec<usize>> {
    let mut places = vec![0];
    for (wide, narrow) in wide.extents.iter().zip(&narrow.extents) {
        let is_aligned = wide.stride == narrow.stride
            && wide.before + wide.after + narrow.span() == narrow.before + narrow.after + wide.span();
        let place = |tap: usize| {
            let offset = (wide.before + tap * narrow.dilation).checked_sub(narrow.before)?;
            (is_aligned && offset % wide.dilation == 0 && offset < wide.span()).then_some(offset / wide.dilation)
        };
        let own: Vec<usize> = (0..narrow.kernel).map(place).collect::<Option<_>>()?;
        places = places.iter().flat_map(|outer| own.iter().map(move |inner| outer * wide.kernel + inner)).collect();
    }
    Some(places)
}
