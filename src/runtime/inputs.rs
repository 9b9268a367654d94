//! What to feed a model: seeded random tensors, or the arrays of a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Subject, Tensors, find, npz};
use crate::contents::Contents;
use crate::files;
use crate::ir::{GraphId, Port};
use crate::tensor::{DType, Tensor};

/// The most elements that a random input may have.
const LARGEST: usize = 1 << 28;

/// Shapes for inputs, by name. An input that is left out gets default sizes.
pub type Shapes = Vec<(String, Vec<usize>)>;

/// Where a model's inputs come from.
#[derive(Clone, Debug, Default)]
pub enum Inputs {
    /// Seeded random values, at sizes of the tool's choice where dimensions are dynamic.
    #[default]
    Random,
    /// Seeded random values, with one run for each set of shapes.
    Shaped(Vec<Shapes>),
    /// The arrays of an `.npz` file, named as the inputs.
    File(PathBuf),
}

/// Sizes for dynamic dimensions: one for the first axis, and two that the other axes take in turn.
#[derive(Clone, Copy)]
pub struct Sizes(pub usize, pub [usize; 2]);

impl Sizes {
    pub const USUAL: Self = Self(1, [224, 224]);
}

impl Inputs {
    /// The inputs of each run, where the user chose them. They must suit both `models`.
    pub(super) fn chosen(&self, models: [&Subject; 2]) -> Result<Vec<Tensors>> {
        match self {
            Self::Random => Ok(Vec::new()),
            Self::Shaped(runs) => runs.iter().map(|shapes| random(models, shapes, Sizes::USUAL)).collect(),
            Self::File(path) => Ok(vec![stored(models[0], path).with_context(|| files::shown(path))?]),
        }
    }
}

fn stored(model: &Subject, path: &Path) -> Result<Tensors> {
    let tensors = npz::read(&Contents::open(path)?.bytes)?;
    if let Some(port) = model.inputs().find(|port| find(&tensors, &port.name).is_none()) {
        bail!("it has no array for the input {}", port.name);
    }
    check_names(model, &tensors)?;
    Ok(tensors)
}

fn check_names<T>(model: &Subject, named: &[(String, T)]) -> Result<()> {
    for (name, _) in named {
        ensure!(
            model.ir()[GraphId::MAIN].inputs.iter().any(|port| *port.name == **name),
            "the model has no input {name}"
        );
    }
    Ok(())
}

/// Random inputs for the first of `models`, at sizes that the second accepts too.
pub fn random(models: [&Subject; 2], shapes: &Shapes, sizes: Sizes) -> Result<Tensors> {
    check_names(models[0], shapes)?;
    let decided = |port: &Port, axis: usize| {
        let twins = models.iter().flat_map(|model| model.inputs()).filter(|twin| twin.name == port.name);
        let fixed = twins.filter_map(|twin| twin.declared.shape()?.get(axis)?.fixed()).next();
        find(shapes, &port.name).and_then(|shape| shape.get(axis).copied()).or(fixed.map(|size| size as usize))
    };
    let mut symbols = FxHashMap::default();
    for port in models[0].inputs() {
        let dims = port.declared.shape().unwrap_or_default().iter().enumerate();
        symbols.extend(dims.filter_map(|(axis, dim)| Some((dim.symbol()?, decided(port, axis)?))));
    }

    let mut tensors = Tensors::new();
    for port in models[0].inputs() {
        let dims = match (find(shapes, &port.name), port.declared.shape()) {
            (Some(dims), _) => dims.clone(),
            (None, Some(declared)) => {
                let mut dims = Vec::new();
                for (axis, dim) in declared.iter().enumerate() {
                    let free = if axis == 0 { sizes.0 } else { sizes.1[axis % 2] };
                    let shared = dim.symbol().map_or(free, |symbol| *symbols.entry(symbol).or_insert(free));
                    dims.push(decided(port, axis).unwrap_or(shared));
                }
                dims
            }
            (None, None) => bail!("the input {} declares no shape; use --input-shape or --inputs", port.name),
        };
        let tensor = fill(port, dims, sizes).with_context(|| format!("cannot make up the input {}", port.name))?;
        tensors.push((port.name.to_string(), tensor));
    }
    Ok(tensors)
}

/// Values that most models accept for an input of this type and rank.
fn fill(port: &Port, dims: Vec<usize>, sizes: Sizes) -> Result<Tensor> {
    let dtype = port.declared.tensor.as_ref().context("it is not a tensor")?.dtype;
    let count = |len: usize, dim: &usize| len.checked_mul(*dim.max(&1)).filter(|&len| len <= LARGEST);
    ensure!(dims.iter().try_fold(1, count).is_some(), "{dims:?} is too large");
    let seed = xxh3_64(format!("{}{dims:?}", port.name).as_bytes());
    let bits = (0..dims.iter().product()).map(|index: usize| xxh3_64_with_seed(&(index as u64).to_le_bytes(), seed));
    // Vectors and scalars tend to be settings, such as scales and lengths, which must be positive.
    let is_setting = dims.len() <= 1;
    Ok(match dtype {
        _ if dtype.is_float() && is_setting => {
            Tensor::from_floats(dtype, dims, bits.map(|bits| 0.5 + unit(bits) / 2.0))
        }
        _ if dtype.is_float() => Tensor::from_floats(dtype, dims, bits.map(bell)),
        DType::U8 | DType::I8 => Tensor::from_integers(dtype, dims, bits.map(|bits| bits as i64)),
        _ if dtype.is_integer() && is_setting => {
            let value = if port.name.contains("len") { sizes.1[1] as i64 } else { 1 };
            Tensor::from_integers(dtype, dims, bits.map(|_| value))
        }
        // 0 and 1 are valid as masks, segments and token numbers alike.
        _ if dtype.is_integer() => Tensor::from_integers(dtype, dims, bits.map(|bits| i64::from(bits % 4 != 0))),
        _ => bail!("{dtype} is not supported"),
    })
}

/// Uniform in `0..1`, from the low 21 bits.
fn unit(bits: u64) -> f64 {
    (bits % (1 << 21)) as f64 / f64::from(1 << 21)
}

/// Nearly normal, with mean 0 and variance 1.
fn bell(bits: u64) -> f64 {
    2.0 * (unit(bits) + unit(bits >> 21) + unit(bits >> 42)) - 3.0
}

/// As in `x=1,3,224,224`, which `--input-shape` takes.
pub fn describe(tensors: &Tensors) -> String {
    let shape = |tensor: &Tensor| tensor.dims().iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let shapes: Vec<_> = tensors.iter().map(|(name, tensor)| format!("{name}={}", shape(tensor))).collect();
    if shapes.is_empty() { "no inputs".to_owned() } else { shapes.join(" ") }
}
