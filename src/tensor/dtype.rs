//! Element types.

use std::fmt;

/// An element type, by its number in ONNX. Types newer than this list pass through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DType(pub i32);

/// The name and width in bits of each type, from number 1. A width of 0 means that the tool does not rely on it.
const TYPES: [(&str, usize); 28] = [
    ("float", 32),
    ("uint8", 8),
    ("int8", 8),
    ("uint16", 16),
    ("int16", 16),
    ("int32", 32),
    ("int64", 64),
    ("string", 0),
    ("bool", 8),
    ("float16", 16),
    ("double", 64),
    ("uint32", 32),
    ("uint64", 64),
    ("complex64", 64),
    ("complex128", 128),
    ("bfloat16", 16),
    ("float8e4m3fn", 8),
    ("float8e4m3fnuz", 8),
    ("float8e5m2", 8),
    ("float8e5m2fnuz", 8),
    ("uint4", 4),
    ("int4", 4),
    ("float4e2m1", 4),
    ("float8e8m0", 8),
    ("uint2", 2),
    ("int2", 2),
    ("float6e2m3", 0),
    ("float6e3m2", 0),
];

impl DType {
    pub const F32: Self = Self(1);
    pub const U8: Self = Self(2);
    pub const I8: Self = Self(3);
    pub const U16: Self = Self(4);
    pub const I16: Self = Self(5);
    pub const I32: Self = Self(6);
    pub const I64: Self = Self(7);
    pub const STRING: Self = Self(8);
    pub const BOOL: Self = Self(9);
    pub const F16: Self = Self(10);
    pub const F64: Self = Self(11);
    pub const U32: Self = Self(12);
    pub const U64: Self = Self(13);
    pub const COMPLEX64: Self = Self(14);
    pub const COMPLEX128: Self = Self(15);

    fn entry(self) -> Option<(&'static str, usize)> {
        TYPES.get(usize::try_from(self.0).ok()?.checked_sub(1)?).copied()
    }

    pub fn named(name: &str) -> Option<Self> {
        (1..).zip(TYPES).find(|(_, entry)| entry.0 == name).map(|(number, _)| Self(number))
    }

    /// `None` for strings and unknown types.
    pub fn bits(self) -> Option<usize> {
        self.entry().map(|entry| entry.1).filter(|&bits| bits > 0)
    }

    /// Bytes per element, for types whose elements fill whole bytes.
    pub fn size(self) -> Option<usize> {
        self.bits().filter(|bits| bits % 8 == 0).map(|bits| bits / 8)
    }

    /// The floating-point types that the tool computes with.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The integer types that the tool computes with: those that fit `i64`, and bool.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::BOOL | Self::U8 | Self::I8 | Self::U16 | Self::I16 | Self::U32 | Self::I32 | Self::I64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry() {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "type{}", self.0),
        }
    }
}
