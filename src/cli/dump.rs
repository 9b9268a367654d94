//! The `dump` command.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use super::{Outcome, console};
use crate::{DumpFormat, DumpOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The model, or - for standard input
    model: PathBuf,
    /// The language to print in
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Leave out the hashes and values of weights, so that retraining does not change the dump
    #[arg(long)]
    no_hashes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// One node a line
    Text,
    /// The same content, for programs
    Json,
    /// A picture, for Graphviz
    Dot,
}

pub fn run(args: Args) -> Result<Outcome> {
    let format = match args.format {
        Format::Text => DumpFormat::Text,
        Format::Json => DumpFormat::Json,
        Format::Dot => DumpFormat::Dot,
    };
    let dump = console::load(&args.model)?.dump(&DumpOptions { format, hashes: !args.no_hashes });
    console::print_bytes(dump.as_bytes())?;
    Ok(Outcome::Success)
}
