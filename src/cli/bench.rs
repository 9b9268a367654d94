//! The `bench` command.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Outcome;
use super::console::{self, BOLD};
use super::summary::counted;
use super::verify::{Pair, Running, non_negative, subject};
use crate::files::{printable, shown};
use crate::runtime::{BenchOptions, Benchmark, OperatorTime};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    models: Pair,
    #[command(flatten)]
    running: Running,
    /// Threads that ONNX Runtime runs each model on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// How long to go on timing, past the first five rounds
    #[arg(long, default_value = "3", value_parser = non_negative)]
    seconds: f64,
    /// Show where the time goes, by operator
    #[arg(long)]
    profile: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (a, b) = (subject(&args.models.a)?, subject(&args.models.b)?);
    let options = BenchOptions {
        inputs: args.running.inputs(&args.models.input_shape),
        threads: args.threads.into(),
        duration: Duration::try_from_secs_f64(args.seconds).context("--seconds")?,
        profile: args.profile,
    };
    let benchmark = args.running.runtime()?.bench(&a, &b, &options).with_context(|| args.models.names())?;
    let names = [shown(&args.models.a), shown(&args.models.b)];
    let mut lines = summary(&benchmark, &names, args.threads);
    if args.profile {
        for (name, timing) in names.iter().zip(&benchmark.timings) {
            lines.extend(profile(name, &timing.operators));
        }
    }
    console::print(&(lines.join("\n") + "\n"))?;
    Ok(Outcome::Success)
}

fn summary(benchmark: &Benchmark, names: &[String; 2], threads: u16) -> Vec<String> {
    let threads = counted(threads.into(), "thread");
    let mut lines = vec![
        format!("{}, {threads}, {} rounds", printable(&benchmark.inputs), benchmark.rounds),
        format!("{:>12} {:>12} {:>12}", "median", "best", "load"),
    ];
    for (name, timing) in names.iter().zip(&benchmark.timings) {
        lines.push(format!("{}  {name}", [timing.median, timing.best, timing.load].map(milliseconds).join(" ")));
    }
    let [low, median, high] = benchmark.speed_up;
    lines.push(format!("{BOLD}speed-up {median:.2}x{BOLD:#} (half of the rounds lie within {low:.2}x to {high:.2}x)"));
    lines
}

fn profile(model: &str, operators: &[OperatorTime]) -> Vec<String> {
    let total = operators.iter().map(|operator| operator.seconds).sum::<f64>().max(f64::MIN_POSITIVE);
    let row = |OperatorTime { name, nodes, seconds }: &OperatorTime| {
        format!("{} {:>5.1}% {nodes:>6}  {}", milliseconds(*seconds), 100.0 * seconds / total, printable(name))
    };
    let heading = format!("\n{BOLD}{model}{BOLD:#}\n{:>12} {:>6} {:>6}  operator", "time", "share", "nodes");
    [heading].into_iter().chain(operators.iter().map(row)).collect()
}

fn milliseconds(seconds: f64) -> String {
    format!("{:>9.3} ms", seconds * 1e3)
}
