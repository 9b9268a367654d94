//! What the integration tests share: a real ONNX Runtime, and rewriting a model to run it before and after.

#![allow(dead_code, reason = "each test program uses a part")]

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use nchwc_opt::runtime::{Runtime, VerifyOptions};
use nchwc_opt::{Model, Options, Report};

const PINNED_RUNTIME: &str = "1.32.0";

/// What `ORT_DYLIB_PATH` names, or else the pinned runtime, which is fetched on first use.
pub fn runtime_path() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| match std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        Some(path) => path.into(),
        None => fetch().expect("the tests need ONNX Runtime: make `python3 -m pip` work, or set ORT_DYLIB_PATH"),
    })
}

fn fetch() -> Result<PathBuf> {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let home = cache.join(format!("onnxruntime-{PINNED_RUNTIME}"));
    std::fs::create_dir_all(cache)?;
    // Test programs may run side by side. The rename keeps an interrupted download from counting.
    let lock = std::fs::File::create(cache.join("onnxruntime.lock"))?;
    lock.lock()?;
    if !home.exists() {
        let download = tempfile::tempdir_in(cache)?;
        let output = Command::new("python3")
            .args(["-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:", "--target"])
            .arg(download.path())
            .arg(format!("onnxruntime=={PINNED_RUNTIME}"))
            .output()
            .context("cannot run python3")?;
        ensure!(output.status.success(), "pip failed: {}", String::from_utf8_lossy(&output.stderr));
        std::fs::rename(download.path().join("onnxruntime"), &home)?;
    }
    Ok(home)
}

pub fn runtime() -> Runtime {
    Runtime::load(Some(runtime_path())).expect("the runtime loads")
}

/// A rewritten copy of `model`. A panic becomes an error, so that a test of many models can go on.
pub fn optimized(model: &Model, options: &Options) -> Result<Model> {
    Ok(optimized_with_report(model, options)?.0)
}

pub fn optimized_with_report(model: &Model, options: &Options) -> Result<(Model, Report)> {
    let mut model = model.clone();
    let report =
        panic::catch_unwind(AssertUnwindSafe(|| nchwc_opt::optimize(&mut model, options))).map_err(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            anyhow!("the rewrite panicked: {}", message.unwrap_or_default())
        })??;
    Ok((model, report))
}

/// Fails unless both models run and give the same results.
pub fn check_same(before: &Model, after: &Model, options: &VerifyOptions) -> Result<()> {
    let verification = runtime().verify(&before.clone().into(), &after.clone().into(), options)?;
    ensure!(verification.mismatch.is_none(), "{verification}");
    Ok(())
}
