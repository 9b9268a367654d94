//! All the convolutions of a model, as a safetensors file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Array, Layout, Precision, fit};
use crate::ir::{GraphId, NodeView};
use crate::ops::{Conv, Extent, Padding};
use crate::tensor::{DType, Rope, Tensor};
use crate::{Model, Options, Target};

const CONVOLUTIONS: [&str; 7] =
    ["Conv", "ConvTranspose", "FusedConv", "NhwcFusedConv", "ConvInteger", "QLinearConv", "DeformConv"];

/// The packed filter and the bias of each convolution in a model.
///
/// ```no_run
/// use nchwc_opt::pack::{Filters, Precision};
///
/// let model = nchwc_opt::load("model.onnx")?;
/// let filters = Filters::pack(&model, &["phwo4i4".parse()?, "piohw4".parse()?], Precision::F16)?;
/// assert!(filters.skipped().is_empty());
/// filters.save("weights.safetensors")?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Filters {
    contents: Rope,
    count: usize,
    skipped: Vec<Skipped>,
}

/// A convolution that was not packed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The name of its node, or else of its output.
    pub name: String,
    /// Why, in a sentence without its full stop.
    pub reason: String,
}

impl Filters {
    /// Folds BatchNormalization into the convolutions of `model`, and packs each filter in the first of `layouts` that
    /// fits it. A [flipped](Layout::flipped) layout flips only the filters of transposed convolutions.
    pub fn pack(model: &Model, layouts: &[Layout], precision: Precision) -> Result<Self> {
        ensure!(!layouts.is_empty(), "no layout was given");
        if let Some(layout) = layouts.iter().find(|layout| !layout.holds_filters()) {
            bail!("{layout} is no layout for filters; try phwo4i4, piohw4 or OIhw8i8o");
        }
        let mut model = model.clone();
        let stop_after = Some("fold-into-conv".to_owned());
        crate::optimize(
            &mut model,
            &Options { target: Target::Onnx, freeze_initializers: true, stop_after, ..Options::default() },
        )?;

        let (mut records, mut tensors, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        let mut namesakes = FxHashMap::default();
        let nodes = model.0.deep_order(GraphId::MAIN).into_iter().map(|id| model.0.view(id));
        for node in nodes.filter(|node| CONVOLUTIONS.contains(&node.op.name())) {
            let name = &node.node.origin.name;
            match pack_convolution(node, layouts, precision) {
                Ok((mut record, filter, bias)) => {
                    // Node names need not be unique. The count comes last, where it cannot spell another node's key.
                    let count = *namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1);
                    let suffix = if count > 1 { format!(".{count}") } else { String::new() };
                    for (role, tensor) in [("weight", filter), ("bias", bias)] {
                        let key = format!("{name}.{role}{suffix}");
                        record[role] = json!(key);
                        tensors.push((key, tensor));
                    }
                    records.push(record);
                }
                Err(reason) => skipped.push(Skipped { name: name.to_string(), reason: reason.to_string() }),
            }
        }
        let description = json!({ "version": 1, "convolutions": records, "skipped": skipped });
        Ok(Self { count: tensors.len() / 2, contents: safetensors(&description, tensors)?, skipped })
    }

    /// How many convolutions were packed.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The convolutions that were not, in the model's order.
    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    /// Writes a safetensors file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        crate::files::write_whole(path.as_ref(), |file| self.contents.write(file, &|_| (), &|| None))
    }

    /// The file that [`save`](Self::save) writes.
    pub fn to_safetensors(&self) -> Vec<u8> {
        self.contents.to_vec()
    }
}

/// A convolution's record in the metadata, its filter and its bias.
fn pack_convolution(node: NodeView, layouts: &[Layout], precision: Precision) -> Result<(Value, Tensor, Tensor)> {
    let (conv, filter, mut bias) = Conv::with_constants(node).with_context(|| why_unreadable(node))?;
    let mut misfits = Vec::new();
    let mut fitting = layouts.iter().filter_map(|layout| match fit::view(layout, &conv) {
        Ok(view) => Some((layout, view)),
        Err(misfit) => {
            misfits.push(format!("{layout} {misfit}"));
            None
        }
    });
    let (layout, view) = fitting.next().with_context(|| misfits.join("; "))?;
    let layout = Layout { is_flipped: layout.is_flipped && conv.is_transposed(), ..layout.clone() };
    let packed = layout.pack(&Array::of(filter.reshaped(view.shape.clone())), Some(&view.order), precision)?;
    bias.resize(bias.len().next_multiple_of(view.output_multiple), 0.0);
    let bias = precision.convert(Tensor::from_floats(DType::F32, vec![bias.len()], bias));

    let each = |field: fn(&Extent) -> usize| conv.window.extents.iter().map(field).collect::<Vec<_>>();
    let record = json!({
        "name": *node.origin.name,
        "op": node.op.name(),
        "layout": layout.name,
        "flipped": layout.is_flipped,
        "order": view.order,
        "shape": view.shape,
        "inputs": conv.inputs,
        "outputs": conv.outputs,
        "group": conv.group,
        "kernel_shape": each(|extent| extent.kernel),
        "strides": each(|extent| extent.stride),
        "dilations": each(|extent| extent.dilation),
        "pads": ([each(|extent| extent.before), each(|extent| extent.after)].concat()),
        "output_padding": conv.output_padding,
        "auto_pad": match conv.window.padding {
            Padding::Explicit => "NOTSET",
            Padding::Same { lower: true } => "SAME_LOWER",
            Padding::Same { lower: false } => "SAME_UPPER",
        },
    });
    Ok((record, packed.stored, bias))
}

fn why_unreadable(node: NodeView) -> String {
    let is_computed = |index: usize| node.value(index).is_some_and(|value| value.constant().is_none());
    match node.dtype(1) {
        _ if node.op.is_blocked() => "it is blocked already".to_owned(),
        _ if !matches!(node.op.name(), "Conv" | "ConvTranspose") => format!("it is a {}", node.op.name()),
        _ if is_computed(1) || is_computed(2) => "its filter or bias is not constant".to_owned(),
        Some(dtype) if dtype != DType::F32 => format!("its filter is {dtype}, not float32"),
        _ => "its attributes are inconsistent, or leave its padding to the output's shape".to_owned(),
    }
}

fn safetensors(description: &Value, tensors: Vec<(String, Tensor)>) -> Result<Rope> {
    let mut end = 0;
    let entries = tensors.iter().map(|(key, tensor)| {
        let dtype = if tensor.dtype() == DType::F16 { Dtype::F16 } else { Dtype::F32 };
        end += tensor.byte_len();
        (key.clone(), TensorInfo { dtype, shape: tensor.dims().to_vec(), data_offsets: (end - tensor.byte_len(), end) })
    });
    // A second key would be written in hash order.
    let metadata = HashMap::from([("nchwc-opt".to_owned(), description.to_string())]);
    let mut text = serde_json::to_vec(&Metadata::new(Some(metadata), entries.collect())?)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    let header = [&(text.len() as u64).to_le_bytes()[..], &text].concat();
    let mut contents = Rope::from(header);
    tensors.iter().for_each(|entry| contents.push_tensor(&entry.1));
    Ok(contents)
}
