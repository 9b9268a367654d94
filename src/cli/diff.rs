//! The `diff` command.

use std::path::{Path, PathBuf};

use anstyle::Style;
use anyhow::{Result, ensure};
use similar::{ChangeTag, TextDiff};

use super::Outcome;
use super::console::{self, BOLD, GREEN, RED, YELLOW};
use crate::{DumpOptions, files};

#[derive(clap::Args)]
pub struct Args {
    /// The first model, or - for standard input
    #[arg(value_name = "A")]
    old: PathBuf,
    /// The second model, or - for standard input
    #[arg(value_name = "B")]
    new: PathBuf,
    /// Ignore the values of weights, so that retraining is no difference
    #[arg(long)]
    no_hashes: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let both_piped = console::is_standard(&args.old) && console::is_standard(&args.new);
    ensure!(!both_piped, "only one of the models can come from standard input");
    let options = DumpOptions { hashes: !args.no_hashes, ..DumpOptions::default() };
    let dump = |path: &Path| console::load(path).map(|model| model.dump(&options));
    let (old, new) = (dump(&args.old)?, dump(&args.new)?);
    if old == new {
        return Ok(Outcome::Success);
    }
    let header = format!("{BOLD}--- {}\n+++ {}{BOLD:#}\n", files::shown(&args.old), files::shown(&args.new));
    console::print(&(header + &hunks(&old, &new)))?;
    Ok(Outcome::Failed)
}

/// The default algorithm bounds its work by size. A deadline would make the output vary from run to run.
fn hunks(old: &str, new: &str) -> String {
    let mut text = String::new();
    for hunk in TextDiff::from_lines(old, new).unified_diff().iter_hunks() {
        text += &format!("{YELLOW}{}{YELLOW:#}\n", hunk.header());
        for change in hunk.iter_changes() {
            let style = match change.tag() {
                ChangeTag::Equal => Style::new(),
                ChangeTag::Delete => RED,
                ChangeTag::Insert => GREEN,
            };
            text += &format!("{style}{}{}{style:#}\n", change.tag(), change.value().trim_end());
        }
    }
    text
}
