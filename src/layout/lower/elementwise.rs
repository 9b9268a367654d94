//! Lowering element-wise operators. Operands of one shape need only the same channel map. Broadcasting needs a view
//! of the real storage, or better, a depthwise convolution.

use super::conv::Layer;
use super::{Lowering, as_map};
use crate::ir::{Attribute, Dim, NodeView, Op, ValueId};
use crate::layout::candidates::Operand;
use crate::layout::channels::{Blocked, Part};
use crate::layout::costs::is_uniform;
use crate::ops::{self, Affine, Conv};
use crate::tensor::Lanes;

/// How many operators after a convolution may be lowered again to change their channel map.
const DEEPEST_REDO: usize = 4;
/// Broadcasting row by row is slow on rows shorter than this.
const SHORT_ROW: usize = 48;

impl<'m> Lowering<'m> {
    pub fn affine(&mut self, affine: &Affine) -> Option<Blocked> {
        let layer = Layer::per_channel(self.read(affine.input)?.channels, |at| affine.scale(at), |at| affine.shift(at));
        self.each_part(affine.input, |this, part| this.depthwise(&layer, part.value, &part.lanes))
    }

    /// `PRelu(x) = a*x + (1-a) * Relu(x)`. Where no slope exceeds 1, the second factor moves inside the Relu, and all
    /// of it fuses into two depthwise convolutions.
    pub fn prelu(&mut self, node: NodeView, slopes: &[f64]) -> Option<Blocked> {
        let (channels, slope) = (self.read(node.input(0)?)?.channels, |at: usize| slopes[at % slopes.len()]);
        let (linear, rest) =
            (Layer::per_channel(channels, slope, |_| 0.0), Layer::per_channel(channels, |at| 1.0 - slope(at), |_| 0.0));
        self.each_part(node.input(0)?, |this, part| {
            let positive = if slopes.iter().all(|&slope| slope <= 1.0) {
                let scaled = this.depthwise(&rest, part.value, &part.lanes)?;
                this.builder.op(Op::Relu, &[scaled])
            } else {
                let rectified = this.builder.op(Op::Relu, &[part.value]);
                this.depthwise(&rest, rectified, &part.lanes)?
            };
            let scaled = this.depthwise(&linear, part.value, &part.lanes)?;
            Some(this.builder.op(Op::Add, &[scaled, positive]))
        })
    }

    pub fn elementwise(&mut self, node: NodeView<'m>) -> Option<Blocked> {
        let blocked = blocked_operands(node);
        // The others take the map of the operand that would be hardest to change.
        let rank = |&value: &ValueId| (self.can_redo(value), node.model()[value].shape() != node.result_shape());
        let leader = blocked.iter().copied().min_by_key(rank)?;
        let mut parts = Blocked::new(self.read_parts(leader)?);
        for &other in blocked.iter().filter(|&&other| other != leader) {
            if parts.parts.len() > 1 && !self.can_redo(other) && !self.read(other)?.has_map_of(&parts) {
                let whole = self.read(leader)?;
                parts = Blocked::new(vec![self.join(&whole)?]);
            }
        }
        let apply = |part: &Part| {
            let result = self.apply(node, &part.lanes, |this, value| {
                if value == leader { Some(part.value) } else { this.conform(value, &part.lanes) }
            })?;
            Some(part.holding(result))
        };
        Some(Blocked::new(parts.parts.iter().map(apply).collect::<Option<_>>()?))
    }

    /// `node` on the channels in `lanes`, with `physical` giving each blocked operand in them.
    fn apply(
        &mut self,
        node: NodeView<'m>,
        lanes: &Lanes,
        physical: impl Fn(&mut Self, ValueId) -> Option<ValueId>,
    ) -> Option<ValueId> {
        let mut operands = Vec::new();
        for index in 0..ops::operand_count(node) {
            let (kind, value) = (Operand::of(node, index)?, node.input(index)?);
            operands.push(match kind {
                Operand::Blocked => (kind, physical(self, value)?),
                Operand::Constant => {
                    (kind, self.pack(node.constant(index)?, node.result_shape()?.len(), lanes.clone()).value)
                }
                // With five axes it would give them to the result too.
                Operand::Scalar if node.rank(index)? > 4 => (kind, self.plain_2d(value)?),
                Operand::Scalar | Operand::Shared => (kind, self.plain(value)),
            });
        }
        self.builder.move_to(node);
        let values: Vec<ValueId> = operands.iter().map(|operand| operand.1).collect();
        if !is_uniform(node) {
            return self.gate(node, &operands).or_else(|| self.broadcast(node, &operands));
        }
        // Pairs can fuse into convolutions.
        if node.op == Op::Sum {
            return values.into_iter().reduce(|sum, next| self.builder.op(Op::Add, &[sum, next]));
        }
        Some(self.builder.copy(&values))
    }

    /// A factor or term with one value for each image and channel. Where no filter can take it, it is spread over the map.
    fn gate(&mut self, node: NodeView, operands: &[(Operand, ValueId)]) -> Option<ValueId> {
        let (&[(Operand::Blocked, first), (Operand::Blocked, second)], Op::Mul | Op::Add) = (operands, &node.op) else {
            return None;
        };
        let (data, gate) = node.either_order(|data, gate| {
            let is_gate = node.shape(data) == node.result_shape() && node.shape(gate)?[2..].iter().all(Dim::is_one);
            is_gate.then_some(if data == 0 { (first, second) } else { (second, first) })
        })?;
        self.builder.by_depthwise(data, &node.op, gate, &[]).or_else(|| {
            let (.., height, width) = self.builder.blocked_shape(data)?;
            let scales = [1, 1, height.size()?, width.size().filter(|&width| width < SHORT_ROW)?];
            let spread =
                self.builder.op_with(Op::BlockedUpsample, &[gate], vec![Attribute::new("scales", &scales[..])]);
            Some(self.builder.copy(&[data, spread]))
        })
    }

    /// The operator on views. The runtime is slow on runs as short as a block, so an operand that would repeat along
    /// a row is first spread over one.
    fn broadcast(&mut self, node: NodeView, operands: &[(Operand, ValueId)]) -> Option<ValueId> {
        let result = as_map(node.result_shape()?);
        let sources: Vec<ValueId> =
            operands.iter().filter(|operand| operand.0 == Operand::Blocked).map(|operand| operand.1).collect();
        let mut views = Vec::new();
        for &(kind, value) in operands {
            let view = match kind {
                Operand::Scalar => value,
                Operand::Blocked | Operand::Constant => self.builder.storage(value)?,
                Operand::Shared => {
                    let (own, rank) = (self.builder.shape(value)?.len(), node.result_shape()?.len());
                    let axes: Vec<usize> = (0..rank - own).collect();
                    let full = if axes.is_empty() { value } else { self.builder.unsqueeze(value, &axes) };
                    let map = self.plain_2d(full)?;
                    let filled = self.builder.fill_lanes(map)?;
                    self.builder.storage(filled)?
                }
            };
            let row = [Dim::ONE, Dim::ONE, Dim::ONE, result[3].clone(), self.block.into()];
            let is_short = kind != Operand::Scalar && self.builder.shape(view)?[3].is_one() && !result[3].is_one();
            let can_spread = is_short && self.builder.opset() >= 8 && self.builder.value(value).constant().is_none();
            let target = if can_spread { self.builder.sizes(&row, &sources) } else { None };
            views.push(target.map_or(view, |target| self.builder.op(Op::Expand, &[view, target])));
        }
        let applied = self.builder.copy(&views);
        self.builder.declared(applied)
    }

    /// Whether `value` comes from a dense convolution through operators that nothing else reads, so that lowering them
    /// again with another channel map costs nothing.
    pub fn can_redo(&self, value: ValueId) -> bool {
        self.builder.model()[value].has_one_reader() && self.is_private(value, DEEPEST_REDO)
    }

    fn is_private(&self, value: ValueId, depth: usize) -> bool {
        let model = self.builder.model();
        let Some(node) = model.producer(value).filter(|node| self.is_lowered(node.id)) else { return false };
        if matches!(node.op, Op::Conv | Op::ConvTranspose) {
            return Conv::parse(node).is_some_and(|conv| conv.group == 1);
        }
        let is_link = depth > 0 && ops::is_elementwise(&node.op) && node.result_shape().is_some() && is_uniform(node);
        is_link
            && match blocked_operands(node)[..] {
                [input] => model[input].has_one_reader() && self.is_private(input, depth - 1),
                // x * f(x), as in SiLU.
                [a, b] => [(a, b), (b, a)].into_iter().any(|(input, gate)| {
                    let is_gate = model.producer(gate).is_some_and(|gate| {
                        ops::is_unary(&gate.op) && self.is_lowered(gate.id) && gate.input(0) == Some(input)
                    });
                    is_gate
                        && model[gate].has_one_reader()
                        && model[input].use_count() == 2
                        && self.is_private(input, depth - 1)
                }),
                _ => false,
            }
    }

    /// Lowers a value for which [`can_redo`](Self::can_redo) holds again, into `lanes`.
    pub fn redo(&mut self, value: ValueId, lanes: &Lanes) -> Option<ValueId> {
        let (anchor, node) = (self.builder.anchor(), self.builder.model().producer(value)?);
        self.builder.move_to(node);
        let redone = match node.op {
            Op::Conv | Op::ConvTranspose => self.dense_node(node, lanes),
            _ => self.apply(node, lanes, |this, operand| this.redo(operand, lanes)),
        };
        self.builder.move_to(anchor);
        let mut shape = as_map(node.result_shape()?);
        shape[1] = lanes.len().into();
        self.builder.assume_shape(redone?, shape);
        redone
    }
}

fn blocked_operands(node: NodeView) -> Vec<ValueId> {
    crate::layout::candidates::Form::Elementwise.reads(node)
}
