//! Finding and loading ONNX Runtime's shared library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use ort::environment::{Environment, EnvironmentBuilder};
use ort::logging::LogLevel;

use crate::files;

const REMEDY: &str = "run `pip install onnxruntime`, or name its shared library with --ort-lib or ORT_DYLIB_PATH";

/// Prints the package's folder without importing it. The working folder, which `-c` puts on the path, is left out.
const FIND_PACKAGE: &str = "import sys; sys.path = [p for p in sys.path if p]; import importlib.util; \
    print(importlib.util.find_spec('onnxruntime').submodule_search_locations[0])";

/// A loaded ONNX Runtime.
#[derive(Clone)]
pub struct Runtime(pub(super) Environment);

impl Runtime {
    /// Loads `library`, or else the first of: `ORT_DYLIB_PATH`, the active Python's `onnxruntime` package, and what
    /// the system's loader finds. A path may also be the package's folder.
    ///
    /// A process holds one runtime, so calls after the first that succeeds return that one.
    pub fn load(library: Option<&Path>) -> Result<Self> {
        static LOADED: Mutex<Option<Runtime>> = Mutex::new(None);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = &*loaded {
            return Ok(runtime.clone());
        }
        let variable = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
        let builder = match library.map(Path::to_owned).or(variable).or_else(python_library) {
            Some(path) => open(&path)
                .map_err(|error| anyhow!("cannot load ONNX Runtime from {}: {error}; {REMEDY}", files::shown(&path)))?,
            None => ort::init_from(format!("{DLL_PREFIX}onnxruntime{DLL_SUFFIX}"))
                .map_err(|_| anyhow!("cannot find ONNX Runtime 1.17 or later; {REMEDY}"))?,
        };
        let environment = builder.with_telemetry(false).build().context("cannot start ONNX Runtime")?;
        environment.set_log_level(LogLevel::Fatal);
        Ok(loaded.insert(Self(environment)).clone())
    }
}

fn open(path: &Path) -> Result<EnvironmentBuilder> {
    let path = path.canonicalize()?;
    let file = if path.is_dir() { library_in(&path).context("the folder does not hold it")? } else { path };
    ort::init_from(file).map_err(|error| match error {
        ort::LoadDynamicError::Dlopen { .. } => anyhow!("it is no shared library for this system"),
        other => anyhow!("{other}"),
    })
}

/// The library in `folder`, or where the Python package keeps it. Its name may carry a version.
fn library_in(folder: &Path) -> Option<PathBuf> {
    let is_library = |name: &str| name.starts_with(&format!("{DLL_PREFIX}onnxruntime.")) && name.contains(DLL_SUFFIX);
    let entries = [folder.to_owned(), folder.join("capi")].into_iter().flat_map(|folder| folder.read_dir()).flatten();
    entries.flatten().filter(|entry| is_library(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).max()
}

fn python_library() -> Option<PathBuf> {
    ["python3", "python"].into_iter().find_map(|python| {
        let output = Command::new(python).args(["-c", FIND_PACKAGE]).stdin(Stdio::null()).output().ok()?;
        let folder = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
        library_in(Path::new(folder.trim_end()))
    })
}
