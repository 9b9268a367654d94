//! Printing constants: small ones with their values, and large ones with a hash.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::syntax::{float, joined, list, quoted};
use crate::ir::{Attr, GraphId, Model, Source, SparseTensor, TRACKED};
use crate::tensor::{DType, Tensor};

/// The most floats that are spelled out, which is enough for the scales of a Resize. Integers get more room.
const FEW_FLOATS: usize = 5;

/// Whether retraining may change a constant's floats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Weight,
    Setting,
}

pub struct Constants {
    /// By [`Tensor::identity`]. `None` when weights are left out.
    hashes: Option<FxHashMap<usize, u64>>,
}

impl Constants {
    pub fn new(model: &Model, hashes: bool) -> Self {
        Self { hashes: hashes.then(|| hash_large_tensors(model)) }
    }

    fn hash(&self, tensor: &Tensor) -> Option<u64> {
        Some(self.hashes.as_ref()?.get(&tensor.identity()).copied().unwrap_or_else(|| tensor.hash()))
    }

    pub fn dense(&self, tensor: &Tensor, role: Role) -> String {
        let is_hidden = self.hashes.is_none() && role == Role::Weight && tensor.dtype().is_float();
        let dtype = tensor.dtype();
        match values(tensor).filter(|_| !is_hidden) {
            Some(values) if tensor.dims().is_empty() => format!("{dtype}{{{values}}}"),
            Some(values) => format!("{dtype}{}{{{values}}}", list(tensor.dims())),
            None => hashed(dtype, list(tensor.dims()), self.hash(tensor)),
        }
    }

    pub fn sparse(&self, sparse: &SparseTensor) -> String {
        let hashes = self.hash(&sparse.values).zip(self.hash(&sparse.indices));
        hashed(
            sparse.values.dtype(),
            list(&sparse.dims),
            hashes.map(|(values, indices)| values ^ indices.rotate_left(1)),
        )
    }

    /// The data of a value that has any.
    pub fn source(&self, source: &Source, role: Role) -> Option<String> {
        match source {
            Source::Constant(tensor) | Source::Default(_, tensor) => Some(self.dense(tensor, role)),
            Source::Sparse(_, sparse) => Some(self.sparse(sparse)),
            Source::Input(_) | Source::Node(_) => None,
        }
    }
}

fn hashed(dtype: DType, dims: String, hash: Option<u64>) -> String {
    format!("{dtype}{dims}{}", hash.map(|hash| format!("#{:08x}", hash >> 32)).unwrap_or_default())
}

fn values(tensor: &Tensor) -> Option<String> {
    let dtype = tensor.dtype();
    if tensor.len() > if dtype.is_integer() { TRACKED } else { FEW_FLOATS } {
        return None;
    }
    let number = |value: f64| {
        let text = if dtype == DType::F64 { float(value) } else { float(value as f32) };
        text.trim_end_matches(".0").to_owned()
    };
    Some(match tensor.strings() {
        Some(strings) => joined(strings.iter().map(quoted), ","),
        None if dtype.is_integer() => joined(tensor.to_i64()?, ","),
        None => joined(tensor.to_f64()?.into_iter().map(number), ","),
    })
}

/// Hashes each tensor once, however many nodes read it.
fn hash_large_tensors(model: &Model) -> FxHashMap<usize, u64> {
    let used = model.value_ids().map(|value| &model[value]).filter(|value| value.is_used());
    let stored = used.filter_map(|value| match &value.source {
        Source::Constant(tensor) | Source::Default(_, tensor) => Some(tensor),
        _ => None,
    });
    let attributes = model.nodes_under(GraphId::MAIN).flat_map(|node| &model[node].attributes);
    let attached = attributes
        .filter_map(|attribute| if let Attr::Tensor(tensor) = &attribute.value { Some(tensor) } else { None });
    let large = stored.chain(attached).filter(|tensor| tensor.len() > FEW_FLOATS);
    let distinct: FxHashMap<usize, &Tensor> = large.map(|tensor| (tensor.identity(), tensor)).collect();
    distinct.into_par_iter().map(|(identity, tensor)| (identity, tensor.hash())).collect()
}
