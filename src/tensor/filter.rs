//! Filters in the layouts of the runtime's blocked convolution.

use std::sync::{Arc, OnceLock};

use super::{Blocking, DType, HOLE, Matrix, Packer, Recipe, Tensor};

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
        let mut rows = vec![0.0; self.block * row_len];
        let blocks = self.outputs.chunks(self.block).skip(start / self.grain());
        for (lanes, out) in blocks.zip(out.chunks_mut(self.grain())) {
            for (lane, row) in lanes.iter().zip(rows.chunks_mut(row_len)) {
                match lane {
                    Some(output) => self.source.read_f32(*output as usize * row_len, row),
                    None => row.fill(0.0),
                }
            }
            packer.fill(&rows, 0, out, |weight| weight);
        }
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
        let mut sums = vec![0.0_f64; self.tap_len];
        for (index, out) in (start / self.grain()..).zip(out.chunks_mut(self.grain())) {
            let (mix, kernel) = (&self.mixes[index / kernels], &base[index % kernels * kernel_len..][..kernel_len]);
            for (row, out) in out.chunks_mut(self.tap_len).enumerate() {
                sums.fill(0.0);
                for (&factor, tap) in mix.row(row).iter().zip(kernel.chunks(self.tap_len)) {
                    if factor != 0.0 {
                        sums.iter_mut().zip(tap).for_each(|(sum, &weight)| *sum += factor * f64::from(weight));
                    }
                }
                out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = sum as f32);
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
