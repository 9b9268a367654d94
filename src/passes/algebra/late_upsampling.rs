//! A ConvTranspose whose windows tile its output is a pointwise convolution and a DepthToSpace. Where such layers end
//! in a few channels, as the heads of text detectors do, the pixels of each tile stay in the channels until the end.
//! They then fill the lanes of a block, and only the narrow result is rearranged.

use crate::ir::{Attribute, NodeView, Op, ValueId};
use crate::ops::{Activation, Conv, Extent, Window};
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::tensor::Tensor;

/// The most channels, and the widest tile, that a small map may get.
const MOST_CHANNELS: usize = 1024;
const WIDEST_TILE: usize = 8;

/// A layer that makes a square tile of pixels from each pixel. A pointwise Conv has tiles of one.
struct Tiling {
    conv: Conv,
    side: usize,
    /// As `[outputs, side, side, inputs]`.
    weight: Tensor,
    bias: Vec<f64>,
}

impl Tiling {
    fn of(node: NodeView) -> Option<Self> {
        let (conv, weight, bias) = Conv::with_constants(node).filter(|found| found.0.group == 1)?;
        let side = if conv.is_transposed() { conv.window.extents[0].kernel } else { 1 };
        let tiles = conv.window == Window::new([Extent { kernel: side, stride: side, ..Extent::POINT }; 2])
            && conv.output_padding == [0, 0]
            && side <= WIDEST_TILE
            && conv.inputs.max(conv.outputs * side * side) <= MOST_CHANNELS;
        let perm = if conv.is_transposed() { [1, 2, 3, 0] } else { [0, 2, 3, 1] };
        (tiles && !is_quantized(node)).then(|| Self { weight: weight.transposed(&perm), conv, side, bias })
    }

    /// The layer on `input`, whose channels each hold a tile of `earlier` by `earlier` pixels already.
    fn in_channels(&self, builder: &mut Builder, input: ValueId, earlier: usize) -> ValueId {
        let (side, whole, source) = (self.side, self.side * earlier, self.weight.clone());
        let (depth, outputs) = (self.conv.inputs, self.conv.outputs * whole * whole);
        let inputs = depth * earlier * earlier;
        let weight = Tensor::from_rows(vec![outputs, inputs, 1, 1], vec![source.clone()], move |lane, row| {
            let (output, y, x) = (lane / (whole * whole), lane / whole % whole, lane % whole);
            let mut taps = vec![0.0; depth];
            source.read_f32(((output * side + y % side) * side + x % side) * depth, &mut taps);
            row.fill(0.0);
            let pixel = row[y / side * earlier + x / side..].iter_mut().step_by(earlier * earlier);
            pixel.zip(taps).for_each(|(weight, tap)| *weight = tap);
        });
        let bias = (0..outputs).map(|lane| self.bias[lane / (whole * whole)]).collect();
        let conv = Conv { op: Op::Conv, input, inputs, outputs, window: Window::point(), ..self.conv.clone() };
        builder.conv_with(&conv, weight, bias)
    }
}

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let activation = node.private_source(0).filter(|&source| Activation::parse(source).is_some());
    let first = activation.unwrap_or(node).private_source(0).and_then(|source| source.of(Op::ConvTranspose));
    // DepthToSpace takes the channels in this order from opset 11.
    (node.opset() >= 11 && (node.op == Op::ConvTranspose || first.is_some()) && node.result()?.is_finite())
        .then_some(())?;
    let is_thin = node.result_shape()?.get(1)?.size()? < context.machine.block?;
    let last = is_thin.then(|| Tiling::of(node))??;

    let mut builder = Builder::at(node);
    let (mut input, mut earlier, mut replaced) = (last.conv.input, 1, vec![node]);
    if let Some((first, tiling)) = first.and_then(|first| Some((first, Tiling::of(first)?)))
        && (2..=WIDEST_TILE / last.side).contains(&tiling.side)
        && context.may_grow(1.0, tiling.side.pow(4) as f64)
    {
        builder.move_to(first);
        (input, earlier) = (tiling.in_channels(&mut builder, tiling.conv.input, 1), tiling.side);
        if let Some(activation) = activation {
            builder.move_to(activation);
            input = builder.copy(&[input]);
        }
        builder.move_to(node);
        replaced.extend(activation.into_iter().chain([first]));
    } else if last.side == 1 {
        return None;
    }
    let tiles = last.in_channels(&mut builder, input, earlier);
    let attributes = vec![Attribute::new("blocksize", last.side * earlier), Attribute::new("mode", "CRD")];
    let result = builder.op_with(Op::DepthToSpace, &[tiles], attributes);
    context.pays(context.cost(replaced), context.cost(builder.nodes())).then(|| builder.replacing(node, result))?
}
