//! Parsing types and tensors.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::cursor::{Cursor, Reader};
use super::seeded::Seeded;
use crate::ir::{Declared, DeclaredDim};
use crate::tensor::{DType, Tensor};

/// The most data that one text may describe.
const MOST_BYTES: usize = 256 << 20;

fn dtype(word: &str) -> Option<DType> {
    DType::named(word).or_else(|| word.strip_prefix("type")?.parse().ok().map(DType))
}

/// A type such as `float[N,3,?,?]`. Without brackets the rank is unknown.
pub fn declared(cursor: &mut Cursor) -> Result<Declared> {
    let dtype =
        if cursor.eat("?") { None } else { Some(dtype(cursor.peek()).ok_or_else(|| cursor.expected("a type"))?) };
    if dtype.is_some() {
        cursor.word();
    }
    let shape = cursor.is_at("[").then(|| cursor.list("[", "]", dim)).transpose()?;
    Ok(dtype.map(|dtype| Declared::tensor(dtype, shape)).unwrap_or_default())
}

fn dim(cursor: &mut Cursor) -> Result<DeclaredDim> {
    if cursor.is_at("\"") {
        return Ok(DeclaredDim { name: Some(cursor.name()?), ..DeclaredDim::default() });
    }
    let text = cursor.dim()?;
    let size = text.parse().ok();
    Ok(DeclaredDim { size, name: (size.is_none() && text != "?").then(|| text.to_owned()), ..DeclaredDim::default() })
}

/// Whether a tensor comes next, as opposed to a name that looks like a type.
pub fn is_at_tensor(mut cursor: Cursor) -> bool {
    dtype(cursor.word()).is_some() && (cursor.is_at("[") || cursor.is_at("{"))
}

/// Reads tensors, and gives each a seed of its own.
#[derive(Default)]
pub struct Tensors {
    count: u64,
    bytes: usize,
}

impl Tensors {
    pub fn read(&mut self, cursor: &mut Cursor) -> Result<Tensor> {
        let Some(dtype) = dtype(cursor.peek()) else { return Err(cursor.expected("a tensor")) };
        cursor.word();
        let dims =
            if cursor.is_at("{") { Vec::new() } else { cursor.list("[", "]", |cursor| cursor.number("a size"))? };
        self.reserve(dtype, &dims)?;
        if cursor.is_at("{") {
            return spelled_out(cursor, dtype, dims);
        }
        self.count += 1;
        let mut random = Seeded(self.count);
        if cursor.eat("#") {
            random.0 = u64::from_str_radix(cursor.word(), 16).ok().context("a hash must be hexadecimal")?;
        }
        let len: usize = dims.iter().product();
        if cursor.eat("~") {
            let [low, high] = cursor.list("[", "]", |cursor| cursor.number("a number"))?[..] else {
                bail!("a range has two numbers, as in ~[0.5,2]");
            };
            ensure!(dtype.is_float(), "only float, float16 and double tensors take a range");
            return Ok(Tensor::from_floats(dtype, dims, (0..len).map(|_| random.uniform(low, high))));
        }
        Ok(match dtype {
            _ if dtype.is_float() => {
                let scale = (dims.iter().skip(1).product::<usize>() as f64).sqrt().recip();
                Tensor::from_floats(dtype, dims, (0..len).map(|_| random.normal() * scale))
            }
            DType::STRING => Tensor::from_strings(dims, vec![Bytes::new(); len]),
            _ => Tensor::from_bytes(dtype, dims, vec![0; (len * dtype.bits().unwrap_or(8)).div_ceil(8)].into()),
        })
    }

    fn reserve(&mut self, dtype: DType, dims: &[usize]) -> Result<()> {
        // Zeros are left out, so that no product of some of the dimensions overflows later.
        let item = if dtype == DType::STRING { size_of::<Bytes>() } else { dtype.size().unwrap_or(1) };
        let bytes = dims.iter().fold(item, |product, &size| product.saturating_mul(size.max(1)));
        self.bytes = self.bytes.saturating_add(bytes);
        ensure!(self.bytes <= MOST_BYTES, "the tensors take more than {} MiB", MOST_BYTES >> 20);
        Ok(())
    }
}

/// Values in braces. A single number fills the tensor.
fn spelled_out(cursor: &mut Cursor, dtype: DType, dims: Vec<usize>) -> Result<Tensor> {
    fn filled<T: Clone>(items: Vec<T>, len: usize) -> Result<impl Iterator<Item = T>> {
        ensure!(items.len() == len || items.len() == 1, "the shape needs {len} values, and there are {}", items.len());
        Ok(items.into_iter().cycle().take(len))
    }
    let len = dims.iter().product();
    if dtype == DType::STRING {
        let strings = cursor.list("{", "}", |cursor| cursor.string().map(Bytes::from))?;
        ensure!(strings.len() == len, "the shape needs {len} strings, and there are {}", strings.len());
        return Ok(Tensor::from_strings(dims, strings));
    }
    if dtype.is_float() {
        // Rounding twice could miss the float32 that was printed.
        let number = |cursor: &mut Cursor| match dtype {
            DType::F64 => cursor.number("a number"),
            _ => cursor.number::<f32>("a number").map(f64::from),
        };
        return Ok(Tensor::from_floats(dtype, dims, filled(cursor.list("{", "}", number)?, len)?));
    }
    ensure!(dtype.is_integer(), "the values of a {dtype} tensor cannot be spelled out");
    let numbers: Vec<i64> = cursor.list("{", "}", |cursor| cursor.number("an integer"))?;
    let stored = Tensor::from_integers(dtype, vec![numbers.len()], numbers.iter().copied()).to_i64();
    ensure!(stored.as_ref() == Some(&numbers), "a value does not fit in {dtype}");
    Ok(Tensor::from_integers(dtype, dims, filled(numbers, len)?))
}
