//! Reductions and Softmax.

use super::axes::{axis, distinct};
use crate::ir::{Dim, NodeView, Op};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug)]
pub struct Reduce {
    /// Sorted.
    pub axes: Vec<usize>,
    pub keeps_dims: bool,
}

impl Reduce {
    /// Whether `op` is one of the Reduce operators.
    pub fn is(op: &Op) -> bool {
        !matches!(op, Op::Other(_)) && op.name().starts_with("Reduce")
    }

    /// Also reads ArgMax and ArgMin.
    pub fn parse(node: NodeView) -> Option<Self> {
        let rank = node.rank(0)?;
        let mut axes = match node.op {
            Op::ArgMax | Op::ArgMin => vec![axis(node.int("axis").unwrap_or(0), rank)?],
            _ if !Self::is(&node.op) => return None,
            _ => match node.numbers_or_attribute(1, "axes")?.filter(|axes| !axes.is_empty()) {
                Some(axes) => distinct(&axes, rank)?,
                None if node.flag("noop_with_empty_axes") => Vec::new(),
                None => (0..rank).collect(),
            },
        };
        axes.sort_unstable();
        Some(Self { axes, keeps_dims: node.int("keepdims") != Some(0) })
    }
}

/// The one axis that a Softmax or LogSoftmax spans. Before opset 13 they span all axes from theirs on.
pub fn softmax_axis(node: NodeView) -> Option<usize> {
    let shape = node.shape(0).filter(|_| matches!(node.op, Op::Softmax | Op::LogSoftmax))?;
    let is_old = node.opset() < 13;
    let axis = axis(node.int("axis").unwrap_or(if is_old { 1 } else { -1 }), shape.len())?;
    (!is_old || axis + 1 == shape.len()).then_some(axis)
}

/// The `len` results of a reduction of `data`. Weight normalization divides by norms, and a network that resizes its
/// image asks for the longer and the shorter side.
pub(super) fn evaluate(node: NodeView, data: &Tensor, len: usize) -> Option<Tensor> {
    let (Reduce { axes, .. }, dtype) = (Reduce::parse(node).filter(|reduce| !reduce.axes.is_empty())?, data.dtype());
    let kept = (0..data.dims().len()).filter(|axis| !axes.contains(axis));
    let (rows, row_len) = (data.transposed(&kept.chain(axes.iter().copied()).collect::<Vec<_>>()), data.len() / len);
    let is_least = node.op == Op::ReduceMin;
    if let Some(rows) = rows.to_i64().filter(|_| node.op != Op::ReduceL2) {
        let pick = if is_least { i64::min } else { i64::max };
        let extremes = rows.chunks(row_len).filter_map(|row| row.iter().copied().reduce(pick));
        return Some(Tensor::from_integers(dtype, vec![len], extremes));
    }
    let result = |row: &[f64]| match node.op {
        // The runtime's sum would overflow where this one does in float32.
        Op::ReduceL2 => Some(f64::from(row.iter().map(|value| value * value).sum::<f64>() as f32).sqrt()),
        _ if row.iter().any(|value| value.is_nan()) => None,
        _ if is_least => row.iter().copied().min_by(f64::total_cmp),
        _ => row.iter().copied().max_by(f64::total_cmp),
    };
    let results: Vec<f64> = rows.to_f64()?.chunks(row_len).map(result).collect::<Option<_>>()?;
    (dtype == DType::F32).then(|| Tensor::from_floats(dtype, vec![len], results))
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let reduce = Reduce::parse(node)?;
    let kept = |(axis, size): (usize, &Dim)| match reduce.axes.contains(&axis) {
        true => reduce.keeps_dims.then_some(Dim::ONE),
        false => Some(size.clone()),
    };
    Some(node.shape(0)?.iter().enumerate().filter_map(kept).collect())
}
