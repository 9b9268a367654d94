//! Small dense matrices, for linear maps of a filter's taps.

use std::ops::{Index, IndexMut};

#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    rows: usize,
    columns: usize,
    values: Vec<f64>,
}

impl Matrix {
    pub fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self { rows, columns, values: (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect() }
    }

    pub fn identity(size: usize) -> Self {
        Self::from_fn(size, size, |row, column| f64::from(row == column))
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Row-major.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.columns..][..self.columns]
    }

    /// One row, as a matrix.
    pub fn only_row(&self, row: usize) -> Self {
        Self::from_fn(1, self.columns, |_, column| self[(row, column)])
    }

    /// Skips the zeros of `self`, which are nearly all of a large kernel's mix.
    pub fn times(&self, other: &Self) -> Self {
        let mut product = Self::from_fn(self.rows, other.columns, |_, _| 0.0);
        for (row, sums) in product.values.chunks_mut(other.columns).enumerate() {
            for (inner, factor) in self.row(row).iter().enumerate().filter(|term| *term.1 != 0.0) {
                sums.iter_mut().zip(other.row(inner)).for_each(|(sum, value)| *sum += factor * value);
            }
        }
        product
    }

    /// The map of a row-major grid that applies `self` along its height and `other` along its width.
    pub fn kronecker(&self, other: &Self) -> Self {
        Self::from_fn(self.rows * other.rows, self.columns * other.columns, |row, column| {
            self[(row / other.rows, column / other.columns)] * other[(row % other.rows, column % other.columns)]
        })
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    fn index(&self, (row, column): (usize, usize)) -> &f64 {
        &self.values[row * self.columns + column]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut f64 {
        &mut self.values[row * self.columns + column]
    }
}
