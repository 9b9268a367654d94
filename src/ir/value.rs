//! Values: where each comes from, who reads it, and what is known of it.

use std::sync::Arc;

use super::uses::{Use, Uses};
use super::{Dim, Extra, GraphId, NodeId, SparseTensor};
use crate::tensor::{DType, Interval, Tensor};

/// Integer tensors up to this length have their contents tracked symbolically.
pub const TRACKED: usize = 32;

#[derive(Clone, Debug)]
pub struct Value {
    /// Unique only once the model is [settled](super::Model::settle).
    pub name: Arc<str>,
    /// Whether a rewrite made the name up. Such names yield to the user's.
    pub generated: bool,
    pub source: Source,
    pub facts: Facts,
    /// The file's `value_info`, which is kept but not trusted.
    pub declared: Option<Box<Declared>>,
    pub(super) uses: Uses,
}

#[derive(Clone, Debug)]
pub enum Source {
    Input(GraphId),
    /// An input with an initializer, which callers may override.
    Default(GraphId, Tensor),
    /// Constants belong to no graph until they are written.
    Constant(Tensor),
    Sparse(GraphId, Box<SparseTensor>),
    Node(NodeId),
}

/// What inference has proved of a value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Dim>>,
    /// The elements of a small integer tensor, where they are known.
    pub contents: Option<Vec<Option<Dim>>>,
    /// `None` if an element may be NaN or infinite.
    pub range: Option<Interval>,
    /// Whether it follows from constants alone. The runtime computes such a value once, unless it is blocked.
    pub is_foldable: bool,
}

/// A type as a file states it.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    /// `None` for sequences, maps and the like, which lie in `type_extra`.
    pub tensor: Option<DeclaredTensor>,
    pub type_extra: Extra,
    pub extra: Extra,
}

#[derive(Clone, Debug)]
pub struct DeclaredTensor {
    pub dtype: DType,
    pub shape: Option<Vec<DeclaredDim>>,
    pub extra: Extra,
}

#[derive(Clone, Debug, Default)]
pub struct DeclaredDim {
    pub size: Option<i64>,
    pub name: Option<String>,
    pub extra: Extra,
}

impl Value {
    pub fn new(name: impl Into<Arc<str>>, source: Source) -> Self {
        let facts = Facts::default();
        Self { name: name.into(), generated: false, source, facts, declared: None, uses: Uses::default() }
    }

    pub fn constant(&self) -> Option<&Tensor> {
        if let Source::Constant(tensor) = &self.source { Some(tensor) } else { None }
    }

    pub fn producer(&self) -> Option<NodeId> {
        if let Source::Node(node) = self.source { Some(node) } else { None }
    }

    pub fn shape(&self) -> Option<&[Dim]> {
        self.facts.shape.as_deref()
    }

    pub fn uses(&self) -> impl Iterator<Item = Use> + '_ {
        self.uses.iter()
    }

    pub fn use_count(&self) -> usize {
        self.uses.len()
    }

    /// The nodes that read this value, once for each input at which they do.
    pub fn readers(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.uses().filter_map(|used| if let Use::Node(node, _) = used { Some(node) } else { None })
    }

    /// Whether a graph gives this value as a result.
    pub fn is_output(&self) -> bool {
        self.uses().any(|used| matches!(used, Use::Output(..)))
    }

    pub fn is_used(&self) -> bool {
        self.use_count() > 0
    }

    /// Whether one input of one node is the only use.
    pub fn has_one_reader(&self) -> bool {
        self.use_count() == 1 && self.readers().next().is_some()
    }

    pub fn is_finite(&self) -> bool {
        self.facts.range.is_some()
    }
}

impl Facts {
    pub fn new(dtype: Option<DType>, shape: Option<Vec<Dim>>) -> Self {
        Self { dtype, shape, ..Self::default() }
    }

    pub fn of(tensor: &Tensor) -> Self {
        let numbers = if tensor.len() <= TRACKED { tensor.to_i64() } else { None };
        Self {
            dtype: Some(tensor.dtype()),
            shape: Some(tensor.dims().iter().map(|&dim| dim.into()).collect()),
            contents: numbers.map(|numbers| numbers.into_iter().map(|number| Some(Dim::Known(number))).collect()),
            range: tensor.range(),
            is_foldable: true,
        }
    }

    /// The shape, if it is all numbers.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.as_ref()?.iter().map(Dim::size).collect()
    }

    /// The contents, if they are all numbers.
    pub fn numbers(&self) -> Option<Vec<i64>> {
        self.contents.as_ref()?.iter().map(|item| item.as_ref()?.known()).collect()
    }

    /// How many elements the cost model assumes.
    pub fn guessed_len(&self) -> f64 {
        self.shape.iter().flatten().map(|dim| dim.guess().max(1) as f64).product()
    }
}

impl Declared {
    pub fn tensor(dtype: DType, shape: Option<Vec<DeclaredDim>>) -> Self {
        Self { tensor: Some(DeclaredTensor { dtype, shape, extra: Extra::new() }), ..Self::default() }
    }

    pub fn shape(&self) -> Option<&[DeclaredDim]> {
        self.tensor.as_ref()?.shape.as_deref()
    }
}

impl DeclaredDim {
    pub fn sized(size: usize) -> Self {
        Self { size: Some(size as i64), ..Self::default() }
    }

    /// The size, unless it is a negative placeholder.
    pub fn fixed(&self) -> Option<i64> {
        self.size.filter(|&size| size >= 0)
    }

    /// The name, unless it is one that exporters give to every unknown size alike.
    pub fn symbol(&self) -> Option<&str> {
        let is_placeholder = |name: &str| ["none", "unk", "unknown", "dynamic"].contains(&name.to_lowercase().as_str());
        self.name.as_deref().filter(|name| name.chars().any(char::is_alphabetic) && !is_placeholder(name))
    }
}
