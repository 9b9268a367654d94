//! Reading inputs from NumPy's `.npz` archives.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::Tensors;
use crate::pack::npy::screen_header;
use crate::tensor::{DType, Tensor};

/// The most bytes that the arrays of one archive may unpack to.
const LARGEST: u64 = 1 << 31;

pub fn read(file: &[u8]) -> Result<Tensors> {
    let mut archive = zip::ZipArchive::new(Cursor::new(file)).ok().context("it is not an .npz archive")?;
    let (mut tensors, mut budget) = (Tensors::new(), LARGEST);
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name()?.into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let size = entry.size();
        budget = budget.checked_sub(size).context("its arrays pass 2 GiB")?;
        tensors.push((name.to_owned(), array(entry.take(size)).with_context(|| format!("array {name}"))?));
    }
    Ok(tensors)
}

fn array(mut file: impl Read) -> Result<Tensor> {
    let mut contents = Vec::new();
    file.read_to_end(&mut contents)?;
    screen_header(&contents)?;
    let mut bytes = &contents[..];
    let header = NpyHeader::from_reader(&mut bytes)?;
    let dtype =
        element_type(&header.dtype()).with_context(|| format!("type {} is not supported", header.dtype().descr()))?;
    if header.order() == Order::Fortran {
        bail!("it is in Fortran order; save it through numpy.ascontiguousarray");
    }
    let dims: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let len = dtype.size().and_then(|size| dims.iter().try_fold(size, |len, &dim| len.checked_mul(dim)));
    ensure!(len == Some(bytes.len()), "{} bytes do not fit {dtype}{dims:?}", bytes.len());
    Ok(Tensor::from_bytes(dtype, dims, bytes.to_vec().into()))
}

fn element_type(dtype: &npyz::DType) -> Option<DType> {
    let npyz::DType::Plain(plain) = dtype else { return None };
    match (plain.type_char(), plain.size_field().checked_mul(8)?) {
        _ if plain.endianness() == Endianness::Big => None,
        (TypeChar::Bool, _) => Some(DType::BOOL),
        (TypeChar::Float, 16) => Some(DType::F16),
        (TypeChar::Float, 32) => Some(DType::F32),
        (TypeChar::Float, 64) => Some(DType::F64),
        (TypeChar::Int, bits) => DType::named(&format!("int{bits}")),
        (TypeChar::Uint, bits) => DType::named(&format!("uint{bits}")),
        _ => None,
    }
}
