//! The kernels compute a whole block of output channels, however few are wanted. A convolution with only a few gives
//! each of its taps lanes of their own instead: a pointwise convolution applies all taps, a depthwise one shifts each
//! into place, and another pointwise one adds them up.

use crate::ir::{NodeView, Op};
use crate::ops::{Conv, Extent, Window};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::{DType, Tensor};

/// With more lanes than this, the passes over them cost more than the arithmetic saved.
const MOST_LANES: usize = 128;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let (conv, weight, _) = Conv::with_constants(node.of(Op::Conv)?)?;
    let (taps, outputs) = (conv.window.taps(), conv.outputs);
    let lanes = taps.checked_mul(outputs).filter(|&lanes| lanes <= conv.inputs.min(MOST_LANES))?;
    if !conv.is_dense() || taps == 1 || outputs >= context.machine.block? || !node.result()?.is_finite() {
        return None;
    }
    let point = Window::new(vec![Extent::POINT; conv.window.extents.len()]);
    let dims = |outputs: usize, depth: usize, window: &Window| [vec![outputs, depth], window.kernel()].concat();
    let ones_at = |dims: Vec<usize>, is_one: &dyn Fn(usize) -> bool| {
        let len = dims.iter().product();
        Tensor::from_floats(DType::F32, dims, (0..len).map(|at| f64::from(is_one(at))))
    };

    let mut builder = Builder::at(node);
    let by_tap = weight.reshaped(vec![outputs, conv.inputs, taps]).transposed(&[0, 2, 1]);
    let apply = Conv { outputs: lanes, window: point.clone(), ..conv.clone() };
    let products = builder.conv_with(&apply, by_tap.reshaped(dims(lanes, conv.inputs, &point)), Vec::new());
    let shift = Conv { input: products, inputs: lanes, outputs: lanes, group: lanes, ..conv.clone() };
    let own_tap = ones_at(dims(lanes, 1, &conv.window), &|at| at / taps % taps == at % taps);
    let shifted = builder.conv_with(&shift, own_tap, Vec::new());
    let own_lanes = ones_at(dims(outputs, lanes, &point), &|at| at / lanes == at % lanes / taps);
    let weight = builder.constant("weight", own_lanes);
    let result = builder.conv(&Conv { input: shifted, inputs: lanes, weight, window: point, ..conv });
    context.pays(context.cost([node]), context.cost(builder.nodes())).then(|| builder.replacing(node, result))?
}
