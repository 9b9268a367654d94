//! The `verify` command, and the same check for `--verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Outcome, console};
use crate::files;
use crate::runtime::{Inputs, Runtime, Shapes, Subject, VerifyOptions};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    models: Pair,
    #[command(flatten)]
    settings: Settings,
}

/// Two models to run, and the sizes to run them at.
#[derive(clap::Args)]
pub struct Pair {
    /// The reference model, or - for standard input
    pub a: PathBuf,
    /// The model to compare with it
    pub b: PathBuf,
    /// Sizes for a dynamic input, such as x=1,3,640,640; may be repeated
    #[arg(long, value_name = "NAME=SIZES", value_parser = input_shape, conflicts_with = "inputs")]
    pub input_shape: Vec<(String, Vec<usize>)>,
}

/// Which runtime to use, and what to feed it.
#[derive(clap::Args)]
pub struct Running {
    /// ONNX Runtime's shared library [default: ORT_DYLIB_PATH, then Python's onnxruntime, then the system's]
    #[arg(long, value_name = "FILE")]
    pub ort_lib: Option<PathBuf>,
    /// Arrays to feed, named as the model's inputs [default: seeded random values]
    #[arg(long, value_name = "FILE.npz")]
    pub inputs: Option<PathBuf>,
}

/// How to verify.
#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub running: Running,
    /// The largest error allowed, relative to an output's largest magnitude [default: 1e-4; 1e-2 with float16]
    #[arg(long, value_name = "ERROR", value_parser = non_negative)]
    pub tolerance: Option<f64>,
}

impl Running {
    pub fn runtime(&self) -> Result<Runtime> {
        Runtime::load(self.ort_lib.as_deref())
    }

    pub fn inputs(&self, shapes: &Shapes) -> Inputs {
        match &self.inputs {
            Some(file) => Inputs::File(file.clone()),
            None if shapes.is_empty() => Inputs::Random,
            None => Inputs::Shaped(vec![shapes.clone()]),
        }
    }
}

impl Pair {
    /// For the start of an error message.
    pub fn names(&self) -> String {
        format!("{} and {}", files::shown(&self.a), files::shown(&self.b))
    }
}

/// Parses `NAME=1,3,640,640`.
pub fn input_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    let parse = |(name, sizes): (&str, &str)| {
        let sizes = sizes.split(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>()?;
        Some((name.to_owned(), sizes))
    };
    text.rsplit_once('=').and_then(parse).ok_or("expected a name and sizes, such as x=1,3,640,640")
}

pub fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("expected a number, 0 or more")
}

/// The model at `path`, or on standard input.
pub fn subject(path: &Path) -> Result<Subject> {
    if console::is_standard(path) { console::load(path).map(Subject::from) } else { Subject::open(path) }
}

pub fn run(Args { models, settings }: Args) -> Result<Outcome> {
    let (a, b) = (subject(&models.a)?, subject(&models.b)?);
    // A missing runtime is no fault of the models.
    settings.running.runtime()?;
    let (outcome, text) = compare(&a, &b, &settings, &models.input_shape).with_context(|| models.names())?;
    console::print(&format!("{text}\n"))?;
    Ok(outcome)
}

/// Verifies `b` against `a`, and gives the findings as styled lines. Sizes that `b` fixes need not be in `shapes`.
pub fn compare(a: &Subject, b: &Subject, settings: &Settings, shapes: &Shapes) -> Result<(Outcome, String)> {
    let options =
        VerifyOptions { inputs: settings.running.inputs(shapes), tolerance: settings.tolerance, ..Default::default() };
    let verification = settings.running.runtime()?.verify(a, b, &options)?;
    let (outcome, style) = match verification.mismatch {
        Some(_) => (Outcome::Failed, console::RED),
        None => (Outcome::Success, console::GREEN),
    };
    let text = verification.to_string();
    let (details, verdict) = text.split_at(text.rfind('\n').map_or(0, |end| end + 1));
    Ok((outcome, format!("{details}{style}{verdict}{style:#}")))
}
