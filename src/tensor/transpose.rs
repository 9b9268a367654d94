//! Transposing a matrix of floats, which is most of the work of packing a filter.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8, f32x16};

/// The side of the larger tile. Columns past the last whole tile are copied a float at a time.
pub(super) const WIDEST: usize = 16;

/// Copies `columns` of the `rows` that `row` gives, which need not be aligned. Each column becomes the row of `out`
/// that `place` names, if any.
pub(super) fn transpose<'a>(
    rows: usize,
    row: impl Fn(usize) -> &'a [u8],
    columns: Range<usize>,
    out: &mut [f32],
    place: impl Fn(usize) -> Option<usize>,
) {
    dispatch!(Level::new(), simd => match rows.is_multiple_of(WIDEST) && columns.len() >= WIDEST {
        true => by_tiles::<_, f32x16<_>, WIDEST>(simd, rows, row, columns, out, place),
        false => by_tiles::<_, f32x8<_>, 8>(simd, rows, row, columns, out, place),
    });
}

/// The CPU does not foresee the reads of so many rows at once.
#[inline(always)]
fn read_ahead(_bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch does not fault, wherever it points.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_bytes.as_ptr().wrapping_add(256).cast());
    }
}

#[inline(always)]
fn by_tiles<'a, S: Simd, V: SimdBase<S, Element = f32>, const SIDE: usize>(
    simd: S,
    rows: usize,
    row: impl Fn(usize) -> &'a [u8],
    columns: Range<usize>,
    out: &mut [f32],
    place: impl Fn(usize) -> Option<usize>,
) {
    for first in columns.clone().step_by(SIDE) {
        let tiled_rows = if first + SIDE <= columns.end { rows - rows % SIDE } else { 0 };
        for top in (0..tiled_rows).step_by(SIDE) {
            let mut tile = [V::splat(simd, 0.0); SIDE];
            for (at, vector) in tile.iter_mut().enumerate() {
                let (bytes, mut line) = (&row(top + at)[4 * first..][..4 * SIDE], [0.0; SIDE]);
                read_ahead(bytes);
                bytemuck::cast_slice_mut(&mut line).copy_from_slice(bytes);
                *vector = V::from_slice(simd, &line);
            }
            // Each shuffle of the halves moves one bit of the row's number into the column's.
            for _ in 0..SIDE.ilog2() {
                let halves = tile;
                for at in 0..SIDE / 2 {
                    (tile[2 * at], tile[2 * at + 1]) = halves[at].interleave(halves[at + SIDE / 2]);
                }
            }
            for (at, vector) in tile.iter().enumerate() {
                if let Some(place) = place(first + at) {
                    vector.store_slice(&mut out[place * rows + top..][..SIDE]);
                }
            }
        }
        for index in tiled_rows..rows {
            for (column, item) in (first..columns.end).take(SIDE).zip(row(index)[4 * first..].as_chunks().0) {
                place(column).into_iter().for_each(|place| out[place * rows + index] = f32::from_ne_bytes(*item));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_of_every_size_reach_their_places() {
        for (rows, columns) in (1..35).flat_map(|rows| [1, 15, 16, 17, 35].map(|columns| (rows, columns))) {
            let row_len = columns + 3;
            let source: Vec<f32> = (0..rows * row_len).map(|at| at as f32).collect();
            let mut out = vec![-1.0; rows * columns];
            let reversed = |column: usize| (column != 7).then(|| columns + 1 - column);
            let row = |index: usize| bytemuck::cast_slice(&source[index * row_len..][..row_len]);
            transpose(rows, row, 2..columns + 2, &mut out, reversed);
            let item = |at: usize| match columns + 1 - at / rows {
                7 => -1.0,
                column => source[at % rows * row_len + column],
            };
            assert_eq!(out, (0..out.len()).map(item).collect::<Vec<_>>(), "{rows} by {columns}");
        }
    }
}
