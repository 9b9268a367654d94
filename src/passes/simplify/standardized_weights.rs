//! NFNets and BiT normalize each filter as they run, with a BatchNormalization in training mode. That is a constant.

use crate::ir::{NodeView, Op};
use crate::ops::Reduce;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::{DType, Tensor};

/// Reading part of a filter computes all of it.
const LONGEST: usize = 1 << 15;
/// With less, a filter of equal weights might be divided by zero.
const LEAST_EPSILON: f32 = 1e-12;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let node = node.of(Op::BatchNormalization)?;
    node.constant(0).filter(|_| node.flag("training_mode") || own_statistics(node).is_some())?;
    let usable = |index| node.constant(index).filter(|tensor| tensor.dtype() == DType::F32 && tensor.range().is_some());
    let &[1, filters, len @ 1..=LONGEST] = usable(0)?.dims() else { return None };
    let list = |index| usable(index).filter(|list| list.dims() == [filters])?.to_f64();
    let (weights, gains, shifts) = (usable(0)?.reshaped(vec![filters, len]), list(1)?, list(2)?);
    let epsilon = node.float("epsilon").unwrap_or(1e-5);
    let gives_statistics = node.present_outputs().skip(1).any(|output| node.model()[output].is_used());
    if gives_statistics || !(LEAST_EPSILON..=1.0).contains(&epsilon) {
        return None;
    }
    let standardized = Tensor::from_rows(vec![filters, len], vec![weights.clone()], move |filter, row| {
        weights.read_f32(filter * len, row);
        let values = || row.iter().map(|&weight| f64::from(weight));
        let mean = values().sum::<f64>() / len as f64;
        let variance = values().map(|value| (value - mean) * (value - mean)).sum::<f64>() / len as f64;
        let scale = gains[filter] / (variance + f64::from(epsilon)).sqrt();
        row.iter_mut().for_each(|weight| *weight = ((f64::from(*weight) - mean) * scale + shifts[filter]) as f32);
    });
    let mut builder = Builder::at(node);
    let constant = builder.constant("weight", standardized.reshaped(vec![1, filters, len]));
    builder.replacing(node, constant)
}

/// PyTorch's newer exporter spells training mode out: the mean and variance are those of the input.
fn own_statistics(node: NodeView) -> Option<()> {
    let averaged = |mean: Option<NodeView>, keeps_dims: bool| {
        let mean = mean?.of(Op::ReduceMean)?;
        Reduce::parse(mean).filter(|reduce| reduce.axes == [0, 2] && reduce.keeps_dims == keeps_dims).and(mean.input(0))
    };
    let squares = node.model().producer(averaged(node.source(4), false)?)?.of(Op::Mul)?;
    let centred = squares.source(0)?.of(Op::Sub).filter(|_| squares.input(0) == squares.input(1))?;
    let data = [centred.input(0), averaged(centred.source(1), true), averaged(node.source(3), false)];
    (data == [node.input(0); 3]).then_some(())
}
