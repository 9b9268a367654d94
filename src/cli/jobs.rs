//! What the main command's arguments ask for, and whether they can be carried out together.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::rewrite_args::Args;
use super::{console, verify};
use crate::Model;
use crate::files::{self, shown};

/// One model, and where it goes.
pub struct Job<'a> {
    pub input: &'a Path,
    /// `None` to rewrite without writing.
    pub output: Option<PathBuf>,
}

impl Job<'_> {
    /// The output, unless that is a standard stream.
    pub fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|output| !console::is_standard(output))
    }

    /// Whether the job shows nothing before its file appears, and so can be taken back until then.
    pub fn only_writes(&self, args: &Args) -> bool {
        self.file().is_some() && !args.check && !inspects(args)
    }
}

pub fn plan(args: &Args) -> Result<Vec<Job<'_>>> {
    let first = &args.models[0];
    ensure!(
        first.exists() || first.extension().is_some() || console::is_standard(first),
        "{} is neither a model nor a command; `nchwc-opt --help` lists the commands",
        shown(first)
    );
    let verify::Settings { running, tolerance } = &args.verification;
    ensure!(args.verify || (running.inputs.is_none() && tolerance.is_none()), "--inputs and --tolerance need --verify");
    let is_single = args.models.len() == 1;
    ensure!(
        is_single || (args.output.is_none() && args.report.is_empty()),
        "-o and --report take one model; for several, use --out-dir"
    );
    let needs_output = !inspects(args) || args.check || args.depfile.is_some();
    ensure!(
        args.output.is_some() || args.out_dir.is_some() || !needs_output,
        "no output is named; add -o OUT.onnx or --out-dir FOLDER"
    );
    ensure!(
        !(args.output.as_deref().is_some_and(console::is_standard)
            && (args.check || args.dump_after.is_some() || args.depfile.is_some())),
        "--check, --dump-after and --depfile need an output file, not `-`"
    );
    for report in &args.report {
        ensure!(is_page(report).is_some(), "--report {}: the name must end in .json or .html", shown(report));
    }
    let mut jobs: Vec<Job> = Vec::new();
    for input in &args.models {
        let in_folder = |folder: &PathBuf| {
            input
                .file_name()
                .filter(|_| !console::is_standard(input))
                .map(|name| folder.join(name))
                .with_context(|| format!("{}: --out-dir needs a file name", shown(input)))
        };
        let output = args.out_dir.as_ref().map(in_folder).transpose()?.or_else(|| args.output.clone());
        if let Some(earlier) = jobs.iter().find(|job| output.is_some() && job.output == output) {
            bail!("{} and {} would be written to the same file", shown(earlier.input), shown(input));
        }
        jobs.push(Job { input, output });
    }
    Ok(jobs)
}

/// Whether the run has something to tell even without an output.
fn inspects(args: &Args) -> bool {
    args.explain || args.verify || args.dump_after.is_some() || args.max_reorders.is_some() || !args.report.is_empty()
}

/// Whether a report is HTML or JSON.
pub fn is_page(path: &Path) -> Option<bool> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "html" | "htm" => Some(true),
        "json" => Some(false),
        _ => None,
    }
}

/// Refuses to write over anything that is read, or to write two things to one place.
pub fn protect_inputs(
    args: &Args,
    model: &Model,
    written: impl Iterator<Item = PathBuf>,
    output: Option<&Path>,
) -> Result<()> {
    let is_same = |a: &Path, b: &Path| !console::is_standard(b) && (a == b || files::is_same(a, b));
    let read = || args.models.iter().chain(model.data_files());
    let written: Vec<PathBuf> = written.collect();
    for path in &written {
        let Some(input) = read().find(|input| is_same(path, input)) else { continue };
        ensure!(args.force, "{} would replace the input {}; pass --force if that is meant", shown(path), shown(input));
        // Otherwise the input would stay behind without its weights.
        let replaces_model = output.is_some_and(|output| args.models.iter().any(|input| is_same(output, input)));
        ensure!(
            replaces_model,
            "{} would replace the data file of an input that stays; choose another output name",
            shown(path)
        );
    }
    for side in args.report.iter().chain(&args.depfile) {
        ensure!(
            !read().chain(&written).any(|other| is_same(side, other)),
            "{} would replace an input or the output",
            shown(side)
        );
    }
    Ok(())
}
