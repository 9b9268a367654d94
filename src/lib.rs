//! Rewrites ONNX models into blocked-channel (NCHWc) form with fused convolutions, for stock ONNX Runtime on CPUs.
//!
//! [`load`] a model, [`optimize`] it and [`save`] it. None of the three needs ONNX Runtime.
//!
//! ```
//! use nchwc_opt::{Options, Target};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (input, output) = (folder.path().join("model.onnx"), folder.path().join("fast.onnx"));
//! # let text = "graph g (x: float[1,3,64,64]) -> (y) { y = Conv(x, float[32,3,3,3]) }";
//! # nchwc_opt::save(&nchwc_opt::Model::from_text(text)?, &input)?;
//! let mut options = Options::default();
//! options.target = Target::Avx2;
//!
//! let mut model = nchwc_opt::load(&input)?;
//! let report = nchwc_opt::optimize(&mut model, &options)?;
//! nchwc_opt::save(&model, &output)?;
//! assert_eq!(report.blocked_convolutions, 1);
//! # anyhow::Ok(())
//! ```
//!
//! # In a build script
//!
//! Depend on the crate with `default-features = false`. Name a target, since the default suits only the build host.
//!
//! ```standalone_crate
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # unsafe { std::env::set_var("OUT_DIR", folder.path().join("out")) };
//! # let text = "graph g (x: float[1,3,64,64]) -> (y) { y = Conv(x, float[32,3,3,3]) }";
//! # nchwc_opt::save(&nchwc_opt::Model::from_text(text)?, "model.onnx")?;
//! let mut model = nchwc_opt::load("model.onnx")?;
//! println!("cargo::rerun-if-changed=model.onnx");
//! for file in model.data_files() {
//!     println!("cargo::rerun-if-changed={}", file.display());
//! }
//!
//! let mut options = nchwc_opt::Options::default();
//! options.target = nchwc_opt::Target::Portable;
//! nchwc_opt::optimize(&mut model, &options)?;
//! nchwc_opt::save(&model, std::path::Path::new(&std::env::var("OUT_DIR")?).join("model.onnx"))?;
//! # anyhow::Ok(())
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | none | Rewriting, and [`pack`] for weights in other kernels' layouts |
//! | `runtime` | The `runtime` module, which compares and times models in ONNX Runtime |
//! | `cli` (default) | The `nchwc-opt` program, and `runtime` |

#![warn(missing_docs)]
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "a few internals serve only the CLI"))]

mod api;
#[doc(hidden)]
pub mod calibration;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod contents;
mod cost;
mod files;
mod idle;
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
