//! Measuring how two results, or two interfaces, differ.

use super::Subject;
use crate::ir::{DeclaredDim, Op, Port, ValueId};
use crate::tensor::Tensor;

const LEAST_SCALE: f64 = 1e-6;
/// The runtime's Sigmoid is only right to about 2e-7, however small its result. A detector that sees noise gives
/// little more than that error.
const LEAST_SIGMOID_SCALE: f64 = 1e-2;

/// The magnitude to measure errors in `value` against if it is smaller throughout.
pub fn least_scale(subject: &Subject, value: ValueId) -> f64 {
    let model = subject.ir();
    let only_moves =
        |op: &Op| matches!(op, Op::Flatten | Op::Identity | Op::Reshape | Op::Squeeze | Op::Transpose | Op::Unsqueeze);
    let mut sources = std::iter::successors(model.producer(value), |node| node.source(0));
    match sources.find(|node| !only_moves(&node.node.op)) {
        Some(node) if node.node.op == Op::Sigmoid => LEAST_SIGMOID_SCALE,
        _ => LEAST_SCALE,
    }
}

/// The largest difference, relative to the largest magnitude in `want` or to `least_scale`; or else what differs beyond
/// measure.
pub fn error(want: &Tensor, got: &Tensor, least_scale: f64) -> Result<f64, String> {
    if (want.dtype(), want.dims()) != (got.dtype(), got.dims()) {
        return Err(format!("is {got:?}, not {want:?}"));
    }
    if want.bytes() == got.bytes() {
        return Ok(0.0);
    }
    let (true, Some(want), Some(got)) = (want.dtype().is_float(), want.to_f64(), got.to_f64()) else {
        return Err("differs, and must be exact".to_owned());
    };
    let mut largest = 0.0_f64;
    for (index, (&want, &got)) in want.iter().zip(&got).enumerate() {
        let difference = difference(want, got);
        if difference.is_infinite() {
            return Err(format!("has {got} for {want} at element {index}"));
        }
        largest = largest.max(difference);
    }
    Ok(largest / scale(&want, least_scale))
}

/// Infinite where a NaN or an infinity is not matched.
pub fn difference(want: f64, got: f64) -> f64 {
    if want == got || (want.is_nan() && got.is_nan()) {
        0.0
    } else if want.is_finite() && got.is_finite() {
        (want - got).abs()
    } else {
        f64::INFINITY
    }
}

pub fn scale(values: &[f64], least: f64) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(least, |scale, value| scale.max(value.abs()))
}

/// How the required inputs or the outputs differ. One model may fix a size that the other leaves open.
pub fn interface_difference(a: &Subject, b: &Subject) -> Option<String> {
    let inputs = ports_difference("inputs", a.inputs().collect(), b.inputs().collect());
    inputs.or_else(|| ports_difference("outputs", a.outputs().collect(), b.outputs().collect()))
}

fn ports_difference(kind: &str, a: Vec<&Port>, b: Vec<&Port>) -> Option<String> {
    let list = |ports: &[&Port]| ports.iter().map(|port| signature(port)).collect::<Vec<_>>().join(", ");
    let agree = a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| ports_agree(a, b));
    (!agree).then(|| format!("the {kind} are ({}), not ({})", list(&b), list(&a)))
}

fn ports_agree(a: &Port, b: &Port) -> bool {
    let dtype = |port: &Port| port.declared.tensor.as_ref().map(|tensor| tensor.dtype);
    let dims_agree = |(a, b): (&DeclaredDim, &DeclaredDim)| a.fixed().zip(b.fixed()).is_none_or(|(a, b)| a == b);
    let shapes = a.declared.shape().zip(b.declared.shape());
    a.name == b.name
        && dtype(a) == dtype(b)
        && shapes.is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(dims_agree))
}

fn signature(port: &Port) -> String {
    let Some(tensor) = &port.declared.tensor else { return port.name.to_string() };
    let size = |dim: &DeclaredDim| dim.fixed().map_or("?".to_owned(), |size| size.to_string());
    let shape = tensor.shape.as_ref().map(|dims| format!("[{}]", dims.iter().map(size).collect::<Vec<_>>().join(",")));
    format!("{}: {}{}", port.name, tensor.dtype, shape.unwrap_or_default())
}
