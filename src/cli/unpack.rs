//! The `unpack` command.

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use super::console::read;
use super::pack::{Output, oriented};
use crate::pack::Layout;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  nchwc-opt unpack x.npy --layout phwc4 --shape 1,5,7,6 -o y.npy")]
pub struct Args {
    /// A packed .npy tensor, or - for standard input
    input: PathBuf,
    /// The layout that it is in
    #[arg(long)]
    layout: Layout,
    /// The true shape of the result, such as 1,5,7,6
    #[arg(long, required = true, value_delimiter = ',', value_name = "SIZES")]
    shape: Vec<usize>,
    /// The order of the result's axes [default: as for `pack --from`]
    #[arg(long, visible_alias = "from", value_name = "AXES")]
    to: Option<String>,
    /// Undo `pack --flip`
    #[arg(long)]
    flip: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> Result<Outcome> {
    let layout = oriented(&args.layout, args.flip)?;
    args.output.spare(&args.input)?;
    args.output
        .convert(&args.input, read(&args.input)?, |packed| layout.unpack(packed, &args.shape, args.to.as_deref()))?;
    Ok(Outcome::Success)
}
