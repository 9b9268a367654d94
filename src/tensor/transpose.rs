//! Transposing a matrix of floats, which is most of the work of packing a filter.

use std::ops::Range;

use wide::f32x4;

/// A cache line of each row is used up at once.
const BAND: usize = 16;

/// Copies `columns` of a matrix with rows of `row_len` floats. Each becomes the row of `out` that `place` names, if
/// any. `source` need not be aligned.
pub(super) fn transpose(
    source: &[u8],
    row_len: usize,
    columns: Range<usize>,
    out: &mut [f32],
    place: impl Fn(usize) -> Option<usize>,
) {
    let source = source.as_chunks::<4>().0;
    let rows = source.len() / row_len;
    for first in columns.clone().step_by(BAND) {
        let places: [Option<usize>; BAND] =
            std::array::from_fn(|at| Some(first + at).filter(|&column| column < columns.end).and_then(&place));
        let tiled_rows = if first + BAND <= row_len { rows - rows % 4 } else { 0 };
        for row in (0..tiled_rows).step_by(4) {
            let line = |at: usize| -> [f32x4; 4] {
                bytemuck::pod_read_unaligned(source[(row + at) * row_len + first..][..BAND].as_flattened())
            };
            let [a, b, c, d] = [line(0), line(1), line(2), line(3)];
            for quarter in 0..4 {
                let turned = f32x4::transpose([a[quarter], b[quarter], c[quarter], d[quarter]]);
                for (turned, place) in turned.into_iter().zip(&places[4 * quarter..]) {
                    place.iter().for_each(|place| out[place * rows + row..][..4].copy_from_slice(&turned.to_array()));
                }
            }
        }
        for row in tiled_rows..rows {
            for (item, place) in source[row * row_len + first..].iter().zip(places) {
                place.iter().for_each(|place| out[place * rows + row] = f32::from_ne_bytes(*item));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_of_every_size_reach_their_places() {
        for (rows, columns) in (1..10).flat_map(|rows| [1, 15, 16, 17, 35].map(|columns| (rows, columns))) {
            let row_len = columns + 3;
            let source: Vec<f32> = (0..rows * row_len).map(|at| at as f32).collect();
            let mut out = vec![-1.0; rows * columns];
            let reversed = |column: usize| (column != 7).then(|| columns + 1 - column);
            transpose(bytemuck::cast_slice(&source), row_len, 2..columns + 2, &mut out, reversed);
            let item = |at: usize| match columns + 1 - at / rows {
                7 => -1.0,
                column => source[at % rows * row_len + column],
            };
            assert_eq!(out, (0..out.len()).map(item).collect::<Vec<_>>(), "{rows} by {columns}");
        }
    }
}
