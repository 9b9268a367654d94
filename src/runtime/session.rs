//! Loading a model in the runtime and running it on the tool's tensors.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use ort::logging::LogLevel;
use ort::memory::Allocator;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::session::{SessionInputValue, SessionOutputs};
use ort::value::{DynTensor, DynTensorValueType, DynValue, TensorElementType, ValueType};

use super::{Runtime, Subject, Tensors};
use crate::files::Staging;
use crate::tensor::{DType, Tensor};

const ELEMENT_TYPES: [(DType, TensorElementType); 12] = [
    (DType::F32, TensorElementType::Float32),
    (DType::F16, TensorElementType::Float16),
    (DType::F64, TensorElementType::Float64),
    (DType::BOOL, TensorElementType::Bool),
    (DType::I8, TensorElementType::Int8),
    (DType::I16, TensorElementType::Int16),
    (DType::I32, TensorElementType::Int32),
    (DType::I64, TensorElementType::Int64),
    (DType::U8, TensorElementType::Uint8),
    (DType::U16, TensorElementType::Uint16),
    (DType::U32, TensorElementType::Uint32),
    (DType::U64, TensorElementType::Uint64),
];

/// Whether the runtime's own optimizer works on the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    DisableAll,
    EnableAll,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub level: Level,
    pub threads: usize,
    pub profile: bool,
}

impl From<Level> for Setup {
    fn from(level: Level) -> Self {
        Self { level, threads: 1, profile: false }
    }
}

pub struct Session {
    inner: ort::session::Session,
    pub load_seconds: f64,
    /// Holds the profile, and the model if it has no file of its own.
    _scratch: Staging,
}

/// Inputs in the runtime's memory.
pub struct Feed(Vec<(String, DynTensor)>);

impl Session {
    pub fn new(runtime: &Runtime, subject: &Subject, setup: impl Into<Setup>) -> Result<Self> {
        let scratch = Staging::folder_beside(&std::env::temp_dir().join("nchwc-opt.onnx"))
            .context("cannot make a temporary folder")?;
        let file = subject.file.clone().unwrap_or_else(|| scratch.path().join("model.onnx"));
        if subject.file.is_none() {
            crate::save(&subject.model, &file)?;
        }
        let mut builder = builder(runtime, setup.into(), scratch.path().join("profile")).map_err(one_line)?;
        let start = Instant::now();
        let inner = builder.commit_from_file(file).map_err(one_line)?;
        Ok(Self { inner, load_seconds: start.elapsed().as_secs_f64(), _scratch: scratch })
    }

    /// The outputs that are tensors of numbers or strings.
    pub fn run(&mut self, feed: &Feed) -> Result<Tensors> {
        let outputs = self.outputs(feed)?;
        Ok(outputs.iter().filter_map(|(name, value)| Some((name.to_owned(), copy_out(&value)?))).collect())
    }

    /// The seconds that one run takes.
    pub fn time(&mut self, feed: &Feed) -> Result<f64> {
        let start = Instant::now();
        self.outputs(feed)?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn outputs(&mut self, feed: &Feed) -> Result<SessionOutputs<'_>> {
        // The runtime's optimizer can lose an output, and `ort` panics on the empty value that stands for it.
        let session = AssertUnwindSafe(&mut self.inner);
        let run = AssertUnwindSafe(move || { session }.0.run(feed.views()));
        panic::catch_unwind(run).ok().context("ONNX Runtime left an output empty")?.map_err(one_line)
    }

    /// The profiler's JSON for all runs so far.
    pub fn into_profile(mut self) -> Result<Vec<u8>> {
        Ok(std::fs::read(self.inner.end_profiling().map_err(one_line)?)?)
    }
}

fn builder(runtime: &Runtime, setup: Setup, profile: PathBuf) -> ort::Result<SessionBuilder> {
    let level = match setup.level {
        Level::DisableAll => GraphOptimizationLevel::Disable,
        Level::EnableAll => GraphOptimizationLevel::All,
    };
    let builder = SessionBuilder::new(&runtime.0)?
        .with_optimization_level(level)?
        .with_intra_threads(setup.threads)?
        .with_log_level(LogLevel::Fatal)?
        // Otherwise an idle session's threads spin while the other session is being timed.
        .with_config_entry("session.force_spinning_stop", "1")?;
    Ok(if setup.profile { builder.with_profiling(profile)? } else { builder })
}

fn one_line(error: ort::Error) -> anyhow::Error {
    anyhow!("{}", error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Feed {
    pub fn new(tensors: &Tensors) -> Result<Self> {
        let copy = |(name, tensor): &(String, Tensor)| {
            Ok((name.clone(), copy_in(tensor).with_context(|| format!("input {name}"))?))
        };
        tensors.iter().map(copy).collect::<Result<_>>().map(Self)
    }

    fn views(&self) -> Vec<(&str, SessionInputValue<'_>)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.into())).collect()
    }
}

fn copy_in(tensor: &Tensor) -> Result<DynTensor> {
    let types = ELEMENT_TYPES.iter().find(|types| types.0 == tensor.dtype());
    let (_, element) = types.with_context(|| format!("{} is not supported", tensor.dtype()))?;
    let mut value = DynTensor::new(&Allocator::default(), *element, tensor.dims().to_vec()).map_err(one_line)?;
    let bytes = tensor.bytes();
    assert_eq!(Some(bytes.len()), tensor.dtype().size().map(|size| size * tensor.len()));
    if !bytes.is_empty() {
        // SAFETY: the new tensor has the same shape and element type, so it is as long as `bytes`.
        unsafe { value.data_ptr_mut().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    Ok(value)
}

fn copy_out(value: &DynValue) -> Option<Tensor> {
    let ValueType::Tensor { ty, shape, .. } = value.dtype() else { return None };
    let dims: Vec<usize> = shape.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<_>>()?;
    if *ty == TensorElementType::String {
        let (_, strings) = value.try_extract_strings().ok()?;
        return Some(Tensor::from_strings(dims, strings.into_iter().map(Bytes::from).collect()));
    }
    let (dtype, _) = ELEMENT_TYPES.into_iter().find(|types| types.1 == *ty)?;
    let value = value.view().downcast::<DynTensorValueType>().ok()?;
    let bytes = match dims.iter().product::<usize>() * dtype.size()? {
        0 => &[],
        // SAFETY: the CPU provider's tensors are dense and in main memory, and `value` outlives the slice.
        len => unsafe { std::slice::from_raw_parts(value.data_ptr().cast::<u8>(), len) },
    };
    Some(Tensor::from_bytes(dtype, dims, Bytes::copy_from_slice(bytes)))
}
