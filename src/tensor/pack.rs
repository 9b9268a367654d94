//! The packing engine: the one loop nest that moves tensor elements.
//!
//! A [`Packer`] joins two descriptions. *Offsets* say, for each index along each logical axis, how far into the
//! source that index leads; strides, flips, slices, channel maps and broadcasts are all such tables. A [`Blocking`]
//! says in which order the output visits the logical indices. Indices past an axis's end hold zero.

use std::borrow::Cow;

/// The offset of an index that holds zero. Any sum that includes it falls outside the source.
pub const HOLE: isize = -(1 << (isize::BITS - 8));

/// A tile is the run of output that one table of offsets covers. It grows until it is at least this long.
const SMALLEST_TILE: usize = 512;
const LARGEST_TILE: usize = 1 << 14;

/// An order of storage: whole axes, outermost first, and then blocks cut from some of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blocking {
    /// Each logical axis once.
    pub order: Vec<usize>,
    /// `(axis, size)`, outermost first. An axis may be cut more than once.
    pub blocks: Vec<(usize, usize)>,
}

/// One dimension of the output: each of its `len` positions moves `step` indices along `axis`.
#[derive(Clone, Copy)]
struct Digit {
    axis: usize,
    step: usize,
    len: usize,
}

impl Blocking {
    pub fn row_major(rank: usize) -> Self {
        Self { order: (0..rank).collect(), blocks: Vec::new() }
    }

    fn digits(&self, dims: &[usize]) -> Vec<Digit> {
        let mut steps = vec![1; dims.len()];
        let mut digits = Vec::new();
        for &(axis, len) in self.blocks.iter().rev() {
            digits.push(Digit { axis, step: steps[axis], len });
            steps[axis] *= len;
        }
        let outer = |&axis: &usize| Digit { axis, step: steps[axis], len: dims[axis].div_ceil(steps[axis]) };
        digits.extend(self.order.iter().rev().map(outer));
        digits.reverse();
        digits
    }

    /// The shape in which a tensor of logical shape `dims` is stored.
    pub fn stored_dims(&self, dims: &[usize]) -> Vec<usize> {
        self.digits(dims).iter().map(|digit| digit.len).collect()
    }

    /// Where each logical index lies in a tensor stored this way: the offsets that unpack it.
    pub fn offsets(&self, dims: &[usize]) -> Vec<Vec<isize>> {
        let mut offsets: Vec<Vec<isize>> = dims.iter().map(|&len| vec![0; len]).collect();
        let mut stride = 1;
        for digit in self.digits(dims).iter().rev() {
            for (index, offset) in offsets[digit.axis].iter_mut().enumerate() {
                *offset += (index / digit.step % digit.len * stride) as isize;
            }
            stride *= digit.len;
        }
        offsets
    }
}

/// Copies a source into a new order. See the module's description.
pub struct Packer {
    offsets: Vec<Vec<isize>>,
    outer: Vec<Digit>,
    inner: Vec<Digit>,
    /// How many indices of each axis a tile covers.
    spans: Vec<usize>,
    /// For each axis and span: whether its offsets are those of the first span, shifted.
    regular: Vec<Vec<bool>>,
    first_tile: Vec<isize>,
}

impl Packer {
    pub fn new(mut offsets: Vec<Vec<isize>>, blocking: &Blocking) -> Self {
        let dims: Vec<usize> = offsets.iter().map(Vec::len).collect();
        let mut outer = blocking.digits(&dims);
        for digit in &outer[..dims.len()] {
            offsets[digit.axis].resize(digit.step * digit.len, HOLE);
        }
        let (mut inner, mut spans, mut tile) = (Vec::new(), vec![1; dims.len()], 1);
        while let Some(digit) = outer.pop_if(|next| tile < SMALLEST_TILE && (tile < 4 || tile * next.len <= LARGEST_TILE))
        {
            tile *= digit.len;
            spans[digit.axis] *= digit.len;
            inner.insert(0, digit);
        }
        let like_first = |table: &[isize], span: &[isize]| {
            let shifted = |(&first, &offset): (&isize, &isize)| offset - first == span[0] - table[0];
            table[0] != HOLE && !span.contains(&HOLE) && table.iter().zip(span).all(shifted)
        };
        let regular = (offsets.iter().zip(&spans))
            .map(|(table, &span)| table.chunks(span.max(1)).map(|chunk| like_first(table, chunk)).collect())
            .collect();
        let mut packer = Self { offsets, outer, inner, spans, regular, first_tile: Vec::new() };
        if !dims.contains(&0) {
            packer.first_tile = packer.tile(&vec![0; dims.len()]);
        }
        packer
    }

    /// Elements in the whole output.
    pub fn len(&self) -> usize {
        self.outer.iter().chain(&self.inner).map(|digit| digit.len).product()
    }

    /// [`fill`](Self::fill) works in multiples of this many elements.
    pub fn grain(&self) -> usize {
        self.first_tile.len().max(1)
    }

    /// The source offset of each element of the tile that begins at the logical index `starts`.
    fn tile(&self, starts: &[usize]) -> Vec<isize> {
        let mut table = vec![0; self.inner.iter().map(|digit| digit.len).product()];
        for (axis, &start) in starts.iter().enumerate() {
            let mut indices = vec![start];
            for digit in &self.inner {
                let step = if digit.axis == axis { digit.step } else { 0 };
                indices = indices.iter().flat_map(|&index| (0..digit.len).map(move |at| index + at * step)).collect();
            }
            for (offset, index) in table.iter_mut().zip(indices) {
                *offset = (*offset + self.offsets[axis][index]).max(2 * HOLE);
            }
        }
        table
    }

    /// Writes the output from element `start` on, passing each element through `convert`.
    pub fn fill<S: Copy, T: Copy + Default>(&self, source: &[S], start: usize, out: &mut [T], convert: impl Fn(S) -> T) {
        let rank = self.offsets.len();
        let (mut starts, mut table_starts) = (vec![0; rank], vec![0; rank]);
        let mut table = Cow::Borrowed(&self.first_tile);
        for (tile, out) in (start / self.grain()..).zip(out.chunks_mut(self.grain())) {
            starts.fill(0);
            let mut rest = tile;
            for digit in self.outer.iter().rev() {
                starts[digit.axis] += rest % digit.len * digit.step;
                rest /= digit.len;
            }
            let mut shift = 0;
            for (axis, start) in starts.iter_mut().enumerate() {
                if self.regular[axis][*start / self.spans[axis]] {
                    shift += self.offsets[axis][*start] - self.offsets[axis][0];
                    *start = 0;
                }
            }
            if starts != table_starts {
                let is_first = starts.iter().all(|&start| start == 0);
                table = if is_first { Cow::Borrowed(&self.first_tile) } else { Cow::Owned(self.tile(&starts)) };
                table_starts.clone_from(&starts);
            }
            for (out, &offset) in out.iter_mut().zip(table.iter()) {
                *out = source.get((shift + offset) as usize).map_or_else(T::default, |&item| convert(item));
            }
        }
    }

    /// [`fill`](Self::fill) for elements of `size` bytes, with `start` still in elements.
    pub fn fill_bytes(&self, size: usize, source: &[u8], start: usize, out: &mut [u8]) {
        match size {
            1 => self.fill(source, start, out, |item| item),
            2 => self.fill(source.as_chunks::<2>().0, start, out.as_chunks_mut().0, |item| item),
            4 => self.fill(source.as_chunks::<4>().0, start, out.as_chunks_mut().0, |item| item),
            8 => self.fill(source.as_chunks::<8>().0, start, out.as_chunks_mut().0, |item| item),
            _ => self.fill(source.as_chunks::<16>().0, start, out.as_chunks_mut().0, |item| item),
        }
    }
}
