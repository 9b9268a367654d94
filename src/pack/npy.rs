//! Arrays as NumPy's `.npy` files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use super::array::element_count;
use super::{Array, Precision};
use crate::contents::Contents;
use crate::files;
use crate::tensor::{DType, Rope, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";
const PACKABLE: &str = "only float16, float32 and float64 can be packed";

impl Array {
    /// Maps the `.npy` file at `path`, which must not change while the array is in use. Float64 is rounded to float32.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Contents::open(path).and_then(|file| Self::from_npy(file.bytes)).with_context(|| files::shown(path))
    }

    /// [`load`](Self::load) for a file in memory.
    pub fn from_npy(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        let (stored, is_column_major) = decode(Bytes::from_owner(bytes), DType::is_float, PACKABLE)?;
        element_count(stored.dims())?;
        let stored = match stored.dtype() {
            DType::F64 => {
                let bytes = stored.bytes();
                let values = bytes.as_chunks().0.iter().map(|&item| f64::from_le_bytes(item));
                Tensor::from_floats(DType::F32, stored.dims().to_vec(), values)
            }
            _ => stored,
        };
        Ok(Self { stored, is_column_major })
    }

    /// Writes a `.npy` file, whole or not at all, without holding the array in memory.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_whole(path.as_ref(), |file| self.npy_contents().write(file, &|_| (), &|| None))
    }

    /// The array as a `.npy` file.
    pub fn to_npy(&self) -> Vec<u8> {
        self.npy_contents().to_vec()
    }

    fn npy_contents(&self) -> Rope {
        let name = if self.precision() == Precision::F16 { "<f2" } else { "<f4" };
        let dtype = npyz::DType::Plain(name.parse().expect("both names are valid"));
        let shape: Vec<u64> = self.shape().iter().map(|&size| size as u64).collect();
        let options = WriteOptions::new_header_only().dtype(dtype).shape(&shape);
        let header = options.writer(Vec::new()).write_header_only().expect("writing to memory does not fail");
        let mut contents = Rope::from(header);
        contents.push_tensor(&self.row_major());
        contents
    }
}

/// A file of any numbers or of bools, in row-major order.
#[cfg(feature = "runtime")]
pub fn read(file: Bytes) -> Result<Tensor> {
    let (stored, is_column_major) = decode(file, |_| true, "only real numbers and bools can be read")?;
    let is_column_major = is_column_major && stored.len() > 0;
    Ok(Array { stored, is_column_major }.row_major())
}

/// The elements as they are stored, and whether that is in column-major order. `supported` tells what `accepts` does.
fn decode(file: Bytes, accepts: fn(DType) -> bool, supported: &str) -> Result<(Tensor, bool)> {
    screen_header(&file, supported)?;
    let mut rest = &file[..];
    // The parser's own messages are diagrams of several lines.
    let header = NpyHeader::from_reader(&mut rest).ok().context("its header is damaged")?;
    let Some((dtype, size, endianness)) = element_type(&header).filter(|found| accepts(found.0)) else {
        bail!("its elements are {}; {supported}", header.dtype().descr())
    };
    let shape = header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let (needed, found) = (shape.iter().fold(size, |len, &size| len.saturating_mul(size)), rest.len());
    ensure!(needed == found, "its shape {shape:?} needs {needed} bytes of data, but it has {found}");

    let mut data = file.slice_ref(rest);
    if endianness == Endianness::Big {
        data = data.chunks(size).flat_map(|item| item.iter().rev().copied()).collect();
    }
    Ok((Tensor::from_bytes(dtype, shape, data), header.order() == Order::Fortran))
}

/// `npyz` trusts a header: it allocates the stated length, backtracks over nested brackets and multiplies sizes
/// unchecked. So it only gets to see headers that are short, flat and small in their numbers.
fn screen_header(bytes: &[u8], supported: &str) -> Result<()> {
    const LONGEST: usize = 10_000;
    let (len, rest) = match bytes.strip_prefix(MAGIC).context("it is not a NumPy .npy file")? {
        [1, _, a, b, rest @ ..] => (usize::from(u16::from_le_bytes([*a, *b])), rest),
        [_, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest),
        _ => bail!("its header is cut short"),
    };
    let text = String::from_utf8_lossy(rest.get(..len).context("its header is cut short")?);
    ensure!(len <= LONGEST, "its header is too long");
    ensure!(!text.contains('['), "it holds records or dates; {supported}");
    ensure!(text.matches(['(', '{']).count() == 2, "its header is damaged");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut numbers = words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let product = numbers.try_fold(1_u64, |product, number| product.checked_mul(number.parse::<u64>().ok()?.max(2)));
    product.map(drop).context("its shape is too large")
}

/// With its size in bytes.
fn element_type(header: &NpyHeader) -> Option<(DType, usize, Endianness)> {
    let npyz::DType::Plain(name) = header.dtype() else { return None };
    let dtype = match (name.type_char(), name.size_field().checked_mul(8)?) {
        (TypeChar::Bool, 8) => DType::BOOL,
        (TypeChar::Float, 16) => DType::F16,
        (TypeChar::Float, 32) => DType::F32,
        (TypeChar::Float, 64) => DType::F64,
        (TypeChar::Int, bits) => DType::named(&format!("int{bits}"))?,
        (TypeChar::Uint, bits) => DType::named(&format!("uint{bits}"))?,
        _ => return None,
    };
    Some((dtype, dtype.size()?, name.endianness()))
}
