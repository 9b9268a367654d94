//! Convolutions of volumes, from the runtime's 2-D ones.
//!
//! A blocked volume is a map with its slices one below another, `[N, C, D*H, W]`. The depth is then a dilation by the
//! height of a slice. But a window must not reach from one slice into the next, so its height is taken apart first:
//! into shifted copies of the volume, or into Winograd's products.

mod shifts;
mod views;

use super::phases::{Phase, interleaved};
use super::scheme::{Scheme, Stencil};
use crate::ir::{Dim, ValueId};
use crate::ops::{Conv, Extent, Window};
use crate::options::Goal;
use crate::rewrite::{Builder, Context};
use crate::tensor::Matrix;

/// The products may be transformed again, so this stays below the limit for a map.
const MOST_POINTS: usize = 6;

/// A window over the depth, height and width of a volume.
#[derive(Clone, Copy)]
pub struct Volume {
    pub extents: [Extent; 3],
    /// Of the input.
    pub size: [usize; 3],
}

/// The depth, height and width in a shape of five axes, if they are known.
pub fn size(shape: &[Dim]) -> Option<[usize; 3]> {
    let [_, _, depth, height, width] = shape else { return None };
    Some([depth.size()?, height.size()?, width.size()?])
}

impl Volume {
    pub fn new(window: &Window, input: &[Dim]) -> Option<Self> {
        Some(Self { extents: window.extents[..].try_into().ok()?, size: size(input)? })
    }

    fn output(&self, axis: usize) -> Option<usize> {
        self.extents[axis].output(&self.size[axis].into()).size()
    }

    /// The blocked `conv`, whose window is ignored, by the cheapest way. Its filter has the rows of each depth in turn.
    pub fn convolve(&self, builder: &mut Builder, context: &Context, conv: &Conv) -> Option<ValueId> {
        let linear = Conv { sum: None, ..conv.clone() };
        let result = match self.extents {
            [depth, Extent::POINT, Extent::POINT] => {
                builder.along_depth(conv.input, self.size[0], |builder, input| {
                    let conv = builder.mixed_conv(
                        &linear,
                        &[Matrix::identity(depth.kernel)],
                        [depth, Extent::POINT],
                        |_| true,
                    )?;
                    Some(builder.conv(&Conv { input, ..conv }))
                })?
            }
            _ => self.cheapest(builder, context, &linear)?,
        };
        Some(builder.finish_conv(conv, result))
    }

    /// A ConvTranspose with an output of `size`, as its `phases` along each axis.
    pub fn polyphase(
        &self,
        builder: &mut Builder,
        conv: &Conv,
        phases: &[Vec<Phase>],
        size: &[Dim],
    ) -> Option<ValueId> {
        let ((planes, in_plane), [slices, rows, columns]) = (phases.split_first()?, size) else { return None };
        let of_plane = |plane: &Phase| {
            let whole = interleaved(builder, conv, in_plane.try_into().ok()?, &|builder, mixes, [height, width]| {
                let mixes: Vec<Matrix> = mixes.iter().map(|mix| plane.mix.kronecker(mix)).collect();
                let extents = [plane.extent, height, width];
                let rows = Extent { kernel: plane.extent.kernel * height.kernel, ..Extent::POINT };
                let mixed = builder.mixed_conv(conv, &mixes, [rows, width], |_| true)?;
                Self { extents, ..*self }.shifted(builder, &mixed)
            })?;
            let count = plane.extent.output(&self.size[0].into()).size()?;
            let cropped =
                builder.in_slices(whole, count, |builder, each| builder.crop_blocked(each, 0, &size[1..], &[]))?;
            builder.slices_as_rows(cropped, count)
        };
        let planes: Vec<ValueId> = planes.iter().map(of_plane).collect::<Option<_>>()?;
        let whole = builder.interleave_rows(&planes, conv.input)?;
        let cropped = builder.crop_blocked(whole, 0, &[slices.clone(), rows * columns], &[])?;
        builder.rows_as_slices(cropped, columns.size()?)
    }

    /// Builds each way. Those that lose have no reader, and are swept away.
    fn cheapest(&self, builder: &mut Builder, context: &Context, conv: &Conv) -> Option<ValueId> {
        let may_transform = context.options.optimize_for == Goal::Speed
            && !context.options.skips("winograd")
            && conv.inputs / conv.group >= builder.block()
            && self.extents[0].stride == 1
            && builder.value(conv.input).is_finite();
        let height = self.extents[1];
        let schemes =
            (2..MOST_POINTS).filter(|_| may_transform).filter_map(|tile| Scheme::new(height, tile, height.kernel));
        let schemes = schemes.filter(|scheme| scheme.points <= MOST_POINTS && scheme.early_tiles() == 0);
        let mut ways = Vec::new();
        for scheme in [None].into_iter().chain(schemes.map(Some)) {
            let first = builder.node_count();
            let result = match &scheme {
                Some(scheme) => self.transformed(builder, conv, scheme),
                None => self.shifted(builder, conv),
            };
            let time = context.machine.time(context.cost(builder.nodes_from(first)));
            let bar = if scheme.is_some() { Scheme::CLEAR_GAIN } else { 1.0 };
            ways.extend(result.map(|result| (time / bar, result, scheme.is_some())));
        }
        ways.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Without the cost model, tests should meet every way.
        let choice =
            if context.options.cost_model { 0 } else { self.size.iter().sum::<usize>().checked_rem(ways.len())? };
        let &(_, result, is_transformed) = ways.get(choice)?;
        let layer = is_transformed.then(|| builder.anchor().origin.name.clone());
        context.journal.record(|entries| entries.transformed_volumes.extend(layer));
        Some(result)
    }

    /// `conv` with `mix` of its rows as the one row of each depth, for an `input` whose slices have `rows` rows. `plane`
    /// picks the one depth that a strided window keeps.
    fn flattened(
        &self,
        builder: &mut Builder,
        conv: &Conv,
        rows: usize,
        plane: Option<usize>,
        mix: &Matrix,
        has_bias: bool,
    ) -> Option<Conv> {
        let [depth, _, width] = self.extents;
        let [dilation, before, after] = [depth.dilation, depth.before, depth.after].map(|slices| slices * rows);
        let (planes, extent) = match plane {
            Some(plane) => (Matrix::identity(depth.kernel).only_row(plane), Extent::POINT),
            None if depth.kernel == 1 => (Matrix::identity(1), Extent { before, after, ..depth }),
            None => (Matrix::identity(depth.kernel), Extent { dilation, before, after, ..depth }),
        };
        let mix = planes.kronecker(mix).kronecker(&Matrix::identity(width.kernel));
        builder.mixed_conv(conv, &[mix], [extent, width], |_| has_bias)
    }

    /// Winograd's `scheme` along the height of each slice.
    fn transformed(&self, builder: &mut Builder, conv: &Conv, scheme: &Scheme) -> Option<ValueId> {
        let rows = self.output(1)?;
        let tiles = rows.div_ceil(scheme.tile());
        let product = |at: usize| {
            let Stencil { extent, taps } = &scheme.stencils[at];
            let input =
                builder.in_slices(conv.input, self.size[0], |builder, each| down_rows(builder, each, *extent, taps))?;
            let product =
                self.flattened(builder, conv, tiles, None, &scheme.filters[at], Some(at) == scheme.bias_product())?;
            Some(builder.conv(&Conv { input, ..product }))
        };
        let products: Vec<ValueId> = (0..scheme.len()).map(product).collect::<Option<_>>()?;
        let tiled = builder.tiled_rows(conv, scheme, &products, 1)?;
        let size = [rows.into(), self.output(2)?.into()];
        builder.in_slices(tiled, self.output(0)?, |builder, each| builder.crop_blocked(each, 0, &size, &[]))
    }
}

/// The same `taps` down every column of `map`.
fn down_rows(builder: &mut Builder, map: ValueId, extent: Extent, taps: &[f64]) -> Option<ValueId> {
    let stencil = builder.stencil(map, [extent, Extent::POINT], taps)?;
    Some(builder.conv(&stencil))
}
