//! What the user asks of a rewrite.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// How to rewrite a model. Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The CPUs that the result must run on.
    pub target: Target,
    /// The target of an input that is blocked already and does not record it, as one that ONNX Runtime saved.
    pub source_target: Option<Target>,
    /// The oldest ONNX Runtime that must load the result.
    pub min_ort: OrtVersion,
    /// How many cores the model will run on.
    pub cores: usize,
    /// Whether rewrites must pay. Off, every legal one is applied, which is for tests.
    pub cost_model: bool,
    /// Whether weights may grow for speed.
    pub optimize_for: Goal,
    /// How large weights are stored.
    pub weights: Weights,
    /// Whether initializers that callers could override become constants.
    pub freeze_initializers: bool,
    /// Sizes for dynamic inputs, by input name.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// Inputs and outputs to change from NCHW to NHWC.
    pub channels_last: Vec<String>,
    /// Inputs and outputs to change from NHWC to NCHW.
    pub channels_first: Vec<String>,
    /// Passes to leave out, by name.
    pub skip: Vec<String>,
    /// A pass after which to stop, for looking at its work.
    pub stop_after: Option<String>,
}

impl Options {
    pub(crate) fn skips(&self, pass: &str) -> bool {
        self.skip.iter().any(|name| name == pass)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::Native,
            source_target: None,
            min_ort: OrtVersion::OLDEST,
            cores: 4,
            cost_model: true,
            optimize_for: Goal::Speed,
            weights: Weights::Auto,
            freeze_initializers: false,
            input_shapes: Vec::new(),
            channels_last: Vec::new(),
            channels_first: Vec::new(),
            skip: Vec::new(),
            stop_after: None,
        }
    }
}

/// The CPUs that a model is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Target {
    /// Whichever of avx2, avx512 and onnx suits this machine
    Native,
    /// x86-64 without AVX-512: blocks of 8 channels
    Avx2,
    /// x86-64 with AVX-512: blocks of 16 channels
    Avx512,
    /// Every CPU: one file that picks its form when it is loaded
    Portable,
    /// Standard operators only, for any runtime
    Onnx,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What a rewrite favours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Goal {
    /// Enlarge a layer's weights where that is clearly faster
    Speed,
    /// Never enlarge weights beyond padding
    Size,
}

/// How large weights are stored. Arithmetic is float32 either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Weights {
    /// As precisely as in the input, which loses nothing
    Auto,
    /// As float32
    F32,
    /// As float16, which halves the file and rounds the weights
    F16,
}

/// A release of ONNX Runtime, such as `1.17`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OrtVersion {
    major: u32,
    minor: u32,
}

impl OrtVersion {
    /// The oldest release that the tool writes for.
    pub const OLDEST: Self = Self::new(1, 17);

    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

impl FromStr for OrtVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major, minor] | &[major, minor, _]) if Self::new(major, minor) >= Self::OLDEST => {
                Ok(Self::new(major, minor))
            }
            Ok([_, _] | [_, _, _]) => Err(format!("the oldest supported release is {}", Self::OLDEST)),
            _ => Err("expected a release such as 1.32".to_owned()),
        }
    }
}

impl fmt::Display for OrtVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
