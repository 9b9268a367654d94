//! Convolutions whose output is a whole multiple of their input in size.
//!
//! Output position `s*q + r` belongs to *phase* `r`. Each phase is an ordinary convolution of the small input, with
//! taps that are sums of the filter's. That covers ConvTranspose, and a Conv over a nearest Upsample.

use crate::ir::{Dim, ValueId};
use crate::ops::{Conv, Extent, MOST_MIXED_TAPS, Window};
use crate::rewrite::Builder;
use crate::tensor::Matrix;

/// Longer kernels are not split into phases.
const LONGEST: usize = 256;

/// One phase along one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Phase {
    pub extent: Extent,
    /// Its taps, by the filter's.
    pub(super) mix: Matrix,
}

impl Phase {
    /// The phase in which tap `k` of the filter reads the input at `q + offsets[k]`, or not at all. It has `extra`
    /// more outputs than inputs.
    fn new(offsets: &[Option<i64>], extra: i64) -> Option<Self> {
        let read = || offsets.iter().flatten().copied();
        // Pads cannot be negative, so the window grows by taps of zero instead.
        let (first, last) = (read().fold(0, i64::min), read().fold(-extra, i64::max));
        let (first, last) = (first.min(last), last.max(first));
        let span = usize::try_from(last - first).ok().filter(|&span| span < LONGEST)?;
        let spacing = (1..=span)
            .rev()
            .find(|&step| span % step == 0 && read().all(|offset| (offset - first) % step as i64 == 0))
            .unwrap_or(1);
        let extent = Extent {
            kernel: span / spacing + 1,
            stride: 1,
            dilation: spacing,
            before: (-first) as usize,
            after: (last + extra) as usize,
        };
        let mix = Matrix::from_fn(extent.kernel, offsets.len(), |tap, source| {
            f64::from(offsets[source] == Some(first + (tap * spacing) as i64))
        });
        Some(Self { extent, mix })
    }

    /// The `count` phases of an axis whose output is `count * input + rest` long.
    fn all(count: usize, kernel: usize, rest: i64, offset: impl Fn(i64, i64) -> Option<i64>) -> Option<Vec<Self>> {
        let extra = -(-rest).div_euclid(count as i64);
        let phase =
            |phase: i64| Self::new(&(0..kernel as i64).map(|tap| offset(phase, tap)).collect::<Vec<_>>(), extra);
        (kernel <= LONGEST).then(|| (0..count as i64).map(phase).collect())?
    }

    /// The phases of a ConvTranspose along each axis. A sequence gets a height too.
    pub fn of_transposed(conv: &Conv) -> Option<Vec<Vec<Self>>> {
        let height = (conv.window.extents.len() == 1).then_some((&Extent::POINT, &0));
        let axis = |(extent, &extra): (&Extent, &usize)| {
            let [stride, dilation, before] = [extent.stride, extent.dilation, extent.before].map(|size| size as i64);
            let rest = (extent.span() + extra) as i64 - stride - before - extent.after as i64;
            Self::all(extent.stride, extent.kernel, rest, |phase, tap| {
                let position = phase + before - tap * dilation;
                (position % stride == 0).then_some(position / stride)
            })
        };
        let axes = height.into_iter().chain(conv.window.extents.iter().zip(&conv.output_padding)).map(axis);
        axes.collect::<Option<Vec<_>>>().filter(|axes| Self::can_mix(axes))
    }

    /// Whether the kernel, and every phase of it, is small enough over all `axes`.
    pub fn can_mix(axes: &[Vec<Self>]) -> bool {
        let longest = |axis: &Vec<Self>| axis.iter().map(|phase| phase.mix.rows().max(phase.mix.columns())).max();
        axes.iter().filter_map(longest).fold(1, usize::saturating_mul) <= MOST_MIXED_TAPS
    }

    /// The phases of a convolution at stride 1 over an input whose every pixel is repeated `factor` times. If it
    /// `is_paired`, every other repetition is left out, and the result is the sums of neighbours in a longer output.
    pub fn of_upsampled(extent: Extent, factor: usize, is_paired: bool) -> Option<Vec<Self>> {
        let before = (extent.before + usize::from(is_paired)) as i64;
        let rest = before + (extent.after + 1) as i64 - extent.span() as i64;
        Self::all(factor, extent.kernel, rest, |phase, tap| {
            let position = phase + tap * extent.dilation as i64 - before;
            (!is_paired || position % 2 == 0).then_some(position.div_euclid(factor as i64))
        })
    }

    /// Whether it has no tap of zero.
    pub fn is_full(&self) -> bool {
        (0..self.mix.rows()).all(|tap| self.mix.row(tap).contains(&1.0))
    }

    /// Each different phase once.
    pub fn distinct(phases: &[Self]) -> impl Iterator<Item = &Self> {
        phases.iter().enumerate().filter(|(at, phase)| !phases[..*at].contains(phase)).map(|(_, phase)| phase)
    }
}

/// The blocked `conv`, whose window is ignored, computed as `phases` and cropped to `size`. It must have no Sum.
pub fn polyphase(builder: &mut Builder, conv: &Conv, phases: &[Vec<Phase>; 2], size: &[Dim]) -> Option<ValueId> {
    let whole = interleaved(builder, conv, phases, &|builder, mixes, extents| {
        let mixed = builder.mixed_conv(conv, mixes, extents, |_| true)?;
        Some(builder.conv(&mixed))
    })?;
    builder.crop_blocked(whole, 0, size, &[])
}

/// Computes the phases of one row that have the same window, one after another in the channels, from their mixes.
type Convolve<'a> = &'a dyn Fn(&mut Builder, &[Matrix], [Extent; 2]) -> Option<ValueId>;

/// All phases of `conv`, each in its place.
pub(super) fn interleaved(
    builder: &mut Builder,
    conv: &Conv,
    [rows, columns]: &[Vec<Phase>; 2],
    convolve: Convolve,
) -> Option<ValueId> {
    let distinct: Vec<&Phase> = Phase::distinct(rows).collect();
    let results: Vec<ValueId> =
        distinct.iter().map(|row| one_row(builder, conv, row, columns, convolve)).collect::<Option<_>>()?;
    let in_turn: Vec<ValueId> = rows
        .iter()
        .map(|row| Some(results[distinct.iter().position(|other| *other == row)?]))
        .collect::<Option<_>>()?;
    builder.interleave_rows(&in_turn, conv.input)
}

/// The rows of the output that belong to one phase of the height.
fn one_row(builder: &mut Builder, conv: &Conv, row: &Phase, columns: &[Phase], convolve: Convolve) -> Option<ValueId> {
    // Neighbours with the same window are one convolution, unless groups would mix or work would be repeated.
    let can_stack = conv.group == 1 && Phase::distinct(columns).count() == columns.len();
    let mut computed: Vec<(&[Phase], ValueId)> = Vec::new();
    for run in columns.chunk_by(|a, b| can_stack && a.extent == b.extent) {
        let earlier = computed.iter().find(|(other, _)| *other == run).map(|found| found.1);
        let result = earlier.or_else(|| {
            let mixes: Vec<Matrix> = run.iter().map(|column| row.mix.kronecker(&column.mix)).collect();
            convolve(builder, &mixes, [row.extent, run[0].extent])
        })?;
        computed.push((run, result));
    }
    let stack = builder.concat(&computed.iter().map(|run| run.1).collect::<Vec<_>>(), 1);
    if columns.len() == 1 {
        return Some(stack);
    }
    let mut phase = builder.shape(stack)?;
    phase[1] = conv.outputs.into();
    builder.interleave_columns(stack, columns.len(), &phase, &[conv.input, stack])
}

impl Builder<'_> {
    /// The blocked `conv` with one copy of its outputs for each of `mixes` of its taps. The copies for which
    /// `has_bias` holds keep the bias.
    pub fn mixed_conv(
        &mut self,
        conv: &Conv,
        mixes: &[Matrix],
        extents: [Extent; 2],
        has_bias: impl Fn(usize) -> bool,
    ) -> Option<Conv> {
        let filter = self.value(conv.weight).constant()?.mixed_filter(mixes, extents.map(|extent| extent.kernel))?;
        let bias = match conv.bias {
            Some(bias) => self.value(bias).constant()?.to_f64()?,
            None => Vec::new(),
        };
        let bias = (0..mixes.len())
            .flat_map(|copy| bias.iter().map(|&bias| if has_bias(copy) { bias } else { 0.0 }).collect::<Vec<_>>());
        let (bias, weight) = (self.bias(bias.collect()), self.constant("weight", filter));
        Some(Conv { weight, bias, outputs: conv.outputs * mixes.len(), window: Window::new(extents), ..conv.clone() })
    }
}
