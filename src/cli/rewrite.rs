//! The main command: rewrite models, and check or write the results.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::jobs::{self, Job};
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
    let (options, jobs) = (args.options(), jobs::plan(args)?);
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

fn write_text(path: &Path, text: &str) -> Result<()> {
    files::write_whole(path, |file| std::io::Write::write_all(file, text.as_bytes()))
}

fn rewrite(args: &Args, options: &Options, job: &Job, rules: &mut String) -> Result<Outcome> {
    let mut model = console::load(job.input)?;
    if let Some(source) = model.1.clone().filter(|_| job.only_writes(args)) {
        // The weights are checked on the side, up to the end of the write.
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
        jobs::protect_inputs(args, &model, written, file)?;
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
        let text = if jobs::is_page(path) == Some(true) {
            text::html_report(&original.0, &model.0, report)
        } else {
            summary::json(report, sizes)?
        };
        write_text(path, &text)?;
    }
    Ok(())
}
