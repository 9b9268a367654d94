//! Lowering convolutions. Filters absorb the channel maps of their inputs, and can give their outputs any map.

use std::hash::{Hash, Hasher};

use super::{Lowering, as_map};
use crate::cost::{ConvShape, Unit, Work};
use crate::ir::{Dim, NodeView, ValueId};
use crate::layout::channels::{Blocked, Part, lanes_in_groups, lanes_of};
use crate::layout::costs::{Grouping, reorder};
use crate::layout::phases::{Phase, polyphase};
use crate::layout::volumes::Volume;
use crate::ops::{self, Conv, Extent, Window};
use crate::tensor::{FilterKind, Lanes, Tensor};

const UNSAFE_HOLES: &str = "lanes that it does not read may hold NaN or infinity";

/// Equal keys give equal packed filters.
#[derive(PartialEq, Eq)]
pub struct FilterKey {
    source: usize,
    dims: Vec<usize>,
    lanes: [Lanes; 2],
    kind: FilterKind,
}

/// The lanes are long, and their first entries tell most filters of one source apart.
impl Hash for FilterKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.source, self.lanes.each_ref().map(|lanes| lanes.first())).hash(state);
    }
}

/// A 2-D convolution in logical channels.
#[derive(Clone)]
pub struct Layer {
    /// OIHW.
    weight: Tensor,
    bias: Vec<f64>,
    window: Window,
    /// Of a ConvTranspose, with the shape of its output.
    phases: Option<(Vec<Vec<Phase>>, Vec<Dim>)>,
    /// Of a 3-D convolution, for which `window` is only an estimate.
    volume: Option<Volume>,
}

impl Layer {
    fn of(node: NodeView) -> Option<Self> {
        let (conv, weight, bias) = Conv::with_constants(node)?;
        let (window, depth) = (conv.window.as_2d(), conv.inputs / conv.group);
        let dims = [vec![conv.outputs, depth], window.kernel()].concat();
        let volume = Volume::new(&conv.window, node.shape(0)?);
        if !conv.is_transposed() {
            // A window that keeps to its row needs nothing more than a map does.
            let volume = volume.filter(|volume| volume.extents[..2] != [Extent::POINT; 2]);
            return Some(Self { weight: weight.reshaped(dims), bias, window, phases: None, volume });
        }
        let by_group = weight.reshaped(vec![conv.group, depth, conv.outputs / conv.group, window.taps()]);
        let phases = Some((Phase::of_transposed(&conv)?, node.result_shape()?.to_vec()));
        Some(Self { weight: by_group.transposed(&[0, 2, 1, 3]).reshaped(dims), bias, window, phases, volume })
    }

    /// `x * scale + shift` for each channel, as a depthwise layer.
    pub fn per_channel(channels: usize, scale: impl Fn(usize) -> f64, shift: impl Fn(usize) -> f64) -> Self {
        let scales: Vec<f32> = (0..channels).map(|channel| scale(channel) as f32).collect();
        let weight = Tensor::from_f32(vec![channels, 1, 1, 1], &scales);
        Self { weight, bias: (0..channels).map(shift).collect(), window: Window::point(), phases: None, volume: None }
    }

    /// With every `count` of its `group` groups made one, by zero weights between them.
    fn merged(&self, group: usize, count: usize) -> Self {
        if count == 1 {
            return self.clone();
        }
        let (source, mut dims) = (self.weight.clone(), self.weight.dims().to_vec());
        let (outputs, row_len) = (dims[0] / group, dims[1..].iter().product::<usize>());
        dims[1] *= count;
        let weight = Tensor::from_rows(dims, vec![source.clone()], move |output, row| {
            row.fill(0.0);
            source.read_f32(output * row_len, &mut row[output / outputs % count * row_len..][..row_len]);
        });
        Self { weight, ..self.clone() }
    }
}

impl<'m> Lowering<'m> {
    pub fn convolution(&mut self, node: NodeView<'m>, conv: &Conv) -> Option<Blocked> {
        if conv.group == 1 {
            let lanes = self.fates.lanes(node.output(0)?, conv.outputs, self.block);
            return Some(Blocked::new(vec![Part::new(self.dense_node(node, &lanes)?, lanes)]));
        }
        let layer = Layer::of(node)?;
        if conv.is_depthwise() {
            return self.each_part(conv.input, |this, part| this.depthwise(&layer, part.value, &part.lanes));
        }
        let (inputs, outputs) = (conv.inputs / conv.group, conv.outputs / conv.group);
        let shape = ConvShape::of(conv, node.shape(0)?)?;
        let mut parts = Vec::new();
        match Grouping::best(
            &self.context.machine,
            &shape,
            node.value(0)?.is_finite(),
            layer.phases.is_none() && self.can_redo(conv.input),
        )
        .0
        {
            Grouping::Merged(count) if count == conv.group => {
                let (input, in_order) = (self.read(conv.input)?, lanes_of(0..conv.outputs, self.block));
                parts.push(Part::new(self.dense(&layer.merged(count, count), input, &in_order)?, in_order));
            }
            Grouping::Merged(count) => {
                let input =
                    self.with_finite_holes(conv.input, &lanes_in_groups(conv.inputs, inputs * count, self.block))?;
                let (layer, columns) = (layer.merged(conv.group, count), lanes_of(0..inputs * count, self.block));
                let (lanes, group) =
                    (lanes_in_groups(conv.outputs, outputs * count, self.block), conv.group.div_ceil(count));
                let grouped = self.prepare(&layer, input, &lanes, columns, FilterKind::OihwBiBo, group)?;
                parts.push(Part::new(self.emit(&layer, &grouped)?, lanes));
            }
            Grouping::Separate => {
                let input = self.read(conv.input)?;
                let places = input.places();
                for group in 0..conv.group {
                    let own = Blocked::select(&places, &(group * inputs..(group + 1) * inputs).collect::<Vec<_>>());
                    let lanes = lanes_of(group * outputs..(group + 1) * outputs, self.block);
                    parts.push(Part::new(self.dense(&layer, own, &lanes)?, lanes));
                }
            }
            Grouping::Depthwise if inputs == 1 => {
                for part in self.read_parts(conv.input)? {
                    parts.extend(self.group_per_lane(&layer, &[part.value], &part.lanes, outputs)?);
                }
            }
            Grouping::Depthwise => {
                let member =
                    |at: usize| self.conform(conv.input, &lanes_of((at..conv.inputs).step_by(inputs), self.block));
                let members: Vec<ValueId> = (0..inputs).map(member).collect::<Option<_>>()?;
                parts = self.group_per_lane(&layer, &members, &lanes_of(0..conv.group, self.block), outputs)?;
            }
        }
        Some(Blocked::new(parts))
    }

    /// A zero weight does not hide a NaN or an infinity.
    fn has_finite_holes(&self, part: &Part) -> bool {
        !part.has_holes() || part.has_zero_holes || self.builder.value(part.value).is_finite()
    }

    /// The finite `value` in `lanes`, with holes that zero weights may meet.
    fn with_finite_holes(&mut self, value: ValueId, lanes: &Lanes) -> Option<ValueId> {
        let part = Part::new(self.conform(value, lanes)?, lanes.clone());
        if self.has_finite_holes(&part) {
            return Some(part.value);
        }
        Some(self.round_trip(&Blocked::new(vec![part]), lanes, UNSAFE_HOLES)?.value)
    }

    /// `members` hold the first, second and further inputs of the groups that `groups` names. Gives a part for each
    /// of a group's `outputs`.
    fn group_per_lane(
        &mut self,
        layer: &Layer,
        members: &[ValueId],
        groups: &Lanes,
        outputs: usize,
    ) -> Option<Vec<Part>> {
        let part = |output: u32| {
            let lanes: Lanes = groups.iter().map(|lane| lane.map(|group| group * outputs as u32 + output)).collect();
            let mut sum = None;
            for (column, &member) in members.iter().enumerate() {
                let conv =
                    self.prepare(layer, member, &lanes, lanes_of([column], 1), FilterKind::OihwBo, lanes.len())?;
                sum = Some(self.chain(layer, conv, sum)?);
            }
            Some(Part::new(sum?, lanes))
        };
        (0..outputs as u32).map(part).collect()
    }

    /// `conv` added to the earlier links of a chain, the first of which has the bias.
    fn chain(&mut self, layer: &Layer, conv: Conv, sum: Option<ValueId>) -> Option<ValueId> {
        self.emit(layer, &Conv { sum, bias: conv.bias.filter(|_| sum.is_none()), ..conv })
    }

    /// A convolution without groups, with its outputs in `lanes`.
    pub fn dense_node(&mut self, node: NodeView<'m>, lanes: &Lanes) -> Option<ValueId> {
        let (layer, input) = (Layer::of(node)?, node.input(0)?);
        if layer.weight.dims()[1] < self.block && (!self.comes_blocked(input) || self.repays_reorder(node, &layer)?) {
            return self.stem(node, layer, lanes);
        }
        let input = self.read(input)?;
        self.dense(&layer, input, lanes)
    }

    /// Whether `layer`, with fewer inputs than a block, spends more on their padding than a reorder would take.
    fn repays_reorder(&self, node: NodeView, layer: &Layer) -> Option<bool> {
        let (machine, dims) = (&self.context.machine, layer.weight.dims());
        let plain = ConvShape::sliding(&layer.window, &as_map(node.shape(0)?), dims[1], dims[0], 1)?;
        let padded = ConvShape { inputs: self.block, ..plain };
        let reordered = machine.conv(&plain) + reorder(machine, node.value(0)?);
        Some(self.context.options.cost_model && self.context.pays(machine.conv(&padded), reordered))
    }

    /// With fewer channels than a block, the kernel reads plain input.
    fn stem(&mut self, node: NodeView, mut layer: Layer, lanes: &Lanes) -> Option<ValueId> {
        let is_channels_last = |source: &NodeView| ops::permutation(*source).is_some_and(|perm| perm == [0, 3, 1, 2]);
        let (width, channels) = (layer.window.extents[1], layer.weight.dims()[1]);
        let input = match node.private_source(0).filter(is_channels_last) {
            // Channels last is one channel of wider rows, so no Transpose is needed.
            Some(source) if layer.window.is_explicit() && width.dilation == 1 && layer.phases.is_none() => {
                let [kernel, stride, before, after] =
                    [width.kernel, width.stride, width.before, width.after].map(|size| size * channels);
                layer.window.extents[1] = Extent { kernel, stride, dilation: 1, before, after };
                layer.weight = layer
                    .weight
                    .transposed(&[0, 2, 3, 1])
                    .reshaped([vec![layer.bias.len(), 1], layer.window.kernel()].concat());
                let (image, shape) = (self.plain(source.input(0)?), source.result_shape()?);
                self.builder.reshape(
                    image,
                    &[shape[0].clone(), Dim::ONE, shape[2].clone(), &shape[3] * channels as i64],
                    &[],
                )?
            }
            _ => self.plain_2d(node.input(0)?)?,
        };
        let conv = self.prepare(&layer, input, lanes, lanes_of(0..layer.weight.dims()[1], 1), FilterKind::OihwBo, 1)?;
        self.emit(&layer, &conv)
    }

    /// One convolution for each part of `input`, chained through Sum, or one for all if joining them is cheaper.
    fn dense(&mut self, layer: &Layer, input: Blocked, lanes: &Lanes) -> Option<ValueId> {
        let mut input = self.reusing_joins(input);
        if !input.parts.iter().all(|part| self.has_finite_holes(part)) {
            input =
                Blocked::new(vec![self.round_trip(&input, &lanes_of(0..input.channels, self.block), UNSAFE_HOLES)?]);
        }
        let shape = ConvShape::sliding(&layer.window, &self.builder.shape(input.parts[0].value)?, 0, lanes.len(), 1)?;
        let input = self.compacted(input, &shape)?;
        let input = self.closed_up(input, &shape)?;
        let machine = &self.context.machine;
        let reading = |inputs: usize| machine.conv(&ConvShape { inputs, ..shape });
        let input_len =
            |lanes: usize| shape.pixels() * (lanes * shape.extents[0].stride * shape.extents[1].stride) as f64;
        let trimming = |part: &Part| match part.live(self.block).len() {
            live if live < part.lanes.len() => machine.copy(input_len(live), f64::INFINITY) + machine.start(),
            _ => Work::default(),
        };
        let options = |part: &Part| {
            [reading(part.lanes.len()), trimming(part) + reading(part.live(self.block).len())]
                .map(|work| machine.time(work))
        };
        let options: Vec<[f64; 2]> = input.parts.iter().map(options).collect();
        // Each link of a chain reads its partial sums back from farther away than a kernel's own pass does.
        let links =
            Unit::Stream.times((input.parts.len() - 1) as f64 * shape.output_len() / 8.0 / machine.cores as f64);
        let chained = options.iter().map(|[whole, trimmed]| whole.min(*trimmed)).sum::<f64>() + machine.time(links);
        let live: usize = input.parts.iter().map(|part| part.live(self.block).len()).sum();
        let joined = input.parts.iter().map(trimming).sum::<Work>()
            + machine.join(input_len(live), input.parts.len(), f64::INFINITY)
            + reading(live);
        // Larger kernels are left whole for Winograd, and phases cannot take a Sum.
        let can_chain = layer.window.taps() == 1 && layer.phases.is_none();
        let parts = match input.parts.len() {
            2.. if !can_chain || (self.context.options.cost_model && machine.time(joined) < chained) => {
                vec![self.join(&input)?]
            }
            _ => input
                .parts
                .iter()
                .zip(options)
                .map(|(part, [whole, trimmed])| if trimmed < whole { self.trim(part) } else { Some(part.clone()) })
                .collect::<Option<_>>()?,
        };
        let mut sum = None;
        for part in parts {
            let conv = self.prepare(layer, part.value, lanes, part.lanes, FilterKind::OihwBiBo, 1)?;
            sum = Some(self.chain(layer, conv, sum)?);
        }
        sum
    }

    /// Each lane of `input` through the row of the filter that `lanes` names.
    pub fn depthwise(&mut self, layer: &Layer, input: ValueId, lanes: &Lanes) -> Option<ValueId> {
        let conv = self.prepare(layer, input, lanes, lanes_of(0..1, 1), FilterKind::OihwBo, lanes.len())?;
        self.emit(layer, &conv)
    }

    /// Some of the `channels` in finite `parts`, moved to `lanes` by a 1x1 filter of ones and zeros.
    pub fn pick_lanes(&mut self, parts: &[Part], channels: usize, lanes: &Lanes) -> Option<ValueId> {
        let identity = Layer::per_channel(channels, |_| 1.0, |_| 0.0).merged(channels, channels);
        self.dense(&identity, Blocked::new(parts.to_vec()), lanes)
    }

    fn prepare(
        &mut self,
        layer: &Layer,
        input: ValueId,
        outputs: &Lanes,
        inputs: Lanes,
        kind: FilterKind,
        group: usize,
    ) -> Option<Conv> {
        // The filter keeps its source alive, so the identity in its key is not reused.
        let (source, dims) = (layer.weight.identity(), layer.weight.dims().to_vec());
        let key = FilterKey { source, dims, lanes: [outputs.clone(), inputs.clone()], kind };
        let pack =
            || self.builder.constant("weight", layer.weight.blocked_filter(outputs.clone(), inputs, kind, self.block));
        let weight = *self.filters.entry(key).or_insert_with(pack);
        let bias = self
            .builder
            .bias(outputs.iter().map(|lane| lane.map_or(0.0, |output| layer.bias[output as usize])).collect());
        Some(Conv { bias, ..self.builder.blocked_conv(input, weight, layer.window.clone(), group)? })
    }

    fn emit(&mut self, layer: &Layer, conv: &Conv) -> Option<ValueId> {
        match (&layer.phases, layer.volume) {
            (Some((phases, shape)), Some(volume)) => volume.polyphase(&mut self.builder, conv, phases, &shape[2..]),
            (Some((phases, shape)), None) => {
                polyphase(&mut self.builder, conv, phases[..].try_into().ok()?, &as_map(shape)[2..])
            }
            (None, Some(volume)) => volume.convolve(&mut self.builder, self.context, conv),
            (None, None) => Some(self.builder.conv(conv)),
        }
    }
}
