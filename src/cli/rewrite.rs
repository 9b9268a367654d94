//! The main command: rewrite models, and check or write the results.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::rewrite_args::Args;
use super::{Outcome, console, depfile, summary, verify};
use crate::contents::Contents;
use crate::files::{self, Draft, shown};
use crate::onnx::{Encoded, Files};
use crate::runtime::Subject;
use crate::tensor::{FiniteCheck, Rope};
use crate::{DumpOptions, Model, Options, Report, idle, passes, text};

/// Smaller outputs are written before a progress bar could be read.
const LONG_WORK: u64 = 64 << 20;

/// One model, and where it goes.
struct Job<'a> {
    input: &'a Path,
    /// `None` to rewrite without writing.
    output: Option<PathBuf>,
}

impl Job<'_> {
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|output| !console::is_standard(output))
    }
}

/// Stops a rewrite that `--verify` has failed.
#[derive(Debug)]
struct Mismatch;

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the results differ")
    }
}

/// A model that fails does not stop the others. The worst outcome is the command's.
pub fn run(args: &Args) -> Result<Outcome> {
    let (options, jobs) = (args.options(), jobs(args)?);
    if args.verify {
        args.verification.running.runtime()?;
    }
    let (mut worst, mut rules) = (Outcome::Success, String::new());
    for job in &jobs {
        worst = worst.max(rewrite(args, &options, job, &mut rules).unwrap_or_else(console::error));
    }
    if let Some(path) = args.depfile.as_ref().filter(|_| worst == Outcome::Success && !args.check) {
        write_text(path, &rules)?;
    }
    Ok(worst)
}

fn jobs(args: &Args) -> Result<Vec<Job<'_>>> {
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
fn is_page(path: &Path) -> Option<bool> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "html" | "htm" => Some(true),
        "json" => Some(false),
        _ => None,
    }
}

fn write_text(path: &Path, text: &str) -> Result<()> {
    files::write_whole(path, |file| std::io::Write::write_all(file, text.as_bytes()))
}

fn rewrite(args: &Args, options: &Options, job: &Job, rules: &mut String) -> Result<Outcome> {
    let mut model = console::load(job.input)?;
    // A run that only writes a file can be taken back until that appears, so its weights are checked on the side.
    let only_writes = job.file().is_some() && !args.check && !inspects(args);
    if let Some(source) = model.1.clone().filter(|_| only_writes) {
        let check = model.take_check();
        let outcome = rewrite_loaded(args, options, job, rules, model, &check);
        if check.passes() {
            return outcome;
        }
        model = Model::decode_warily(source).with_context(|| console::name(job.input))?;
    }
    rewrite_loaded(args, options, job, rules, model, &FiniteCheck::default())
}

/// Writes nothing unless `check` passes.
fn rewrite_loaded(
    args: &Args,
    options: &Options,
    job: &Job,
    rules: &mut String,
    mut model: Model,
    check: &FiniteCheck,
) -> Result<Outcome> {
    let source = model.1.clone();
    let original = (args.verify || args.dump_after.is_some() || !args.report.is_empty()).then(|| model.clone());
    let name = || console::name(job.input);
    if let (Some(pass), Some(mut partial)) = (&args.dump_after, original.clone()) {
        crate::optimize(&mut partial, &Options { stop_after: Some(pass.clone()), ..options.clone() })
            .with_context(name)?;
        console::print(&partial.dump(&DumpOptions::default()))?;
    }
    let file = job.file();
    // A folder is made only for a run that has come as far as writing.
    let draft =
        file.filter(|file| !args.check && files::folder_of(file).is_dir()).and_then(|file| Draft::beside(file).ok());
    let expected = model.0.bytes_read as usize;
    let priming = draft.iter().flat_map(|draft| Rope::prime(&draft.file, expected));
    let mut chores = priming.chain(std::iter::from_fn(|| check.step()));
    let report = idle::during(&mut chores, || crate::optimize(&mut model, options)).with_context(name)?;
    // A gate that counted nothing must not pass.
    ensure!(
        !(model.target().is_some() && report.rewrites.is_empty() && (args.explain || args.max_reorders.is_some())),
        "{}: it is blocked already; --explain and --max-reorders need the original model",
        name()
    );
    let external = if job.output.is_some() { args.external_data } else { crate::ExternalData::Auto };
    let path = file.or(job.output.is_none().then_some(Path::new("model.onnx")));
    let laid_out = idle::during(chores, || Files::new(&model.0, path, external)).with_context(name)?;
    let sizes = summary::Sizes { before: model.0.bytes_read, after: laid_out.len() };
    if !args.check {
        let written = file.into_iter().flat_map(|file| [Some(file.to_owned()), laid_out.data_path(file)]).flatten();
        protect_inputs(args, &model, written, file)?;
    }

    let mut outcome = Outcome::Success;
    if let Some(limit) = args.max_reorders.filter(|&limit| report.reorders > limit) {
        outcome = console::failure(&format!(
            "{}: {}, and --max-reorders allows {limit}; --explain tells why",
            name(),
            summary::counted(report.reorders, "reorder")
        ));
    } else if let Some(file) = file.filter(|_| args.check) {
        if !laid_out.are_at(file) {
            outcome = console::failure(&format!("{} is not what this run would write", shown(file)));
        }
    } else {
        outcome = deliver(args, job, &laid_out, draft, original.as_ref(), &model, check)?;
    }
    if outcome == Outcome::Success && !args.quiet {
        console::tell(&summary::text(job.input, job.output.as_deref(), args, &report, sizes));
    }
    if args.explain {
        if args.models.len() > 1 && (args.quiet || outcome != Outcome::Success) {
            console::tell(&name());
        }
        console::tell(&summary::explanation(&report));
    }
    if let Some(original) = original.as_ref().filter(|_| !args.check) {
        write_reports(args, original, &model, &report, sizes)?;
    }
    if let Some(file) = file.filter(|_| args.depfile.is_some()) {
        rules.push_str(&depfile::rule(file, job.input, model.data_files())?);
    }
    source.iter().flat_map(Encoded::files).for_each(Contents::release);
    // Freeing a large graph takes longer than leaving it to the end of the process.
    drop(laid_out);
    if args.models.len() == 1 {
        std::mem::forget(model);
    }
    Ok(outcome)
}

/// Refuses to write over anything that is read, or to write two things to one place.
fn protect_inputs(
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

/// Verifies the result if asked, and only then lets it appear.
fn deliver(
    args: &Args,
    job: &Job,
    laid_out: &Files,
    draft: Option<Draft>,
    original: Option<&Model>,
    model: &Model,
    check: &FiniteCheck,
) -> Result<Outcome> {
    let approve = |staged: Option<&Path>| match original.filter(|_| args.verify) {
        Some(original) => {
            // The reference gets the interface that was asked for, and nothing else.
            let mut reference = original.clone();
            passes::change_interface(&mut reference.0, &args.options())?;
            let result = staged.map_or_else(|| Ok(model.clone().into()), Subject::open)?;
            let (outcome, findings) = verify::compare(&reference.into(), &result, &args.verification, &Vec::new())
                .with_context(|| shown(job.input))?;
            if outcome != Outcome::Success || !args.quiet {
                console::tell(&findings);
            }
            if outcome == Outcome::Success { Ok(()) } else { Err(anyhow::Error::msg(Mismatch)) }
        }
        None => Ok(()),
    };
    let delivered = match &job.output {
        None => approve(None),
        Some(output) if console::is_standard(output) => {
            approve(None).and_then(|()| console::print_bytes(&laid_out.to_vec()))
        }
        Some(output) => {
            let bar = progress_bar(laid_out.len(), args.quiet);
            let saved = laid_out.save(output, draft, &|done| bar.set_position(done), &|| check.step(), |staged| {
                bar.finish_and_clear();
                ensure!(check.passes(), "a weight is NaN or infinite");
                approve(Some(staged))
            });
            bar.finish_and_clear();
            saved
        }
    };
    match delivered {
        Err(error) if error.is::<Mismatch>() => {
            Ok(console::failure(&format!("{}: {error}, so nothing was written", shown(job.input))))
        }
        delivered => delivered.map(|()| Outcome::Success),
    }
}

/// indicatif draws only on a terminal.
fn progress_bar(bytes: u64, quiet: bool) -> ProgressBar {
    if quiet || bytes < LONG_WORK {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("writing {wide_bar} {decimal_bytes}/{decimal_total_bytes}")
        .expect("the template is valid");
    ProgressBar::new(bytes).with_style(style)
}

fn write_reports(args: &Args, original: &Model, model: &Model, report: &Report, sizes: summary::Sizes) -> Result<()> {
    for path in &args.report {
        let text = if is_page(path) == Some(true) {
            text::html_report(&original.0, &model.0, report)
        } else {
            summary::json(report, sizes)?
        };
        write_text(path, &text)?;
    }
    Ok(())
}
