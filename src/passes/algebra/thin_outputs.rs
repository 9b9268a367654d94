//! The kernels compute a whole block of output channels, however few are wanted. A convolution with only a few gives
//! each of its taps lanes of their own instead: a pointwise convolution applies all taps, a depthwise one shifts each
//! into place, and another pointwise one adds them up. If those are too many lanes, only the taps of a row get them.

use crate::ir::{NodeView, Op};
use crate::ops::{Conv, Extent, Window};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::{DType, Tensor};

/// With more lanes than this, the passes over them cost more than the arithmetic saved.
const MOST_LANES: usize = 128;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let conv = Conv::parse(node.of(Op::Conv)?).filter(Conv::is_dense)?;
    (conv.outputs < context.machine.block? && node.result()?.is_finite()).then_some(())?;
    let splits = if conv.window.is_explicit() { conv.window.extents.len() } else { 1 };
    (0..splits).find_map(|kept| split(context, node, kept))
}

/// The first `kept` axes keep their window, and the taps along the others get lanes.
fn split(context: &Context, node: NodeView, kept: usize) -> Option<Patch> {
    let (conv, weight, _) = Conv::with_constants(node)?;
    let point = Window::new(vec![Extent::POINT; conv.window.extents.len()]);
    let (mut first, mut second) = (point.clone(), conv.window.clone());
    first.extents[..kept].swap_with_slice(&mut second.extents[..kept]);
    let (taps, outputs) = (second.taps(), conv.outputs);
    let lanes = taps.checked_mul(outputs).filter(|&lanes| taps > 1 && lanes <= conv.inputs.min(MOST_LANES))?;
    let dims = |outputs: usize, depth: usize, window: &Window| [vec![outputs, depth], window.kernel()].concat();
    let ones_at = |dims: Vec<usize>, is_one: &dyn Fn(usize) -> bool| {
        let len = dims.iter().product();
        Tensor::from_floats(DType::F32, dims, (0..len).map(|at| f64::from(is_one(at))))
    };

    let mut builder = Builder::at(node);
    let by_tap = weight.reshaped(vec![outputs, conv.inputs * first.taps(), taps]).transposed(&[0, 2, 1]);
    let by_tap = by_tap.reshaped(dims(lanes, conv.inputs, &first));
    let products = builder.conv_with(&Conv { outputs: lanes, window: first, ..conv.clone() }, by_tap, Vec::new());
    let own_tap = ones_at(dims(lanes, 1, &second), &|at| at / taps % taps == at % taps);
    let shift = Conv { input: products, inputs: lanes, outputs: lanes, group: lanes, window: second, ..conv.clone() };
    let shifted = builder.conv_with(&shift, own_tap, Vec::new());
    let own_lanes = ones_at(dims(outputs, lanes, &point), &|at| at / lanes == at % lanes / taps);
    let weight = builder.constant("weight", own_lanes);
    let result = builder.conv(&Conv { input: shifted, inputs: lanes, weight, window: point, ..conv });
    context.pays(context.cost([node]), context.cost(builder.nodes())).then(|| builder.replacing(node, result))?
}
