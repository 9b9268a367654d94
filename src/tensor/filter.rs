//! Filters in the layouts of the runtime's blocked convolution.

use std::sync::{Arc, OnceLock};

use multiversion::multiversion;

use super::{Blocking, DType, HOLE, Matrix, Packer, Recipe, Tensor, scratch};

/// For each physical lane, the logical channel that it holds. A hole holds none.
pub type Lanes = Arc<[Option<u32>]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FilterKind {
    /// For the pointwise and general kernels.
    OihwBiBo,
    /// For the depthwise and plain-input kernels.
    OihwBo,
}

impl FilterKind {
    /// The layout of a filter seen as `[outputs, inputs, taps]`.
    pub fn blocking(self, block: usize) -> Blocking {
        let blocks = if self == Self::OihwBiBo { vec![(1, block), (0, block)] } else { vec![(0, block)] };
        Blocking { order: vec![0, 1, 2], blocks }
    }
}

/// A float32 OIHW filter with its channels put in lanes, and packed. Holes get zero weights.
pub struct BlockedFilter {
    pub source: Tensor,
    pub outputs: Lanes,
    pub inputs: Lanes,
    pub kind: FilterKind,
    pub block: usize,
    /// Packs one block of output channels. Most filters that are described are never evaluated.
    packer: OnceLock<Packer>,
}

impl BlockedFilter {
    fn taps(&self) -> usize {
        self.source.dims[2..].iter().product()
    }

    pub(super) fn grain(&self) -> usize {
        self.block * self.inputs.len() * self.taps()
    }

    pub(super) fn fill(&self, start: usize, out: &mut [f32]) {
        let (taps, row_len) = (self.taps(), self.source.dims[1] * self.taps());
        let packer = self.packer.get_or_init(|| {
            let outputs = (0..self.block).map(|lane| (lane * row_len) as isize).collect();
            let inputs = self.inputs.iter().map(|lane| lane.map_or(HOLE, |input| input as isize * taps as isize));
            Packer::new(vec![outputs, inputs.collect(), (0..taps as isize).collect()], &self.kind.blocking(self.block))
        });
        scratch::with(self.block * row_len * size_of::<f32>(), |rows| {
            let rows: &mut [f32] = bytemuck::cast_slice_mut(rows);
            let blocks = self.outputs.chunks(self.block).skip(start / self.grain());
            for (lanes, out) in blocks.zip(out.chunks_mut(self.grain())) {
                let mut rest = &mut *rows;
                for run in lanes.chunk_by(|a, b| a.map(|channel| channel + 1) == *b) {
                    let (own, later) = rest.split_at_mut(run.len() * row_len);
                    match run[0] {
                        Some(output) => self.source.read_f32(output as usize * row_len, own),
                        None => own.fill(0.0),
                    }
                    rest = later;
                }
                packer.fill(rows, 0, out, |weight| weight);
            }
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
#[multiversion(targets("x86_64+avx2"))]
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
        let filter = BlockedFilter { source: self.clone(), outputs, inputs, kind, block, packer: OnceLock::new() };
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
