//! A model to run, and the edits that make it comparable on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::ir::{self, Attribute, GraphId, NodeId, Port, Source};
use crate::tensor::DType;
use crate::{Model, Options, Target};

const RANDOM_OPERATORS: [&str; 6] =
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];

/// A model to run: a file, or a [`Model`] in memory.
#[derive(Clone, Debug)]
pub struct Subject {
    pub(super) model: Model,
    /// The runtime reads the file itself where it can, so that a fault in the tool's reader or writer shows too.
    pub(super) file: Option<PathBuf>,
}

impl From<Model> for Subject {
    fn from(model: Model) -> Self {
        Self { model, file: None }
    }
}

impl Subject {
    /// The model at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self { model: crate::load(path)?, file: path.is_file().then(|| path.to_owned()) })
    }

    pub(super) fn ir(&self) -> &ir::Model {
        &self.model.0
    }

    /// The inputs that have no default.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.ir()[GraphId::MAIN].inputs.iter().filter(|port| matches!(self.ir()[port.value].source, Source::Input(_)))
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &Port> {
        self.ir()[GraphId::MAIN].outputs().iter()
    }

    pub(super) fn has_float16(&self) -> bool {
        self.ir()
            .value_ids()
            .map(|id| &self.ir()[id])
            .any(|value| value.is_used() && value.facts.dtype == Some(DType::F16))
    }

    /// The model's target, if that has another block size than this machine.
    pub(super) fn foreign_target(&self) -> Option<Target> {
        self.model.target().filter(|target| target.block().is_some() && *target != Target::Native.resolved())
    }

    pub(super) fn random_nodes(&self) -> Vec<NodeId> {
        let model = self.ir();
        let roots = model.functions.iter().map(|function| function.body).chain([GraphId::MAIN]);
        let is_random =
            |&node: &NodeId| model[node].op.domain().is_empty() && RANDOM_OPERATORS.contains(&model[node].op.name());
        roots.flat_map(|root| model.nodes_under(root)).filter(is_random).collect()
    }

    /// The model in a form that runs on this machine, and gives the same results in every new session.
    pub(super) fn comparable(&self) -> Result<Self> {
        let mut subject = self.clone();
        if let Some(target) = self.foreign_target() {
            let options = Options { target: Target::Onnx, ..Options::default() };
            crate::optimize(subject.edit(), &options).with_context(|| format!("cannot expand the {target} model"))?;
        }
        for node in subject.random_nodes() {
            if let Some(output) = subject.ir()[node].output(0)
                && subject.ir()[node].attribute("seed").is_none()
            {
                // A rewrite keeps the output's name, so both models draw the same numbers. A float holds 24 bits.
                let seed = xxhash_rust::xxh3::xxh3_64(subject.ir()[output].name.as_bytes()) >> 40;
                subject.edit().0[node].attributes.push(Attribute::new("seed", seed as f32));
            }
        }
        Ok(subject)
    }

    pub(super) fn edit(&mut self) -> &mut Model {
        self.file = None;
        &mut self.model
    }
}
