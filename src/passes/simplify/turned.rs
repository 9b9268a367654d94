//! Operators on transposed operands: the same operator, with its axes, pads, bounds and constants remapped.

use crate::ir::{NodeView, Op, ValueId};
use crate::ops::{self, Pad, Reduce, Resize, Slice, inverse, permute};
use crate::rewrite::Builder;
use crate::tensor::DType;

/// A node's parameters in the turned form, in which the model's axis `a` is axis `perm[a]`.
pub enum Turned {
    Elementwise,
    /// Concat, Split, Gather or Softmax, along this axis.
    Along(usize),
    Slice(Vec<Slice>),
    Pad(Pad),
    Resize(Vec<usize>),
    Reduce(Reduce),
    Squeeze(Vec<usize>),
    Unsqueeze(Vec<usize>),
}

impl Turned {
    pub fn of(node: NodeView, perm: &[usize]) -> Option<Self> {
        let (rank, back) = (perm.len(), inverse(perm));
        let keeps_rank = node.result_shape()?.len() == rank;
        let has_all_outputs = node.outputs.iter().all(Option::is_some);
        if ops::is_elementwise(&node.op) {
            let fits = |index| {
                node.rank(index)
                    .is_none_or(|own| own == rank || node.constant(index).is_some() || node.is_scalar(index))
            };
            return (keeps_rank && has_all_outputs && (0..node.inputs.len()).all(fits)).then_some(Self::Elementwise);
        }
        if node.op == Op::Unsqueeze && keeps_rank {
            return ops::squeezed_axes(node)
                .filter(|axes| keeps_order(axes, perm))
                .map(|axes| Self::Unsqueeze(moved(&axes, perm)));
        }
        if node.rank(0)? != rank || !has_all_outputs {
            return None;
        }
        Some(match node.op {
            Op::Concat => Self::Along(perm[ops::concat_axis(node)?]),
            Op::Split => Self::Along(perm[ops::split(node)?.0]),
            Op::Gather if node.rank(1)? == 1 => Self::Along(perm[ops::gather_axis(node)?]),
            Op::Softmax | Op::LogSoftmax if node.opset() >= 13 => Self::Along(perm[ops::softmax_axis(node)?]),
            Op::Slice => {
                let slices = Slice::parse(node)?
                    .into_iter()
                    .map(|slice| slice.bounds().map(|_| Slice { axis: perm[slice.axis], ..slice }));
                Self::Slice(slices.collect::<Option<_>>()?)
            }
            Op::Pad => {
                let pad = Pad::parse(node).filter(|pad| {
                    pad.value == Some(0.0) || (pad.value.is_some() && node.dtype(0) == Some(DType::F32))
                })?;
                Self::Pad(Pad { pads: permute(&pad.pads, &back), ..pad })
            }
            // The runtime interpolates only the last two axes, or the middle two.
            Op::Resize => {
                let scales = permute(&Resize::whole_factors(node)?, &back);
                (scales.len() > 2 && scales[..2] == [1, 1]).then_some(Self::Resize(scales))?
            }
            Op::Squeeze => Self::Squeeze(moved(
                &ops::squeezed_axes(node).filter(|axes| !axes.is_empty() && keeps_order(axes, perm))?,
                perm,
            )),
            _ => {
                let reduce = Reduce::parse(node).filter(|reduce| Reduce::is(&node.op) && !reduce.axes.is_empty())?;
                (reduce.keeps_dims || keeps_order(&reduce.axes, perm))
                    .then(|| Self::Reduce(Reduce { axes: moved(&reduce.axes, perm), ..reduce }))?
            }
        })
    }

    /// The inputs that must be turned.
    pub fn reads(&self, node: NodeView) -> Vec<ValueId> {
        let count = if matches!(self, Self::Unsqueeze(_)) { 0 } else { ops::operand_count(node) };
        let is_free =
            |index| node.constant(index).is_some() || (matches!(self, Self::Elementwise) && node.is_scalar(index));
        (0..count).filter(|&index| !is_free(index)).filter_map(|index| node.input(index)).collect()
    }

    /// The outputs that come out turned.
    pub fn writes(&self, node: NodeView) -> Vec<ValueId> {
        match self {
            Self::Reduce(Reduce { keeps_dims: false, .. }) | Self::Squeeze(..) => Vec::new(),
            _ => node.present_outputs().collect(),
        }
    }

    /// The builder's anchor on `turned`, the turned forms of what it [`reads`](Self::reads).
    pub fn emit(&self, builder: &mut Builder, turned: &[ValueId], perm: &[usize]) -> Option<Vec<ValueId>> {
        let node = builder.anchor();
        let (reads, back) = (self.reads(node), inverse(perm));
        let mut pairs = reads.iter().zip(turned).peekable();
        let mut inputs = Vec::new();
        for (index, input) in node.present_inputs().enumerate().take(ops::operand_count(node)) {
            inputs.push(match pairs.next_if(|(read, _)| **read == input) {
                Some((_, &turned)) => turned,
                None if matches!(self, Self::Unsqueeze(..))
                    || (matches!(self, Self::Elementwise) && node.is_scalar(index)) =>
                {
                    input
                }
                // Constant folding finishes this.
                None => {
                    let missing: Vec<usize> = (0..perm.len() - node.rank(index)?).collect();
                    let full = if missing.is_empty() { input } else { builder.unsqueeze(input, &missing) };
                    builder.transpose(full, &back)
                }
            });
        }
        Some(match self {
            Self::Elementwise => vec![builder.copy(&inputs)],
            Self::Along(axis) => builder.copy_with(&inputs, node.attributes_with("axis", *axis)),
            Self::Slice(slices) => vec![builder.slice(inputs[0], slices)?],
            Self::Pad(pad) => vec![builder.pad(inputs[0], pad)?],
            Self::Resize(factors) => vec![builder.resize_like(node, inputs[0], factors)],
            Self::Reduce(reduce) => vec![builder.reduce(node.op.clone(), inputs[0], reduce)],
            Self::Squeeze(axes) => vec![builder.squeeze(inputs[0], axes)],
            Self::Unsqueeze(axes) => vec![builder.unsqueeze(inputs[0], axes)],
        })
    }
}

fn moved(axes: &[usize], perm: &[usize]) -> Vec<usize> {
    let mut moved = permute(perm, axes);
    moved.sort_unstable();
    moved
}

/// Whether the axes other than `dropped` are in the same order in both forms.
fn keeps_order(dropped: &[usize], perm: &[usize]) -> bool {
    (0..perm.len()).filter(|axis| !dropped.contains(axis)).map(|axis| perm[axis]).is_sorted()
}
