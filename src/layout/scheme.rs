//! Winograd's minimal filtering along one axis: a tile of outputs from fewer products than the direct sum needs.
//!
//! `y = output * ((filter * w) . (input * x))`, where `.` multiplies entry by entry. The matrices come from evaluating
//! polynomials at a few points and at infinity, and interpolating (Toom-Cook).

use crate::ops::Extent;
use crate::tensor::Matrix;

/// In the order in which they are taken. Each point more costs about a digit of accuracy in two dimensions.
const POINTS: [f64; 7] = [0.0, 1.0, -1.0, 0.5, -2.0, 2.0, -0.5];

#[derive(Clone, Debug)]
pub struct Scheme {
    /// Products by input positions.
    pub input: Matrix,
    /// For each product, its own taps by those of the kernel. It has one, unless the scheme is [`sliding`](Self::sliding).
    pub filters: Vec<Matrix>,
    /// Outputs by products.
    pub output: Matrix,
    /// The window that the transforms are for.
    pub extent: Extent,
    /// The most points that any piece of it uses.
    pub points: usize,
    /// The input transform for each product.
    pub stencils: Vec<Stencil>,
}

/// One row of a transform, as a depthwise window.
#[derive(Clone, Debug)]
pub struct Stencil {
    pub extent: Extent,
    pub taps: Vec<f64>,
}

/// The coefficients, lowest first, of the product of `x - root`.
fn polynomial(roots: impl Iterator<Item = f64>) -> Vec<f64> {
    roots.fold(vec![1.0], |product, root| {
        let coefficient = |power: usize| {
            product.get(power.wrapping_sub(1)).unwrap_or(&0.0) - root * product.get(power).unwrap_or(&0.0)
        };
        (0..=product.len()).map(coefficient).collect()
    })
}

fn power(base: f64, exponent: usize) -> f64 {
    std::iter::repeat_n(base, exponent).product()
}

/// One product: its coefficients for the inputs, the taps and the outputs.
type Product = [Vec<f64>; 3];

/// F(`tile`, `taps`).
fn products(tile: usize, taps: usize) -> Option<Vec<Product>> {
    let unit = |len: usize, at: usize| (0..len).map(|index| f64::from(index == at)).collect::<Vec<_>>();
    if taps == 1 {
        return Some((0..tile).map(|at| [unit(tile, at), vec![1.0], unit(tile, at)]).collect());
    }
    let points = POINTS.get(..tile + taps - 2)?;
    let at_point = |&point: &f64| {
        let others = || points.iter().copied().filter(move |&other| other != point);
        let scale: f64 = others().map(|other| point - other).product();
        [
            polynomial(others()),
            (0..taps).map(|tap| power(point, tap) / scale).collect(),
            (0..tile).map(|at| power(point, at)).collect(),
        ]
    };
    let at_infinity = [polynomial(points.iter().copied()), unit(taps, taps - 1), unit(tile, tile - 1)];
    Some(points.iter().map(at_point).chain([at_infinity]).collect())
}

/// The height of a depthwise window that gives `count` bands of an input that is `height` high.
pub fn bands(count: usize, height: usize) -> Extent {
    Extent { kernel: count, stride: 1, dilation: height, before: (count - 1) * height, after: (count - 1) * height }
}

/// The taps that make each band apply one row of `matrix`. The first band meets the last taps.
pub fn band_taps(matrix: &Matrix) -> Vec<f64> {
    (0..matrix.rows()).rev().flat_map(|row| matrix.row(row)).copied().collect()
}

impl Scheme {
    /// A layer grows only if it is predicted to take at most this share of its time.
    pub const CLEAR_GAIN: f64 = 0.92;

    /// `tile` outputs of a window. The taps of each phase of its stride form a filter of their own, and
    /// those are cut into pieces of at most `longest` taps.
    ///
    /// Under a dilation, a tile's outputs lie that far apart. Tiles still start every `tile` positions, and cover the
    /// axis if the two numbers have no common factor.
    pub fn new(extent: Extent, tile: usize, longest: usize) -> Option<Self> {
        // Taps as far apart as the outputs all belong to one phase.
        let (kernel, stride) = (extent.kernel, if extent.dilation == extent.stride { 1 } else { extent.stride });
        let (mut rows, mut points) = (Vec::new(), 0);
        for phase in 0..stride.min(kernel) {
            let taps: Vec<usize> = (phase..kernel).step_by(stride).collect();
            for piece in taps.chunks(taps.len().div_ceil(taps.len().div_ceil(longest))) {
                points = points.max(tile + piece.len() - 1);
                rows.extend(products(tile, piece.len())?.into_iter().map(|product| (piece[0], product)));
            }
        }
        let spread = |first: usize, coefficients: &[f64], at: usize| {
            let index = at.checked_sub(first).filter(|offset| offset % stride == 0).map(|offset| offset / stride);
            index.and_then(|index| coefficients.get(index)).copied().unwrap_or(0.0)
        };
        let scheme = Self {
            input: Matrix::from_fn(rows.len(), (tile - 1) * stride + kernel, |row, at| {
                spread(rows[row].0, &rows[row].1[0], at)
            }),
            filters: rows.iter().map(|row| Matrix::from_fn(1, kernel, |_, at| spread(row.0, &row.1[1], at))).collect(),
            output: Matrix::from_fn(tile, rows.len(), |at, row| rows[row].1[2][at]),
            extent,
            points,
            stencils: Vec::new(),
        };
        let covers = extent.dilation == 1
            || extent.dilation == extent.stride
            || (extent.stride == 1 && (1..tile).all(|at| !(at * extent.dilation).is_multiple_of(tile)));
        (covers && scheme.len() < tile * kernel && scheme.bias_product().is_some())
            .then(|| Self { stencils: (0..scheme.len()).map(|product| scheme.stencil(product)).collect(), ..scheme })
    }

    /// A long kernel in pieces of `tile` taps. Each piece meets the inputs that the one before meets in the next tile.
    /// So all share one transform, and each product is a short convolution over the tiles.
    pub fn sliding(extent: Extent, tile: usize) -> Option<Self> {
        let pieces = extent.kernel.div_ceil(tile);
        (pieces > 1 && extent.stride == 1).then_some(())?;
        let after = extent.after + (pieces * tile - extent.kernel) * extent.dilation;
        let piece = Self::new(Extent { kernel: tile, after, ..extent }, tile, tile)?;
        let stacked = |filter: &Matrix| {
            Matrix::from_fn(
                pieces,
                extent.kernel,
                |row, at| if at / tile == row { filter[(0, at % tile)] } else { 0.0 },
            )
        };
        (piece.len() * pieces < tile * extent.kernel)
            .then(|| Self { filters: piece.filters.iter().map(stacked).collect(), ..piece })
    }

    pub fn tile(&self) -> usize {
        self.output.rows()
    }

    /// The number of products.
    pub fn len(&self) -> usize {
        self.input.rows()
    }

    /// The product that every output adds once, and so can carry the bias.
    pub fn bias_product(&self) -> Option<usize> {
        (0..self.len()).find(|&product| (0..self.tile()).all(|at| self.output[(at, product)] == 1.0))
    }

    /// How many tiles after its own start a tile's output `at` falls.
    pub fn delay(&self, at: usize) -> usize {
        at * (self.extent.dilation / self.extent.stride).max(1) / self.tile()
    }

    /// How many tiles start before the axis does, to reach its first outputs. None without a dilation.
    pub fn early_tiles(&self) -> usize {
        self.delay(self.tile() - 1)
    }

    /// The window over inputs `first..=last` of each tile. Its pads round the axis up to whole tiles, at any size.
    fn window(&self, first: usize, last: usize, spacing: usize) -> Extent {
        let Extent { stride, dilation, before, after, .. } = self.extent;
        Extent {
            kernel: (last - first) / spacing + 1,
            stride: stride * self.tile(),
            dilation: spacing * dilation,
            before: before + self.early_tiles() * self.tile() - first * dilation,
            after: after + last * dilation + 1 - self.extent.span(),
        }
    }

    /// The window over all inputs of each tile.
    pub fn full_window(&self) -> Extent {
        self.window(0, self.input.columns() - 1, 1)
    }

    /// The window of the output transform, over one row with `columns` of each product. A dilation must be a number, so
    /// without one each product is a row, and the window steps over them all at a time. That is slower on short rows.
    pub fn output_window(&self, columns: Option<usize>) -> [Extent; 2] {
        let (len, pad) = (self.len(), (self.tile() - 1) * self.len());
        match columns {
            Some(dilation) => [bands(self.tile(), 1), Extent { kernel: len, dilation, ..Extent::POINT }],
            None => [Extent { kernel: pad + len, stride: len, dilation: 1, before: pad, after: pad }, Extent::POINT],
        }
    }

    /// The input transform for one product, without the zero taps that pads allow it to drop.
    fn stencil(&self, product: usize) -> Stencil {
        let row = self.input.row(product);
        let used = || (0..row.len()).filter(|&at| row[at] != 0.0);
        let first = used().fold(self.extent.before / self.extent.dilation, usize::min);
        let last =
            used().fold((self.extent.kernel - 1).saturating_sub(self.extent.after / self.extent.dilation), usize::max);
        let spacing =
            (1..=last - first).rev().find(|step| used().chain([last]).all(|at| (at - first) % step == 0)).unwrap_or(1);
        Stencil {
            extent: self.window(first, last, spacing),
            taps: row[first..=last].iter().copied().step_by(spacing).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scheme_equals_the_direct_sum() {
        let mut checked = [0; 2];
        for (kernel, stride, tile) in (2..=11).flat_map(|k| (1..=2).flat_map(move |s| (2..=6).map(move |t| (k, s, t))))
        {
            let extent = Extent { kernel, stride, ..Extent::POINT };
            let schemes = [3, 4, 7].map(|longest| Scheme::new(extent, tile, longest));
            for scheme in schemes.into_iter().chain([Scheme::sliding(extent, tile)]).flatten() {
                let (pieces, width) = (scheme.filters[0].rows(), scheme.input.columns());
                for (output, tap, position) in (0..tile).flat_map(|o| {
                    (0..kernel).flat_map(move |t| (0..(pieces - 1) * tile + width).map(move |p| (o, t, p)))
                }) {
                    let term = |product: usize, piece: usize| {
                        let input = scheme.input.row(product).get(position.wrapping_sub(piece * tile)).unwrap_or(&0.0);
                        scheme.output[(output, product)] * scheme.filters[product][(piece, tap)] * input
                    };
                    let coefficient: f64 = (0..scheme.len() * pieces).map(|at| term(at / pieces, at % pieces)).sum();
                    assert!(
                        (coefficient - f64::from(position == output * stride + tap)).abs() < 1e-9,
                        "F({tile}, {kernel}) at stride {stride}"
                    );
                }
                checked[usize::from(pieces > 1)] += 1;
            }
        }
        assert!(checked[0] > 100 && checked[1] > 10);
    }
}
