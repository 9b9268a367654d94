//! Decoding tensors, in every encoding, to raw little-endian bytes.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::external::SideFiles;
use super::proto::{SparseTensorProto, TensorProto};
use super::wire::{Known, split};
use crate::ir::SparseTensor;
use crate::tensor::{DType, Tensor};

/// A doc string and metadata. Any other field might change what the data means.
const NOTES: Known = Known("TensorProto", &[12, 16]);

/// The tensor and its name.
pub fn tensor(bytes: &Bytes, side_files: &mut SideFiles) -> Result<(String, Tensor)> {
    let (mut proto, extra) = split::<TensorProto>(bytes)?;
    let name = proto.name.take().unwrap_or_default();
    let tensor = NOTES.check(&extra).and_then(|()| contents(proto, side_files));
    let tensor = tensor.with_context(|| format!("tensor {name:?}"))?;
    Ok((name, tensor.with_extra(extra)))
}

pub fn sparse(bytes: &Bytes, side_files: &mut SideFiles) -> Result<(String, SparseTensor)> {
    let (proto, extra) = split::<SparseTensorProto>(bytes)?;
    let (name, values) = tensor(&proto.values.context("a sparse tensor has no values")?, side_files)?;
    let (_, indices) = tensor(&proto.indices.context("a sparse tensor has no indices")?, side_files)?;
    sizes(&proto.dims).with_context(|| format!("tensor {name:?}"))?;
    Ok((name, SparseTensor { values, indices, dims: proto.dims, extra }))
}

/// The dimensions and their product.
fn sizes(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let Ok(sizes) = dims.iter().map(|&dim| usize::try_from(dim)).collect::<Result<Vec<_>, _>>() else {
        bail!("its shape {dims:?} has a negative dimension");
    };
    // Zeros are left out, so that no product of some of the dimensions overflows later, even counted in bits.
    let bound = sizes.iter().try_fold(128_usize, |product, &size| product.checked_mul(size.max(1)));
    ensure!(bound.is_some(), "its shape {dims:?} overflows");
    let len = sizes.iter().product();
    Ok((sizes, len))
}

fn contents(proto: TensorProto, side_files: &mut SideFiles) -> Result<Tensor> {
    let dtype = DType(proto.data_type());
    let (dims, len) = sizes(&proto.dims)?;
    if dtype == DType::STRING {
        let count = proto.string_data.len();
        ensure!(count == len, "its data does not match its shape: {dims:?} needs {len} strings, and it has {count}");
        return Ok(Tensor::from_strings(dims, proto.string_data));
    }
    let expected = dtype.bits().map(|bits| (len * bits).div_ceil(8));
    let bytes = match (listed(&proto, dtype)?, proto.raw_data.clone()) {
        _ if proto.data_location() == 1 => side_files.read(&proto.external_data, expected)?,
        (listed, Some(raw)) if expected.is_none_or(|expected| expected == raw.len()) || listed.is_empty() => raw,
        // A packed field may come in several runs, of which the first was adopted as raw data.
        (listed, first_run) => [&first_run.unwrap_or_default()[..], &listed].concat().into(),
    };
    if let Some(expected) = expected.filter(|&expected| expected != bytes.len()) {
        bail!("its data does not match its shape: {dtype}{dims:?} needs {expected} bytes, and it has {}", bytes.len());
    }
    Ok(Tensor::from_bytes(dtype, dims, bytes))
}

/// The data in the repeated field that `dtype` uses.
fn listed(proto: &TensorProto, dtype: DType) -> Result<Vec<u8>> {
    fn low_bytes<const N: usize>(items: impl Iterator<Item = [u8; N]>, size: usize) -> Vec<u8> {
        items.flat_map(|item| item.into_iter().take(size)).collect()
    }
    // Types narrower than a byte are listed a byte at a time.
    let size = dtype.size().unwrap_or(1);
    Ok(match dtype {
        DType::F32 | DType::COMPLEX64 => bytemuck::cast_slice(&proto.float_data).to_vec(),
        DType::F64 | DType::COMPLEX128 => bytemuck::cast_slice(&proto.double_data).to_vec(),
        DType::I64 => bytemuck::cast_slice(&proto.int64_data).to_vec(),
        DType::U32 | DType::U64 => low_bytes(proto.uint64_data.iter().map(|item| item.to_le_bytes()), size),
        _ if dtype.bits().is_some() => low_bytes(proto.int32_data.iter().map(|item| item.to_le_bytes()), size),
        _ if proto.raw_data.is_some() || proto.data_location() == 1 => Vec::new(),
        _ => bail!("its data_type {} is unknown to this release, which needs such data in raw_data", dtype.0),
    })
}
