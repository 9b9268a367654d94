//! Rewrites each `fixtures/**/*.txt`, compares the dump with the `.snap` file beside it, and runs the model before and
//! after in ONNX Runtime for each target.
//!
//! A fixture may start with these lines:
//!
//! - `// options: --cost-model on --min-ort 1.32`, with flags as the tool's. The defaults here are `--target avx2` and
//!   `--cost-model off`.
//! - `// run: x=1,3,8,8 y=1,4`, once for each run, where the sizes that `verify` picks do not suit.
//!
//! `NCHWC_FIXTURE=conv/` keeps the fixtures whose path contains that text. `INSTA_UPDATE=always` accepts new dumps.

mod common;

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use nchwc_opt::runtime::{Inputs, VerifyOptions};
use nchwc_opt::{DumpOptions, Model, Options, Target};

#[test]
fn dumps_match_their_snapshots() {
    for_each_fixture(|fixture| {
        let mut style = DumpOptions::default();
        style.hashes = false;
        let dump = common::optimized(&fixture.model, &fixture.options)?.dump(&style);
        let name = fixture.path.file_stem().context("no name")?.to_string_lossy();
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path(fixture.path.parent().context("no folder")?);
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        panic::catch_unwind(AssertUnwindSafe(|| settings.bind(|| insta::assert_snapshot!(&*name, dump))))
            .map_err(|_| anyhow!("the dump differs from its snapshot"))
    });
}

#[test]
fn results_stay_the_same() {
    for_each_fixture(|fixture| {
        let mut targets = vec![Target::Avx2, Target::Avx512, Target::Onnx];
        if !targets.contains(&fixture.options.target) {
            targets.push(fixture.options.target);
        }
        targets.into_iter().try_for_each(|target| {
            let mut options = fixture.options.clone();
            options.target = target;
            common::optimized(&fixture.model, &options)
                .and_then(|after| common::check_same(&fixture.model, &after, &fixture.verify))
                .with_context(|| format!("--target {target}"))
        })
    });
}

/// Reports every fixture that fails, not only the first.
fn for_each_fixture(check: impl Fn(&Fixture) -> Result<()>) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let filter = std::env::var("NCHWC_FIXTURE").unwrap_or_default();
    let name = |path: &Path| path.strip_prefix(&root).unwrap_or(path).display().to_string();
    let mut paths = texts_under(&root);
    paths.retain(|path| name(path).contains(&filter));
    paths.sort();
    assert!(!paths.is_empty(), "no fixture matches {filter:?}");

    let failure = |path: &PathBuf| {
        let error = Fixture::read(path).and_then(|fixture| check(&fixture)).err()?;
        Some(format!("{}: {error:#}", name(path)))
    };
    let failures: Vec<String> = paths.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {} fixtures fail:\n\n{}", failures.len(), paths.len(), failures.join("\n\n"));
}

fn texts_under(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| texts_under(&entry.unwrap().path())).collect();
    }
    if path.extension().is_some_and(|extension| extension == "txt") { vec![path.to_owned()] } else { Vec::new() }
}

struct Fixture {
    path: PathBuf,
    model: Model,
    options: Options,
    verify: VerifyOptions,
}

impl Fixture {
    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)?;
        let directives = |prefix| text.lines().filter_map(move |line| line.strip_prefix(prefix));
        let options = options(directives("// options:").flat_map(str::split_whitespace))?;
        let runs = directives("// run:").map(|line| line.split_whitespace().map(shape).collect());
        let mut verify = VerifyOptions::default();
        verify.inputs = Inputs::Shaped(runs.collect::<Result<_>>()?);
        Ok(Self { path: path.to_owned(), model: Model::from_text(&text)?, options, verify })
    }
}

fn options<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<Options> {
    fn choice<T: ValueEnum>(word: &str) -> Result<T> {
        T::from_str(word, false).map_err(anyhow::Error::msg)
    }
    let mut options = Options::default();
    (options.target, options.cost_model) = (Target::Avx2, false);
    while let Some(flag) = words.next() {
        let mut value = || words.next().with_context(|| format!("{flag} needs a value"));
        match flag {
            "--target" => options.target = choice(value()?)?,
            "--source-target" => options.source_target = Some(choice(value()?)?),
            "--min-ort" => options.min_ort = value()?.parse().map_err(anyhow::Error::msg)?,
            "--cores" => options.cores = value()?.parse()?,
            "--cost-model" => options.cost_model = value()? == "on",
            "--optimize-for" => options.optimize_for = choice(value()?)?,
            "--weights" => options.weights = choice(value()?)?,
            "--freeze-initializers" => options.freeze_initializers = true,
            "--input-shape" => options.input_shapes.push(shape(value()?)?),
            "--skip" => options.skip.extend(value()?.split(',').map(str::to_owned)),
            "--dump-after" => options.stop_after = Some(value()?.to_owned()),
            _ => bail!("fixtures do not take {flag}"),
        }
    }
    Ok(options)
}

fn shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, sizes) = text.split_once('=').context("expected NAME=SIZES")?;
    Ok((name.to_owned(), sizes.split(',').map(str::parse).collect::<Result<_, _>>()?))
}
