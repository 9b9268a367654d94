//! Bounds on values that are known to be finite.

use half::f16;
use rayon::prelude::*;

use super::DType;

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
        points.into_iter().map(|point| Self::new(point, point)).reduce(Self::union).unwrap_or(Self::ZERO)
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high)).amplified_if(self.is_amplified || other.is_amplified)
    }

    pub fn amplified_if(self, condition: bool) -> Self {
        Self { is_amplified: self.is_amplified || condition, ..self }
    }
}

/// Whether `bytes` hold no NaN or infinity. This reads every large weight, so it only tests exponent bits.
pub(super) fn all_finite(dtype: DType, bytes: &[u8]) -> bool {
    bytes.par_chunks(1 << 20).all(|chunk| match dtype {
        DType::F16 => every(chunk, |item| f16::from_le_bytes(item).is_finite()),
        DType::F32 => every(chunk, |item| u32::from_le_bytes(item) & 0x7f80_0000 != 0x7f80_0000),
        _ => every(chunk, |item| f64::from_le_bytes(item).is_finite()),
    })
}

/// Like `all`, without the early exit that keeps a loop from vectorizing.
fn every<const N: usize>(bytes: &[u8], test: impl Fn([u8; N]) -> bool) -> bool {
    bytes.as_chunks().0.iter().fold(0_u32, |failed, &item| failed | u32::from(!test(item))) == 0
}
