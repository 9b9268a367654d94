//! Bounds on values that are known to be finite.

use half::f16;
use rayon::prelude::*;

use super::DType;

/// The bytes that one thread scans at a time.
const CHUNK: usize = 1 << 20;

/// Every element is finite and lies in `low..=high`. An infinite bound means only that none is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    /// Whether the elements have just been through a large constant or a power, and so may be huge.
    pub is_amplified: bool,
}

impl Interval {
    pub const FINITE: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    pub const NON_NEGATIVE: Self = Self::new(0.0, f64::INFINITY);
    pub const UNIT: Self = Self::new(0.0, 1.0);
    pub const ZERO: Self = Self::new(0.0, 0.0);

    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high, is_amplified: false }
    }

    /// The smallest interval around `points`.
    pub fn around(points: impl IntoIterator<Item = f64>) -> Self {
        let (low, high) = points
            .into_iter()
            .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), point| (low.min(point), high.max(point)));
        if low <= high { Self::new(low, high) } else { Self::ZERO }
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
            .amplified_if(self.is_amplified || other.is_amplified)
    }

    pub fn amplified_if(self, condition: bool) -> Self {
        Self { is_amplified: self.is_amplified || condition, ..self }
    }
}

/// Whether `bytes` hold no NaN or infinity. This reads every large weight, so it only tests exponent bits.
pub(super) fn all_finite(dtype: DType, bytes: &[u8]) -> bool {
    let is_finite = |chunk: &[u8]| match dtype {
        DType::F16 => every(chunk, |item| f16::from_le_bytes(item).is_finite()),
        DType::F32 => every(chunk, |item| u32::from_le_bytes(item) & 0x7f80_0000 != 0x7f80_0000),
        _ => every(chunk, |item| f64::from_le_bytes(item).is_finite()),
    };
    if bytes.len() <= CHUNK { is_finite(bytes) } else { bytes.par_chunks(CHUNK).all(is_finite) }
}

/// The bounds of float32 data, if it is finite. Compared as integers in the same order, the loop vectorizes, and a NaN
/// comes out beyond the infinities.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(super) fn bounds(bytes: &[u8]) -> Option<Interval> {
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for &item in bytes.as_chunks().0 {
        let key = in_order(i32::from_le_bytes(item));
        (low, high) = (low.min(key), high.max(key));
    }
    let ends = [low, high].map(|key| f64::from(f32::from_bits(in_order(key) as u32)));
    (bytes.is_empty() || ends.iter().all(|end| end.is_finite())).then(|| Interval::around(ends))
}

/// Turns the bits of a float into an integer that sorts as it does, and back.
fn in_order(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

/// Like `all`, without the early exit that keeps a loop from vectorizing.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn every<const N: usize, F: Fn([u8; N]) -> bool>(bytes: &[u8], test: F) -> bool {
    bytes.as_chunks().0.iter().fold(0_u32, |failed, &item| failed | u32::from(!test(item))) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_finite_floats_have_bounds() {
        let of = |values: &[f32]| bounds(bytemuck::cast_slice(values));
        assert_eq!(of(&[0.5, -3.0, f32::MAX, -0.0]), Some(Interval::new(-3.0, f32::MAX.into())));
        assert_eq!(of(&[]), Some(Interval::ZERO));
        for other in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert_eq!(of(&[1.0, other, -1.0]), None);
        }
    }
}
