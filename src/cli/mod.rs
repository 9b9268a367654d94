//! The command line, with one file for each command.

mod bench;
mod console;
mod depfile;
mod diff;
mod dump;
mod manual;
mod pack;
mod rewrite;
mod rewrite_args;
mod summary;
mod unpack;
mod verify;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::files;

/// Rewrite ONNX models into blocked-channel (NCHWc) form with fused convolutions, for stock ONNX Runtime on CPUs
#[derive(Parser)]
#[command(name = "nchwc-opt", version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true, max_term_width = 110)]
#[command(after_help = "Exit codes: 0 success, 1 a check failed or the models differ, 2 an error.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    rewrite: rewrite_args::Args,
    /// Threads for the tool's own work [default: one for each core]
    #[arg(short, long, global = true, value_name = "N", help_heading = "Options")]
    jobs: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
enum Command {
    /// Print a model's graph in a stable form, for snapshots
    Dump(dump::Args),
    /// Show how the graphs of two models differ
    Diff(diff::Args),
    /// Run two models in ONNX Runtime and compare their results
    Verify(verify::Args),
    /// Time two models in ONNX Runtime
    Bench(bench::Args),
    /// Pack a tensor, or a model's filters, in a blocked layout for other kernels
    Pack(pack::Args),
    /// Undo `pack` for a tensor
    Unpack(unpack::Args),
    /// List the passes, in the order in which they first run
    Passes,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

/// How a command ended, from best to worst. Its number is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Success,
    /// A check failed, or the models differ.
    Failed,
    /// An error that has been told.
    Error,
}

/// Runs the tool on the process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(run(Cli::parse()).unwrap_or_else(console::error) as u8)
}

fn run(cli: Cli) -> Result<Outcome> {
    ctrlc::set_handler(|| files::abandon_and_exit(130))?;
    if let Some(jobs) = cli.jobs {
        rayon::ThreadPoolBuilder::new().num_threads(jobs.get()).build_global()?;
    }
    match cli.command {
        Some(Command::Dump(args)) => dump::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Verify(args)) => verify::run(args),
        Some(Command::Bench(args)) => bench::run(args),
        Some(Command::Pack(args)) => pack::run(args),
        Some(Command::Unpack(args)) => unpack::run(args),
        Some(Command::Passes) => manual::passes(),
        Some(Command::Completions { shell }) => manual::completions(shell),
        Some(Command::Man) => manual::man_page(),
        None => rewrite::run(&cli.rewrite),
    }
}
