//! Rewrites seeded random graphs and runs them before and after in ONNX Runtime.
//!
//! `NCHWC_GRAPHS` sets how many. `NCHWC_SEED` replays one, or with `NCHWC_GRAPHS` sets the first. `NCHWC_TARGET` fixes
//! the target. A failure is printed as a fixture. Should the runtime crash, `target/tmp/random-graph-*.txt` holds
//! the graphs that were running.

mod bands;
#[path = "../common/mod.rs"]
mod common;
mod convolutions;
mod elementwise;
mod graph;
mod heads;
mod motifs;
mod movement;
mod random;
mod rows;
mod windows;

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nchwc_opt::runtime::{Inputs, Shapes, VerifyOptions};
use nchwc_opt::{Goal, Model, Options, OrtVersion, Target};

use graph::Sample;
use random::Random;

const USUAL_COUNT: u64 = 300;
/// Shrinking takes many runs, and one fault tends to show in many graphs.
const MOST_SHRUNK: usize = 40;

fn seeds(usual_count: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let first = setting("NCHWC_SEED");
    let count = setting("NCHWC_GRAPHS").unwrap_or(if first.is_some() { 1 } else { usual_count });
    let first = first.unwrap_or(0);
    first..first + count
}

#[test]
fn results_stay_the_same() {
    let seeds = seeds(USUAL_COUNT);
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = |worker: usize| {
        let trace = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("random-graph-{worker}.txt"));
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| seeds.contains(seed))
        {
            let trial = Trial::new(seed);
            std::fs::write(&trace, trial.fixture()).unwrap();
            if let Err(error) = trial.run() {
                let shrink = failed.lock().unwrap().len() < MOST_SHRUNK;
                let (trial, error) = if shrink { trial.shrunk(error) } else { (trial, error) };
                println!("==== seed {seed}: {error:#}\n{}", trial.fixture());
                failed.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for worker in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(move || work(worker));
        }
    });
    let mut failed = failed.into_inner().unwrap();
    failed.sort_unstable();
    let count = seeds.count();
    assert!(failed.is_empty(), "{} of {count} graphs fail; replay one with NCHWC_SEED: {failed:?}", failed.len());
}

/// A graph and the options to rewrite it with. Each step has a seed of its own, so any of them can be left out.
#[derive(Clone)]
struct Trial {
    seed: u64,
    steps: Vec<u64>,
    options: Options,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let random = Random::new(!seed);
        let mut options = Options::default();
        let foreign = if Target::Native.resolved() == Target::Avx2 { Target::Avx512 } else { Target::Avx2 };
        options.target = if random.percent(75) {
            Target::Native.resolved()
        } else {
            random.pick(&[Target::Onnx, foreign, Target::Portable])
        };
        if let Ok(name) = std::env::var("NCHWC_TARGET") {
            options.target = Target::from_str(&name, true).expect("a target");
        }
        options.cost_model = random.percent(25);
        options.min_ort = random.pick(&[OrtVersion::OLDEST, OrtVersion::new(1, 32)]);
        options.cores = random.pick(&[1, 2, 4, 16]);
        // This also keeps rewrites that enlarge weights from hiding the direct forms.
        options.optimize_for = if random.percent(25) { Goal::Size } else { Goal::Speed };
        Self { seed, steps: (0..random.range(2, 10)).map(|_| random.bits()).collect(), options }
    }

    fn sample(&self) -> Sample {
        graph::generate(self.seed, &self.steps)
    }

    fn run(&self) -> Result<()> {
        let sample = self.sample();
        let before = Model::from_text(&sample.text).context("the generator's text is wrong")?;
        let after = common::optimized(&before, &self.options)?;
        let settings = |runs: Vec<Shapes>| {
            let mut settings = VerifyOptions::default();
            // The generator keeps values near 1, and an output of a few elements may cancel by chance.
            (settings.inputs, settings.least_scale) = (Inputs::Shaped(runs), 0.5);
            settings
        };
        common::check_same(&before, &after, &settings(sample.runs))?;
        // Many operators refuse an empty batch, so the original may.
        if let Some(run) = sample.empty_batch
            && let Ok(verification) = common::runtime().verify(&before.into(), &after.into(), &settings(vec![run]))
        {
            ensure!(verification.mismatch.is_none(), "{verification}");
        }
        Ok(())
    }

    /// The trial without the steps that it fails without.
    fn shrunk(self, error: anyhow::Error) -> (Self, anyhow::Error) {
        let without = |step| {
            let mut smaller = self.clone();
            smaller.steps.remove(step);
            smaller.run().err().map(|error| (smaller, error))
        };
        match (0..self.steps.len()).rev().find_map(without) {
            Some((smaller, error)) => smaller.shrunk(error),
            None => (self, error),
        }
    }

    fn fixture(&self) -> String {
        let Options { target, min_ort, cores, .. } = self.options;
        let cost_model = if self.options.cost_model { "on" } else { "off" };
        let goal = format!("{:?}", self.options.optimize_for).to_lowercase();
        let mut text =
            format!("// seed {}\n// options: --target {target} --min-ort {min_ort} --cores {cores}", self.seed);
        text += &format!(" --cost-model {cost_model} --optimize-for {goal}\n");
        let sample = self.sample();
        for run in &sample.runs {
            let shapes: Vec<_> = run.iter().map(|(name, dims)| format!("{name}={}", graph::joined(dims))).collect();
            text += &format!("// run: {}\n", shapes.join(" "));
        }
        text + &sample.text
    }
}
