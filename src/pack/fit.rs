//! Which layouts suit a convolution, and how each sees its filter.

use super::layout::{Kind, Layout, SPATIAL};
use crate::ops::Conv;

/// A filter as ONNX stores it, under the axes that a layout knows.
pub struct View {
    pub order: String,
    pub shape: Vec<usize>,
    /// The layout pads output channels to a multiple of this.
    pub output_multiple: usize,
}

/// How `layout` sees the filter of `conv`, or why it does not fit, to follow the layout's name.
pub fn view(layout: &Layout, conv: &Conv) -> Result<View, String> {
    let spatial: String = layout.plain.chars().filter(|axis| SPATIAL.contains(axis)).collect();
    let mut kernel: Vec<usize> = conv.window.extents.iter().map(|extent| extent.kernel).collect();
    if (kernel.len(), spatial.len()) == (1, 2) {
        kernel.insert(0, 1);
    }
    if kernel.len() != spatial.len() {
        return Err(format!("has {} spatial axes, not {}", spatial.len(), kernel.len()));
    }
    let seen_as = |channels: &str, sizes: &[usize], output_multiple: usize| {
        Ok(View { order: format!("{channels}{spatial}"), shape: [sizes, &kernel].concat(), output_multiple })
    };

    let (groups, inputs, outputs) = (conv.group, conv.inputs / conv.group, conv.outputs / conv.group);
    let (input_multiple, output_multiple) = (layout.multiple('i'), layout.multiple('o'));
    let misfit = |need: &str| Err(format!("needs {need}, not {groups} x ({inputs} inputs, {outputs} outputs)"));
    if layout.kind == Kind::Depthwise {
        return if inputs == 1 {
            seen_as("io", &[groups, outputs], layout.multiple('c'))
        } else {
            misfit("one input a group")
        };
    }
    if layout.axes.contains('g') {
        return match (groups, inputs) {
            (1, _) => misfit("several groups"),
            (_, 2..) if layout.multiple('g') > 1 => misfit("one input a group"),
            _ if conv.is_transposed() => seen_as("gio", &[groups, inputs, outputs], 1),
            _ => seen_as("goi", &[groups, outputs, inputs], 1),
        };
    }
    // Without an axis for groups, a kernel can only tell them apart if each fills its blocks, or is one lane.
    let fills_blocks = inputs % input_multiple == 0 && (outputs % output_multiple == 0 || conv.is_depthwise());
    match (groups, inputs) {
        (2.., _) if !fills_blocks => misfit("groups of whole blocks"),
        (1, _) if conv.is_transposed() => seen_as("io", &[inputs, outputs], output_multiple),
        (_, 2..) if conv.is_transposed() => {
            Err("has no axis g, which a transposed convolution with groups needs".to_owned())
        }
        _ => seen_as("oi", &[conv.outputs, inputs], output_multiple),
    }
}
