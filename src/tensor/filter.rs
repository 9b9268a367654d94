//! Filters in the layouts of the runtime's blocked convolution.

use std::sync::Arc;

use multiversion::multiversion;

use super::transpose::transpose;
use super::{DType, Matrix, Recipe, Tensor, scratch};

/// For each physical lane, the logical channel that it holds. A hole holds none.
pub type Lanes = Arc<[Option<u32>]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FilterKind {
    /// For the pointwise and general kernels.
    OihwBiBo,
    /// For the depthwise and plain-input kernels.
    OihwBo,
}

/// A float32 OIHW filter with its channels put in lanes, and packed. Holes get zero weights.
pub struct BlockedFilter {
    pub source: Tensor,
    pub outputs: Lanes,
    pub inputs: Lanes,
    pub kind: FilterKind,
    pub block: usize,
}

impl BlockedFilter {
    fn taps(&self) -> usize {
        self.source.dims[2..].iter().product()
    }

    pub(super) fn grain(&self) -> usize {
        self.block * self.inputs.len() * self.taps()
    }

    /// For each weight in a row of the source, the block that holds it. No input has two lanes.
    fn places(&self) -> Vec<Option<u32>> {
        let (taps, run) = (self.taps(), if self.kind == FilterKind::OihwBiBo { self.block } else { 1 });
        let mut places = vec![None; self.source.dims[1] * taps];
        for (lane, input) in self.inputs.iter().enumerate().filter_map(|(lane, &input)| Some((lane, input? as usize))) {
            let first = lane - lane % run;
            for (tap, place) in places[input * taps..][..taps].iter_mut().enumerate() {
                debug_assert!(place.is_none());
                *place = Some((first * taps + tap * run + lane % run) as u32);
            }
        }
        places
    }

    pub(super) fn fill(&self, start: usize, out: &mut [f32]) {
        let places = self.places();
        let used = places.iter().position(Option::is_some).unwrap_or(0)
            ..places.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        if self.inputs.contains(&None) {
            out.fill(0.0);
        }
        let blocks = self.outputs.chunks(self.block).skip(start / self.grain());
        for (lanes, out) in blocks.zip(out.chunks_mut(self.grain())) {
            let place = |column: usize| places[column].map(|place| place as usize);
            self.with_rows(lanes, 4 * places.len(), |rows| {
                transpose(rows.len(), |row| rows[row], used.clone(), out, place)
            });
        }
    }

    /// Lends the source's row for each of `lanes`.
    fn with_rows(&self, lanes: &[Option<u32>], row_bytes: usize, work: impl FnOnce(&[&[u8]])) {
        if let Some(stored) = self.source.stored().filter(|_| !lanes.contains(&None)) {
            return work(
                &lanes.iter().flatten().map(|&output| &stored[output as usize * row_bytes..]).collect::<Vec<_>>(),
            );
        }
        scratch::with(lanes.len() * row_bytes, |rows| {
            let mut rest = &mut *rows;
            for run in lanes.chunk_by(|a, b| a.map(|channel| channel + 1) == *b) {
                let own;
                (own, rest) = rest.split_at_mut(run.len() * row_bytes);
                match run[0] {
                    Some(output) => self.source.read(output as usize * row_bytes / 4, own),
                    None => own.fill(0),
                }
            }
            work(&rows.chunks(row_bytes).collect::<Vec<_>>());
        });
    }
}

/// Copies of a blocked filter, one after another, each with its taps replaced by linear combinations of them.
pub struct MixedFilter {
    pub base: Tensor,
    /// For each copy: new taps by the base's taps.
    pub mixes: Vec<Matrix>,
    /// Weights that are stored together for one tap.
    pub tap_len: usize,
}

impl MixedFilter {
    pub(super) fn grain(&self) -> usize {
        self.mixes[0].rows() * self.tap_len
    }

    pub(super) fn fill(&self, base: &[f32], start: usize, out: &mut [f32]) {
        let kernel_len = self.mixes[0].columns() * self.tap_len;
        let kernels = base.len() / kernel_len;
        let (mut index, mut rest) = (start / self.grain(), out);
        while !rest.is_empty() {
            let count = (kernels - index % kernels).min(rest.len() / self.grain());
            let (out, later) = rest.split_at_mut(count * self.grain());
            let mix = &self.mixes[index / kernels];
            let terms = |row: usize| {
                (0..).step_by(self.tap_len).zip(mix.row(row).iter().copied()).filter(|term| term.1 != 0.0).collect()
            };
            let rows: Vec<Vec<(usize, f64)>> = (0..mix.rows()).map(terms).collect();
            let combine = if self.tap_len.is_multiple_of(32) { combine::<32> } else { combine::<8> };
            combine(&base[index % kernels * kernel_len..], kernel_len, &rows, self.tap_len, out);
            (index, rest) = (index + count, later);
        }
    }
}

/// For each kernel in turn, writes one tap for each of `rows`: a sum of the taps at some offsets, times factors. No
/// instruction set fuses or reorders these operations, so all give the same bits.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn combine<const LANES: usize>(
    kernels: &[f32],
    kernel_len: usize,
    rows: &[Vec<(usize, f64)>],
    tap_len: usize,
    out: &mut [f32],
) {
    for (kernel, out) in kernels.chunks(kernel_len).zip(out.chunks_mut(rows.len() * tap_len)) {
        for (terms, out) in rows.iter().zip(out.chunks_mut(tap_len)) {
            for (at, out) in (0..).step_by(LANES).zip(out.as_chunks_mut::<LANES>().0) {
                let mut sums = [0.0; LANES];
                for &(offset, factor) in terms {
                    for (sum, &weight) in sums.iter_mut().zip(&kernel[offset + at..][..LANES]) {
                        *sum += factor * f64::from(weight);
                    }
                }
                for (out, sum) in out.iter_mut().zip(sums) {
                    *out = sum as f32;
                }
            }
        }
    }
}

impl Tensor {
    /// This float32 OIHW filter for a blocked convolution, declared as `[outputs, inputs, height, width]`.
    pub fn blocked_filter(&self, outputs: Lanes, inputs: Lanes, kind: FilterKind, block: usize) -> Self {
        let dims = [&[outputs.len(), inputs.len()], &self.dims[2..]].concat();
        let filter = BlockedFilter { source: self.clone(), outputs, inputs, kind, block };
        Self::from_recipe(DType::F32, dims, Recipe::Blocked(filter))
    }

    /// One copy of this blocked filter for each of `mixes`, stacked along the outputs, with `kernel` as the new
    /// height and width. `None` unless the tensor came from [`blocked_filter`](Self::blocked_filter).
    pub fn mixed_filter(&self, mixes: &[Matrix], kernel: [usize; 2]) -> Option<Self> {
        let filter = match self.recipe()? {
            Recipe::Blocked(BlockedFilter { kind, block, .. }) => {
                let tap_len = if *kind == FilterKind::OihwBiBo { block * block } else { *block };
                MixedFilter { base: self.clone(), mixes: mixes.to_vec(), tap_len }
            }
            Recipe::Mixed(MixedFilter { base, mixes: earlier, tap_len }) => {
                let mixes = mixes.iter().flat_map(|mix| earlier.iter().map(|earlier| mix.times(earlier))).collect();
                MixedFilter { base: base.clone(), mixes, tap_len: *tap_len }
            }
            _ => return None,
        };
        let dims = vec![self.dims[0] * mixes.len(), self.dims[1], kernel[0], kernel[1]];
        Some(Self::from_recipe(DType::F32, dims, Recipe::Mixed(filter)))
    }
}
