//! The `dump` command.

use std::path::PathBuf;

use anyhow::Result;

use super::{Outcome, console};
use crate::{DumpFormat, DumpOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The model, or - for standard input
    model: PathBuf,
    /// The language to print in
    #[arg(long, value_enum, default_value_t)]
    format: DumpFormat,
    /// Leave out the hashes and values of weights, so that retraining does not change the dump
    #[arg(long)]
    no_hashes: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let dump = console::load(&args.model)?.dump(&DumpOptions { format: args.format, hashes: !args.no_hashes });
    console::print_bytes(dump.as_bytes())?;
    Ok(Outcome::Success)
}
