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

/// The `len` results of a ReduceL2 of `data`, by which weight normalization divides.
pub(super) fn norms(node: NodeView, data: &Tensor, len: usize) -> Option<Tensor> {
    let Reduce { axes, .. } =
        Reduce::parse(node).filter(|reduce| !reduce.axes.is_empty() && data.dtype() == DType::F32)?;
    let kept = (0..data.dims().len()).filter(|axis| !axes.contains(axis));
    let rows = data.transposed(&kept.chain(axes.iter().copied()).collect::<Vec<_>>()).to_f64()?;
    // The runtime's sum would overflow where this one does in float32.
    let norm = |row: &[f64]| f64::from(row.iter().map(|value| value * value).sum::<f64>() as f32).sqrt();
    Some(Tensor::from_floats(DType::F32, vec![len], rows.chunks(data.len() / len).map(norm)))
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let reduce = Reduce::parse(node)?;
    let kept = |(axis, size): (usize, &Dim)| match reduce.axes.contains(&axis) {
        true => reduce.keeps_dims.then_some(Dim::ONE),
        false => Some(size.clone()),
    };
    Some(node.shape(0)?.iter().enumerate().filter_map(kept).collect())
}
