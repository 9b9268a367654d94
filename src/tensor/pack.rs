//! The packing engine: the loop nest that moves tensor elements into any layout.
//!
//! A [`Packer`] joins two descriptions. *Offsets* say, for each index along each logical axis, how far into the
//! source that index leads; strides, flips, slices, channel maps and broadcasts are all such tables. A [`Blocking`]
//! says in which order the output visits the logical indices. Indices past an axis's end hold zero.

/// The offset of an index that holds zero. Any sum that includes it falls outside the source.
pub const HOLE: isize = -(1 << (isize::BITS - 8));

/// The offsets along two axes that are read as one.
pub fn merged_offsets(outer: &[isize], inner: &[isize]) -> Vec<isize> {
    outer.iter().flat_map(|first| inner.iter().map(move |at| first + at)).collect()
}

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

/// Where in the source each element of a run of output lies.
#[derive(Default)]
struct Tile {
    offsets: Vec<isize>,
    /// For each four elements, their first offset if they are neighbours in the source, or else [`HOLE`]. Empty
    /// unless most are neighbours.
    quads: Vec<isize>,
    /// If every eight elements lie evenly this far apart, as the outputs of a blocked filter do.
    octet_stride: Option<usize>,
}

impl Tile {
    fn new(offsets: Vec<isize>) -> Self {
        let (fours, rest) = offsets.as_chunks();
        let start = |&[a, b, c, d]: &[isize; 4]| if [b, c, d] == [a + 1, a + 2, a + 3] { a } else { HOLE };
        let mut quads: Vec<isize> = fours.iter().map(start).collect();
        if !rest.is_empty() || 2 * quads.iter().filter(|&&quad| quad == HOLE).count() > quads.len() {
            quads.clear();
        }
        let (octets, rest) = offsets.as_chunks::<8>();
        let stride =
            octets.iter().find(|octet| octet[0] >= 0).map(|octet| octet[1] - octet[0]).filter(|&stride| stride > 1);
        let is_even = |stride: &isize| {
            octets.iter().all(|octet| (0..).zip(octet).all(|(at, &offset)| offset == octet[0] + at * stride))
        };
        let octet_stride = stride.filter(|stride| rest.is_empty() && is_even(stride)).map(|stride| stride as usize);
        Self { offsets, quads, octet_stride }
    }

    #[inline(always)]
    fn copy<S: Copy, T: Copy + Default>(&self, source: &[S], shift: isize, out: &mut [T], convert: &impl Fn(S) -> T) {
        let gather = |out: &mut [T], offsets: &[isize]| {
            for (out, &offset) in out.iter_mut().zip(offsets) {
                *out = source.get((shift + offset) as usize).map_or_else(T::default, |&item| convert(item));
            }
        };
        if let Some(stride) = self.octet_stride.filter(|stride| 7 * stride < source.len()) {
            // One comparison then serves all eight.
            let len = source.len() - 7 * stride;
            let rows: [&[S]; 8] = std::array::from_fn(|row| &source[row * stride..][..len]);
            for (out, offsets) in out.as_chunks_mut::<8>().0.iter_mut().zip(self.offsets.as_chunks::<8>().0) {
                match (shift + offsets[0]) as usize {
                    at if at < len => *out = std::array::from_fn(|row| convert(rows[row][at])),
                    _ => gather(out, offsets),
                }
            }
            return;
        }
        if self.quads.is_empty() {
            return gather(out, &self.offsets);
        }
        let fours = out.as_chunks_mut::<4>().0.iter_mut().zip(self.offsets.as_chunks::<4>().0);
        for ((out, offsets), &quad) in fours.zip(&self.quads) {
            match source.get((shift + quad) as usize..).and_then(<[S]>::first_chunk) {
                Some(items) => *out = items.map(convert),
                None => gather(out, offsets),
            }
        }
    }
}

/// One logical axis, cut into the spans that tiles cover.
struct Axis {
    /// Padded to whole blocks.
    offsets: Vec<isize>,
    span: usize,
    /// For each span, how far it lies from the first, if its offsets are the first's shifted.
    shifts: Vec<Option<isize>>,
    /// For each element of a tile, its index in the span. Empty if spans are single indices.
    indices: Vec<usize>,
}

impl Axis {
    fn new(axis: usize, offsets: Vec<isize>, inner: &[Digit]) -> Self {
        let span: usize = inner.iter().filter(|digit| digit.axis == axis).map(|digit| digit.len).product();
        let shift = |(index, span): (usize, &[isize])| {
            let shift = span[0] - offsets[0];
            let is_shifted =
                |(&first, &offset): (&isize, &isize)| first != HOLE && offset != HOLE && offset - first == shift;
            (index == 0 || offsets.iter().zip(span).all(is_shifted)).then_some(shift)
        };
        let shifts = offsets.chunks(span.max(1)).enumerate().map(shift).collect();
        let mut indices = if span > 1 { vec![0] } else { Vec::new() };
        for digit in inner.iter().rev().filter(|_| span > 1) {
            let (step, run) = (if digit.axis == axis { digit.step } else { 0 }, indices.len());
            indices = indices.repeat(digit.len);
            indices
                .chunks_mut(run)
                .enumerate()
                .for_each(|(at, run)| run.iter_mut().for_each(|index| *index += at * step));
        }
        Self { offsets, span, shifts, indices }
    }

    /// The span whose offsets serve for `span`, and the shift that they need.
    fn stand_in(&self, span: usize) -> (usize, isize) {
        self.shifts[span].map_or((span, 0), |shift| (0, shift))
    }
}

/// Copies a source into a new order. See the module's description.
pub struct Packer {
    axes: Vec<Axis>,
    /// The dimensions of the output that tiles do not cover.
    outer: Vec<Digit>,
    tile_len: usize,
    /// Shifted, it serves for every tile but those with padding or irregular offsets.
    first_tile: Tile,
}

impl Packer {
    pub fn new(mut offsets: Vec<Vec<isize>>, blocking: &Blocking) -> Self {
        let dims: Vec<usize> = offsets.iter().map(Vec::len).collect();
        let mut outer = blocking.digits(&dims);
        for digit in &outer[..dims.len()] {
            offsets[digit.axis].resize(digit.step * digit.len, HOLE);
        }
        let (mut inner, mut tile_len) = (Vec::new(), 1);
        while let Some(digit) =
            outer.pop_if(|next| tile_len < SMALLEST_TILE && (1..=LARGEST_TILE).contains(&(tile_len * next.len)))
        {
            tile_len *= digit.len;
            inner.insert(0, digit);
        }
        let axes = offsets.into_iter().enumerate().map(|(axis, offsets)| Axis::new(axis, offsets, &inner)).collect();
        let mut packer = Self { axes, outer, tile_len, first_tile: Tile::default() };
        if packer.len() > 0 {
            packer.first_tile = packer.tile(&vec![0; dims.len()]);
        }
        packer
    }

    /// Elements in the whole output.
    pub fn len(&self) -> usize {
        self.tile_len * self.outer.iter().map(|digit| digit.len).product::<usize>()
    }

    /// [`fill`](Self::fill) works in multiples of this many elements.
    pub fn grain(&self) -> usize {
        self.tile_len.max(1)
    }

    /// The tile that covers the given span of each axis.
    fn tile(&self, spans: &[usize]) -> Tile {
        let mut table = vec![0; self.tile_len];
        for (axis, &span) in self.axes.iter().zip(spans) {
            let offsets = &axis.offsets[span * axis.span..];
            let add = |sum: &mut isize, index: usize| *sum = (*sum + offsets[index]).max(2 * HOLE);
            match &axis.indices[..] {
                [] => table.iter_mut().for_each(|sum| add(sum, 0)),
                indices => table.iter_mut().zip(indices).for_each(|(sum, &index)| add(sum, index)),
            }
        }
        Tile::new(table)
    }

    /// Sets `spans` to those that the tile with the number `tile` covers.
    fn locate(&self, mut tile: usize, spans: &mut [usize]) {
        spans.fill(0);
        for digit in self.outer.iter().rev() {
            spans[digit.axis] += tile % digit.len * digit.step / self.axes[digit.axis].span;
            tile /= digit.len;
        }
    }

    /// Writes the output from element `start` on, passing each element through `convert`.
    pub fn fill<S: Copy, T: Copy + Default>(
        &self,
        source: &[S],
        start: usize,
        mut out: &mut [T],
        convert: impl Fn(S) -> T,
    ) {
        let Some(along) = self.outer.last() else { return self.first_tile.copy(source, 0, out, &convert) };
        let (mut number, mut spans) = (start / self.grain(), vec![0; self.axes.len()]);
        let (mut irregular, mut irregular_spans) = (Tile::default(), Vec::new());
        // A row of tiles differs along one axis only, so even tiny tiles cost little each.
        while !out.is_empty() {
            let count = along.len - number % along.len;
            let row;
            (row, out) = out.split_at_mut(out.len().min(count * self.grain()));
            self.locate(number, &mut spans);
            number += count;

            let first = std::mem::take(&mut spans[along.axis]);
            let mut row_shift = 0;
            for (axis, span) in self.axes.iter().zip(&mut spans) {
                let shift;
                (*span, shift) = axis.stand_in(*span);
                row_shift += shift;
            }
            let is_regular = spans.iter().all(|&span| span == 0);
            for (span, out) in (first..).zip(row.chunks_mut(self.grain())) {
                let (span, shift) = self.axes[along.axis].stand_in(span);
                let tile = if is_regular && span == 0 {
                    &self.first_tile
                } else {
                    spans[along.axis] = span;
                    if spans != irregular_spans {
                        irregular = self.tile(&spans);
                        irregular_spans.clone_from(&spans);
                    }
                    &irregular
                };
                tile.copy(source, row_shift + shift, out, &convert);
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
            16 => self.fill(source.as_chunks::<16>().0, start, out.as_chunks_mut().0, |item| item),
            _ => {
                // An array of 64 bytes has no default.
                let (source, out) = (source.as_chunks::<32>().0.as_chunks::<2>().0, out.as_chunks_mut::<32>().0);
                self.fill(source, start, out.as_chunks_mut::<2>().0, |item| item)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// For each axis, the source indices that it visits: in order, or at random with holes.
    fn visits() -> impl Strategy<Value = Vec<Vec<Option<usize>>>> {
        let in_order = (0..SIDE).prop_map(|len| (0..len).map(Some).collect());
        let at_random = prop::collection::vec(prop::option::weighted(0.9, 0..SIDE), 1..SIDE);
        prop::collection::vec(prop_oneof![2 => in_order, 1 => at_random], 3)
    }

    const SIDE: usize = 24;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_offsets_are_followed_in_any_pieces(
            visits in visits(),
            order in Just(vec![0, 1, 2]).prop_shuffle(),
            blocks in prop::collection::vec((0..3_usize, 1..9_usize), 0..3),
            tiles_per_piece in 1..5_usize,
        ) {
            let source: Vec<usize> = (1..=SIDE.pow(3)).collect();
            let table = |(visits, stride): (&Vec<Option<usize>>, usize)| {
                visits.iter().map(|visit| visit.map_or(HOLE, |index| (index * stride) as isize)).collect()
            };
            let blocking = Blocking { order, blocks };
            let packer = Packer::new(visits.iter().zip([SIDE * SIDE, SIDE, 1]).map(table).collect(), &blocking);
            let (mut found, piece) = (vec![usize::MAX; packer.len()], tiles_per_piece * packer.grain());
            for (index, out) in found.chunks_mut(piece).enumerate() {
                packer.fill(&source, index * piece, out, |item| item);
            }

            let places = blocking.offsets(&visits.iter().map(Vec::len).collect::<Vec<_>>());
            let present = |axis: usize| visits[axis].iter().zip(&places[axis]).filter_map(|(visit, at)| Some(((*visit)?, at)));
            let mut expected = vec![0; found.len()];
            for (a, at_a) in present(0) {
                for (b, at_b) in present(1) {
                    for (c, at_c) in present(2) {
                        expected[(at_a + at_b + at_c) as usize] = source[(a * SIDE + b) * SIDE + c];
                    }
                }
            }
            prop_assert_eq!(found, expected);
        }
    }
}
