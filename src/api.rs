//! The library's front door: load, optimize, save.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::onnx::{Encoded, ExternalData, Files};
use crate::tensor::FiniteCheck;
use crate::text::{self, DumpOptions};
use crate::{Options, Report, Target, files, ir, ops, passes};

/// An ONNX model. Its weights stay in the mapped file, so loading and cloning are cheap.
#[derive(Clone)]
pub struct Model(pub(crate) ir::Model, pub(crate) Option<Encoded>);

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Reads the model at `path`, with any external data. The files must not change while the model is in use.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    let path = path.as_ref();
    Encoded::open(path).and_then(Model::decode).with_context(|| files::shown(path))
}

/// Rewrites `model`. The same model and options give the same result on every host, given a target other than
/// [`Target::Native`].
pub fn optimize(model: &mut Model, options: &Options) -> Result<Report> {
    let (check, mut are_finite) = (model.take_check(), true);
    let report = rayon::in_place_scope(|scope| {
        scope.spawn(|_| are_finite = check.passes());
        passes::optimize(&mut model.0, options)
    });
    let Some(encoded) = model.1.take().filter(|_| !are_finite) else { return report };
    *model = Model::decode_warily(encoded)?;
    optimize(model, options)
}

/// Writes `model` to `path`, whole or not at all. Weights go beside it, with `.data` added to the name, if the model
/// had external data or passes 2 GiB.
pub fn save(model: &Model, path: impl AsRef<Path>) -> Result<()> {
    model.save_with(path, ExternalData::Auto)
}

fn inferred(mut model: ir::Model) -> ir::Model {
    model.block = Target::recorded(&model).and_then(Target::block);
    ops::infer_model(&mut model);
    model
}

impl Model {
    fn decode(mut encoded: Encoded) -> Result<Self> {
        Ok(Self(inferred(encoded.decode()?), Some(encoded)))
    }

    /// For a model that has failed its check.
    pub(crate) fn decode_warily(mut encoded: Encoded) -> Result<Self> {
        let mut model = encoded.decode()?;
        model.unchecked.drain(..).for_each(|tensor| tensor.stop_presuming());
        Ok(Self(inferred(model), None))
    }

    /// Whatever is made of this model stands only if the check passes.
    pub(crate) fn take_check(&mut self) -> FiniteCheck {
        FiniteCheck::new(std::mem::take(&mut self.0.unchecked))
    }

    /// Reads a model from memory. It cannot have external data.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::decode(Encoded::new(bytes::Bytes::from_owner(bytes)))
    }

    /// Reads the text form that [`dump`](Self::dump) prints. Weights that it does not spell out are seeded at random,
    /// so this is for tests and experiments.
    pub fn from_text(text: &str) -> Result<Self> {
        Ok(Self(inferred(text::parse(text)?), None))
    }

    /// The model as one ONNX file, which must fit in 2 GiB.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(Files::new(&self.0, None, ExternalData::Never)?.to_vec())
    }

    /// [`save`], with a choice of where the weights go.
    pub fn save_with(&self, path: impl AsRef<Path>, external: ExternalData) -> Result<()> {
        let path = path.as_ref();
        Files::new(&self.0, Some(path), external)?.save(path, None, &|_| (), &|| None, |_| Ok(()))
    }

    /// A description of the graph that is stable enough for snapshots.
    pub fn dump(&self, options: &DumpOptions) -> String {
        text::dump(&self.0, options)
    }

    /// The target that the model records, if this tool blocked it.
    pub fn target(&self) -> Option<Target> {
        Target::recorded(&self.0)
    }

    /// The external data files that the model was read from, which a build depends on.
    pub fn data_files(&self) -> &[PathBuf] {
        &self.0.data_files
    }
}
