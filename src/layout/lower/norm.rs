//! Lowering instance and group normalization. The runtime's own takes plain data, and runs on one core.

use super::Lowering;
use crate::ir::{Dim, Op, ValueId};
use crate::layout::channels::{Blocked, Part, lanes_of};
use crate::ops::{Norm, Reduce};
use crate::rewrite::Builder;

impl Lowering<'_> {
    /// The padding makes further groups. The mean is taken off before squaring, so that nothing cancels.
    pub fn norm(&mut self, norm: &Norm) -> Option<Blocked> {
        let Norm { affine, members, epsilon, .. } = norm;
        let lanes = lanes_of(0..affine.scales().len(), self.block);
        let (map, builder) = (self.conform(affine.input, &lanes)?, &mut self.builder);
        let in_lanes = |of: &dyn Fn(usize) -> f64| -> Vec<f64> {
            lanes.iter().map(|lane| lane.map_or(0.0, |channel| of(channel as usize))).collect()
        };

        let factors =
            [group_means(builder, map, *members)?, builder.floats("signs", vec![*members], vec![-1.0; *members])];
        let offsets = builder.op(Op::Mul, &factors);
        let centred = builder.by_depthwise(map, &Op::Add, offsets, &[])?;

        let squares = builder.op(Op::Mul, &[centred, centred]);
        let terms = [group_means(builder, squares, *members)?, builder.scalar(*epsilon)];
        let variances = builder.op(Op::Add, &terms);
        let gains = builder.floats("gains", vec![lanes.len() / members, *members], in_lanes(&|at| affine.scale(at)));
        let deviations = builder.op(Op::Sqrt, &[variances]);
        let scales = builder.op(Op::Div, &[gains, deviations]);
        let result = builder.by_depthwise(centred, &Op::Mul, scales, &in_lanes(&|at| affine.shift(at)))?;
        Some(Blocked::new(vec![Part::new(result, lanes)]))
    }
}

/// As `[batch, groups, 1]`. The pool adds one pixel after another, so to keep its sums short it takes each row apart.
fn group_means(builder: &mut Builder, map: ValueId, members: usize) -> Option<ValueId> {
    let ((batch, channels, height, width), block) = (builder.blocked_shape(map)?, builder.block());
    let count = Dim::product([&batch, &(channels / block).into(), &height]);
    let rows = builder.reshape(map, &[count, block.into(), Dim::ONE, width], &[])?;
    let of_rows = builder.op(Op::BlockedGlobalAveragePool, &[rows]);
    let column = builder.reshape(of_rows, &[batch.clone(), channels.into(), height, Dim::ONE], &[])?;
    let of_channels = builder.op(Op::BlockedGlobalAveragePool, &[column]);
    let groups = builder.reshape(of_channels, &[batch, (channels / members).into(), members.into()], &[])?;
    Some(if members == 1 {
        groups
    } else {
        builder.reduce(Op::ReduceMean, groups, &Reduce { axes: vec![2], keeps_dims: true })
    })
}
