//! Constants: mapped bytes, or recipes that are evaluated while the output is written.

mod chunks;
mod dtype;
mod elements;
mod filter;
mod interval;
mod matrix;
mod pack;
mod recipe;
mod rope;
mod scratch;
mod transpose;
mod unchecked;

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use rayon::prelude::*;

pub use dtype::DType;
pub use filter::{BlockedFilter, FilterKind, Lanes};
pub use interval::Interval;
pub use matrix::Matrix;
pub use pack::{Blocking, HOLE, Packer, merged_offsets};
pub use recipe::Recipe;
pub use rope::{Chore, Rope};
pub use unchecked::FiniteCheck;

#[cfg(target_endian = "big")]
compile_error!("tensors are viewed in place, which needs a little-endian host");

/// Tensors up to this many elements are small enough to inspect element by element at no real cost.
pub const SMALL: usize = 4096;
/// Recipes are evaluated in pieces of about this many elements, which stay in the cache until they are written.
const PIECE: usize = 1 << 15;

/// An immutable tensor. Clones and reshapes share the data.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    dims: Vec<usize>,
    data: Arc<Data>,
    /// Fields of the file's tensor that the tool does not interpret.
    extra: Bytes,
}

struct Data {
    storage: Storage,
    range: OnceLock<Option<Interval>>,
    is_presumed_finite: AtomicBool,
}

#[allow(clippy::large_enum_variant, reason = "it lives behind an Arc already")]
enum Storage {
    /// Little-endian and possibly unaligned.
    Bytes(Bytes),
    Strings(Vec<Bytes>),
    /// With the number of recipes stacked up to here.
    Recipe(Recipe, usize),
}

impl Tensor {
    fn new(dtype: DType, dims: Vec<usize>, storage: Storage) -> Self {
        Self {
            dtype,
            dims,
            data: Arc::new(Data { storage, range: OnceLock::new(), is_presumed_finite: false.into() }),
            extra: Bytes::new(),
        }
    }

    pub fn from_bytes(dtype: DType, dims: Vec<usize>, bytes: Bytes) -> Self {
        Self::new(dtype, dims, Storage::Bytes(bytes))
    }

    pub fn from_strings(dims: Vec<usize>, strings: Vec<Bytes>) -> Self {
        Self::new(DType::STRING, dims, Storage::Strings(strings))
    }

    fn from_recipe(dtype: DType, dims: Vec<usize>, recipe: Recipe) -> Self {
        // Each level costs stack and a pass over every piece.
        const DEEPEST: usize = 16;
        let depth = 1 + recipe.sources().iter().map(|source| source.depth()).max().unwrap_or(0);
        let tensor = Self::new(dtype, dims, Storage::Recipe(recipe, depth));
        if depth > DEEPEST { tensor.evaluated() } else { tensor }
    }

    fn depth(&self) -> usize {
        if let Storage::Recipe(_, depth) = self.data.storage { depth } else { 0 }
    }

    pub fn with_extra(self, extra: Bytes) -> Self {
        Self { extra, ..self }
    }

    pub fn extra(&self) -> &Bytes {
        &self.extra
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn byte_len(&self) -> usize {
        match &self.data.storage {
            Storage::Bytes(bytes) => bytes.len(),
            Storage::Strings(strings) => strings.iter().map(Bytes::len).sum(),
            Storage::Recipe(..) => self.len() * self.item_size(),
        }
    }

    fn item_size(&self) -> usize {
        self.dtype.size().unwrap_or(1)
    }

    pub fn strings(&self) -> Option<&[Bytes]> {
        if let Storage::Strings(strings) = &self.data.storage { Some(strings) } else { None }
    }

    fn stored(&self) -> Option<&[u8]> {
        if let Storage::Bytes(bytes) = &self.data.storage { Some(bytes) } else { None }
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        if let Storage::Recipe(recipe, _) = &self.data.storage { Some(recipe) } else { None }
    }

    /// Equal for tensors that share their data, for as long as one of them lives.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.data) as usize
    }

    /// The same elements under a shape of the same size.
    pub fn reshaped(&self, dims: Vec<usize>) -> Self {
        debug_assert_eq!(dims.iter().product::<usize>(), self.len());
        Self { dims, ..self.clone() }
    }

    /// The same tensor, held as bytes.
    pub fn evaluated(&self) -> Self {
        if self.recipe().is_some() {
            Self::from_bytes(self.dtype, self.dims.clone(), self.bytes())
        } else {
            self.clone()
        }
    }

    /// All the data. A recipe is evaluated anew on each call.
    pub fn bytes(&self) -> Bytes {
        match &self.data.storage {
            Storage::Bytes(bytes) => bytes.clone(),
            Storage::Strings(strings) => strings.join(&0).into(),
            Storage::Recipe(recipe, _) => {
                let (base, size) = (self.base_bytes(), self.item_size());
                let mut words = vec![0_u64; self.byte_len().div_ceil(8)];
                let out = &mut bytemuck::cast_slice_mut(&mut words)[..self.byte_len()];
                let piece = self.piece_len();
                (out.par_chunks_mut(piece * size).enumerate())
                    .for_each(|(index, out)| recipe.fill(&base, index * piece, out));
                Bytes::from_owner(Aligned(words)).slice(..self.byte_len())
            }
        }
    }

    /// The tensor that must be evaluated whole before any piece of this one. Several tensors may share it.
    fn base(&self) -> Option<&Self> {
        self.recipe()?.base()
    }

    fn base_bytes(&self) -> Bytes {
        self.base().map(Self::bytes).unwrap_or_default()
    }

    fn piece_len(&self) -> usize {
        match self.recipe() {
            None => PIECE * 4,
            Some(recipe @ Recipe::Turned(_)) => PIECE.next_multiple_of(recipe.grain() * transpose::WIDEST),
            Some(recipe) => PIECE.next_multiple_of(recipe.grain()),
        }
    }

    /// The bytes of each piece.
    fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        let (step, total) = (self.piece_len() * self.item_size(), self.byte_len());
        (0..total).step_by(step).map(move |start| start..total.min(start + step))
    }

    /// Hands `sink` the data piece by piece, in parallel, with each piece's offset in bytes.
    pub fn stream<E: Send>(&self, sink: impl Fn(usize, &[u8]) -> Result<(), E> + Sync) -> Result<(), E> {
        let (base, pieces) = (self.base_bytes(), self.pieces().collect::<Vec<_>>());
        pieces
            .into_par_iter()
            .try_for_each(|range| self.with_piece(&base, range.clone(), |piece| sink(range.start, piece)))
    }

    /// Lends the bytes in `range`, which must respect the grain of a recipe.
    fn with_piece<T>(&self, base: &[u8], range: Range<usize>, work: impl FnOnce(&[u8]) -> T) -> T {
        let Some(recipe) = self.recipe() else { return work(&self.bytes()[range]) };
        scratch::with(range.len(), |piece| {
            recipe.fill(base, range.start / self.item_size(), piece);
            work(piece)
        })
    }

    /// Copies out the data from element `start` on. `out` must be aligned for the element type.
    fn read(&self, start: usize, out: &mut [u8]) {
        let size = self.item_size();
        match &self.data.storage {
            Storage::Bytes(bytes) => out.copy_from_slice(&bytes[start * size..][..out.len()]),
            Storage::Strings(_) => unreachable!("no recipe reads strings"),
            Storage::Recipe(recipe, _) => {
                let (base, grain) = (self.base_bytes(), recipe.grain());
                let (first, end) = (start - start % grain, (start + out.len() / size).next_multiple_of(grain));
                if (end - first) * size == out.len() {
                    return recipe.fill(&base, start, out);
                }
                self.with_piece(&base, first * size..end * size, |covering| {
                    out.copy_from_slice(&covering[(start - first) * size..][..out.len()])
                });
            }
        }
    }

    /// Copies out the elements of a float32 tensor from `start` on.
    pub fn read_f32(&self, start: usize, out: &mut [f32]) {
        debug_assert_eq!(self.dtype, DType::F32);
        self.read(start, bytemuck::cast_slice_mut(out));
    }

    /// Bounds on the elements, or `None` if one may be NaN or infinite. They are tight for small stored tensors.
    pub fn range(&self) -> Option<Interval> {
        if self.data.is_presumed_finite.load(Ordering::Relaxed) { Some(Interval::FINITE) } else { self.proven_range() }
    }

    fn proven_range(&self) -> Option<Interval> {
        *self.data.range.get_or_init(|| match &self.data.storage {
            _ if self.dtype.is_integer() && self.len() > SMALL => Some(Interval::FINITE),
            _ if !self.dtype.is_float() && !self.dtype.is_integer() => None,
            Storage::Recipe(recipe, _) => recipe.is_finite().then_some(Interval::FINITE),
            Storage::Bytes(bytes) if self.dtype == DType::F32 && self.len() <= SMALL => interval::bounds(bytes),
            _ if self.dtype.is_float() && !interval::all_finite(self.dtype, &self.bytes()) => None,
            _ if self.len() > SMALL => Some(Interval::FINITE),
            _ => self.to_f64().map(Interval::around),
        })
    }

    /// A hash of the data that is the same on every host and in every release.
    pub fn hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.dims)
    }
}

/// Bytes that are aligned for every element type.
struct Aligned(Vec<u64>);

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}
