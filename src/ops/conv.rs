//! Conv, ConvTranspose, and the fused and blocked forms of Conv.

use super::{Activation, Window};
use crate::ir::{Attribute, Dim, NodeView, Op, ValueId};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug)]
pub struct Conv {
    pub op: Op,
    pub input: ValueId,
    pub weight: ValueId,
    pub bias: Option<ValueId>,
    /// Added before the activation, in the fused and blocked forms.
    pub sum: Option<ValueId>,
    pub activation: Option<Activation>,
    pub window: Window,
    /// Of a ConvTranspose, for each spatial axis.
    pub output_padding: Vec<usize>,
    pub group: usize,
    /// Channels, over all groups.
    pub inputs: usize,
    pub outputs: usize,
}

impl Conv {
    pub fn parse(node: NodeView) -> Option<Self> {
        let is_transposed = match node.op {
            Op::Conv | Op::FusedConv | Op::BlockedConv => false,
            Op::ConvTranspose => true,
            _ => return None,
        };
        let [first, second, kernel @ ..] = node.shape(1)? else { return None };
        let kernel: Vec<i64> = kernel.iter().map(Dim::known).collect::<Option<_>>()?;
        let group = usize::try_from(node.int("group").unwrap_or(1)).ok()?;
        let (whole, per_group) = (first.size()?, second.size()?);
        let other = per_group.checked_mul(group).filter(|&other| other > 0 && whole > 0 && whole % group == 0)?;
        let (inputs, outputs) = if is_transposed { (whole, other) } else { (other, whole) };

        let spatial = match node.shape(0) {
            Some([_, channels, spatial @ ..]) if channels.size().is_none_or(|size| size == inputs) => Some(spatial),
            Some(_) => return None,
            None => None,
        };
        let has_own_shape = || {
            node.ints("output_shape").is_some() || node.string("auto_pad").is_some_and(|pad| pad.starts_with("SAME"))
        };
        let is_consistent = node.ints("kernel_shape").is_none_or(|given| given == kernel)
            && node.shape(2).is_none_or(|bias| matches!(bias, [len] if len.size().is_none_or(|len| len == outputs)));
        if !is_consistent || (is_transposed && has_own_shape()) {
            return None;
        }
        let window = Window::parse(node.node, &kernel, spatial)?;
        let output_padding = match node.ints("output_padding") {
            Some(given) if given.len() != kernel.len() => return None,
            Some(given) => given.iter().map(|&pad| u16::try_from(pad).ok().map(usize::from)).collect::<Option<_>>()?,
            None => vec![0; kernel.len()],
        };
        let activation = match node.string("activation") {
            Some(name) => Some(Activation::named(name, node.floats("activation_params").unwrap_or_default())?),
            None => None,
        };
        let (input, weight, bias, sum) = (node.input(0)?, node.input(1)?, node.input(2), node.input(3));
        Some(Self {
            op: node.op.clone(),
            input,
            weight,
            bias,
            sum,
            activation,
            window,
            output_padding,
            group,
            inputs,
            outputs,
        })
    }

    /// A standard float32 Conv or ConvTranspose with constant weights: those, and its bias or zeros.
    pub fn with_constants(node: NodeView<'_>) -> Option<(Self, &Tensor, Vec<f64>)> {
        if !matches!(node.op, Op::Conv | Op::ConvTranspose) {
            return None;
        }
        let weight = node.constant(1).filter(|weight| weight.dtype() == DType::F32)?;
        let conv = Self::parse(node)?;
        let bias = if conv.bias.is_some() { node.constant(2)?.to_f64()? } else { vec![0.0; conv.outputs] };
        Some((conv, weight, bias))
    }

    pub fn is_transposed(&self) -> bool {
        self.op == Op::ConvTranspose
    }

    /// A standard Conv in which every output reads every input.
    pub fn is_dense(&self) -> bool {
        self.op == Op::Conv && self.group == 1
    }

    pub fn is_depthwise(&self) -> bool {
        self.group > 1 && self.group == self.inputs && self.group == self.outputs
    }

    /// The spatial sizes of the output.
    pub fn output(&self, input: &[Dim]) -> Vec<Dim> {
        if !self.is_transposed() {
            return self.window.output(input);
        }
        let axes = self.window.extents.iter().zip(input).zip(&self.output_padding);
        axes.map(|((extent, input), extra)| {
            let rest = (extent.span() + extra) as i64 - (extent.stride + extent.before + extent.after) as i64;
            &(input * extent.stride as i64) + rest
        })
        .collect()
    }

    pub fn attributes(&self) -> Vec<Attribute> {
        // Some optimizers and runtimes want a standard Conv to state its kernel.
        let mut attributes =
            if self.op.is_blocked() { self.window.attributes() } else { self.window.attributes_with_kernel() };
        if self.group > 1 {
            attributes.push(Attribute::new("group", self.group));
        }
        if self.output_padding.iter().any(|&pad| pad > 0) {
            attributes.push(Attribute::new("output_padding", &self.output_padding[..]));
        }
        attributes.extend(self.activation.iter().flat_map(|activation| activation.fused_attributes()));
        attributes
    }
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let (conv, input) = (Conv::parse(node)?, node.shape(0)?);
    Some([input[0].clone(), conv.outputs.into()].into_iter().chain(conv.output(&input[2..])).collect())
}

/// Whether a Conv shortly before `node` gives maps of `size`. Those cannot be empty, which another Conv would refuse.
pub fn follows_conv(node: NodeView, size: &[Dim]) -> bool {
    const FARTHEST: usize = 32;
    let earlier = std::iter::successors(Some(node), |node| node.source(0).or_else(|| node.source(1)));
    earlier
        .take(FARTHEST)
        .any(|earlier| earlier.op == Op::Conv && earlier.result_shape().and_then(|shape| shape.get(2..)) == Some(size))
}
