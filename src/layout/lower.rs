//! Lowering: the state that all forms share, and the ways into and out of the blocked layout.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::candidates::{Form, Skip, channels};
use super::channels::{Blocked, Part, lanes_of};
use super::explain;
use super::lower_conv::FilterKey;
use crate::ir::{Attribute, Dim, NodeId, NodeView, Op, Use, ValueId};
use crate::ops::{Pad, Slice};
use crate::report::Reason;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::{Blocking, HOLE, Interval, Lanes, Tensor};

/// Lanes of a physical tensor.
type Piece = (ValueId, Range<usize>);

pub struct Lowering<'m> {
    pub context: &'m Context<'m>,
    pub builder: Builder<'m>,
    pub block: usize,
    /// The blocked form of each logical value that has one so far.
    blocked: FxHashMap<ValueId, Blocked>,
    lowered: FxHashSet<NodeId>,
    /// Values that a lowered node reads plain.
    read_plain: FxHashMap<ValueId, NodeId>,
    /// The latest Concat that starts with each tensor. A later one that starts the same way builds on it.
    joins: FxHashMap<ValueId, (Vec<Piece>, ValueId)>,
    pub filters: FxHashMap<FilterKey, ValueId>,
    reasons: Vec<Reason>,
}

/// `[N, C, W]` as `[N, C, 1, W]`.
pub fn lifted(shape: &[Dim]) -> Vec<Dim> {
    if let [batch, channels, width] = shape {
        vec![batch.clone(), channels.clone(), Dim::ONE, width.clone()]
    } else {
        shape.to_vec()
    }
}

impl<'m> Lowering<'m> {
    pub fn new(context: &'m Context, first: NodeView<'m>) -> Self {
        let builder = Builder::at(first);
        let (blocked, lowered, read_plain, joins, filters, reasons) = Default::default();
        Self { context, block: builder.block(), builder, blocked, lowered, read_plain, joins, filters, reasons }
    }

    pub fn is_lowered(&self, node: NodeId) -> bool {
        self.lowered.contains(&node)
    }

    /// Nodes must come in order. One whose form cannot be built after all stays plain.
    pub fn lower(&mut self, node: NodeView<'m>, form: Form) {
        self.builder.move_to(node);
        let writes = form.writes(node);
        let Some(results) = self.build(node, form) else { return };
        self.lowered.insert(node.id);
        for (value, result) in writes.into_iter().zip(results) {
            let logical = &node.model()[value];
            for part in &result.parts {
                let mut shape = lifted(logical.shape().unwrap_or_default());
                shape[1] = part.lanes.len().into();
                self.builder.assume_shape(part.value, shape);
                let is_amplified = logical.facts.range.is_some_and(|range| range.is_amplified);
                self.builder.assume_range(
                    part.value,
                    self.builder.value(part.value).facts.range.map(|range| range.amplified_if(is_amplified)),
                );
            }
            if let [only] = &result.parts[..] {
                self.builder.name_once(only.value, &logical.name, ".nchwc");
            }
            self.blocked.insert(value, result);
        }
    }

    fn build(&mut self, node: NodeView<'m>, form: Form) -> Option<Vec<Blocked>> {
        Some(vec![match form {
            Form::Conv(conv) => self.convolution(node, &conv)?,
            Form::Affine(affine) => self.affine(&affine)?,
            Form::PRelu(slopes) => self.prelu(node, &slopes)?,
            Form::Elementwise => self.elementwise(node)?,
            Form::Pool(pool) => self.pool(node, &pool)?,
            Form::Upsample(resize) => self.upsample(node, &resize)?,
            Form::Slice(slices) => self.slice(node, &slices)?,
            Form::Pad(pad) => self.pad(node, &pad)?,
            Form::DepthToSpace(block) => self.depth_to_space(node, block)?,
            Form::SpaceToDepth(block) => self.space_to_depth(node, block)?,
            Form::FromChannelsLast => self.enter_channels_last(node)?,
            Form::Select(picks) => return self.select(node, &picks),
            Form::Along(axis) => return self.along(node, axis),
            Form::GlobalPool { is_max, keeps_dims: true } => self.global_pool(node, is_max)?,
            Form::GlobalPool { is_max, .. } => {
                let pooled = self.global_pool(node, is_max)?;
                let plain = self.exit(&pooled, false)?;
                let squeezed = self.builder.squeeze(plain, &[2, 3]);
                return self.give_plain(node, squeezed, Some("it drops the spatial axes"));
            }
            Form::ToChannelsLast => {
                let input = self.read(node.input(0)?)?;
                let plain = self.exit(&input, true)?;
                let plain = if node.rank(0)? == 3 { self.builder.squeeze(plain, &[1]) } else { plain };
                return self.give_plain(
                    node,
                    plain,
                    Some("it moves the channels to the end, which the reorder does in its place"),
                );
            }
            Form::Shape => {
                let sizes: Vec<Dim> = node.result()?.facts.contents.iter().flatten().cloned().collect::<Option<_>>()?;
                let source = self.blocked.get(&node.input(0)?)?.parts[0].value;
                let shape = self.builder.sizes(&sizes, &[source])?;
                return self.give_plain(node, shape, None);
            }
        }])
    }

    fn give_plain(&mut self, node: NodeView, result: ValueId, reorder: Option<&'static str>) -> Option<Vec<Blocked>> {
        self.builder.replace(node.output(0)?, result);
        self.reasons.extend(
            reorder
                .zip(node.result())
                .map(|(cause, value)| explain::reorder(self.context, node, value, Skip::new(cause))),
        );
        Some(Vec::new())
    }

    /// Reorders what is still wanted plain. `nodes` is the whole graph, in order.
    pub fn finish(mut self, nodes: &[NodeView<'m>]) -> Option<(Patch, Vec<Reason>)> {
        for &node in nodes {
            for value in node.present_outputs() {
                let logical = &node.model()[value];
                let stays = |used: &Use| !matches!(used, Use::Node(reader, _) if self.is_lowered(*reader));
                let wanted =
                    logical.uses().find(stays).or(self.read_plain.get(&value).map(|&reader| Use::Node(reader, 0)));
                let Some((blocked, used)) =
                    self.blocked.get(&value).filter(|_| self.is_lowered(node.id)).cloned().zip(wanted)
                else {
                    continue;
                };
                self.builder.move_to(node);
                let plain = self.exit(&blocked, false)?;
                let plain = if logical.shape()?.len() == 3 { self.builder.squeeze(plain, &[2]) } else { plain };
                self.builder.replace(value, plain);
                self.reasons.push(explain::exit(self.context, node, logical, used));
            }
        }
        Some((self.builder.finish(), self.reasons))
    }

    /// Whether `value` comes from a node that was lowered.
    pub fn comes_blocked(&self, value: ValueId) -> bool {
        self.blocked.contains_key(&value)
            && self.builder.model()[value].producer().is_some_and(|node| self.is_lowered(node))
    }

    /// `value`, for a lowered node that reads it as it is.
    pub fn plain(&mut self, value: ValueId) -> ValueId {
        self.read_plain.entry(value).or_insert(self.builder.anchor().id);
        value
    }

    /// [`plain`](Self::plain), with four axes.
    pub fn plain_2d(&mut self, value: ValueId) -> ValueId {
        let value = self.plain(value);
        if self.builder.value(value).shape().is_some_and(|shape| shape.len() == 3) {
            self.builder.unsqueeze(value, &[2])
        } else {
            value
        }
    }

    /// The blocked form of `value`. One that comes plain is reordered once.
    pub fn read(&mut self, value: ValueId) -> Option<Blocked> {
        if let Some(blocked) = self.blocked.get(&value) {
            return Some(blocked.clone());
        }
        let logical = &self.builder.model()[value];
        let part = match logical.constant() {
            Some(tensor) => self.pack(tensor, tensor.dims().len(), lanes_of(0..channels(logical).ok()?, self.block)),
            None => {
                let plain = self.plain_2d(value);
                self.reasons.push(explain::entry(self.context, self.builder.anchor(), logical));
                self.enter(plain)?
            }
        };
        self.builder.name_once(part.value, &logical.name, ".nchwc");
        Some(self.blocked.entry(value).or_insert(Blocked::new(vec![part])).clone())
    }

    /// A constant, broadcast to `rank` axes, in `lanes`.
    pub fn pack(&mut self, tensor: &Tensor, rank: usize, lanes: Lanes) -> Part {
        let mut offsets = [vec![vec![0]; rank - tensor.dims().len()], tensor.offsets()].concat();
        if rank == 3 {
            offsets.insert(2, vec![0]);
        }
        offsets[1] = lanes.iter().map(|lane| lane.map_or(HOLE, |channel| offsets[1][channel as usize])).collect();
        let dims = offsets.iter().map(Vec::len).collect();
        let packed = tensor.packed(offsets, &Blocking { order: vec![0, 1, 2, 3], blocks: vec![(1, self.block)] });
        let value = self.builder.constant("packed", packed.reshaped(dims));
        self.builder.assume_range(value, tensor.range().map(|range| range.union(Interval::ZERO)));
        Part { value, lanes, has_zero_holes: true }
    }

    /// A plain tensor of four axes, blocked in order.
    fn enter(&mut self, plain: ValueId) -> Option<Part> {
        let count = self.builder.blocked_shape(plain)?.1;
        // The runtime reorders only multiples of four channels.
        let missing = (count.next_multiple_of(4) - count) as i64;
        let padded = if missing > 0 {
            self.builder.pad(plain, &Pad::zeros(vec![(0, 0), (0, missing), (0, 0), (0, 0)]))?
        } else {
            plain
        };
        Some(Part {
            value: self.builder.op(Op::ReorderInput, &[padded]),
            lanes: lanes_of(0..count, self.block),
            has_zero_holes: true,
        })
    }

    fn enter_channels_last(&mut self, node: NodeView) -> Option<Blocked> {
        let input = self.plain(node.input(0)?);
        let input = if node.rank(0)? == 3 { self.builder.unsqueeze(input, &[1]) } else { input };
        let value = self.builder.op_with(Op::ReorderInput, &[input], vec![Attribute::new("channels_last", 1_i64)]);
        let cause = Skip::new("it moves the channels to the front, which the reorder does in its place");
        self.reasons.push(explain::reorder(self.context, node, node.result()?, cause));
        Some(Blocked::new(vec![Part {
            value,
            lanes: lanes_of(0..channels(node.result()?).ok()?, self.block),
            has_zero_holes: true,
        }]))
    }

    /// `blocked` as a plain tensor of four axes.
    fn exit(&mut self, blocked: &Blocked, channels_last: bool) -> Option<ValueId> {
        let whole = Blocked::new(vec![self.join(blocked)?]);
        let lanes: Vec<usize> = whole.places().into_iter().map(|place| place.1).collect();
        self.exit_lanes(whole.parts[0].value, &lanes, channels_last)
    }

    /// The plain tensor whose channels are `lanes` of a blocked one.
    fn exit_lanes(&mut self, value: ValueId, lanes: &[usize], channels_last: bool) -> Option<ValueId> {
        // The runtime drops only the padding of the last block.
        let count = (lanes.iter().max()? + 1).max(self.builder.blocked_shape(value)?.1 + 1 - self.block);
        let mut attributes = vec![Attribute::new("channels", count)];
        attributes.extend(channels_last.then(|| Attribute::new("channels_last", 1_i64)));
        let plain = self.builder.op_with(Op::ReorderOutput, &[value], attributes);
        let (axis, run) = (if channels_last { 3 } else { 1 }, lanes[0]..lanes[0] + lanes.len());
        match lanes.iter().copied().eq(run.clone()) {
            true if run == (0..count) => Some(plain),
            true => self.builder.slice(plain, &[Slice::new(axis, run.start as i64, run.end as i64)]),
            false => Some(self.builder.gather(plain, axis, &lanes.iter().map(|&lane| lane as i64).collect::<Vec<_>>())),
        }
    }

    /// `blocked` in exactly `lanes`, by way of the plain layout. Holes after the last channel become zero, and the
    /// others repeat a channel.
    pub fn round_trip(&mut self, blocked: &Blocked, lanes: &Lanes, cause: &'static str) -> Option<Part> {
        let whole = Blocked::new(vec![self.join(blocked)?]);
        let (places, used) =
            (whole.places(), (lanes.iter().rposition(Option::is_some)? + 1).max(lanes.len() + 1 - self.block));
        let sources: Vec<usize> = lanes[..used].iter().map(|lane| places[lane.unwrap_or(0) as usize].1).collect();
        let plain = self.exit_lanes(whole.parts[0].value, &sources, false)?;
        let reason = explain::reorder(self.context, self.builder.anchor(), self.builder.value(plain), Skip::new(cause));
        self.reasons.extend([reason.clone(), reason]);
        Some(Part { lanes: lanes.clone(), has_zero_holes: !lanes[..used].contains(&None), ..self.enter(plain)? })
    }

    /// `part` without the blocks at either end that hold no channel. This copies.
    pub fn trim(&mut self, part: &Part) -> Option<Part> {
        let live = part.live(self.block);
        if live.len() == part.lanes.len() {
            return Some(part.clone());
        }
        let value = self.builder.slice(part.value, &[Slice::new(1, live.start as i64, live.end as i64)])?;
        Some(Part { value, lanes: part.lanes[live].into(), ..*part })
    }

    /// `blocked` as one trimmed tensor.
    pub fn join(&mut self, blocked: &Blocked) -> Option<Part> {
        let blocked = self.reusing_joins(blocked.clone());
        let pieces: Vec<Piece> = blocked.parts.iter().map(|part| (part.value, part.live(self.block))).collect();
        let trimmed: Vec<Part> = blocked.parts.iter().map(|part| self.trim(part)).collect::<Option<_>>()?;
        if let [only] = &trimmed[..] {
            return Some(only.clone());
        }
        let value = self.builder.concat(&trimmed.iter().map(|part| part.value).collect::<Vec<_>>(), 1);
        self.joins.insert(pieces[0].0, (pieces, value));
        Some(Part::new(value, trimmed.iter().flat_map(|part| part.lanes.iter().copied()).collect()))
    }

    /// `blocked`, with any leading parts that have been joined already read from that Concat.
    pub fn reusing_joins(&self, mut blocked: Blocked) -> Blocked {
        while let Some((pieces, value)) = self.joins.get(&blocked.parts[0].value)
            && let Some(leading) = blocked.parts.get(..pieces.len())
            && leading.iter().zip(pieces).all(|(part, piece)| (part.value, part.live(self.block)) == *piece)
        {
            let lanes = leading.iter().flat_map(|part| part.lanes[part.live(self.block)].iter().copied()).collect();
            blocked.parts.splice(..pieces.len(), [Part::new(*value, lanes)]);
        }
        blocked
    }

    /// `value` in as many parts as an operator should be repeated for, each trimmed where that pays.
    pub fn read_parts(&mut self, value: ValueId) -> Option<Vec<Part>> {
        const MOST_PARTS: usize = 4;
        let blocked = self.read(value)?;
        let blocked = self.reusing_joins(blocked);
        let (machine, len) = (&self.context.machine, self.builder.model()[value].facts.guessed_len());
        let is_cheap = (machine.pass(0.0) * 3.0 * (blocked.parts.len() - 1) as f64).nanoseconds()
            < machine.pass(len).nanoseconds();
        if blocked.parts.len() > MOST_PARTS || (!is_cheap && self.context.options.cost_model) {
            return Some(vec![self.join(&blocked)?]);
        }
        blocked.parts.iter().map(|part| self.trim(part)).collect()
    }

    /// Applies an operator that treats each lane alone to every part of `value`.
    pub fn each_part(
        &mut self,
        value: ValueId,
        mut apply: impl FnMut(&mut Self, &Part) -> Option<ValueId>,
    ) -> Option<Blocked> {
        let parts =
            self.read_parts(value)?.iter().map(|part| Some(part.holding(apply(self, part)?))).collect::<Option<_>>()?;
        Some(Blocked::new(parts))
    }

    /// Channels of `value` in exactly `lanes`, by the cheapest means.
    pub fn conform(&mut self, value: ValueId, lanes: &Lanes) -> Option<ValueId> {
        let blocked = self.read(value)?;
        if let Some(part) = blocked.parts.iter().find(|part| part.lanes == *lanes) {
            return Some(part.value);
        }
        if let Some(tensor) = self.builder.model()[value].constant() {
            return Some(self.pack(tensor, tensor.dims().len(), lanes.clone()).value);
        }
        if self.can_redo(value) {
            return self.redo(value, lanes);
        }
        let whole = self.join(&blocked)?;
        if let Some(start) = whole
            .lanes
            .windows(lanes.len())
            .step_by(self.block)
            .position(|window| lanes.iter().zip(window).all(|(wanted, held)| wanted.is_none() || wanted == held))
        {
            let start = start * self.block;
            let slice = [Slice::new(1, start as i64, (start + lanes.len()) as i64)];
            return if lanes.len() == whole.lanes.len() {
                Some(whole.value)
            } else {
                self.builder.slice(whole.value, &slice)
            };
        }
        // Picking lanes with a 1x1 filter costs a pass for each block that it reads.
        if whole.lanes.len() <= 4 * self.block && self.builder.value(whole.value).is_finite() {
            return self.pick_lanes(&whole, blocked.channels, lanes);
        }
        Some(self.round_trip(&blocked, lanes, "its operands have their channels in different lanes")?.value)
    }
}
