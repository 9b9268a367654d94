//! Arrays as NumPy's `.npy` files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use super::array::element_count;
use super::{Array, Precision};
use crate::files;
use crate::tensor::{DType, Rope, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";
const SUPPORTED: &str = "only float16, float32 and float64 can be packed";

impl Array {
    /// Maps the `.npy` file at `path`, which must not change while the array is in use. Float64 is rounded to float32.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        files::map(path).and_then(Self::from_npy).with_context(|| files::shown(path))
    }

    /// [`load`](Self::load) for a file in memory.
    pub fn from_npy(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        let bytes = Bytes::from_owner(bytes);
        screen_header(&bytes)?;
        let mut rest = &bytes[..];
        // The parser's own messages are diagrams of several lines.
        let header = NpyHeader::from_reader(&mut rest).ok().context("its header is damaged")?;
        let (dtype, size, endianness) = element_type(&header)?;
        let shape = header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
        let (needed, found) = (element_count(&shape)? * size, rest.len());
        ensure!(needed == found, "its shape {shape:?} needs {needed} bytes of data, but it has {found}");

        let mut data = bytes.slice_ref(rest);
        if endianness == Endianness::Big {
            data = data.chunks(size).flat_map(|item| item.iter().rev().copied()).collect();
        }
        let stored = match dtype {
            DType::F64 => {
                Tensor::from_floats(DType::F32, shape, data.as_chunks().0.iter().map(|&item| f64::from_le_bytes(item)))
            }
            _ => Tensor::from_bytes(dtype, shape, data),
        };
        Ok(Self { stored, is_column_major: header.order() == Order::Fortran })
    }

    /// Writes a `.npy` file, whole or not at all, without holding the array in memory.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_whole(path.as_ref(), |file| self.npy_contents().write(file, &|_| ()))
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

/// `npyz` trusts a header: it allocates the stated length, backtracks over nested brackets and multiplies sizes
/// unchecked. So it only gets to see headers that are short, flat and small in their numbers.
pub fn screen_header(bytes: &[u8]) -> Result<()> {
    const LONGEST: usize = 10_000;
    let (len, rest) = match bytes.strip_prefix(MAGIC).context("it is not a NumPy .npy file")? {
        [1, _, a, b, rest @ ..] => (usize::from(u16::from_le_bytes([*a, *b])), rest),
        [_, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest),
        _ => bail!("its header is cut short"),
    };
    let text = String::from_utf8_lossy(rest.get(..len).context("its header is cut short")?);
    ensure!(len <= LONGEST, "its header is too long");
    ensure!(!text.contains('['), "it holds records or dates; {SUPPORTED}");
    ensure!(text.matches(['(', '{']).count() == 2, "its header is damaged");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut numbers = words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let product = numbers.try_fold(1_u64, |product, number| product.checked_mul(number.parse::<u64>().ok()?.max(2)));
    product.map(drop).context("its shape is too large")
}

/// With its size in bytes.
fn element_type(header: &NpyHeader) -> Result<(DType, usize, Endianness)> {
    if let npyz::DType::Plain(name) = header.dtype()
        && name.type_char() == TypeChar::Float
        && let Some(size) = name.num_bytes()
        && let Some(dtype) = [DType::F16, DType::F32, DType::F64].into_iter().find(|dtype| dtype.size() == Some(size))
    {
        return Ok((dtype, size, name.endianness()));
    }
    bail!("its elements are {}; {SUPPORTED}", header.dtype().descr())
}
