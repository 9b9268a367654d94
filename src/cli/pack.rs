//! The `pack` command.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::Outcome;
use super::console::{self, YELLOW, name, read};
use crate::pack::{Array, Filters, Layout, NPY_MAGIC, Precision};
use crate::{Model, files};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nchwc-opt pack w.npy --from ohwi --layout phwo4i4 -o packed.npy
  nchwc-opt pack model.onnx --layout phwo4i4 --layout piohw4 -o weights.safetensors")]
pub struct Args {
    /// A .npy tensor or an ONNX model, or - for standard input
    input: PathBuf,
    /// phwc4, phwo4i4, piohw4, nchwc8, OIHW8i8o, OIHW8o, or a tag such as nChw16c. Repeat it for a model: each filter
    /// takes the first that fits
    #[arg(long, required = true)]
    layout: Vec<Layout>,
    /// The order of the tensor's axes, such as nchw, hwc or hwio [default: bhwc or ohwi for phwc4, phwo4i4 and piohw4;
    /// else nchw or oihw]
    #[arg(long, value_name = "AXES")]
    from: Option<String>,
    /// Reverse a filter's spatial axes; in a model, only those of transposed convolutions
    #[arg(long)]
    flip: bool,
    /// The type of the packed elements
    #[arg(long, value_enum, default_value_t)]
    dtype: Precision,
    #[command(flatten)]
    output: Output,
}

/// Where `pack` and `unpack` write.
#[derive(clap::Args)]
pub struct Output {
    /// The file to write, or - for standard output
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    path: PathBuf,
    /// Allow the output to replace the input
    #[arg(long)]
    force: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let layouts = args.layout.iter().map(|layout| oriented(layout, args.flip)).collect::<Result<Vec<_>>>()?;
    args.output.spare(&args.input)?;
    let bytes = read(&args.input)?;
    if bytes.starts_with(NPY_MAGIC) || args.input.extension().is_some_and(|end| end.eq_ignore_ascii_case("npy")) {
        pack_tensor(&args, bytes, &layouts)?;
    } else {
        pack_model(&args, bytes, &layouts)?;
    }
    Ok(Outcome::Success)
}

fn pack_tensor(args: &Args, bytes: Bytes, layouts: &[Layout]) -> Result<()> {
    ensure!(layouts.len() == 1, "a tensor takes one --layout, not {}", layouts.len());
    let pack = |array: &Array| layouts[0].pack(array, args.from.as_deref(), args.dtype);
    args.output.convert(&args.input, bytes, pack)
}

fn pack_model(args: &Args, bytes: Bytes, layouts: &[Layout]) -> Result<()> {
    let (output, name) = (&args.output, || name(&args.input));
    // Only a file can have external data, and only a file can be read twice.
    let is_file = args.input.is_file() && !console::is_standard(&args.input);
    let model = if is_file { crate::load(&args.input)? } else { Model::from_bytes(bytes).with_context(name)? };
    ensure!(args.from.is_none(), "--from is for tensors; a model's filters have a known order");
    model.data_files().iter().try_for_each(|data| output.spare(data))?;

    let filters = Filters::pack(&model, layouts, args.dtype).with_context(name)?;
    for skipped in filters.skipped() {
        output.tell(&format!("{YELLOW}skipped{YELLOW:#} {}: {}", files::printable(&skipped.name), skipped.reason));
    }
    let (packed, all) = (filters.count(), filters.count() + filters.skipped().len());
    ensure!(all > 0, "{}: it has no convolutions", name());
    ensure!(packed > 0, "{}: none of its convolutions can be packed as asked", name());
    if console::is_standard(&output.path) {
        console::print_bytes(&filters.to_safetensors())?;
    } else {
        filters.save(&output.path)?;
    }
    output.tell(&format!("packed {packed} of {all} convolutions"));
    Ok(())
}

pub fn oriented(layout: &Layout, flip: bool) -> Result<Layout> {
    if flip { layout.clone().flipped() } else { Ok(layout.clone()) }
}

impl Output {
    /// Refuses to replace `input`, unless forced.
    pub fn spare(&self, input: &Path) -> Result<()> {
        let is_same = !console::is_standard(input) && files::is_same(input, &self.path);
        ensure!(
            self.force || !is_same,
            "the output would replace the input {}; use --force to allow that",
            files::shown(input)
        );
        Ok(())
    }

    /// Writes what `change` makes of the `.npy` file `bytes`, which came from `input`.
    pub fn convert(&self, input: &Path, bytes: Bytes, change: impl FnOnce(&Array) -> Result<Array>) -> Result<()> {
        let before = Array::from_npy(bytes).with_context(|| name(input))?;
        let after = change(&before).with_context(|| name(input))?;
        if console::is_standard(&self.path) {
            console::print_bytes(&after.to_npy())?;
        } else {
            after.save(&self.path)?;
        }
        self.tell(&format!("{:?} -> {:?}", before.shape(), after.shape()));
        Ok(())
    }

    fn tell(&self, text: &str) {
        if !self.quiet {
            console::tell(text);
        }
    }
}
