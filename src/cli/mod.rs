//! The command line, with one file for each command.

mod bench;
mod console;
mod depfile;
mod diff;
mod dump;
mod heap;
mod jobs;
mod manual;
mod pack;
mod rewrite;
mod rewrite_args;
mod summary;
mod threads;
mod unpack;
mod verify;

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::files;
pub use heap::Heap;

const EXIT_CODES: &str = "0 success, 1 a check failed or the models differ, 2 an error.";

/// Rewrite ONNX models into blocked-channel (NCHWc) form with fused convolutions, for stock ONNX Runtime on CPUs
#[derive(Parser)]
#[command(name = "nchwc-opt", version, subcommand_negates_reqs = true)]
#[command(override_usage = "nchwc-opt [OPTIONS] <MODEL>...\n       nchwc-opt <COMMAND>")]
#[command(arg_required_else_help = true, max_term_width = 110)]
#[command(after_help = format!("Exit codes: {EXIT_CODES}"))]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Threads for the tool's own work [default: one for each core]
    #[arg(short, long, global = true, value_name = "N", display_order = 100)]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    rewrite: rewrite_args::Args,
}

#[derive(Subcommand)]
#[command(defer = true)]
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
pub fn main() -> ! {
    let outcome = run(&Cli::command().get_matches()).unwrap_or_else(console::error);
    // SAFETY: every file is closed and every stream flushed. The allocator's exit handler would only tidy memory.
    unsafe { libc::_exit(outcome as i32) }
}

fn leave_nothing_behind_on_signals() -> Result<()> {
    // A write past `ulimit -f` then fails as on a full disk, instead of killing the process.
    // SAFETY: ignoring a signal installs no handler.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    Ok(ctrlc::set_handler(|| files::abandon_and_exit(130))?)
}

/// clap's own setting for this would refuse `-j` before a command too.
fn refuse_rewrite_options(matches: &ArgMatches, command: &str) -> Result<()> {
    let is_given = |id: &str| id != "jobs" && matches.value_source(id) == Some(ValueSource::CommandLine);
    match Cli::command().get_arguments().find(|argument| is_given(argument.get_id().as_str())) {
        Some(argument) => {
            let name = argument.get_long().map_or_else(|| "a model".to_owned(), |name| format!("--{name}"));
            bail!("{name} cannot come before `{command}`")
        }
        None => Ok(()),
    }
}

fn run(matches: &ArgMatches) -> Result<Outcome> {
    if let Some(command) = matches.subcommand_name() {
        refuse_rewrite_options(matches, command)?;
    }
    let cli = Cli::from_arg_matches(matches)?;
    threads::start(cli.jobs)?;
    leave_nothing_behind_on_signals()?;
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
