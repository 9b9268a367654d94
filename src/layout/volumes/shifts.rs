//! The direct form of a 3-D convolution, on shifted copies of its input.

use super::{Volume, down_rows};
use crate::cost::{ConvShape, Work};
use crate::ir::{Dim, ValueId};
use crate::ops::{Conv, Extent, Pad, Slice};
use crate::rewrite::Builder;
use crate::target::Machine;
use crate::tensor::Matrix;

impl Volume {
    /// A chain of convolutions, each of the rows that one row of the kernel meets. A stride along the depth is no
    /// dilation, so then each depth of the kernel has links of its own.
    pub(super) fn shifted(&self, builder: &mut Builder, conv: &Conv) -> Option<ValueId> {
        let (rows, mut sum) = (self.output(1)?, None);
        for (plane, row) in self.links() {
            let input = self.picked(builder, conv.input, plane, row)?;
            let mix = Matrix::identity(self.extents[1].kernel).only_row(row);
            let link = self.flattened(builder, conv, rows, plane, &mix, sum.is_none())?;
            sum = Some(builder.conv(&Conv { input, sum, ..link }));
        }
        sum
    }

    /// The depth and row of the kernel for each link of that chain.
    fn links(&self) -> impl Iterator<Item = (Option<usize>, usize)> + use<> {
        let [depth, height, _] = self.extents;
        let planes =
            (0..if depth.stride > 1 { depth.kernel } else { 1 }).map(move |plane| (depth.stride > 1).then_some(plane));
        planes.flat_map(move |plane| (0..height.kernel).map(move |row| (plane, row)))
    }

    /// The rows of `volume` that one link meets. A depthwise window with one tap copies them, on all cores.
    fn picked(&self, builder: &mut Builder, mut volume: ValueId, plane: Option<usize>, row: usize) -> Option<ValueId> {
        let ([depth, height, _], [mut slices, rows, _]) = (self.extents, self.size);
        let is_in_place = (height.stride, row * height.dilation, self.output(1)?) == (1, height.before, rows);
        if is_in_place && plane.is_none() {
            return Some(volume);
        }
        // Its other taps are zeros, and a stem reads plain data.
        if !builder.value(volume).is_finite() || builder.blocked_shape(volume)?.1 < builder.block() {
            return self.sliced(builder, volume, plane, row);
        }
        let pick = |builder: &mut Builder, map: ValueId, extent: Extent, tap: usize| {
            down_rows(builder, map, extent, Matrix::identity(extent.kernel).row(tap))
        };
        if let Some(plane) = plane {
            volume = builder.along_depth(volume, slices, |builder, map| pick(builder, map, depth, plane))?;
            slices = self.output(0)?;
        }
        if is_in_place {
            Some(volume)
        } else {
            builder.in_slices(volume, slices, |builder, each| pick(builder, each, height, row))
        }
    }

    /// [`picked`](Self::picked), for any data.
    fn sliced(&self, builder: &mut Builder, volume: ValueId, plane: Option<usize>, row: usize) -> Option<ValueId> {
        let ((batch, channels, ..), [slices, rows, columns]) = (builder.blocked_shape(volume)?, self.size);
        let lanes = if channels < builder.block() { 1 } else { builder.block() };
        let stored = [batch.clone(), (channels / lanes).into(), slices.into(), rows.into(), (columns * lanes).into()];
        let (mut pads, mut cuts) = (vec![(0, 0); 5], Vec::new());
        for (axis, tap) in plane.map(|plane| (0, plane)).into_iter().chain([(1, row)]) {
            let Extent { stride, dilation, before, after, .. } = self.extents[axis];
            let (first, last) = (tap * dilation, tap * dilation + (self.output(axis)? - 1) * stride);
            pads[2 + axis] = (before as i64, after as i64);
            cuts.push(Slice { step: stride as i64, ..Slice::new(2 + axis, first as i64, last as i64 + 1) });
        }
        let view = builder.reshape(volume, &stored, &[])?;
        let padded = if pads.iter().all(|&pad| pad == (0, 0)) { view } else { builder.pad(view, &Pad::zeros(pads))? };
        let copy = builder.slice(padded, &cuts)?;
        let rows = Dim::product(builder.value(copy).shape()?.get(2..4)?);
        builder.reshape(copy, &[batch, channels.into(), rows, columns.into()], &[])
    }

    /// What [`shifted`](Self::shifted) adds to the work of `shape`: the copies, and a sweep of the sums for each link.
    pub fn shifting(&self, machine: &Machine, shape: &ConvShape) -> Work {
        let [depth, height, width] = self.extents;
        if height == Extent::POINT && (depth.stride == 1 || width == Extent::POINT) {
            return Work::default();
        }
        let rows = shape.pixels() / shape.size[1] as f64 * shape.inputs as f64;
        let (len, row) = (rows * self.size[2] as f64, self.size[2] as f64);
        let copy = if shape.inputs < machine.lanes() { machine.copy(len, row) } else { machine.pass(len) };
        let sums = machine.pass(shape.pixels() * machine.padded(shape.outputs) as f64);
        (copy + machine.view() + sums) * self.links().count() as f64
    }
}
