//! Rewrites ONNX models into blocked-channel (NCHWc) form with fused convolutions, for stock ONNX Runtime on CPUs.

mod api;
#[doc(hidden)]
pub mod calibration;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cost;
mod files;
mod ir;
mod layout;
mod onnx;
mod ops;
mod options;
pub mod pack;
mod passes;
mod report;
mod rewrite;
#[cfg(feature = "runtime")]
pub mod runtime;
mod solver;
mod target;
mod tensor;
mod text;

pub use api::{Model, load, optimize, save};
pub use onnx::ExternalData;
pub use options::{Goal, Options, OrtVersion, Target, Weights};
pub use report::{Reason, ReasonKind, Report};
pub use text::{DumpFormat, DumpOptions};
