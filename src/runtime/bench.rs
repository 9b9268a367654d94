//! Timing models, with the runtime's own optimizer on as users have it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::inputs::{self, Inputs, Shapes, Sizes};
use super::session::{Feed, Level, Session, Setup};
use super::{Runtime, Subject};
use crate::{Model, Target};

/// The runtime plans its memory over the first runs.
const WARM_UP_RUNS: usize = 2;
const FEWEST_ROUNDS: usize = 5;
const PROFILED_RUNS: usize = 5;

/// How to time two models. Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BenchOptions {
    /// What both models are fed. Of several sets of shapes the first is used. Dynamic sizes default to a batch of 1,
    /// and 224 elsewhere.
    pub inputs: Inputs,
    /// The threads that the runtime may use within an operator.
    pub threads: usize,
    /// How long to go on, past the first five rounds.
    pub duration: Duration,
    /// Whether to find where the time goes, in further runs.
    pub profile: bool,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self { inputs: Inputs::Random, threads: 1, duration: Duration::from_secs(3), profile: false }
    }
}

/// The times of two models that ran in turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Benchmark {
    /// The inputs' names and shapes.
    pub inputs: String,
    /// How often each model was timed.
    pub rounds: usize,
    /// The first model's times, and the second's.
    pub timings: [Timing; 2],
    /// The first model's time over the second's: its lower quartile, median and upper quartile over the rounds.
    pub speed_up: [f64; 3],
}

/// One model's times, in seconds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// Creating the session.
    pub load: f64,
    /// The median run.
    pub median: f64,
    /// The fastest run.
    pub best: f64,
    /// The operators that the runtime ran, most costly first. Empty without [`BenchOptions::profile`].
    pub operators: Vec<OperatorTime>,
}

/// What all nodes of one operator take in a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorTime {
    /// The operator, without its domain.
    pub name: String,
    /// How many nodes ran.
    pub nodes: usize,
    /// Their time together.
    pub seconds: f64,
}

impl Runtime {
    /// Runs `a` and `b` in turn, so that a change in the machine's load falls on both.
    pub fn bench(&self, a: &Subject, b: &Subject, options: &BenchOptions) -> Result<Benchmark> {
        let tensors = match options.inputs.chosen([a, b])?.into_iter().next() {
            Some(tensors) => tensors,
            None => inputs::random([a, b], &Shapes::new(), Sizes::USUAL)?,
        };
        let (feed, inputs) = (Feed::new(&tensors)?, inputs::describe(&tensors));
        let setup = Setup { threads: options.threads, ..Level::EnableAll.into() };
        let start = |subject, which| {
            self.warm(subject, setup, &feed).with_context(|| format!("the {which} model, at {inputs}"))
        };
        let mut sessions = [start(a, "first")?, start(b, "second")?];

        let (mut seconds, begun) = ([Vec::new(), Vec::new()], Instant::now());
        while seconds[0].len() < FEWEST_ROUNDS || begun.elapsed() < options.duration {
            for (session, seconds) in sessions.iter_mut().zip(&mut seconds) {
                seconds.push(session.time(&feed)?);
            }
        }
        let loads = sessions.map(|session| session.load_seconds);
        let timing = |index: usize, subject| -> Result<Timing> {
            let [best, median] = quantiles(seconds[index].clone(), [0.0, 0.5]);
            let operators = if options.profile { self.profile(subject, setup, &feed)? } else { Vec::new() };
            Ok(Timing { load: loads[index], median, best, operators })
        };
        let speed_up = quantiles(seconds[0].iter().zip(&seconds[1]).map(|(a, b)| a / b).collect(), [0.25, 0.5, 0.75]);
        Ok(Benchmark { inputs, rounds: seconds[0].len(), timings: [timing(0, a)?, timing(1, b)?], speed_up })
    }

    /// The seconds that the fastest of `runs` runs of `model` takes on random inputs. The runtime's optimizer is on if
    /// `optimize` is set; off, the nodes run as they stand.
    pub fn time(&self, model: &Model, threads: usize, runs: usize, optimize: bool) -> Result<f64> {
        let subject = Subject::from(model.clone());
        let feed = Feed::new(&inputs::random([&subject; 2], &Shapes::new(), Sizes::USUAL)?)?;
        let level = if optimize { Level::EnableAll } else { Level::DisableAll };
        let mut session = self.warm(&subject, Setup { threads, ..level.into() }, &feed)?;
        (0..runs.max(1)).try_fold(f64::INFINITY, |best, _| Ok(best.min(session.time(&feed)?)))
    }

    fn warm(&self, subject: &Subject, setup: Setup, feed: &Feed) -> Result<Session> {
        if let Some(target) = subject.foreign_target() {
            bail!("it is for {target}, and this CPU needs --target {}", Target::Native.resolved());
        }
        let mut session = Session::new(self, subject, setup)?;
        (0..WARM_UP_RUNS).try_for_each(|_| session.time(feed).map(drop))?;
        Ok(session)
    }

    fn profile(&self, subject: &Subject, setup: Setup, feed: &Feed) -> Result<Vec<OperatorTime>> {
        let mut session = self.warm(subject, Setup { profile: true, ..setup }, feed)?;
        (0..PROFILED_RUNS).try_for_each(|_| session.time(feed).map(drop))?;
        let events = serde_json::from_slice(&session.into_profile()?).context("cannot read ONNX Runtime's profile")?;
        Ok(operator_times(events))
    }
}

fn quantiles<const N: usize>(mut values: Vec<f64>, fractions: [f64; N]) -> [f64; N] {
    values.sort_by(f64::total_cmp);
    fractions.map(|fraction| values[(fraction * (values.len() - 1) as f64).round() as usize])
}

/// An entry in the profiler's trace. Entries are in the order in which they end.
#[derive(Deserialize)]
struct Event {
    name: String,
    #[serde(rename = "dur")]
    microseconds: f64,
    #[serde(default)]
    args: serde_json::Value,
}

fn operator_times(events: Vec<Event>) -> Vec<OperatorTime> {
    let mut totals: BTreeMap<&str, (usize, f64)> = BTreeMap::new();
    let runs = events.split(|event| event.name == "model_run").skip(WARM_UP_RUNS);
    for event in runs.flatten().filter(|event| event.name.ends_with("_kernel_time")) {
        // The nodes in a body have entries of their own.
        if let Some(operator) = event.args["op_name"].as_str().filter(|name| !["If", "Loop", "Scan"].contains(name)) {
            let total = totals.entry(operator).or_default();
            *total = (total.0 + 1, total.1 + event.microseconds / 1e6);
        }
    }
    let per_run = |(name, (nodes, seconds)): (&str, (usize, f64))| OperatorTime {
        name: name.to_owned(),
        nodes: nodes.div_ceil(PROFILED_RUNS),
        seconds: seconds / PROFILED_RUNS as f64,
    };
    let mut operators: Vec<_> = totals.into_iter().map(per_run).collect();
    operators.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    operators
}
