//! The ways into and out of the blocked layout.

use super::Lowering;
use crate::ir::{Attribute, NodeView, Op, ValueId};
use crate::layout::candidates::{Skip, channels};
use crate::layout::channels::{Blocked, Part, lanes_of};
use crate::layout::explain;
use crate::ops::{Pad, Slice};
use crate::tensor::Lanes;

/// On the last axis, Gather moves an element at a time. From this many channels on, Slice and Concat are faster.
const SHORTEST_RUN: usize = 8;

impl Lowering<'_> {
    /// A plain tensor of four axes, blocked in order.
    pub(super) fn enter(&mut self, plain: ValueId) -> Option<Part> {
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

    pub(super) fn enter_channels_last(&mut self, node: NodeView) -> Option<Blocked> {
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
    pub(super) fn exit(&mut self, blocked: &Blocked, channels_last: bool) -> Option<ValueId> {
        let whole = Blocked::new(vec![self.join(blocked)?]);
        let lanes: Vec<usize> = whole.places().into_iter().map(|place| place.1).collect();
        self.exit_lanes(whole.parts[0].value, &lanes, channels_last)
    }

    /// The plain tensor whose channels are `lanes` of a blocked one.
    fn exit_lanes(&mut self, value: ValueId, lanes: &[usize], channels_last: bool) -> Option<ValueId> {
        // The runtime drops only the padding of the last block.
        let count = (lanes.iter().max()? + 1).max(self.builder.blocked_shape(value)?.1 + 1 - self.block);
        let plain = self.builder.reorder_output(value, count, channels_last);
        let axis = if channels_last { 3 } else { 1 };
        let runs: Vec<&[usize]> = lanes.chunk_by(|a, b| a + 1 == *b).collect();
        if runs.len() > 1 && !(channels_last && runs.len() * SHORTEST_RUN <= lanes.len()) {
            return Some(self.builder.gather(plain, axis, &lanes.iter().map(|&lane| lane as i64).collect::<Vec<_>>()));
        }
        let piece = |run: &&[usize]| match run.len() {
            len if len == count => Some(plain),
            len => self.builder.slice(plain, &[Slice::new(axis, run[0] as i64, (run[0] + len) as i64)]),
        };
        let pieces: Vec<ValueId> = runs.iter().map(piece).collect::<Option<_>>()?;
        Some(self.builder.concat(&pieces, axis))
    }

    /// [`rearranged`](Self::rearranged), where `cause` leaves no other way.
    pub fn round_trip(&mut self, blocked: &Blocked, lanes: &Lanes, cause: &'static str) -> Option<Part> {
        let part = self.rearranged(blocked, lanes)?;
        let (anchor, value) = (self.builder.anchor(), self.builder.value(part.value));
        let reason = explain::reorder(self.context, anchor, value, Skip::new(cause));
        self.reasons.extend([reason.clone(), reason]);
        Some(part)
    }

    /// `blocked` in exactly `lanes`, by way of the plain layout. Holes after the last channel become zero, and the
    /// others repeat a channel.
    pub fn rearranged(&mut self, blocked: &Blocked, lanes: &Lanes) -> Option<Part> {
        let whole = Blocked::new(vec![self.join(blocked)?]);
        let (places, used) =
            (whole.places(), (lanes.iter().rposition(Option::is_some)? + 1).max(lanes.len() + 1 - self.block));
        let sources: Vec<usize> = lanes[..used].iter().map(|lane| places[lane.unwrap_or(0) as usize].1).collect();
        let plain = self.exit_lanes(whole.parts[0].value, &sources, false)?;
        Some(Part { lanes: lanes.clone(), has_zero_holes: !lanes[..used].contains(&None), ..self.enter(plain)? })
    }
}
