//! The arguments of the main command, and the options that they resolve to.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueEnum;

use super::verify;
use crate::{ExternalData, Goal, Options, OrtVersion, Target, Weights};

const TARGET: &str = "Target";
const INTERFACE: &str = "Inputs and outputs";
const STORAGE: &str = "Storage";
const CHECKS: &str = "Checks";
const INSIGHT: &str = "Reports";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
#[group(id = "rewrite")]
pub struct Args {
    /// Models to rewrite; `-` is standard input
    #[arg(required = true, value_name = "MODEL")]
    pub models: Vec<PathBuf>,
    /// Where the result goes; `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// A folder for the results, each under its model's name
    #[arg(long, value_name = "FOLDER", conflicts_with = "output")]
    pub out_dir: Option<PathBuf>,
    /// Allow the output to replace the input
    #[arg(long)]
    pub force: bool,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,

    /// The CPUs that the result must run on
    #[arg(long, default_value = "native", help_heading = TARGET)]
    pub target: Target,
    /// The target of a model that ONNX Runtime saved with blocked operators
    #[arg(long, value_name = "TARGET", hide_possible_values = true, help_heading = TARGET)]
    source_target: Option<Target>,
    /// The oldest ONNX Runtime that must load the result
    #[arg(long, value_name = "RELEASE", default_value_t = OrtVersion::OLDEST, help_heading = TARGET)]
    pub min_ort: OrtVersion,
    /// How many cores the model will run on
    #[arg(long, value_name = "N", default_value = "4", help_heading = TARGET)]
    pub cores: NonZeroUsize,
    /// `off` applies every legal rewrite, whether or not it pays; for tests
    #[arg(long, value_name = "SWITCH", default_value = "on", help_heading = TARGET)]
    cost_model: Switch,
    /// Leave out a pass; `nchwc-opt passes` lists them
    #[arg(long, value_name = "PASS", value_delimiter = ',', help_heading = TARGET)]
    skip: Vec<String>,

    /// Fix the dynamic sizes of an input, as in x=1,3,640,640
    #[arg(long, value_name = "NAME=SIZES", value_parser = verify::input_shape, help_heading = INTERFACE)]
    input_shape: Vec<(String, Vec<usize>)>,
    /// Make constants of the initializers that callers could override
    #[arg(long, help_heading = INTERFACE)]
    freeze_initializers: bool,
    /// Change an input or output from NCHW to NHWC
    #[arg(long, value_name = "NAME", help_heading = INTERFACE)]
    channels_last: Vec<String>,
    /// Change an input or output from NHWC to NCHW
    #[arg(long, value_name = "NAME", help_heading = INTERFACE)]
    channels_first: Vec<String>,

    /// Whether weights may grow for speed
    #[arg(long, value_name = "GOAL", default_value = "speed", help_heading = STORAGE)]
    optimize_for: Goal,
    /// How large weights are stored
    #[arg(long, value_name = "TYPE", default_value = "auto", help_heading = STORAGE)]
    pub weights: Weights,
    /// Whether weights go in OUTPUT.data
    #[arg(long, value_name = "WHEN", default_value = "auto", help_heading = STORAGE)]
    pub external_data: ExternalData,

    /// Write nothing, and fail if the output is not what this run would write
    #[arg(long, conflicts_with = "verify", help_heading = CHECKS)]
    pub check: bool,
    /// Fail, and write no model, if it would have more reorders than this
    #[arg(long, value_name = "N", help_heading = CHECKS)]
    pub max_reorders: Option<usize>,
    /// Compare results in ONNX Runtime before the output appears
    #[arg(long, help_heading = CHECKS)]
    pub verify: bool,
    #[command(flatten, next_help_heading = CHECKS)]
    pub verification: verify::Settings,

    /// Tell why each convolution stayed plain, and what forced each reorder
    #[arg(long, help_heading = INSIGHT)]
    pub explain: bool,
    /// Write the summary and reasons to FILE.json, or a page with both graphs to FILE.html
    #[arg(long, value_name = "FILE", help_heading = INSIGHT)]
    pub report: Vec<PathBuf>,
    /// Print the graph as it is after a pass first runs
    #[arg(long, value_name = "PASS", help_heading = INSIGHT)]
    pub dump_after: Option<String>,
    /// Write the files that the output depends on, as a rule for Make or Ninja
    #[arg(long, value_name = "FILE", help_heading = INSIGHT)]
    pub depfile: Option<PathBuf>,
}

impl Args {
    pub fn options(&self) -> Options {
        Options {
            target: self.target,
            source_target: self.source_target,
            min_ort: self.min_ort,
            cores: self.cores.get(),
            cost_model: self.cost_model == Switch::On,
            optimize_for: self.optimize_for,
            weights: self.weights,
            freeze_initializers: self.freeze_initializers,
            input_shapes: self.input_shape.clone(),
            channels_last: self.channels_last.clone(),
            channels_first: self.channels_first.clone(),
            skip: self.skip.clone(),
            stop_after: None,
        }
    }
}
