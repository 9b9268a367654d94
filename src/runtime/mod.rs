//! Running models in ONNX Runtime, which is loaded at run time. Nothing outside this module sees the `ort` crate.
//!
//! ```no_run
//! use nchwc_opt::runtime::{Runtime, Subject, VerifyOptions};
//!
//! let (before, after) = (Subject::open("model.onnx")?, Subject::open("fast.onnx")?);
//! let verification = Runtime::load(None)?.verify(&before, &after, &VerifyOptions::default())?;
//! assert!(verification.mismatch.is_none(), "{verification}");
//! # anyhow::Ok(())
//! ```

mod bench;
mod compare;
mod diverge;
mod inputs;
mod library;
mod npz;
mod session;
mod subject;
mod verify;

pub use bench::{BenchOptions, Benchmark, OperatorTime, Timing};
pub use inputs::{Inputs, Shapes};
pub use library::Runtime;
pub use subject::Subject;
pub use verify::{Case, Verification, VerifyOptions};

/// Whether `file` is an `.npz` archive that can be read. Only the fuzzer sees this.
#[cfg(fuzzing)]
pub fn is_npz(file: &[u8]) -> bool {
    npz::read(file).is_ok()
}

/// The inputs or the outputs of one run, by name.
type Tensors = Vec<(String, crate::tensor::Tensor)>;

fn find<'a, T>(named: &'a [(String, T)], name: &str) -> Option<&'a T> {
    named.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
}
