//! Tensors as plain numbers.

use half::f16;

use super::{DType, Tensor};

impl Tensor {
    pub fn from_f32(dims: Vec<usize>, values: &[f32]) -> Self {
        Self::from_bytes(DType::F32, dims, bytemuck::cast_slice(values).to_vec().into())
    }

    /// An int64 vector.
    pub fn from_i64(values: &[i64]) -> Self {
        Self::from_bytes(DType::I64, vec![values.len()], bytemuck::cast_slice(values).to_vec().into())
    }

    /// Rounds `values` to the floating-point type `dtype`.
    pub fn from_floats(dtype: DType, dims: Vec<usize>, values: impl IntoIterator<Item = f64>) -> Self {
        fn encode<const N: usize>(
            values: impl IntoIterator<Item = f64>,
            len: usize,
            item: impl Fn(f64) -> [u8; N],
        ) -> Vec<u8> {
            let mut items = Vec::with_capacity(len);
            values.into_iter().for_each(|value| items.push(item(value)));
            items.into_flattened()
        }
        let len = dims.iter().product();
        let bytes = match dtype {
            // The runtime computes float16 in float32.
            DType::F16 => encode(values, len, |value| f16::from_f32(value as f32).to_le_bytes()),
            DType::F32 => encode(values, len, |value| (value as f32).to_le_bytes()),
            _ => encode(values, len, f64::to_le_bytes),
        };
        Self::from_bytes(dtype, dims, bytes.into())
    }

    /// Wraps `values` to the integer type `dtype`.
    pub fn from_integers(dtype: DType, dims: Vec<usize>, values: impl IntoIterator<Item = i64>) -> Self {
        let size = dtype.size().unwrap_or(8);
        let values = values.into_iter().map(|value| if dtype == DType::BOOL { i64::from(value != 0) } else { value });
        let bytes: Vec<u8> = values.flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect();
        Self::from_bytes(dtype, dims, bytes.into())
    }

    fn decode<const N: usize, T>(&self, item: impl Fn([u8; N]) -> T) -> Vec<T> {
        self.bytes().as_chunks().0.iter().map(|&bytes| item(bytes)).collect()
    }

    /// The elements of an integer or bool tensor.
    pub fn to_i64(&self) -> Option<Vec<i64>> {
        Some(match self.dtype {
            DType::BOOL => self.decode(|[byte]| i64::from(byte != 0)),
            DType::U8 => self.decode(|item| u8::from_le_bytes(item).into()),
            DType::I8 => self.decode(|item| i8::from_le_bytes(item).into()),
            DType::U16 => self.decode(|item| u16::from_le_bytes(item).into()),
            DType::I16 => self.decode(|item| i16::from_le_bytes(item).into()),
            DType::U32 => self.decode(|item| u32::from_le_bytes(item).into()),
            DType::I32 => self.decode(|item| i32::from_le_bytes(item).into()),
            DType::I64 => self.decode(i64::from_le_bytes),
            _ => return None,
        })
    }

    /// The elements of a floating-point, integer or bool tensor.
    pub fn to_f64(&self) -> Option<Vec<f64>> {
        Some(match self.dtype {
            DType::F16 => self.decode(|item| f16::from_le_bytes(item).into()),
            DType::F32 => self.decode(|item| f32::from_le_bytes(item).into()),
            DType::F64 => self.decode(f64::from_le_bytes),
            _ => self.to_i64()?.into_iter().map(|value| value as f64).collect(),
        })
    }

    /// The value of a tensor that has one element.
    pub fn scalar(&self) -> Option<f64> {
        if self.len() == 1 { self.to_f64()?.pop() } else { None }
    }
}
