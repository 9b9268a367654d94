//! Lowering: the state that all forms share, and the walk over the nodes.

mod conv;
mod elementwise;
mod movement;
mod norm;
mod parts;
mod reorders;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::candidates::{Form, Skip, channels};
use super::channels::{Blocked, Part, lanes_of};
use super::explain;
use super::fates::Fates;
use crate::ir::{Dim, NodeId, NodeView, Use, ValueId};
use crate::report::Reason;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::{Blocking, HOLE, Interval, Lanes, Tensor, merged_offsets};
use conv::FilterKey;

/// Lanes of a physical tensor.
type Piece = (ValueId, Range<usize>);

pub struct Lowering<'m> {
    context: &'m Context<'m>,
    builder: Builder<'m>,
    block: usize,
    fates: Fates,
    /// The blocked form of each logical value that has one so far.
    blocked: FxHashMap<ValueId, Blocked>,
    lowered: FxHashSet<NodeId>,
    /// Values that a lowered node reads plain.
    read_plain: FxHashMap<ValueId, NodeId>,
    /// The latest Concat that starts with each tensor. A later one that starts the same way builds on it.
    joins: FxHashMap<ValueId, (Vec<Piece>, ValueId)>,
    filters: FxHashMap<FilterKey, ValueId>,
    reasons: Vec<Reason>,
}

/// `[N, C, W]` as `[N, C, 1, W]`, and `[N, C, D, H, W]` as `[N, C, D*H, W]`.
fn as_map(shape: &[Dim]) -> Vec<Dim> {
    match shape {
        [batch, channels, outer @ .., width] => {
            vec![batch.clone(), channels.clone(), Dim::product(outer), width.clone()]
        }
        _ => shape.to_vec(),
    }
}

impl<'m> Lowering<'m> {
    pub fn new(context: &'m Context, first: NodeView<'m>, fates: Fates) -> Self {
        let builder = Builder::at(first);
        let (blocked, lowered, read_plain, joins, filters, reasons) = Default::default();
        Self { context, block: builder.block(), builder, fates, blocked, lowered, read_plain, joins, filters, reasons }
    }

    pub fn is_lowered(&self, node: NodeId) -> bool {
        self.lowered.contains(&node)
    }

    /// Nodes must come in order. One whose form cannot be built after all stays plain.
    pub fn lower(&mut self, node: NodeView<'m>, form: Form) {
        self.builder.move_to(node);
        let (writes, others) = (form.writes(node), form.other_nodes().to_vec());
        let Some(results) = self.build(node, form) else { return };
        self.lowered.extend(others.into_iter().chain([node.id]));
        for (value, result) in writes.into_iter().zip(results) {
            let logical = &node.model()[value];
            for part in &result.parts {
                let mut shape = as_map(logical.shape().unwrap_or_default());
                shape[1] = part.lanes.len().into();
                self.builder.assume_shape(part.value, shape);
                // Nothing is known of the holes beyond what was inferred for the blocked tensor.
                let is_amplified = logical.facts.range.is_some_and(|range| range.is_amplified);
                let inferred = self.builder.value(part.value).facts.range.map(|range| range.amplified_if(is_amplified));
                self.builder.assume_range(part.value, logical.facts.range.filter(|_| !part.has_holes()).or(inferred));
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
            Form::Norm(norm) => self.norm(&norm)?,
            Form::Elementwise => self.elementwise(node)?,
            Form::Pool(pool) => self.pool(node, &pool)?,
            Form::Upsample(resize) => self.upsample(node, &resize)?,
            Form::Bilinear(bilinear) => self.bilinear(node, &bilinear)?,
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
                let plain = match logical.shape()? {
                    [_, _, _] => self.builder.squeeze(plain, &[2]),
                    [_, _, _, _] => plain,
                    volume => self.builder.reshape(plain, volume, &[])?,
                };
                self.builder.replace(value, plain);
                self.reasons.push(explain::exit(self.context, node, logical, used));
            }
        }
        Some((self.builder.finish(), self.reasons))
    }

    /// Whether `value` comes from a node that was lowered.
    fn comes_blocked(&self, value: ValueId) -> bool {
        self.blocked.contains_key(&value)
            && self.builder.model()[value].producer().is_some_and(|node| self.is_lowered(node))
    }

    /// `value`, for a lowered node that reads it as it is.
    fn plain(&mut self, value: ValueId) -> ValueId {
        self.read_plain.entry(value).or_insert(self.builder.anchor().id);
        value
    }

    /// [`plain`](Self::plain), with four axes.
    fn plain_2d(&mut self, value: ValueId) -> Option<ValueId> {
        let value = self.plain(value);
        match &self.builder.shape(value)?[..] {
            [_, _, _] => Some(self.builder.unsqueeze(value, &[2])),
            shape => self.builder.reshape(value, &as_map(shape), &[]),
        }
    }

    /// The blocked form of `value`. One that comes plain is reordered once.
    fn read(&mut self, value: ValueId) -> Option<Blocked> {
        if let Some(blocked) = self.blocked.get(&value) {
            return Some(blocked.clone());
        }
        let logical = &self.builder.model()[value];
        let part = match logical.constant() {
            Some(tensor) => self.pack(tensor, tensor.dims().len(), lanes_of(0..channels(logical).ok()?, self.block)),
            None => {
                let plain = self.plain_2d(value)?;
                self.reasons.push(explain::entry(self.context, self.builder.anchor(), logical));
                self.enter(plain)?
            }
        };
        self.builder.name_once(part.value, &logical.name, ".nchwc");
        Some(self.blocked.entry(value).or_insert(Blocked::new(vec![part])).clone())
    }

    /// A constant, broadcast to `rank` axes, in `lanes`.
    fn pack(&mut self, tensor: &Tensor, rank: usize, lanes: Lanes) -> Part {
        let mut offsets = [vec![vec![0]; rank - tensor.dims().len()], tensor.offsets()].concat();
        let rows = offsets.drain(2..rank - 1).fold(vec![0], |outer, inner| merged_offsets(&outer, &inner));
        offsets.insert(2, rows);
        offsets[1] = lanes.iter().map(|lane| lane.map_or(HOLE, |channel| offsets[1][channel as usize])).collect();
        let dims = offsets.iter().map(Vec::len).collect();
        let packed = tensor.packed(offsets, &Blocking { order: vec![0, 1, 2, 3], blocks: vec![(1, self.block)] });
        let value = self.builder.constant("packed", packed.reshaped(dims));
        self.builder.assume_range(value, tensor.range().map(|range| range.union(Interval::ZERO)));
        Part { value, lanes, has_zero_holes: true }
    }
}
