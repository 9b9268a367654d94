//! What each node costs plain and blocked, and what a reorder costs.

use super::candidates::{Form, Operand};
use super::volumes::Volume;
use crate::cost::{ConvShape, Unit, Work};
use crate::ir::{Dim, NodeView, Op, Value};
use crate::ops::{self, Activation, Conv};
use crate::target::Machine;

fn channel_count(value: &Value) -> usize {
    value.shape().and_then(|shape| shape.get(1)?.size()).unwrap_or(1).max(1)
}

/// The elements of `value` with its channels padded.
fn padded_len(machine: &Machine, value: &Value) -> f64 {
    let channels = channel_count(value);
    value.facts.guessed_len() * machine.padded(channels) as f64 / channels as f64
}

pub fn reorder(machine: &Machine, value: &Value) -> Work {
    let needs_pad = !channel_count(value).is_multiple_of(4);
    machine.reorder(padded_len(machine, value)) * if needs_pad { 4.0 / 3.0 } else { 1.0 }
}

/// How a grouped convolution that is not depthwise gets to kernels that the runtime has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// This many neighbouring groups become one, with zero weights between them, and are padded to whole blocks.
    Merged(usize),
    /// Each group is a convolution of its own.
    Separate,
    /// Each group has a lane, and a depthwise convolution joins each of its inputs to each of its outputs.
    Depthwise,
}

impl Grouping {
    /// The cheapest legal one, and its cost. `takes_any_map` tells whether the input can be had in any lanes for free.
    pub fn best(machine: &Machine, shape: &ConvShape, is_finite: bool, takes_any_map: bool) -> (Self, Work) {
        let (group, inputs, outputs) = (shape.group, shape.inputs / shape.group, shape.outputs / shape.group);
        let is_exact = [inputs, outputs].iter().all(|size| size.is_multiple_of(machine.lanes()));
        let merges = (1..=group).filter(|&count| is_finite || (count == 1 && is_exact));
        // The zeros are stored, so their number is kept in proportion.
        let merges = merges.filter(|&count| {
            count * inputs <= 4 * machine.lanes().max(inputs) || (count == group && shape.inputs <= 128)
        });
        let merged = |count: usize| {
            let group = group.div_ceil(count);
            let [wide_inputs, outputs] = [inputs, outputs].map(|size| machine.padded(size * count) * group);
            let merged = ConvShape { inputs: wide_inputs, outputs, group, ..*shape };
            let is_in_order = group == 1
                || ((inputs * count).is_multiple_of(machine.lanes()) && wide_inputs == machine.padded(shape.inputs));
            let regrouping = if is_in_order || takes_any_map { 0.0 } else { 4.0 };
            (Self::Merged(count), machine.conv(&merged) + machine.pass(merged.input_len()) * regrouping)
        };
        let mut options: Vec<(Self, Work)> = merges.map(merged).collect();
        let one_group = ConvShape { inputs: machine.padded(inputs) + machine.lanes(), outputs, group: 1, ..*shape };
        let copies = machine.pass(shape.pixels() * one_group.inputs as f64)
            + machine.pass(shape.pixels() * machine.padded(outputs) as f64);
        options.push((
            Self::Separate,
            (machine.conv(&one_group) + copies) * group as f64 * if is_finite { 1.0 } else { 2.0 },
        ));
        if inputs == 1 || (takes_any_map && inputs * outputs <= 16) {
            options.push((
                Self::Depthwise,
                machine.depthwise(&ConvShape { outputs: group, ..*shape }) * (inputs * outputs) as f64,
            ));
        }
        options
            .into_iter()
            .min_by(|a, b| machine.time(a.1).total_cmp(&machine.time(b.1)))
            .expect("groups can always be separated")
    }
}

fn convolution(machine: &Machine, node: NodeView, conv: &Conv) -> Option<[Work; 2]> {
    let (input, result) = (node.value(0)?, node.result()?);
    let shape = ConvShape::of(conv, input.shape()?)?;
    let mut blocked = match conv.group {
        _ if conv.is_depthwise() => machine.depthwise(&shape),
        // Few inputs are read plain. They are priced as padded, or thin layers would be blocked at a loss.
        1 if conv.is_transposed() => machine.conv(&ConvShape { inputs: machine.padded(conv.inputs), ..shape }),
        1 => machine.conv(&shape),
        _ => Grouping::best(machine, &shape, input.is_finite(), false).1,
    };
    if conv.is_transposed() && conv.window.is_strided() {
        let len = padded_len(machine, result);
        blocked = blocked + machine.interleave(len) + machine.pass(len) * conv.window.extents.len() as f64;
    }
    // Other volumes can take Winograd in place of the shifted copies, which saves more than those cost.
    if let Some(volume) = Volume::new(&conv.window, input.shape()?)
        && (conv.inputs / conv.group < machine.lanes() || conv.window.is_strided())
    {
        blocked = blocked + volume.shifting(machine, &shape);
    }
    let plain = if machine.is_blocked_at_load(conv) {
        blocked + reorder(machine, input) + reorder(machine, result) + machine.view()
    } else if shape.size[0] == 1 && input.shape()?.last()?.known().is_none() {
        // A sequence may be far longer than was guessed, and the cores cannot share the blocked kernel's one row.
        machine.node(node)
    } else {
        // Small convolutions cost about the same either way, and a plain one keeps its neighbours from fusing.
        machine.node(node) + machine.start() * 4.0 + Unit::Fork.times(4.0)
    };
    Some([plain, blocked])
}

impl Form {
    /// The work of `node` as it is, and in this form.
    pub fn costs(&self, machine: &Machine, node: NodeView) -> [Work; 2] {
        let plain = machine.node(node);
        let len = node.result().map_or(0.0, |result| result.facts.guessed_len());
        let widest = self.reads(node).into_iter().chain(self.writes(node)).map(|value| &node.model()[value]);
        let padding = widest.map(|value| padded_len(machine, value) / value.facts.guessed_len()).fold(1.0, f64::max);
        let padded = len * padding;
        let pixels = node
            .result_shape()
            .and_then(|shape| shape.get(2..))
            .map_or(1.0, |size| Dim::product(size).guess() as f64)
            .max(8.0);
        let views = machine.view() * 2.0;
        let blocked = match self {
            Self::Conv(conv) => return convolution(machine, node, conv).unwrap_or([plain; 2]),
            Self::Pool(_) => plain * (padding / 3.0),
            Self::GlobalPool { .. } => plain * padding * 0.9,
            Self::Upsample(_) => machine.pass(padded),
            Self::Bilinear(_) => {
                return [machine.interpolation(len), machine.blocked_interpolation(padded, pixels) + views * 4.0];
            }
            Self::Affine(_) => return [machine.copy(len, pixels), machine.pass(padded)],
            Self::Norm(norm) => {
                let others = norm.others.iter().map(|&other| machine.node(node.model().view(other)));
                // Its six pools and convolutions wake the other cores, however small the map.
                let forks = Unit::Fork.times(if machine.cores > 1 { 6.0 } else { 0.0 });
                return [plain + others.sum(), machine.pass(padded) * 4.5 + machine.pass(0.0) * 16.0 + forks];
            }
            Self::PRelu(_) => return [machine.copy(len, pixels) * 1.5, machine.pass(padded) * 2.0],
            Self::Elementwise if is_uniform(node) && will_fuse(node) => plain * 0.3,
            // Padding does not slow the start of a node.
            Self::Elementwise if is_uniform(node) => plain * padding + machine.start() * (1.0 - padding),
            Self::Elementwise => return [machine.copy(len, pixels), broadcasting(machine, node, padded)],
            // Readers absorb most of these.
            Self::Select(_) => plain * 0.7,
            Self::Slice(slices) if slices.iter().all(|slice| slice.axis == 1) => plain * 0.7,
            Self::Slice(_) | Self::Pad(_) | Self::Along(_) => plain * padding + views,
            Self::DepthToSpace(_) | Self::SpaceToDepth(_) => machine.interleave(padded) + machine.pass(padded) + views,
            Self::FromChannelsLast => return transposing(machine, plain, machine.pass(padded), node.result()),
            Self::ToChannelsLast => return transposing(machine, plain, machine.interleave(len), node.value(0)),
            Self::Shape => plain,
        };
        [plain, blocked]
    }
}

/// A Transpose with no blocked neighbour must not become two reorders, which the runtime cannot fuse into a MatMul.
fn transposing(machine: &Machine, plain: Work, blocked: Work, channels_first: Option<&Value>) -> [Work; 2] {
    let alone = blocked + channels_first.map_or_else(Work::default, |value| reorder(machine, value)) * 0.9;
    [machine.cheaper(plain, alone), blocked]
}

/// Whether `node` is an Add or activation that the convolution before it can absorb.
fn will_fuse(node: NodeView) -> bool {
    let is_sum = |node: NodeView| matches!(node.op, Op::Add | Op::Sum) && node.shape(0) == node.shape(1);
    let follows_conv =
        |node: NodeView| (0..2).filter_map(|index| node.private_source(index)).any(|source| source.op == Op::Conv);
    let follows_sum = || node.private_source(0).is_some_and(|source| is_sum(source) && follows_conv(source));
    if Activation::parse(node).is_some() {
        follows_conv(node) || follows_sum()
    } else {
        is_sum(node) && follows_conv(node)
    }
}

/// Whether all operands of an element-wise node are scalars or have the result's shape.
pub fn is_uniform(node: NodeView) -> bool {
    (0..ops::operand_count(node)).all(|index| match Operand::of(node, index) {
        Some(Operand::Scalar) => true,
        Some(Operand::Blocked | Operand::Constant) => node.shape(index) == node.result_shape(),
        _ => false,
    })
}

fn broadcasting(machine: &Machine, node: NodeView, len: f64) -> Work {
    let repeats_blocks = |index| {
        Operand::of(node, index) == Some(Operand::Constant)
            && node.shape(index).and_then(<[_]>::last).is_some_and(|width| width.is_one())
    };
    let short_runs = if (0..node.inputs.len()).any(repeats_blocks) { len / machine.lanes() as f64 } else { 0.0 };
    let shared = (0..node.inputs.len()).filter(|&index| Operand::of(node, index) == Some(Operand::Shared));
    let fills: Work = shared
        .filter_map(|index| node.facts(index))
        .map(|facts| machine.pass(facts.guessed_len() * machine.lanes() as f64))
        .sum();
    fills + machine.pass(len) * 1.2 + machine.view() * 3.0 + Unit::Run.times(short_runs)
}
